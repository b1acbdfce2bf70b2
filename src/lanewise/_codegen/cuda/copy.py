"""Generates a copy of an array, or a fill if it is given a value in place of a source."""

from __future__ import annotations

from lanewise._codegen.cuda.kernel import Item, Kernel, each_item
from lanewise._core.dtypes import DType
from lanewise._ir import Value, convert


@Kernel.generator
def generate(k: Kernel, dtype: DType) -> None:
    walk, filler = k.parameters

    def read(item: Item) -> Value:
        return item.load(0, dtype) if filler is None else convert(filler, dtype).splat(walk.lanes)

    each_item(k, walk, read, lambda item, value: item.store(len(walk.places) - 1, value))
