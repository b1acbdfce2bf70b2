"""Checks of arguments that many functions share. Each error names the argument and the fix."""

from __future__ import annotations

import math
import numbers
import operator
import reprlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from lanewise._core.dtypes import BY_NAME, I8, U8, DType, Quantization
from lanewise._core.layout import Layout
from lanewise._core.planes import SPACES, Planes

Choice = TypeVar("Choice")
MOST_AXES = 64  # NumPy's own limit.


def is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def has_length(sequence: Any, length: int) -> bool:
    """`len` itself overflows on a huge range."""
    return len(sequence[: length + 1]) == length


def entries(value: Any) -> Any:
    """Of an argument with one for each axis. A vast one is cut to just too many, to be refused."""
    return value[: MOST_AXES + 1] if is_sequence(value) else [value]


def whole_number(value: Any, name: str, shown: object = None) -> int:
    """`shown` is the whole argument, if `value` is only an entry of it."""
    try:
        if not isinstance(value, bool | np.bool_):
            return operator.index(value)
    except TypeError:
        pass
    if shown is None or shown is value:
        raise TypeError(f"{name}={value!r} must be an int")
    raise TypeError(f"{name}={reprlib.repr(shown)} must hold only ints, not {value!r}")


def real_number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name}={value!r} must be a real number")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name}={value!r} must be within the range of a float") from None


def brief(values: Sequence[object]) -> str:
    """A list for a message, even if it has 100,000 entries."""
    return reprlib.repr(list(values))


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name}={value!r} must be True or False")
    return bool(value)


def one_of(value: Any, name: str, choices: Sequence[Choice]) -> Choice:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} must be one of: {', '.join(map(repr, choices))}")
    return choices[choices.index(value)]


def dtype_named(value: Any, name: str) -> DType:
    """Takes NumPy's spellings, "bfloat16", and the dtypes of PyTorch and Paddle."""
    spelling = str(value).removeprefix("torch.").removeprefix("paddle.")
    if spelling not in BY_NAME:
        try:
            spelling = np.dtype(value).name
        except (TypeError, ValueError, SyntaxError):
            spelling = ""
    if spelling not in BY_NAME:
        raise TypeError(f"{name}={value!r} must be one of: {', '.join(BY_NAME)}")
    return BY_NAME[spelling]


def shape_of(value: Any, name: str) -> tuple[int, ...]:
    lengths = tuple(whole_number(n, name, value) for n in entries(value))
    if min(lengths, default=0) < 0 or len(lengths) > MOST_AXES:
        raise ValueError(
            f"{name}={value!r} must be at most {MOST_AXES} lengths, none of them negative"
        )
    return lengths


def pieces(arrays: Any) -> list[Any]:
    """The arrays of `concat`."""
    if type(arrays) is list and arrays:
        return arrays
    if not isinstance(arrays, Iterable) or isinstance(arrays, str | bytes | range):
        raise TypeError(f"arrays must be a list of arrays, not {type(arrays).__name__}")
    if isinstance(arrays, np.ndarray) and arrays.ndim < 2:
        raise TypeError(f"arrays must be a list of arrays, not one of shape {arrays.shape}")
    if not (listed := list(arrays)):
        raise ValueError("arrays is empty; pass at least one array")
    return listed


def takes(name: str, layout: Layout, dtypes: Sequence[DType], op: str) -> None:
    if layout.dtype not in dtypes:
        choices = ", ".join(dtype.name for dtype in dtypes)
        raise TypeError(f"{name} has dtype {layout.dtype}, but {op} takes only: {choices}")


def quantization(x: DType, quant: Any, out_quant: Any) -> Quantization | None:
    """`out_quant` defaults to `quant`."""
    if quant is None:
        if out_quant is not None:
            raise ValueError(f"out_quant={out_quant!r} needs quant, the (scale, zero_point) of x")
        return None
    if x not in (I8, U8):
        raise TypeError(f"quant={quant!r} needs x to be int8 or uint8, not {x}")
    source = _scale_and_zero(quant, "quant", x)
    return Quantization(
        *source, *(source if out_quant is None else _scale_and_zero(out_quant, "out_quant", x))
    )


