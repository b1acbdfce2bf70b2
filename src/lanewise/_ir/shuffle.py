"""Moves between lanes, by patterns that are known when the kernel is generated."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir

from lanewise._core.dtypes import I32, U8
from lanewise._ir.values import Value, llvm_type

Bundle = tuple[Value, ...]


def pack_order(lanes: int, block: int) -> list[int]:
    """The order of two vectors' even lanes, once they are packed without leaving their blocks."""
    half = block // 2
    if lanes <= block:
        return list(range(lanes))
    starts, sides = range(0, lanes // 2, half), (0, lanes // 2)
    return [at + side + i for at in starts for side in sides for i in range(half)]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _shuffle(first: Value, second: Value, indices: Sequence[int | None]) -> Value:
    index, emit = ir.IntType(32), first.builder.emit
    if len(indices) == 1:
        side, lane = divmod(indices[0] or 0, first.lanes)
        scalar = emit.extract_element((first, second)[side].handle, index(lane))
        return Value(first.builder, scalar, first.dtype)
    pattern = ir.VectorType(index, len(indices))
    handle = emit.shuffle_vector(first.handle, second.handle, pattern([0] * len(indices)))
    # llvmlite's constructor refuses undefined lanes, which leave LLVM free to pick the cheapest.
    lanes = [index(ir.Undefined if lane is None else lane) for lane in indices]
    handle.operands = (first.handle, second.handle, pattern(lanes))
    return Value(first.builder, handle, first.dtype, len(indices))


def join(vectors: Sequence[Value]) -> Value:
    """Lays a power of two of vectors end to end."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    low, high = join(vectors[:half]), join(vectors[half:])
    return _shuffle(low, high, range(2 * low.lanes))


def pack(scalars: Sequence[Value]) -> Value:
    """Build a vector from one scalar for each lane."""
    first = scalars[0]
    if len(scalars) == 1:
        return first
    builder, handle = first.builder, llvm_type(first.dtype, len(scalars))(None)
    for lane, scalar in enumerate(scalars):
        handle = builder.emit.insert_element(handle, scalar.handle, llvm_type(I32)(lane))
    return Value(builder, handle, first.dtype, len(scalars))


def split(vector: Value, lanes: int) -> list[Value]:
    """Undoes `join`."""
    if vector.lanes <= lanes:
        return [vector]
    starts = range(0, vector.lanes, lanes)
    return [_shuffle(vector, vector, range(start, start + lanes)) for start in starts]


def pick(vectors: Sequence[Value], indices: Sequence[int | None]) -> Value:
    """The given lanes of `vectors` laid end to end. None asks for any value."""
    width = vectors[0].lanes
    if list(indices) == list(range(width)):
        return vectors[0]
    used = sorted({index // width for index in indices if index is not None}) or [0]
    if len(used) <= 2:
        within = [
            None if i is None else i % width + width * (i // width > used[0]) for i in indices
        ]
        return _shuffle(vectors[used[0]], vectors[used[-1]], within)
    bits = {vectors[0].dtype.bits * lanes for lanes in (width, len(indices))}
    if vectors[0].builder.target.arch == "aarch64" and len(used) <= 4 and bits == {128}:
        lanes = [0 if i is None else used.index(i // width) * width + i % width for i in indices]
        return _look_up([vectors[number] for number in used], lanes)
    split = used[(len(used) + 1) // 2] * width
    low = pick(vectors, [i if i is not None and i < split else None for i in indices])
    high = pick(vectors, [i if i is not None and i >= split else None for i in indices])
    blend = [
        None if i is None else lane + len(indices) * (i >= split) for lane, i in enumerate(indices)
    ]
    return _shuffle(low, high, blend)


def _look_up(vectors: Sequence[Value], lanes: Sequence[int]) -> Value:
    """NEON's shuffle of up to four registers. LLVM would move most of the lanes one by one."""
    builder, dtype = vectors[0].builder, vectors[0].dtype
    size = dtype.itemsize
    places = builder.vector([lane * size + byte for lane in lanes for byte in range(size)], U8)
    operands = [*(vector.view(U8).handle for vector in vectors), places.handle]
    name = f"llvm.aarch64.neon.tbl{len(vectors)}.v16i8"
    return places.like(builder.intrinsic(name, places.type, operands)).view(dtype)


def interleave_blocks(vectors: Sequence[Value], size: int) -> list[Value]:
    """Zips the first half of the vectors with the second, within blocks of `size` lanes."""
    width, half = vectors[0].lanes, len(vectors) // 2

    def zipped(start: int) -> list[int]:
        blocks = range(0, width, size)
        return [
            at + start + lane // 2 + width * (lane % 2) for at in blocks for lane in range(size)
        ]

    pairs = zip(vectors[:half], vectors[half:], strict=True)
    return [_shuffle(*pair, zipped(start)) for pair in pairs for start in (0, size // 2)]


def unzip(vectors: Sequence[Value]) -> list[Value]:
    """The even lanes of all the vectors, then the odd ones."""
    pairs, width = list(zip(vectors[::2], vectors[1::2], strict=True)), vectors[0].lanes
    return [_shuffle(*pair, range(parity, 2 * width, 2)) for parity in (0, 1) for pair in pairs]


def transpose_blocks(vectors: Sequence[Value]) -> list[Value]:
    """Transposes each n x n block of n vectors. It is cheapest when a block is 128 bits wide."""
    size, rows = len(vectors), list(vectors)
    if size == rows[0].lanes and size * rows[0].dtype.bits == 256:
        # Transposes the four quarters, and then crosses 128 bits only once.
        half = size // 2
        top, bottom = (transpose_blocks(side) for side in (rows[:half], rows[half:]))
        orders = ([*range(at, at + half), *range(size + at, size + at + half)] for at in (0, half))
        pairs = list(zip(top, bottom, strict=True))
        return [_shuffle(a.fenced(), b.fenced(), order) for order in orders for a, b in pairs]
    for _ in range(size.bit_length() - 1):
        rows = interleave_blocks(rows, size)
    return rows


def reduce_each(bundles: Sequence[Bundle], combine: Callable[[Bundle, Bundle], Bundle]) -> Bundle:
    """Reduces each of n bundles of n lanes to one lane of the result, all by the same tree."""
    width = bundles[0][0].lanes
    block = min(width, 128 // bundles[0][0].dtype.bits)

    def halves(parity: int, inside_blocks: bool) -> list[int]:
        # Shuffles inside 128-bit blocks are the cheap ones, so they take the wide levels.
        if inside_blocks:
            blocks = (start + side for start in range(0, width, block) for side in (0, width))
            return [start + lane for start in blocks for lane in range(parity, block, 2)]
        starts = range(parity * block, 2 * width, 2 * block)
        return [start + lane for start in starts for lane in range(block)]

    def merge(first: Bundle, second: Bundle, inside_blocks: bool) -> Bundle:
        pairs = list(zip(first, second, strict=True))
        orders = (halves(parity, inside_blocks) for parity in (0, 1))
        even, odd = (tuple(_shuffle(a, b, order).fenced() for a, b in pairs) for order in orders)
        return combine(even, odd)

    level = list(bundles)
    while len(level) > 1:
        inside_blocks = len(level) > width // block
        level = [merge(level[i], level[i + 1], inside_blocks) for i in range(0, len(level), 2)]
    return level[0]
