"""Generates `max_unpool_grad`, `convert_indices`, and the pass that only checks indices."""

from __future__ import annotations

from lanewise._codegen.cuda.kernel import Item, Kernel, each_item
from lanewise._ir import Value, convert, pack, select, split
from lanewise._ops.unpool.cuda.indices import decode, report
from lanewise._ops.unpool.cuda.sizing import LookupSpec


@Kernel.generator
def generate(k: Kernel, spec: LookupSpec) -> None:
    walk, (numbering, base) = k.parameters
    first_index, plane = len(walk.places), len(walk.places) + 1

    def read(item: Item) -> list[tuple[Value, Value, Value]]:
        lanes = []
        for lane, index in enumerate(split(item.load(0, spec.indices), 1)):
            offset, is_valid = decode(k, numbering, index, item.offset(first_index, lane))
            offset += item.offset(plane, lane)
            if spec.action == "gather":
                value = select(is_valid, (base + select(is_valid, offset, 0)).load(spec.result), 0)
            elif spec.action == "convert":
                value = select(is_valid, convert(base + offset, spec.result), -1)
            else:
                value = index
            is_bad = ~is_valid & index.differs(-1) if spec.keeps_minus_one else ~is_valid
            lanes.append((value, index, is_bad))
        return lanes

    def write(item: Item, lanes: list[tuple[Value, Value, Value]]) -> None:
        if spec.action != "check":
            item.store(1, pack([value for value, _, _ in lanes]))
        for _, index, is_bad in lanes:
            report(k, numbering, index, is_bad)

    each_item(k, walk, read, write)
