"""Sizes a walk over arrays of one shape, in which a thread takes a few vectors of each."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from lanewise._core.counting import pieces
from lanewise._cuda.buffers import GENERATORS, Axis, Buffer, merged
from lanewise._runtime.grid import (
    THREADS,
    WIDEST,
    Divisor,
    Fixed,
    GridLaunch,
    Parameter,
    grid_launch,
)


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
    """It goes in the memory order of the last buffer. `counters` are strides with no array."""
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
    # With 32 bytes on their way to each thread, memory has enough requests to stay busy.
    unroll = 2 if lanes * max(sizes) >= WIDEST else 4
    vectors = pieces(inner.length, lanes)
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
        f"{GENERATORS}.{generator}",
        spec,
        (walk, own),
        blocks=pieces(items, THREADS * unroll),
        reach=max(reach, items * lanes, *(buffer.reach for buffer in buffers)),
        table=table,
    )
