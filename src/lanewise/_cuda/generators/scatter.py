"""Generates `max_unpool` and `max_pool_grad`, a tile in shared memory at a time.

Unpooling keeps the number of each cell's last source. The gradient keeps each cell's largest
exponent, and then adds its terms as fixed-point numbers under that: integers add in any order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from lanewise._core.dtypes import F64, I32, I64, U64
from lanewise._core.target import Target
from lanewise._cuda.generators.indices import decode, report
from lanewise._cuda.generators.kernel import Kernel
from lanewise._cuda.indexed import Scatter, ScatterSpec
from lanewise._ir import Value, convert, minimum, rint, select, split
from lanewise._ir.grid import pack
from lanewise._runtime.grid import THREADS, Outline

_UNROLL = 4
_NOT_FINITE = 0x7FF
_POSITIVE, _NEGATIVE = 1, 2  # Which infinities a cell has met. NaN counts as both.


class _Share:
    """One thread's plane, and its place among the threads of that plane."""

    def __init__(self, k: Kernel, spec: ScatterSpec, thread: Value) -> None:
        self.k, self.spec, self.team = k, spec, THREADS // spec.planes
        self.p: Scatter = k.parameters
        p = self.p
        outer, tile, neighbour = k.coordinates(k.block, [None, p.tiles, p.neighbours])
        group = outer * p.neighbours + neighbour
        if spec.is_interleaved:
            self.member, self.plane = k.coordinates(thread, [None, spec.planes])
        else:
            self.plane, self.member = k.coordinates(thread, [None, self.team])
        plane = group * spec.planes + self.plane
        self.exists = plane < p.plane_count
        values, indices, result, self.first_index = k.offsets(plane, p.batch)
        self.values, self.indices = p.values + values, p.indices + indices
        self.result, self.start = p.result + result, tile * p.tile
        self.length = minimum(p.tile, p.cell_count - self.start)
        self._stretch = (group * p.tiles + tile) * 16

    def slot(self, cell: Value) -> Value:
        """Where in shared memory a cell of the tile is."""
        if self.spec.is_interleaved:
            return cell * self.spec.planes + self.plane
        return self.plane * (self.spec.capacity // self.spec.planes) + cell

    def each_source(self, act: Callable[[Value, Value, Value], None], reports: bool) -> None:
        """Acts on the slot, the number and the value of each source that lands in the tile."""
        k, p, spec = self.k, self.p, self.spec
        with k.when(self.exists):
            first, stop = k.index(0), p.source_count
            if p.stretches is not None:
                edges = convert((p.stretches + self._stretch).load(I64, 2), k.index_type)
                from_end, stop = split(edges, 1)
                first = p.source_count - from_end
            with k.loop(first + self.member, stop, _UNROLL * self.team) as head:
                sources = [head + n * self.team for n in range(_UNROLL)]
                loaded = [
                    ((self.values + a).load(spec.values), (self.indices + b).load(spec.indices))
                    for a, b in (k.offsets(minimum(s, stop - 1), p.sources) for s in sources)
                ]
                for source, (value, index) in zip(sources, loaded, strict=True):
                    cell, is_valid = decode(k, p.numbering, index, self.first_index)
                    if reports and p.stretches is None:
                        report(k, p.numbering, index, ~is_valid)
                    cell -= self.start
                    with k.when(is_valid & (source < stop) & (cell >= 0) & (cell < self.length)):
                        act(self.slot(cell), source, value)

    def write(self, compute: Callable[[Value], Value]) -> None:
        """Stores the tile. `compute` gives the values of a run of cells from its first slot."""
        k, run = self.k, self.spec.run
        unroll, pace = max(2 * _UNROLL // run, 1) if not self.spec.limbs else 1, self.team * run
        with k.when(self.exists), k.loop(self.member * run, self.length, unroll * pace) as head:
            cells = [head + n * pace for n in range(unroll)]
            values = [compute(self.slot(minimum(cell, self.length - run))) for cell in cells]
            for cell, value in zip(cells, values, strict=True):
                with k.when(cell < self.length):
                    (self.result + k.offsets(self.start + cell, self.p.cells)[0]).store(value)


def generate(outline: Outline, target: Target) -> Any:
    k, spec = Kernel(__name__, outline, target), outline.spec
    assert isinstance(spec, ScatterSpec)
    (_add if spec.limbs else _keep_last)(k, spec)
    return k.close()


def _keep_last(k: Kernel, spec: ScatterSpec) -> None:
    p, size = k.parameters, k.index_type.itemsize
    (winners,) = _cleared(k, [spec.capacity * size])
    with k.phase() as thread:
        _Share(k, spec, thread).each_source(
            lambda slot, source, _: (winners + slot * size).update("umax", source + 1), True
        )
    with k.phase() as thread:
        share, fill = _Share(k, spec, thread), convert(p.fill, spec.values)

        def value_of(winner: Value) -> Value:
            offset = k.offsets(winner - 1, p.sources)[0]
            value: Value = (share.values + offset).load_if(winner > 0, fill)
            return value

        def compute(slot: Value) -> Value:
            found = (winners + slot * size).load(k.index_type, spec.run)
            return pack([value_of(winner) for winner in split(found, 1)])

        share.write(compute)


def _add(k: Kernel, spec: ScatterSpec) -> None:
    exponents, *limbs = _cleared(k, [spec.capacity * size for size in (4, *[8] * spec.limbs)])
    bits: Value = k.parameters.fraction_bits

    def note(slot: Value, _: Value, value: Value) -> None:
        exponent = convert(value, F64).view(U64) >> 52 & _NOT_FINITE
        (exponents + slot * 4).update("umax", convert(exponent, I32))

    def add(slot: Value, _: Value, value: Value) -> None:
        term, exponent = convert(value, F64), convert((exponents + slot * 4).load(I32), I64)
        finite, infinite = k.branch(exponent < _NOT_FINITE, usually=True)
        with finite:
            rest = _scaled(term, bits + 1022 - exponent)
            for limb in limbs:
                (limb + slot * 8).update("add", convert(rint(rest), I64))
                rest = (rest - rint(rest)) * _power(bits)
        with infinite:
            signs = select(term < math.inf, k.constant(0), _POSITIVE)
            signs |= select(term > -math.inf, k.constant(0), _NEGATIVE)
            (limbs[0] + slot * 8).update("or", signs)

    def compute(slot: Value) -> Value:
        exponent = convert((exponents + slot * 4).load(I32, spec.run), I64)
        high, *low = ((limb + slot * 8).load(I64, spec.run) for limb in limbs)
        total = convert(high, F64)
        if low:  # The upper limb has more bits than a float64.
            left = convert(high - convert(total, I64), F64)
            total += left + convert(low[0], F64) * _power(-bits)
        total = _scaled(total, exponent - (bits + 1022))
        special = select(high.equals(_POSITIVE), total.constant(math.inf), -math.inf)
        special = select(high.equals(_POSITIVE | _NEGATIVE), math.nan, special)
        return convert(select(exponent < _NOT_FINITE, total, special), spec.values)

    for act in (note, add):
        with k.phase() as thread:
            _Share(k, spec, thread).each_source(act, reports=act is note)
    with k.phase() as thread:
        _Share(k, spec, thread).write(compute)


def _cleared(k: Kernel, sizes: Sequence[int]) -> list[Any]:
    memory = k.shared(sum(sizes))
    with k.phase() as thread:
        for start in range(0, sum(sizes), 16 * THREADS):
            (memory + thread * 16 + start).store(k.zeros(I32, 4))
    return [memory + sum(sizes[:number]) for number in range(len(sizes))]


def _power(exponent: Value) -> Value:
    return (exponent + 1023 << 52).view(F64)


def _scaled(value: Value, exponent: Value) -> Value:
    """In two steps, since the power itself may be out of range."""
    half = exponent >> 1
    return value * _power(half) * _power(exponent - half)
