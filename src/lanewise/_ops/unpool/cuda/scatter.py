"""Generates `max_unpool` and `max_pool_grad`, a tile in shared memory at a time.

Unpooling keeps the number of each cell's last source. The gradient keeps each cell's scale, the
power of two of its largest term, and then adds the terms in fixed point: integers add in any order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lanewise._codegen.cuda.kernel import Kernel
from lanewise._core.dtypes import F32, F64, I32, I64, U32, integer
from lanewise._ir import Value, convert, maximum, minimum, pack, rint, select, split, unordered
from lanewise._ir.grid import Memory
from lanewise._ops.unpool.cuda.indices import decode, report
from lanewise._ops.unpool.cuda.sizing import ScatterParameters, ScatterSpec
from lanewise._runtime.grid import THREADS

_UNROLL = 4


class _TileWorker:
    """One thread's plane, and its place among the threads of that plane."""

    def __init__(self, k: Kernel, spec: ScatterSpec, thread: Value) -> None:
        self.k, self.spec, self.team = k, spec, THREADS // spec.planes
        self.p: ScatterParameters = k.parameters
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
        self._range = (group * p.tiles + tile) * 16

    def slot(self, cell: Value) -> Value:
        """Where in shared memory a cell of the tile is."""
        if self.spec.is_interleaved:
            return cell * self.spec.planes + self.plane
        return self.plane * (self.spec.capacity // self.spec.planes) + cell

    def each_source(self, act: Callable[[Value, Value, Value], object], reports: bool) -> None:
        """Call `act(slot, number, value)` for each input whose index lies in the tile."""
        k, p, spec = self.k, self.p, self.spec
        with k.when(self.exists):
            first, stop = k.index(0), p.source_count
            if p.ranges is not None:
                edges = convert((p.ranges + self._range).load(I64, 2), k.index_type)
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
                    if reports and p.ranges is None:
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


@Kernel.generator
def generate(k: Kernel, spec: ScatterSpec) -> None:
    (_add if spec.limbs else _keep_last)(k, spec)


def _keep_last(k: Kernel, spec: ScatterSpec) -> None:
    p, size = k.parameters, k.index_type.itemsize
    (winners,) = _cleared(k, [spec.capacity * size])
    with k.phase() as thread:
        _TileWorker(k, spec, thread).each_source(
            lambda slot, source, _: (winners + slot * size).update("umax", source + 1), True
        )
    with k.phase() as thread:
        share, fill = _TileWorker(k, spec, thread), convert(p.fill, spec.values)

        def value_of(winner: Value) -> Value:
            offset = k.offsets(winner - 1, p.sources)[0]
            value: Value = (share.values + offset).load_if(winner > 0, fill)
            return value

        def compute(slot: Value) -> Value:
            found = (winners + slot * size).load(k.index_type, spec.run)
            return pack([value_of(winner) for winner in split(found, 1)])

        share.write(compute)


def _add(k: Kernel, spec: ScatterSpec) -> None:
    """Sum in fixed point. Shared memory adds 32 bits at a time, so each limb is two words."""
    real = F64 if spec.limbs > 1 else F32
    scales, *words = _cleared(k, [spec.capacity * 4] * (1 + 2 * spec.limbs))
    limbs = list(zip(words[::2], words[1::2], strict=True))
    one = 1 << real.mantissa_bits - (real.bits - 32)  # The least exponent, in a float's top word.
    infinity, nan = (1 << 31) - one, (1 << 32) - 1
    unit, inverse = (convert(number, real) for number in k.parameters.units)

    def top_word(value: Value) -> Value:
        return convert(value.view(integer(real.bits, signed=False)) >> real.bits - 32, U32)

    def from_top_word(word: Value) -> Value:
        return (convert(word, integer(real.bits, signed=False)) << real.bits - 32).view(real)

    def note(slot: Value, _: Value, value: Value) -> None:
        word = top_word(term := convert(value, real))
        scale = select(abs(term) < math.inf, maximum(word & infinity, one), word)
        (scales + slot * 4).update("umax", select(unordered(term, term), nan, scale))

    def add(slot: Value, _: Value, value: Value) -> None:
        term, scale = convert(value, real), (scales + slot * 4).load(U32)
        finite, infinite = k.branch(scale < infinity, usually=True)
        with finite:
            rest = term * from_top_word(scale.constant(infinity) - scale) * 0.5
            for low, high in limbs:
                whole = rint(rest := rest * unit)
                part, rest = convert(whole, I64), rest - whole
                bottom, top = convert(part, U32), convert(part >> 32, U32)
                carries = (low + slot * 4).update("add", bottom) + bottom < bottom
                (high + slot * 4).update("add", select(carries, top + 1, top))
        with infinite:
            # The scale is now the result, and any positive sum reproduces it.
            (words[0] + slot * 4).store(k.constant(1, U32))
            with k.when(abs(term).equals(math.inf) & top_word(term).differs(scale)):
                (scales + slot * 4).update("umax", k.constant(nan, U32))

    def compute(slot: Value) -> Value:
        def load(memory: Memory) -> Value:
            return (memory + slot * 4).load(U32, spec.run)

        upper, *lower = (convert(load(b), I64) << 32 | convert(load(a), I64) for a, b in limbs)
        total = convert(upper, real)
        if lower:  # The upper limb has more bits than a float64.
            total += convert(upper - convert(total, I64), F64) + convert(lower[0], F64) * inverse
        return convert(total * inverse * from_top_word(load(scales)), spec.values)

    for act in (note, add):
        with k.phase() as thread:
            _TileWorker(k, spec, thread).each_source(act, reports=act is note)
    with k.phase() as thread:
        _TileWorker(k, spec, thread).write(compute)


def _cleared(k: Kernel, sizes: Sequence[int]) -> list[Memory]:
    memory = k.shared(sum(sizes))
    with k.phase() as thread:
        for start in range(0, sum(sizes), 16 * THREADS):
            (memory + thread * 16 + start).store(k.zeros(I32, 4))
    return [memory + sum(sizes[:number]) for number in range(len(sizes))]
