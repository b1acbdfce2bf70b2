"""What both pooling kernels share: reading cells or states, and writing states or results."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._codegen.cuda.kernel import Kernel
from lanewise._codegen.cuda.patch_sizing import Patches
from lanewise._codegen.cuda.windows import counted_in_patch
from lanewise._core.dtypes import integer
from lanewise._core.target import Target
from lanewise._ir import Operand, Value, convert, pack, select, split
from lanewise._ops.pool.cuda.extremes import FirstExtreme, FloatExtreme
from lanewise._ops.pool.cuda.stage_sizing import StageParameters, StageSpec
from lanewise._ops.pool.math.division import Scales
from lanewise._ops.pool.math.reducers import Located, Numbers, Reducer, State, make_reducer
from lanewise._ops.pool.math.reducers.positions import ArgExtreme
from lanewise._runtime.grid import Outline

Tap = tuple[Value, ...]  # A cell as it was loaded, or a state.


class StageKernel(Kernel):
    def __init__(self, module: str, outline: Outline, target: Target) -> None:
        super().__init__(module, outline, target)
        self.spec: StageSpec
        self.p: StageParameters = self.parameters
        self.sources, is_unrolled = self.p.sources, isinstance(self.p.sharing, Patches)
        reduction, (number, *scales, gaps) = self.spec.reduction, self.p.numbers
        arguments = reduction, Numbers(number, Scales(*scales), gaps), self.spec.lanes
        in_order = is_unrolled and self.spec.is_ordered and self.spec.reads_cells
        self.reducer: Reducer
        if reduction.missing:
            self.reducer = make_reducer(*arguments)
        elif reduction.index_type and in_order and self.spec.finishes and reduction.nans != "omit":
            self.reducer = FirstExtreme(*arguments)
        elif reduction.kind in ("max", "min") and reduction.accumulator.is_float:
            self.reducer = FloatExtreme(*arguments)
        else:
            self.reducer = make_reducer(*arguments)

    def load(
        self, offsets: Sequence[Operand], inside: Value | None, position: Value, width: int
    ) -> list[Tap]:
        """Load `width` neighbours along the innermost axis, or neutral ones unless `inside`."""
        reducer, lanes = self.reducer, self.spec.lanes
        parts, has_padding_cell = [], reducer.reduction.has_padding_cell
        if not self.spec.reads_cells:
            blanks = reducer.identity()
        elif isinstance(reducer, ArgExtreme) or not has_padding_cell:
            # The reducer uses the mask, so any cell will do.
            blanks = (self.zeros(reducer.reduction.source),)
        else:
            blanks = (reducer.padding(),)
        for place, blank in zip(self.sources, blanks, strict=True):
            for offset in offsets:
                place += offset
            parts.append(split(place.load_if(inside, blank.splat(lanes * width)), lanes))
        taps = list(zip(*parts, strict=True))
        if not self.spec.reads_cells or (has_padding_cell and not reducer.reduction.index_type):
            return taps
        bits, step = reducer.reduction.accumulator.bits, self.p.axes[-1].index_step
        mask = None
        if inside is not None:
            mask = select(inside, self.constant(-1, integer(bits, signed=True)), 0).splat(lanes)
        if not reducer.reduction.index_type:
            return taps if mask is None else [(reducer.masked(mask, cells),) for (cells,) in taps]
        positions = (
            convert(position + n * step, integer(bits, signed=False)) for n in range(width)
        )
        return [
            (Located(cells, at.splat(lanes), mask),)
            for (cells,), at in zip(taps, positions, strict=True)
        ]

    def states(self, taps: Sequence[Tap]) -> list[State]:
        return [self.reducer.lift(tap[0]) for tap in taps] if self.spec.reads_cells else list(taps)

    def fold(self, taps: Sequence[Tap]) -> State:
        if self.spec.reads_cells:
            return self.reducer.fold([cells for (cells,) in taps])
        return self.reducer.merge(taps)

    def write(
        self, firsts: Sequence[Value], states: Sequence[State], point: Sequence[int] = ()
    ) -> None:
        """Store the states of consecutive windows, starting at `point` from the thread's first."""
        p, reducer = self.p, self.reducer
        point = point or [0] * len(firsts)
        windows = [first + step for first, step in zip(firsts, point, strict=True)]
        offsets = [
            self.dot(windows, each) for each in zip(*(a.strides for a in p.axes), strict=True)
        ]
        if p.addends:
            places = zip(p.addends, offsets[len(p.results) :], reducer.parts, strict=True)
            lanes = self.spec.lanes
            addends = [split((a + at).load(t, lanes * len(states)), lanes) for a, at, t in places]
            states = list(map(reducer.combine, states, zip(*addends, strict=True)))
        if self.spec.finishes:
            states = [
                reducer.finish(state, self._count(firsts, [*point[:-1], point[-1] + number]))
                for number, state in enumerate(states)
            ]
        parts = zip(*states, strict=True)
        for place, offset, values in zip(p.results, offsets, parts, strict=False):
            (place + offset).store(pack(values))

    def _count(self, firsts: Sequence[Value], point: Sequence[int]) -> Value | None:
        if self.spec.reduction.divisor != "counted":
            return None
        count = self.constant(1, self.reducer.count_type)
        for axis, first, number in zip(self.p.axes, firsts, point, strict=True):
            if axis.counting:
                count *= convert(counted_in_patch(axis.counting, first, number), count.dtype)
        return count
