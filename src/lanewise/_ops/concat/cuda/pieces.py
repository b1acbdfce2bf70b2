"""Generates concat and split. Threads go in the whole array's order, so that it is coalesced."""

from __future__ import annotations

from lanewise._codegen.cuda.kernel import Kernel, both
from lanewise._core.dtypes import I64, U8, DType
from lanewise._ir import Value, Variable, minimum, select
from lanewise._ir.grid import Memory
from lanewise._ops.concat.cuda.sizing import ConcatParameters, ConcatSpec
from lanewise._runtime.grid import THREADS


@Kernel.generator
def generate(k: Kernel, spec: ConcatSpec) -> None:
    p: ConcatParameters = k.parameters
    table: Memory = k.rest + p.count * 8
    rank = len(p.axes)

    def entry(piece: Value, column: int, dtype: DType = k.index_type) -> Value:
        return (table + piece * (8 * (2 + rank)) + 8 * column).load(dtype)

    with k.phase() as thread:
        numbers = [(k.block * spec.unroll + n) * THREADS + thread for n in range(spec.unroll)]
        counts = [axis.count for axis in p.axes]
        points = [k.coordinates(minimum(number, p.items - 1), counts) for number in numbers]
        found, jump = [Variable(k.index(0)) for _ in points], Variable(p.first_jump)
        with k.repeat_while(lambda: jump.value > 0):
            for piece, point in zip(found, points, strict=True):
                later = minimum(piece.value + jump.value, p.count - 1)
                piece.value = select(entry(later, 0) <= point[spec.along], later, piece.value)
            jump.value >>= 1

        moves = []
        for number, piece, point in zip(numbers, found, points, strict=True):
            whole = p.whole + k.dot(point, (axis.strides[0] for axis in p.axes))
            row, start, at = piece.value, entry(piece.value, 0), point[spec.along]
            is_held = (at >= start) & (at < entry(row, 1)) if spec.has_gaps else None
            point[spec.along] = at - start
            address = (k.rest + row * 8).load(I64) + entry(row, 2, I64)
            strides = [*(entry(row, 3 + axis) for axis in range(rank - 1)), k.index(spec.unit)]
            part = k.memory_at(address, min(spec.alignment, k.alignment)) + k.dot(point, strides)
            source, result = (whole, part) if spec.is_split else (part, whole)
            # In a gap, the whole array has bytes to read, but no piece does.
            value = source.load_if(None if spec.is_split else is_held, k.zeros(U8, spec.unit))
            moves.append((both(number < p.items, is_held), result, value))
        for is_wanted, result, value in moves:
            assert is_wanted is not None
            with k.when(is_wanted):
                result.store(value)
