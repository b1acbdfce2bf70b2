"""Accesses beyond a plain load or store: partial vectors, copies and streaming stores."""

from __future__ import annotations

from llvmlite import ir

from lanewise._core.dtypes import U8, U16, DType, integer
from lanewise._ir.arithmetic import maximum, minimum
from lanewise._ir.builder import Builder, Pointer, Variable
from lanewise._ir.convert import convert
from lanewise._ir.values import Value


def load_first(place: Pointer, dtype: DType, lanes: int, count: Value) -> Value:
    """Loads the first `count` lanes, which is at least 1. Any others are zero."""
    builder, size = place.builder, lanes * dtype.itemsize
    if builder.target.has_masks and lanes > 1:
        return _load_masked(place, dtype, lanes, count)
    # Aligning it aligns the whole frame, so that spilled registers straddle no cache lines.
    spill, source = builder.stack(size, 64), Variable(place)
    with builder.when(count < lanes):
        spill.store(builder.constant(0, U8, size))
        copy_short(spill, place, count * dtype.itemsize, size // 2, dtype.itemsize)
        source.value = spill
    return source.value.load(dtype, lanes)


def store_first(place: Pointer, value: Value, count: Value) -> None:
    """Stores the first `count` lanes, or all if there are fewer. `count` is at least 1."""
    if value.lanes == 1:
        place.store(value)
        return
    builder, size = place.builder, value.dtype.itemsize
    whole, partial = builder.branch(count >= value.lanes)
    with whole:
        place.store(value)
    with partial:
        if builder.target.has_masks:
            _store_masked(place, value, count)
        else:
            # AVX2's masked store is microcoded on AMD, and has no 8- or 16-bit form.
            spill = builder.stack(value.lanes * size)
            spill.store(value)
            copy_short(place, spill, count * size, value.lanes * size // 2, size)


def copy_short(place: Pointer, source: Pointer, size: Value, widest: int, narrowest: int) -> None:
    """Copies `narrowest` to 2 * `widest` bytes as two moves, which may overlap."""

    def two_moves() -> None:
        # NEON has no vector of two bytes, and would take it apart.
        dtype, lanes = (U16, 1) if widest == 2 else (U8, widest)
        for offset in (place.builder.index(0), size - widest):
            (place + offset).store((source + offset).load(dtype, lanes))

    if widest <= narrowest:
        two_moves()
        return
    long_enough, shorter = place.builder.branch(size >= widest)
    with long_enough:
        two_moves()
    with shorter:
        copy_short(place, source, size, widest // 2, narrowest)


def copy_bytes(place: Pointer, source: Pointer, size: Value) -> None:
    """Copies any number of bytes, between places that do not overlap."""
    builder, width = place.builder, place.builder.target.lanes(8)
    long_enough, shorter = builder.branch(size >= width)
    with long_enough:
        with builder.loop(0, size - width, width) as offset:
            (place + offset).store((source + offset).load(U8, width))
        (place + (size - width)).store((source + (size - width)).load(U8, width))
    with shorter, builder.when(size > 0):
        copy_short(place, source, size, width // 2, 1)


def clear_bytes(place: Pointer, size: Value) -> None:
    """Zeroes at least `size` bytes, and less than a vector more."""
    width = place.builder.target.lanes(8)
    with place.builder.loop(0, size, width) as offset:
        (place + offset).store(place.builder.constant(0, U8, width))


def load_before(place: Pointer, end: Pointer, dtype: DType, lanes: int) -> Value:
    """Loads a vector without reading at or past `end`. Lanes from there on are arbitrary."""
    builder, size = place.builder, dtype.itemsize * lanes
    if builder.target.has_masks and lanes > 1:
        return _load_masked(place, dtype, lanes, (end - place) >> dtype.itemsize.bit_length() - 1)
    spill, source = builder.stack(size), Variable(place)
    with builder.when(end - place < size, rarely=True):
        spill.store(builder.constant(0, U8, size))
        with builder.loop(0, end - place) as offset:
            (spill + offset).store((place + offset).load(U8))
        source.value = spill
    return source.value.load(dtype, lanes)


def stream(destination: Pointer, value: Value) -> None:
    """Store past the caches. `destination` must be aligned to the value's size, or to 64 bytes."""
    builder = destination.builder
    alignment = min(value.lanes * value.dtype.itemsize, 64)
    # LLVM would merge it with a plain store to the same pointer on another branch.
    store = builder.emit.store(value.handle, destination.opaque().handle, align=alignment)
    store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
    builder.emit.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


def finish_streaming(builder: Builder) -> None:
    """Orders streamed stores before later ones, which x86 does not do by itself."""
    if builder.target.arch == "x86_64":
        builder.intrinsic("llvm.x86.sse.sfence", ir.VoidType(), [])


def _load_masked(place: Pointer, dtype: DType, lanes: int, count: Value) -> Value:
    zero = place.builder.constant(0, integer(dtype.bits, signed=False), lanes)
    operands = [place.handle, ir.IntType(32)(1), _first_lanes(count, zero).handle, zero.handle]
    name = f"llvm.masked.load.{zero.suffix}.p0"
    return zero.like(place.builder.intrinsic(name, zero.type, operands)).view(dtype)


def _store_masked(place: Pointer, value: Value, count: Value) -> None:
    operands = [value.handle, place.handle, ir.IntType(32)(1), _first_lanes(count, value).handle]
    place.builder.intrinsic(f"llvm.masked.store.{value.suffix}.p0", ir.VoidType(), operands)


def _first_lanes(count: Value, like: Value) -> Value:
    """A mask of the first `count` lanes. Any count is safe: it is clamped before narrowing."""
    numbers = like.builder.iota(integer(min(like.dtype.bits, 32), signed=True), like.lanes)
    return numbers < convert(maximum(minimum(count, like.lanes), 0), numbers.dtype)
