"""Reducers that only a GPU has the instructions, or the order of reading, for."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._core.dtypes import F32, DType
from lanewise._cuda.generators.kernel import both
from lanewise._ir import Value, convert, select, unordered
from lanewise._ir.grid import float_extremum
from lanewise._math.reducers import Located, State
from lanewise._math.reducers.extremes import Extreme


class FloatExtreme(Extreme):
    """One instruction a step, NaN included."""

    def identity(self) -> State:
        source, kind = self.reduction.source, self.reduction.kind
        sign = 1 << source.bits - 1
        infinity = sign - (1 << source.mantissa_bits)
        worst = infinity - sign if kind == "max" else infinity
        return (self._cell_with_bits(sign - 1 if self.reduction.nans == "omit" else worst),)

    def combine(self, first: State, second: State) -> State:
        omits = self.reduction.nans == "omit"
        return (float_extremum(self.reduction.kind, first[0], second[0], omits_nan=omits),)


class FirstExtreme(Extreme):
    """A value and its position. Cells that come in order need no keys, and one comparison."""

    @property
    def parts(self) -> tuple[DType, ...]:
        source = self.reduction.source
        return (F32 if source.is_float and source.bits == 16 else source,)

    def padding(self) -> Value:
        return convert(self.identity()[0], self.reduction.source)

    def lift(self, cells: Value) -> State:
        assert isinstance(cells, Located)
        return convert(cells, self.parts[0]), cells.positions

    def merge_in_order(self, states: Sequence[State], insides: Sequence[Value | None]) -> State:
        """From the last back, so that the first extreme wins, or the last NaN; never padding."""
        best, position = states[-1]
        for (value, at), inside in reversed(list(zip(states[:-1], insides, strict=False))):
            wins = ~(value < best if self.reduction.kind == "max" else value > best)
            taken = both(
                wins,
                ~unordered(best, best) if best.dtype.is_float else None,
                inside,
            )
            assert taken is not None
            best, position = select(taken, value, best), select(taken, at, position)
        return best, position

    def finish(self, state: State, count: Value | None) -> State:
        (value, position), index_type = state, self.reduction.index_type
        assert index_type is not None
        value = self._requantized(convert(value, self.reduction.result))
        return value, convert(position, index_type)
