"""Sizes a walk over arrays of one shape, in which a thread takes a few vectors of each."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from lanewise._codegen.cuda.buffers import Axis, Buffer, merged
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import integer
from lanewise._runtime.grid import THREADS, WIDEST, Divisor, Fixed, GridLaunch, Word, grid_launch
from lanewise._runtime.parameters import Parameter

_COPY = f"{__package__}.copy"


class Stride(NamedTuple):
    count: Parameter
    strides: tuple[Parameter, ...]


class Walk(NamedTuple):
    places: tuple[Parameter, ...]
    axes: tuple[Stride, ...]  # The last counts vectors, and has the strides of their lanes.
    items: Parameter
    ragged_length: Parameter  # Of the last axis, if that is not whole vectors.
    lanes: Parameter
    unroll: Parameter


def strides_of(axes: Sequence[Axis]) -> tuple[Stride, ...]:
    return tuple(Stride(Divisor(length), strides) for length, strides in axes)


def walk_launch(
    generator: str,
    spec: Hashable,
    own: Any,
    buffers: Sequence[Buffer],
    *,
    counters: Sequence[Sequence[int]] = (),
    most_lanes: int = WIDEST,
    reach: int = 0,
    table: bytes = b"",
) -> GridLaunch:
    """Walk in the last buffer's memory order. `counters` are strides that have no array."""
    shape, sizes = buffers[-1].layout.shape, [buffer.dtype.itemsize for buffer in buffers]
    every = [*(buffer.layout.strides for buffer in buffers), *counters]
    *outer, inner = merged(shape, every, buffers[-1].layout.order)
    lanes, strides = 1, inner.strides
    if list(strides[: len(sizes)]) == sizes:
        lanes = min(WIDEST // min(sizes), 2 * WIDEST // max(sizes), most_lanes)
        strides = (*map(Fixed, sizes), *(s or Fixed(0) for s in strides[len(sizes) :]))
        while lanes > 1 and any(
            stride % min(lanes * size, WIDEST)
            for axis in outer
            for stride, size in zip(axis.strides, sizes, strict=False)
        ):
            lanes //= 2
    # Keep 32 bytes in flight per thread, which is enough to saturate memory.
    unroll = 2 if lanes * max(sizes) >= WIDEST else 4
    vectors = ceil_div(inner.length, lanes)
    items = vectors * math.prod(axis.length for axis in outer)
    walk = Walk(
        tuple(
            buffer.place([lanes * inner.strides[n], *(axis.strides[n] for axis in outer)])
            for n, buffer in enumerate(buffers)
        ),
        strides_of([*outer, Axis(vectors, strides)]),
        items,
        inner.length if inner.length % lanes else None,
        Fixed(lanes),
        Fixed(unroll),
    )
    return grid_launch(
        generator,
        spec,
        (walk, own),
        blocks=ceil_div(items, THREADS * unroll),
        reach=max(reach, items * lanes, *(buffer.reach for buffer in buffers)),
        table=table,
    )


def copy(source: Buffer, result: Buffer) -> GridLaunch:
    return walk_launch(_COPY, integer(result.dtype.bits, signed=False), None, [source, result])


def fill(result: Buffer, bits: int) -> GridLaunch:
    return walk_launch(_COPY, integer(result.dtype.bits, signed=False), Word(bits), [result])
