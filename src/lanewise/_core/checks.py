"""Checks of arguments that many functions share. Each error names the argument and the fix."""

from __future__ import annotations

import itertools
import math
import numbers
import operator
import os
import reprlib
import sys
import traceback
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard, TypeVar

import numpy as np

from lanewise._core.dtypes import BY_NAME, F32, F64, I8, NUMBERS, U8, DType, Quantization
from lanewise._core.layout import Layout
from lanewise._core.lazy import imported
from lanewise._core.planes import SPACES, Planes

Choice = TypeVar("Choice")
MOST_AXES = 64  # NumPy's own limit.
_MOST_CHOICES = 20  # Of more, an error lists the nearest.


def is_sequence(value: object) -> TypeGuard[Any]:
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
        listed = ", ".join(map(repr, choices))
        if len(choices) > _MOST_CHOICES:
            nearest = imported("difflib").get_close_matches(
                str(value)[:80], choices, _MOST_CHOICES, 0
            )
            listed = f"{', '.join(map(repr, nearest))}, or {len(choices) - len(nearest)} others"
        raise ValueError(f"{name}={value!r} must be one of: {listed}")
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


def float_result(
    op: str, names: Sequence[str], layouts: Sequence[Layout], has_64_bits: bool
) -> DType:
    """The dtype computed from numbers of one shape. Integers count as the widest float."""
    results = [x.dtype if x.dtype.is_float else F64 if has_64_bits else F32 for x in layouts]
    last, model = names[-1], layouts[-1]
    for name, x in zip(names, layouts, strict=True):
        takes(name, x, NUMBERS, op)
    for name, x, result in zip(names, layouts, results, strict=True):
        if x.shape != model.shape:
            raise ValueError(
                f"{name} has shape {x.shape}; it must have the shape of {last}, {model.shape}"
            )
        if result != results[-1]:
            raise TypeError(
                f"{name} has dtype {x.dtype} and {last} has {model.dtype}; "
                "convert both to one dtype"
            )
    return results[-1]


def quantization(x: DType, quant: Any, out_quant: Any) -> Quantization | None:
    """`out_quant` defaults to `quant`."""
    if quant is None:
        if out_quant is not None:
            raise ValueError(f"out_quant={out_quant!r} needs quant, the (scale, zero_point) of x")
        return None
    if x not in (I8, U8):
        raise TypeError(f"quant={quant!r} needs x to be int8 or uint8, not {x}")
    source = scale_and_zero(quant, "quant", x)
    result = source if out_quant is None else scale_and_zero(out_quant, "out_quant", x)
    return Quantization(*source, *result)


def scale_and_zero(pair: Any, name: str, dtype: DType) -> tuple[float, int]:
    if not is_sequence(pair) or not has_length(pair, 2):
        raise TypeError(f"{name}={pair!r} must be a pair (scale, zero_point)")
    scale = real_number(pair[0], f"{name}'s scale")
    zero = whole_number(pair[1], f"{name}'s zero_point")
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
    if "B" in layout:
        warn(
            f"layout={layout!r} pools B, and so mixes the samples of a batch; write "
            f"layout={layout.replace('B', 'N')!r} to keep them apart, or axes={chosen} if meant"
        )
    return chosen


def unpooled_shape(shape: Any, pooled: Sequence[int]) -> tuple[int, ...]:
    lengths = shape_of(shape, "shape")
    if len(lengths) != len(pooled):
        raise ValueError(
            f"shape={shape!r} must be the whole shape of the array that was pooled, "
            f"with as many axes as the pooled shape {pooled}"
        )
    return lengths


def divisor(value: Any) -> str | float:
    if isinstance(value, str):
        return one_of(value, "divisor", ("valid", "padded", "size"))
    number = real_number(value, "divisor")
    if number == 0 or not math.isfinite(number):
        raise ValueError(f"divisor={value!r} must be finite and not zero")
    return number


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


def warn(message: str) -> None:
    """Of a likely mistake, at the line of the caller's own code."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = itertools.takewhile(lambda file: file.startswith(package), files)
    warnings.warn(message, stacklevel=1 + len(list(ours)))
