"""Sizes the elementwise kernel: arrays at any strides as lines, and pieces of lines as tasks."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from lanewise._codegen.cpu.sizing import cpu_launch
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import DType
from lanewise._core.layout import Layout
from lanewise._core.target import Target
from lanewise._ops.elementwise.expression import Expression
from lanewise._ops.pool.reduction import AccumulatorSpec
from lanewise._runtime.abi import CACHE_LINE
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import Slot, Step

TASK_ELEMENTS = 16 << 10
STREAM_BYTES = 32 << 20  # A smaller result may still be in the cache when it is next read.
_LONGEST_PERIOD, _MOST_LANES = 128, 512
_PACKED_BYTES = 8 << 10  # Of one input, in a task.
_LONGEST_PACKED = 64  # A longer run is a line of its own.
_OUTER_AXES = 4  # Fewer are padded to so many, so that one kernel serves most ranks.
_SHORTEST_LINE = 8  # Below this, moving elements one at a time costs less than starting a line.
_LONGEST_STEP = 4
_PREFETCH_BYTES = 4096  # How far ahead an input is prefetched.
_STAGED_FROM = 4 << 10  # Elements.
_WIDEST_PIXEL = 16  # The bytes of a run that a copy moves by shuffles.
_TRANSPOSED_PIECE = 128  # So many cache lines of a transposed input stay in the cache.


class Pattern(NamedTuple):
    """Short runs that lie close together, such as the first three colours of four. In elements."""

    length: int
    step: int  # Within a run.
    run_step: int


class Access(NamedTuple):
    """How an array's elements lie along a line.

    A "stepped" input has a small, constant step, which shuffles undo. A "periodic" one starts
    again, as a number for each colour does. A "packed" one has runs that are dense or one repeated
    element, and is first made dense: by shuffles if it has a pattern, else a run at a time. One
    that is "scattered" moves an element at a time. A "reduced" result has one for each task.
    """

    dtype: DType
    kind: Literal["dense", "broadcast", "stepped", "periodic", "packed", "scattered", "reduced"]
    step: int = 1
    is_swapped: bool = False
    reduction: AccumulatorSpec | None = None
    pattern: Pattern | None = None

    @property
    def scratch_bytes(self) -> int:
        """Where it is written out, so that vectors can be loaded from any position."""
        size = {"periodic": _LONGEST_PERIOD * self.dtype.itemsize, "packed": _PACKED_BYTES}
        return size[self.kind] + _MOST_LANES * self.dtype.itemsize if self.kind in size else 0


class Runs(NamedTuple):
    """Results that reduce consecutive runs of the innermost axes. The last run may be shorter."""

    length: int  # Of those axes together.
    size: int
    # By the array's number: its arithmetic, and the bytes from one run's result to the next's.
    results: Mapping[int, tuple[AccumulatorSpec, int]]


class ElementwiseSpec(NamedTuple):
    expression: Expression
    arrays: tuple[Access, ...]  # The inputs, then the results.
    streams: bool


class Axis(NamedTuple):
    length: Parameter
    strides: tuple[Parameter, ...]  # In bytes, for each array.
    advance: Parameter = 0  # How far a step moves along the line, if this axis counts its pieces.


class Period(NamedTuple):
    """A line that spans two axes is runs of this many elements."""

    length: Parameter
    reciprocal: Parameter  # Times 2**32, rounded up.
    strides: tuple[Parameter, ...]  # From one run to the next.


class LineParameters(NamedTuple):
    line: Axis
    piece: Parameter  # Elements in a task.
    period: Period | None
    outer: Parameter  # An `Axis` each.
    ahead: tuple[Parameter, ...] = ()  # For each input, the bytes to what is prefetched.
    # The expression's parameters, a word each, or a table. None if they are in a last array.
    # Their length varies, so no field may follow them.
    constants: Parameter = None


def configure(
    expression: Expression,
    layouts: Sequence[Layout],
    slots: Sequence[Slot],
    words: Sequence[int] | None,
    target: Target,
    cached: Sequence[int] = (),
) -> Step:
    """`layouts` are the inputs' and then the results', all of one shape.

    The `cached` inputs are tiles that an earlier loop has read, so their next tiles are prefetched.
    """
    count, slots = len(layouts) - len(expression.results), list(slots)
    *outer, inner = _merged(layouts, layouts[count], slots)
    period, across, line, piece = None, None, inner, TASK_ELEMENTS
    accesses = _accesses(layouts, inner, count)
    if outer and (joined := _joined(accesses, outer[-1], inner, count)):
        runs, accesses = outer.pop(), joined
        packed = (_PACKED_BYTES // each.dtype.itemsize for each in joined if each.kind == "packed")
        # Where they fit, pieces are whole cache lines as well as whole runs.
        piece, grain = min([piece, *packed]), math.lcm(inner.length, CACHE_LINE)
        piece -= piece % (grain if 2 * grain <= piece else inner.length)
        period = Period(inner.length, ceil_div(1 << 32, inner.length), runs.strides)
        line = inner._replace(length=runs.length * inner.length)
    elif outer and (across := _transposed(outer, inner)):
        piece = _TRANSPOSED_PIECE
    moves = (piece // period.length, period.strides) if period else (piece, inner.strides)
    pieces = Axis(ceil_div(line.length, piece), tuple(moves[0] * s for s in moves[1]), piece)
    grid = [*outer, pieces]
    if across:
        grid.append(grid.pop(outer.index(across)))
    parameters = LineParameters(line, piece, period, grid)
    return _step(expression, accesses, parameters, layouts, slots, words, target, cached)


def configure_runs(
    expression: Expression,
    layouts: Sequence[Layout],
    slots: Sequence[Slot],
    words: Sequence[int] | None,
    target: Target,
    cached: Sequence[int],
    runs: Runs,
) -> Step | None:
    """A reduced result has stride 0 along the runs. None unless they lie on one line of vectors."""
    count, slots = len(layouts) - len(expression.results), list(slots)
    *outer, line = _merged(layouts, layouts[min(runs.results)], slots)
    accesses, moves = _accesses(layouts, line, count), [runs.size * s for s in line.strides]
    for number, (reduction, stride) in runs.results.items():
        accesses[number] = accesses[number]._replace(kind="reduced", reduction=reduction)
        moves[number] = stride
    if line.length != runs.length or any(access.kind == "scattered" for access in accesses):
        return None
    grid = [*outer, Axis(ceil_div(runs.length, runs.size), tuple(moves), runs.size)]
    parameters = LineParameters(line, runs.size, None, grid)
    return _step(expression, accesses, parameters, layouts, slots, words, target, cached)


def _step(
    expression: Expression,
    accesses: Sequence[Access],
    parameters: LineParameters,
    layouts: Sequence[Layout],
    slots: Sequence[Slot],
    words: Sequence[int] | None,
    target: Target,
    cached: Sequence[int],
) -> Step:
    # The last axis has the cheap loop.
    grid = [axis for axis in parameters.outer if axis.length > 1]
    grid[:0] = [Axis(1, (0,) * len(accesses))] * (_OUTER_AXES - len(grid))
    inputs = layouts[: -len(expression.results)]
    size, result = layouts[0].size, accesses[len(inputs)]
    ahead = tuple(
        _to_next_tile(x) if n in cached else _PREFETCH_BYTES for n, x in enumerate(inputs)
    )
    streams = result.kind == "dense" and size * result.dtype.itemsize >= STREAM_BYTES
    constants = None if words is None else struct.pack(f"{len(words)}q", *words)
    tasks = math.prod(axis.length for axis in grid)
    moved = sum(8 if a.kind == "scattered" else a.dtype.itemsize for a in accesses)
    launch = cpu_launch(
        f"{__package__}.elementwise",
        ElementwiseSpec(expression, tuple(accesses), streams),
        parameters._replace(outer=grid, constants=constants, ahead=ahead),
        target,
        tasks,
        max(int(size * moved * expression.cost), CACHE_LINE * tasks),
        sum(access.scratch_bytes for access in accesses),
    )
    return Step(launch, tuple(slots))


def _to_next_tile(tile: Layout) -> int:
    """Tiles follow each other along the innermost axis on which they are not whole."""
    run = tile.dtype.itemsize
    for axis in reversed(tile.order):
        run *= tile.shape[axis] if tile.strides[axis] == run else 1
    return run


def gains_by_staging(step: Step, layouts: Sequence[Layout]) -> bool:
    """Whether it moves a large array an element or a pixel at a time, where a copy would not."""
    period = step.launch.parameters.period
    for access, x in zip(step.launch.recipe.spec.spec.arrays, layouts, strict=True):
        is_pixel = access.kind == "packed" and period.length * x.dtype.itemsize <= _WIDEST_PIXEL
        is_forward = access.pattern and access.pattern.run_step > 0
        is_slow = access.kind == "scattered" or (is_pixel and access.step and not is_forward)
        if is_slow and x.size >= _STAGED_FROM:
            strides = (abs(s) for s, length in zip(x.strides, x.shape, strict=True) if length > 1)
            if min(strides) == x.dtype.itemsize:
                return True
    return False


def _merged(layouts: Sequence[Layout], result: Layout, slots: list[Slot]) -> list[Axis]:
    """The axes in the result's memory order, joined where possible.

    An axis on which the result runs backwards is walked from its end, to which `slots` are moved.
    """
    axes: list[Axis] = []
    for number in result.order:
        length, strides = result.shape[number], tuple(x.strides[number] for x in layouts)
        if length == 1:
            continue
        if result.strides[number] < 0:
            slots[: len(strides)] = map(Slot.plus, slots, [(length - 1) * s for s in strides])
            strides = tuple(-stride for stride in strides)
        if axes and axes[-1].strides == tuple(length * stride for stride in strides):
            length *= axes.pop().length
        axes.append(Axis(length, strides))
    return axes or [Axis(1, tuple(layout.dtype.itemsize for layout in layouts))]


def _accesses(layouts: Sequence[Layout], line: Axis, inputs: int) -> list[Access]:
    pairs = enumerate(zip(layouts, line.strides, strict=True))
    return [_access(layout, stride, number < inputs) for number, (layout, stride) in pairs]


def _access(layout: Layout, stride: int, is_input: bool) -> Access:
    access = Access(layout.dtype, "scattered", 1, layout.is_swapped)
    step, rest = divmod(stride, layout.dtype.itemsize)
    if step == 1 and not rest:
        return access._replace(kind="dense")
    if rest or abs(step) > _LONGEST_STEP or not is_input:
        return access
    return access._replace(kind="stepped", step=step) if step else access._replace(kind="broadcast")


def _joined(
    accesses: Sequence[Access], runs: Axis, inner: Axis, inputs: int
) -> list[Access] | None:
    """The accesses for a line that spans both axes, if that is quicker than short lines."""
    joined = list(accesses)
    for number, (run_stride, stride) in enumerate(zip(runs.strides, inner.strides, strict=True)):
        if run_stride != inner.length * stride:
            access = accesses[number]._replace(kind="scattered", step=1)
            is_input = number < inputs
            joined[number] = (
                _of_runs(access, inner.length, stride, run_stride) if is_input else access
            )
    kinds = {access.kind for access in joined}
    longest = _LONGEST_PACKED if "packed" in kinds else _LONGEST_PERIOD
    is_cheap = "scattered" not in kinds and runs.length >= 16 and inner.length <= longest
    return joined if is_cheap or inner.length < _SHORTEST_LINE else None


def _of_runs(scattered: Access, length: int, stride: int, run_stride: int) -> Access:
    """For an input whose runs do not follow on from each other."""
    if not run_stride:
        return scattered._replace(kind="periodic")
    (step, rest), (run_step, run_rest) = (
        divmod(each, scattered.dtype.itemsize) for each in (stride, run_stride)
    )
    if not (rest or run_rest) and abs(step) <= 1 and max(length, abs(run_step)) <= _LONGEST_STEP:
        return scattered._replace(kind="packed", pattern=Pattern(length, step, run_step))
    is_copied = step in (0, 1) and not rest
    return scattered._replace(kind="packed", step=step) if is_copied else scattered


def _transposed(outer: Sequence[Axis], inner: Axis) -> Axis | None:
    """The axis along which an input is dense, if each element of a line has its own cache line."""
    for number, stride in enumerate(inner.strides):
        near = min(outer, key=lambda axis: abs(axis.strides[number]) or math.inf)
        if abs(stride) >= CACHE_LINE > abs(near.strides[number]) > 0:
            return near
    return None
