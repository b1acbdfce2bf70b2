"""Generates the loop that runs each tile's kernels, from the table that `tiling` lays out."""

from __future__ import annotations

from lanewise._codegen.cpu.tasks import Kernel
from lanewise._codegen.cpu.tiling import Entry, Header
from lanewise._core.dtypes import I64
from lanewise._ir import Pointer, Value, Variable, maximum


@Kernel.generator
def generate(k: Kernel, _: None) -> None:
    table, scratch, (first, last) = k.read(k.slots), k.scratch, k.integers
    header = _fields(table, Header)
    status = Variable(k.constant(0))
    with k.loop(first, last) as task:
        tile = table + 8 * (len(header) + task * (1 + header["arrays"]))
        at = Variable(table + tile.load(I64))
        with k.repeat_while(lambda: at.value.load(I64).differs(0)):
            entry, slots = _fields(at.value, Entry), at.value + 8 * len(Entry._fields)
            is_retry, has_failed = entry["is_retry"].differs(0), status.value.differs(0)
            with k.when(has_failed & ~is_retry, rarely=True):
                k.finish(status.value)
            with k.when(has_failed | ~is_retry):
                with k.loop(0, entry["slots"]) as index:
                    number, offset = ((slots + 16 * index + field).load(I64) for field in (0, 8))
                    array = maximum(number, 0)
                    start = k.array(array) + (tile + 8 + 8 * array).load(I64)
                    start = start.if_else(number >= 0, scratch + header["program_scratch"])
                    (scratch + 8 * index).store(start + offset)
                kernel = (at.value + 8 * Entry._fields.index("kernel")).load_pointer()
                parameters, own = slots + 16 * entry["slots"], scratch + header["kernel_scratch"]
                status.value = k.call(kernel, parameters, scratch, own, 0, entry["tasks"])
            at.value += entry["size"]
        with k.when(status.value.differs(0), rarely=True):
            k.finish(status.value)


def _fields(record: Pointer, kind: type[Header | Entry]) -> dict[str, Value]:
    return {name: (record + 8 * number).load(I64) for number, name in enumerate(kind._fields)}
