"""Sizes the kernels in which each element depends on one place: activations, copies and fills."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise._core.activation import Activation, working_type
from lanewise._core.dtypes import DType, integer
from lanewise._core.layout import Layout, Region
from lanewise._cuda.buffers import Buffer, buffers_of
from lanewise._cuda.walk import walk_launch
from lanewise._runtime.grid import GridLaunch, Word, Work

# In place of a function's name.
COPY, FILL, TABLE = "copy", "fill", "table"


class Spec(NamedTuple):
    name: str
    sources: tuple[DType, ...]
    result: DType

    @property
    def working(self) -> DType:
        return working_type(self.result)


def configure(
    activation: Activation, outputs: Sequence[Layout | None], region: Region, table: bytes = b""
) -> Work:
    """A quantized activation takes the `table` of its result for each byte."""
    inputs, (result,) = buffers_of(activation, outputs)
    spec = Spec(TABLE if table else activation.name, tuple(x.dtype for x in inputs), result.dtype)
    numbers = () if table else activation.parameters
    words = [Word(bits_of(number, spec.working)) for number in numbers]
    buffers = [buffer.crop(region) for buffer in (*inputs, result)]
    return Work([walk_launch("elementwise", spec, words, buffers, table=table)])


def copy(source: Buffer, result: Buffer) -> GridLaunch:
    bits = integer(result.dtype.bits, signed=False)
    return walk_launch("elementwise", Spec(COPY, (bits,), bits), (), [source, result])


def fill(result: Buffer, bits: int) -> GridLaunch:
    spec = Spec(FILL, (), integer(result.dtype.bits, signed=False))
    return walk_launch("elementwise", spec, [Word(bits)], [result])


def bits_of(number: float, dtype: DType) -> int:
    """It must be representable."""
    return int(np.array(number, dtype.to_numpy()).view(f"u{dtype.itemsize}"))