def _scale_and_zero(pair: Any, name: str, dtype: DType) -> tuple[float, int]:
    if not is_sequence(pair) or not has_length(pair, 2):
        raise TypeError(f"{name}={pair!r} must be a pair (scale, zero_point)")
    scale, zero = (
        real_number(pair[0], f"{name}'s scale"),
        whole_number(pair[1], f"{name}'s zero_point"),
    )
    if not (0 < scale < math.inf and dtype.lowest <= zero <= dtype.highest):
        raise ValueError(
            f"{name}={pair!r} must have a finite scale above zero, and a zero point "
            f"from {dtype.lowest} to {dtype.highest}"
        )
    return scale, zero


def axis_number(value: Any, ndim: int, name: str, shown: object) -> int:
    axis = whole_number(value, name, shown)
    if not -ndim <= axis < ndim:
        raise ValueError(f"{name}={shown!r} is out of range: the array has {ndim} axes")
    return axis % ndim


def pooled_axes(
    shape: Sequence[int], axes: Any, layout: Any, sizes: Any = None, owner: str = "x"
) -> tuple[int, ...]:
    """In the order that per-axis arguments follow."""
    ndim = len(shape)
    if ndim == 0:
        raise ValueError(f"{owner} has no axes; pass an array with at least one")
    if axes is not None and layout is not None:
        raise ValueError(f"axes={axes!r} and layout={layout!r} were both given; pass only one")
    if layout is not None:
        chosen = _layout_axes(layout, shape, owner)
    elif axes is not None:
        chosen = tuple(axis_number(axis, ndim, "axes", axes) for axis in entries(axes))
        if len(set(chosen)) < len(chosen) or not chosen:
            raise ValueError(f"axes={axes!r} must name one or more axes, each once")
    elif ndim <= 2 or (is_sequence(sizes) and has_length(sizes, ndim)):
        chosen = tuple(range(ndim))
    else:
        spatial = "DHW"[-min(ndim - 2, 3) :] if ndim > 3 else ""
        example = "HWC" if ndim == 3 else "NC" + "T" * (ndim - 5) + spatial
        numbers = tuple(axis for axis, letter in enumerate(example) if letter not in "NC")
        raise ValueError(
            f"shape {tuple(shape)} has more than two axes, so say which are pooled: "
            f"for instance axes={numbers} or layout={example!r}"
        )
    return chosen


def _layout_axes(layout: Any, shape: Sequence[int], owner: str) -> tuple[int, ...]:
    if not isinstance(layout, str):
        raise TypeError(f'layout={layout!r} must be a string such as "NCHW"')
    if len(layout) != len(shape) or not (layout.isalpha() and layout.isupper()):
        raise ValueError(
            f"layout={layout!r} must have one capital letter for each axis of {owner}, "
            f"whose shape is {tuple(shape)}"
        )
    chosen = tuple(axis for axis, letter in enumerate(layout) if letter not in "NC")
    if not chosen:
        raise ValueError(
            f"layout={layout!r} pools no axis; name one with a letter other than N or C"
        )
    return chosen


def index_space(value: Any, name: str, planes: Planes) -> str:
    space = one_of(value, name, SPACES)
    if space == "sample" and 0 in planes.axes:
        raise ValueError(
            f'{name}={value!r} numbers the entries of axis 0, which is pooled; use "tensor"'
        )
    return space


def holds_indices(dtype: DType, argument: str, planes: Planes, space: str) -> None:
    if planes.size(space) - 1 > dtype.highest:
        raise ValueError(
            f"{argument} is too narrow for indices up to {planes.size(space) - 1}; use int64"
        )


def allocatable(result: Layout) -> None:
    if math.prod(max(n, 1) for n in result.shape) * result.dtype.itemsize > sys.maxsize:
        raise ValueError(
            f"the result would have shape {result.shape}, which is too large to allocate"
        )
