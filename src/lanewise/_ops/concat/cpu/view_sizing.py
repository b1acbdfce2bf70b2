"""Sizes the copy of one view to another: reversed, stepped, byte-swapped or transposed."""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise._codegen.cpu.sizing import cpu_launch, even_tile, lanes_within
from lanewise._core.counting import ceil_div
from lanewise._core.layout import Layout, merged
from lanewise._core.target import Target
from lanewise._runtime.abi import CACHE_LINE
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import Slot, Step
from lanewise._runtime.recipe import Launch

BLOCK = 16  # Bytes within which any shuffle is one instruction.
STRIP_BYTES = 256  # Of each source row that a task transposes.
STRIP_PITCH = STRIP_BYTES + CACHE_LINE  # So that the rows fall in different sets of the cache.
_PIECE_BYTES = 8 << 10  # Of a line, in one task.
_SCATTERED_PIECE = 64  # Pixels in a task, if each has a cache line to itself.
_WIDEST_PIXEL = 32
_OUTER_AXES = 3  # Fewer are padded to so many, so that one kernel serves most ranks.


class Axis(NamedTuple):
    length: Parameter
    source: Parameter  # Strides, in bytes.
    result: Parameter


class Byte(NamedTuple):
    """Where one byte of a result's pixel comes from."""

    plane: int  # Channels that lie far apart in the source have a plane each.
    offset: int


class PixelSpec(NamedTuple):
    pixel: tuple[Byte, ...]
    step: int  # Bytes between the source's pixels.
    blocks: int  # In a vector. With 0, pixels move one at a time, and both steps are parameters.
    unroll: int = 1

    @property
    def group(self) -> int:
        """The pixels in one pass of the loop, which fill whole vectors."""
        width = BLOCK * self.blocks or 1
        return self.unroll * width // math.gcd(width, len(self.pixel))


class PixelParameters(NamedTuple):
    line: Axis
    piece: Parameter  # Pixels in a task.
    plane_step: Parameter
    outer: Parameter  # An `Axis` each.
    nearest: Axis  # It is walked within each piece, whose source it finds in the cache.


class TransposeSpec(NamedTuple):
    element: tuple[int, ...]  # The order of its bytes.
    rows: int  # Of the source, in a task.


class TransposeParameters(NamedTuple):
    down: Axis  # The result is dense along it.
    across: Axis  # The source is.
    columns: Parameter  # In a task.
    outer: Parameter


_NO_AXIS = Axis(1, 0, 0)


