"""Generates the walks over indices that gather, convert, or only check."""

from __future__ import annotations

from typing import Any

from lanewise._core.target import Target
from lanewise._cuda.generators.indices import decode, report
from lanewise._cuda.generators.kernel import Item, Kernel, each_item
from lanewise._cuda.indexed import LookupSpec
from lanewise._ir import Value, convert, select, split
from lanewise._ir.grid import pack
from lanewise._runtime.grid import Outline


def generate(outline: Outline, target: Target) -> Any:
    k, spec = Kernel(__name__, outline, target), outline.spec
    assert isinstance(spec, LookupSpec)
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
    return k.close()
