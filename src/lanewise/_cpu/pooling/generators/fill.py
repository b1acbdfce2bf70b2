"""Fills the last `run` bytes of every `period` with one value."""

from __future__ import annotations

from typing import Any

from lanewise._core.dtypes import I64, DType
from lanewise._core.target import Target
from lanewise._cpu.tasks import kernel_builder


def generate(word: DType, target: Target) -> Any:
    b = kernel_builder(target)
    (parameters, arrays, _), (first, last) = b.pointers, b.integers
    lanes, result = target.lanes(word.bits), arrays.load_pointer()
    values = parameters.load(word).splat(lanes)
    period, run = (parameters + 8).load(I64), (parameters + 16).load(I64)
    with b.loop(first, last) as task, b.loop(0, run, lanes * word.itemsize) as done:
        place = result + ((task + 1) * period - run + done)
        place.store_first(values, (run - done) // word.itemsize)
    b.finish(0)
    return b.module