def configure(source: Layout, at: Slot, result: Layout, to: Slot, target: Target) -> Step:
    """The layouts have one shape, which is not empty."""
    axes = []
    for axis in map(Axis, result.shape, source.strides, result.strides):
        if axis.result < 0:
            axis, at, to = _reversed(axis, at, to)
        axes.append(axis)
    axes = _merged(axes)
    pixel, plane_step = _take_pixel(axes, _element(source, result))
    size, line = len(pixel), axes.pop()
    nearest = min(axes, key=lambda axis: abs(axis.source) or math.inf, default=_NO_AXIS)
    if 0 < abs(nearest.source) < abs(line.source):
        axes.remove(nearest)
    else:
        nearest = _NO_AXIS

    if _can_transpose(pixel, line, nearest):
        if nearest.source < 0:
            nearest, at, to = _reversed(nearest, at, to)
        return Step(_transposing(pixel, line, nearest, axes, target), (at, to))

    spec, piece = PixelSpec(pixel, 0, 0), _PIECE_BYTES // size
    if line.result == size and abs(line.source) <= max(BLOCK - 1, 4 * size):
        widths = (PixelSpec(pixel, line.source, n) for n in (4, 2, 1) if n <= target.lanes(128))
        spec = next((each for each in widths if each.group <= line.length), spec)
        is_light = spec.group * max(size, abs(line.source)) <= CACHE_LINE
        if spec.blocks and is_light and line.length >= 32 * spec.group:
            spec = spec._replace(unroll=4)
    if not spec.blocks and line.length < 8 and (others := [*axes, nearest]):
        longest = max(others, key=lambda axis: axis.length)
        if longest.length > line.length:
            others.remove(longest)
            axes, nearest, line = others, line, longest
    if not spec.blocks and nearest != _NO_AXIS:
        piece = _SCATTERED_PIECE
    piece = even_tile(line.length, piece, spec.group)
    tasks = math.prod(axis.length for axis in (*axes, nearest)) * ceil_div(line.length, piece)
    work = max(2 * result.nbytes, 0 if spec.blocks else 8 * result.nbytes // size, 32 * tasks)
    parameters = PixelParameters(line, piece, plane_step, _padded(axes), nearest)
    launch = cpu_launch(f"{__package__}.copy_pixels", spec, parameters, target, tasks, work)
    return Step(launch, (at, to))


def _reversed(axis: Axis, at: Slot, to: Slot) -> tuple[Axis, Slot, Slot]:
    """The same copy, with this axis walked from its end."""
    last = axis.length - 1
    backwards = Axis(axis.length, -axis.source, -axis.result)
    return backwards, at.plus(last * axis.source), to.plus(last * axis.result)


def _merged(axes: list[Axis]) -> list[Axis]:
    """In the result's memory order, and joined where possible."""
    order = sorted(range(len(axes)), key=lambda number: -axes[number].result)
    strides = [axis.source for axis in axes], [axis.result for axis in axes]
    joined = merged([axis.length for axis in axes], strides, order)
    return [Axis(length, *steps) for length, steps in joined]


def _element(source: Layout, result: Layout) -> list[int]:
    size = source.dtype.itemsize
    word = size // 2 if source.dtype.kind == "complex" else size
    flipped = word - 1 if source.is_swapped != result.is_swapped else 0
    return [offset ^ flipped for offset in range(size)]


def _take_pixel(axes: list[Axis], element: list[int]) -> tuple[tuple[Byte, ...], int]:
    """Removes the short innermost axes, which are baked in. Also gives the step between planes."""
    pixel, plane_step = [Byte(0, offset) for offset in element], 0
    while len(axes) > 1 and axes[-1].result == len(pixel):
        length, step, size = axes[-1].length, axes[-1].source, axes[-1].length * len(pixel)
        if size > _WIDEST_PIXEL or (size >= BLOCK and length > 4):
            break
        if abs(step) <= BLOCK:
            pixel = [Byte(plane, at + n * step) for n in range(length) for plane, at in pixel]
        elif plane_step:
            break
        else:
            pixel, plane_step = [Byte(n, at) for n in range(length) for _, at in pixel], step
        axes.pop()
    return tuple(pixel), plane_step


def _can_transpose(pixel: tuple[Byte, ...], down: Axis, across: Axis) -> bool:
    size = len(pixel)
    is_element = size in (1, 2, 4, 8) and sorted(pixel) == [(0, at) for at in range(size)]
    are_dense = down.result == abs(across.source) == size
    return is_element and are_dense and min(down.length, across.length) * size >= BLOCK


def _transposing(
    pixel: tuple[Byte, ...], down: Axis, across: Axis, outer: list[Axis], target: Target
) -> Launch:
    size, planes = len(pixel), math.prod(axis.length for axis in outer)
    rows = lanes_within(CACHE_LINE // size, down.length)
    columns = min(even_tile(across.length, STRIP_BYTES // size, BLOCK // size), across.length)
    return cpu_launch(
        f"{__package__}.copy_transposed",
        TransposeSpec(tuple(byte.offset for byte in pixel), rows),
        TransposeParameters(down, across, columns, _padded(outer)),
        target,
        tasks=planes * ceil_div(across.length, columns) * ceil_div(down.length, rows),
        work=4 * planes * down.length * across.length * size,
        scratch_bytes=rows * STRIP_PITCH,
    )


def _padded(axes: list[Axis]) -> list[Axis]:
    return [_NO_AXIS] * (_OUTER_AXES - len(axes)) + axes
