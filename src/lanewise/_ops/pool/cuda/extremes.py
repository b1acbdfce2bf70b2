"""Maxima and minima that use a GPU's instructions, or its fixed order of reading."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._codegen.cuda.kernel import both
from lanewise._core.dtypes import F32, DType
from lanewise._ir import Value, convert, select, unordered
from lanewise._ir.grid import float_extremum
from lanewise._ops.pool.math.reducers import Located, State
from lanewise._ops.pool.math.reducers.extremes import Extreme, normalize_bool


class FloatExtreme(Extreme):
    """A float extreme that handles NaN in one instruction a step."""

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
    """An extreme and its index, for cells that come in order: one comparison, and no keys."""

    @property
    def parts(self) -> tuple[DType, ...]:
        source = self.reduction.source
        return (F32 if source.is_float and source.bits == 16 else source,)

    def padding(self) -> Value:
        return convert(self.identity()[0], self.reduction.source)

    def lift(self, cells: Value) -> State:
        assert isinstance(cells, Located)
        return convert(normalize_bool(cells), self.parts[0]), cells.positions

    def merge_in_order(self, states: Sequence[State], insides: Sequence[Value | None]) -> State:
        """Merge backwards, so that the first extreme or the last NaN wins, never padding."""
        best, position = states[-1]
        for (value, at), inside in reversed(list(zip(states[:-1], insides, strict=False))):
            wins = ~(value < best if self.reduction.kind == "max" else value > best)
            taken = both(wins, ~unordered(best, best) if best.dtype.is_float else None, inside)
            assert taken is not None
            best, position = select(taken, value, best), select(taken, at, position)
        return best, position

    def finish(self, state: State, count: Value | None) -> State:
        (value, position), index_type = state, self.reduction.index_type
        assert index_type is not None
        value = self._requantized(convert(value, self.reduction.result))
        return value, convert(position, index_type)
