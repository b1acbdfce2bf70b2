"""Loads that deinterleave elements into several vectors, and stores that interleave them.

NEON does either in one instruction, for two to four vectors. Elsewhere they are shuffles.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from lanewise._core.dtypes import DType, integer
from lanewise._core.target import Target
from lanewise._ir.builder import Pointer
from lanewise._ir.shuffle import inverse, pick, split
from lanewise._ir.values import Value


def has_interleaved_access(target: Target) -> bool:
    return target.arch == "aarch64" and target.vector_bits == 128


def deinterleaved_order(lanes: int, ways: int, together: int = 1) -> list[int]:
    """The element in each lane of `ways` vectors that take `together` elements in turn."""
    return [
        (lane // together * ways + way) * together + lane % together
        for way in range(ways)
        for lane in range(lanes)
    ]


def load_deinterleaved(
    place: Pointer, dtype: DType, lanes: int, ways: int, together: int = 1
) -> list[Value]:
    """Reads `ways * lanes` elements, in `deinterleaved_order`."""
    builder, bits, unit_bits = place.builder, lanes * dtype.bits, together * dtype.bits
    if ways == 1:
        return [place.load(dtype, lanes)]
    if not _is_one_instruction(builder.target, bits, unit_bits, ways):
        plain = [(place + way * bits // 8).load(dtype, lanes) for way in range(ways)]
        return _rearranged(plain, deinterleaved_order(lanes, ways, together))
    model = builder.constant(0, integer(unit_bits, signed=False), bits // unit_bits)
    name = f"llvm.aarch64.neon.ld{ways}.{model.suffix}.p0"
    loaded = builder.intrinsic(name, ir.LiteralStructType([model.type] * ways), [place.handle])
    return [model.like(builder.emit.extract_value(loaded, way)).view(dtype) for way in range(ways)]


def store_interleaved(place: Pointer, vectors: Sequence[Value]) -> None:
    """Writes the first lane of each vector, then the second of each, and so on."""
    builder, first, ways = place.builder, vectors[0], len(vectors)
    bits = first.lanes * first.dtype.bits
    if ways == 1:
        place.store(first)
    elif bits > 128:
        parts = (split(vector, 128 // first.dtype.bits) for vector in vectors)
        for number, part in enumerate(zip(*parts, strict=True)):
            store_interleaved(place + 16 * ways * number, part)
    elif _is_one_instruction(builder.target, bits, first.dtype.bits, ways):
        operands = [*(vector.handle for vector in vectors), place.handle]
        builder.intrinsic(f"llvm.aarch64.neon.st{ways}.{first.suffix}.p0", ir.VoidType(), operands)
    else:
        order = inverse(deinterleaved_order(first.lanes, ways))
        for way, vector in enumerate(_rearranged(vectors, order)):
            (place + way * bits // 8).store(vector)


def _is_one_instruction(target: Target, bits: int, unit_bits: int, ways: int) -> bool:
    return has_interleaved_access(target) and ways <= 4 and bits in (64, 128) and unit_bits < bits


def _rearranged(vectors: Sequence[Value], order: Sequence[int]) -> list[Value]:
    lanes = vectors[0].lanes
    return [pick(vectors, order[start : start + lanes]) for start in range(0, len(order), lanes)]
