"""Turns the geometry arguments of a call into checked windows, for every axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lanewise._core import checks, geometry
from lanewise._core.extension import Extension
from lanewise._core.geometry import CeilMode, Windows

LIMIT = 1 << 48  # On sizes, strides and padding, so that kernels' arithmetic fits 64 bits.
MOST_WINDOWED_AXES = 16  # Each is a loop nest of its own, and compiling grows faster than they do.
_NAMED_PADDINGS = ("valid", "same", "same_lower", "causal")
_PADDING_MODES = ("reflect", "symmetric", "edge", "wrap")


def sliding_windows(
    shape: Sequence[int],
    axes: Sequence[int],
    size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    counted: str = "valid",
) -> tuple[Windows, ...]:
    windows, _ = extended_windows(
        shape, axes, size, stride, padding, None, dilation, ceil_mode, counted
    )
    return windows


def extended_windows(
    shape: Sequence[int],
    axes: Sequence[int],
    size: Any,
    stride: Any,
    padding: Any,
    padding_mode: Any,
    dilation: Any,
    ceil_mode: Any,
    counted: str = "valid",
) -> tuple[tuple[Windows, ...], dict[int, Extension]]:
    """Along an axis whose padding holds cells, the windows lie over the padded axis."""
    modes = dict(zip(axes, padding_modes(padding_mode, len(axes)), strict=True))
    extensions = {}
    sizes = positive_per_axis(size, "size", len(axes))
    strides = sizes if stride is None else positive_per_axis(stride, "stride", len(axes))
    dilations = positive_per_axis(dilation, "dilation", len(axes))
    paddings, rounding = padding_per_axis(padding, len(axes)), _ceil_mode(ceil_mode)
    windows = _unpooled(shape, axes)
    for axis, k, s, d, pads in zip(axes, sizes, strides, dilations, paddings, strict=True):
        length, span = shape[axis], d * (k - 1) + 1
        call = f"size={size!r}, padding={padding!r} and dilation={dilation!r}"
        if span >= LIMIT:
            raise ValueError(f"{call} make a window of {span} cells; it must be below 2**48")
        if isinstance(pads, str):
            rounding = rounding if pads in ("valid", "causal") else False
            pads = geometry.named_padding(pads, length, span, s)
        if (mode := modes[axis]) and any(pads):
            extensions[axis] = Extension(mode, length, -pads[0])
            length, pads = length + sum(pads), (0, 0)
        along = windows[axis] = geometry.sliding(
            length, k, s, d if k > 1 else 1, pads, rounding, counted
        )
        if along.total < 1:
            raise ValueError(
                f"{call} make a window of {span} cells, but axis {axis} has only {shape[axis]}; "
                "use a smaller window or more padding"
            )
        empty = along.first_empty()
        if empty is not None and (rounding != "keep" or empty != along.total - 1):
            raise ValueError(
                f"with {call}, window {empty} along axis {axis} holds only padding; "
                "use less padding or dilation"
            )
        # Padding around a lone cell changes nothing, so the axis needs no loop.
        if length == along.total == 1 and empty is None and counted == "valid":
            windows[axis] = geometry.unpooled(1)
    if counted != "valid" and math.prod(sizes) >= 1 << 62:
        raise ValueError(
            f"size={size!r} has too many cells for divisor={counted!r} to count; "
            "it must have fewer than 2**62"
        )
    return _within_rank(windows, f"size={size!r}"), extensions


def adaptive_windows(
    shape: Sequence[int], axes: Sequence[int], output_size: Any
) -> tuple[Windows, ...]:
    wanted = _per_axis(output_size, "output_size", len(axes))
    windows = _unpooled(shape, axes)
    for axis, entry in zip(axes, wanted, strict=True):
        length = shape[axis]
        total = length if entry is None else _in_range(entry, "output_size", output_size, 1)
        if length % total and (length + 1) * (total + 1) >= 1 << 62:
            raise ValueError(
                f"{total} bins are too many for {length} cells; "
                "make the output_size or the shape smaller"
            )
        windows[axis] = geometry.bins(length, total)
    return _within_rank(windows, f"output_size={output_size!r}")


def most_cells(windows: Sequence[Windows]) -> int:
    return math.prod(min(along.size, along.length) for along in windows)


def positive_per_axis(value: Any, name: str, count: int) -> list[int]:
    return [_in_range(entry, name, value, 1) for entry in _per_axis(value, name, count)]


def padding_per_axis(padding: Any, count: int) -> Sequence[str | tuple[int, int]]:
    if isinstance(padding, str):
        return [checks.one_of(padding, "padding", _NAMED_PADDINGS)] * count
    pairs = []
    for entry in _per_axis(padding, "padding", count, ", such as [(1, 2)] for one axis's pair"):
        sides = entry if checks.is_sequence(entry) else (entry, entry)
        if not checks.has_length(sides, 2):
            raise ValueError(f"padding={padding!r} must hold ints or (before, after) pairs")
        before, after = (_in_range(side, "padding", padding, 0) for side in sides)
        pairs.append((before, after))
    return pairs


def padding_modes(padding_mode: Any, count: int) -> list[str | None]:
    modes = padding_mode if checks.is_sequence(padding_mode) else [padding_mode] * count
    if not checks.has_length(modes, count):
        raise ValueError(
            f"padding_mode={padding_mode!r} must be one mode, or one for each of {count} axes"
        )
    return [m if m is None else checks.one_of(m, "padding_mode", _PADDING_MODES) for m in modes]


def _unpooled(shape: Sequence[int], axes: Sequence[int]) -> list[Windows]:
    for axis in axes:
        if shape[axis] == 0:
            raise ValueError(
                f"axis {axis} of shape {tuple(shape)} is empty; only unpooled axes may be"
            )
    return [geometry.unpooled(length) for length in shape]


def _within_rank(windows: Sequence[Windows], argument: str) -> tuple[Windows, ...]:
    count = sum(not (along.is_identity or along.is_whole) for along in windows)
    if count > MOST_WINDOWED_AXES:
        raise ValueError(
            f"{argument} puts windows along {count} axes, and the limit is {MOST_WINDOWED_AXES}; "
            "pool some of the axes in a second call"
        )
    return tuple(windows)


def _per_axis(value: Any, name: str, count: int, hint: str = "") -> Sequence[Any]:
    if not checks.is_sequence(value):
        return [value] * count
    if not checks.has_length(value, count):
        raise ValueError(
            f"{name}={value!r} must be an int, or one entry for each of {count} pooled axes{hint}"
        )
    return list(value)


def _in_range(entry: Any, name: str, shown: object, least: int) -> int:
    number = checks.whole_number(entry, name, shown)
    if not least <= number < LIMIT:
        raise ValueError(f"{name}={shown!r} must be at least {least}, and below 2**48")
    return number


def _ceil_mode(value: Any) -> CeilMode:
    if isinstance(value, str):
        if value != "keep":
            raise ValueError(f'ceil_mode={value!r} must be False, True or "keep"')
        return "keep"
    # ONNX spells the flag 0 or 1.
    is_number = type(value) is int and value in (0, 1)
    return bool(value) if is_number else checks.flag(value, "ceil_mode")
