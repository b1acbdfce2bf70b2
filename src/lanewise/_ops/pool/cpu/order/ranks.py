"""Generates the median or mode of any window, by sorting a tile and sliding over its ranks.

Once cells are small whole numbers, one enters or leaves a window in a few instructions, whatever
the dtype and the window's size.
"""

from __future__ import annotations

from contextlib import ExitStack

from lanewise._codegen.cpu.tasks import Kernel
from lanewise._core.dtypes import I64, U32, U64, DType, integer
from lanewise._ir import Pointer, Value, Variable, convert, select
from lanewise._ops.pool.cpu.order.sorting import Sorter
from lanewise._ops.pool.cpu.order.tallies import LabelCounts, RankSet
from lanewise._ops.pool.cpu.order.tile_sizing import TileParameters, TileSpec
from lanewise._ops.pool.cpu.order.tiles import each_tile
from lanewise._ops.pool.math.labels import key_of, label_of
from lanewise._ops.pool.math.medians import midpoint
from lanewise._ops.pool.math.statistics import Rules


@Kernel.generator
def generate(k: Kernel, spec: TileSpec) -> None:
    p: TileParameters = k.read(k.slots)
    rules = Rules(spec.statistic, p.gaps)
    sorter, ranks = Sorter(k, p, rules.dtype.bits), k.take(4 * p.capacity)
    # Ranks above any other, for the cells that are not sorted.
    nan, missing = p.capacity - 2, p.capacity - 1
    has_specials = rules.dtype.is_float or rules.has_nodata
    with each_tile(k, spec, p, spec.pooled[0]) as (source, result, sides):
        sorter.clear()
        with ExitStack() as loops:
            cell = k.constant(0)
            for side in sides:
                at = loops.enter_context(k.loop(0, side.cells))
                source, cell = source + at * side.source_step, cell * side.cells + at
            value = source.load(rules.dtype)
            sorter.add(cell, _widened(key_of(value)), rules.is_special(value))
            if has_specials:
                rank = select(rules.is_missing(value), missing, nan)
                (ranks + 4 * cell).store(convert(rank, U32))
        sorter.sort()
        values, distinct = _rank(sorter, ranks, rules)
        # The sorted records are no longer needed, so their memory is free.
        free = sorter.records.value
        tally = (
            RankSet(free, p.capacity, spec.has_groups)
            if rules.is_median
            else LabelCounts(free, distinct)
        )
        along, *others = sides
        with ExitStack() as loops:
            bounds = []
            for side in others:
                window = loops.enter_context(k.loop(0, side.windows))
                result += window * side.result_step
                bounds.append(side.bounds(window))
            tally.clear()
            count, nans = Variable(k.constant(0)), Variable(k.constant(0))

            def update(cell: Value, change: int) -> None:
                with ExitStack() as across:
                    for side, (first, stop) in zip(others, bounds, strict=True):
                        cell = cell * side.cells + across.enter_context(k.loop(first, stop))
                    rank = convert((ranks + 4 * cell).load(U32), I64)
                    is_number = rank < nan if has_specials else rank >= 0
                    tally.update(rank, change, is_number)
                    count.value += change * convert(is_number, I64)
                    if rules.keeps_nan:
                        nans.value += change * convert(rank.equals(nan), I64)

            def value_of(rank: Value) -> Value:
                return (values + rank * rules.dtype.itemsize).load(rules.dtype)

            with along.slide(update) as window:
                found = Variable(value_of(k.constant(0)))
                with k.when(count.value > 0):
                    if isinstance(tally, LabelCounts):
                        found.value = value_of(tally.commonest())
                    else:
                        found.value = value_of(tally.find(count.value - 1 >> 1))
                        with k.when((count.value & 1).equals(0)):
                            upper = value_of(tally.find(count.value >> 1))
                            found.value = midpoint(found.value, upper)
                value = rules.finish(found.value, count.value + nans.value, nans.value > 0)
                (result + window * along.result_step).store(value)


def _rank(sorter: Sorter, ranks: Pointer, rules: Rules) -> tuple[Pointer, Value]:
    """Gives each cell its rank, which for a mode equal cells share.

    Returns a table of each rank's value, and its length.
    """
    k, values = sorter.k, sorter.spare.value
    rank, previous = Variable(k.constant(-1)), Variable(~sorter.lowest.value)
    with k.loop(0, sorter.count.value) as position:
        cell = sorter.cell(position)
        key = sorter.key(cell)
        rank.value += 1 if rules.is_median else convert(key.differs(previous.value), I64)
        previous.value = key
        (ranks + 4 * cell).store(convert(rank.value, U32))
        (values + rank.value * rules.dtype.itemsize).store(_value(key, rules.dtype))
    return values, rank.value + 1


def _widened(key: Value) -> Value:
    """An int64 in the same order."""
    return key.view(I64) ^ I64.lowest if key.dtype == U64 else convert(key, I64)


def _value(key: Value, dtype: DType) -> Value:
    """Undoes `_widened` and `key_of`."""
    narrow = convert(key ^ I64.lowest if dtype == U64 else key, integer(dtype.bits, signed=True))
    return label_of(narrow, dtype).view(dtype)
