"""For each of PyTorch's operators, the lanewise call that equals it.

A translation takes the operator's arguments, with its defaults. It raises `Unsupported` for
whatever PyTorch would refuse, so that PyTorch gets the call and raises its own error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch

from lanewise._core.dtypes import BY_NAME

OUR_DTYPES = {getattr(torch, name): dtype for name, dtype in BY_NAME.items()}
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_BIT_PATTERNS = (*FLOATS, *INTEGERS, torch.bool, torch.complex64, torch.complex128)

Ints: TypeAlias = Sequence[int]


class Unsupported(ValueError):
    """The call is PyTorch's to run, or to refuse. A message is the reason that is reported."""


class Translation(NamedTuple):
    function: str
    keywords: dict[str, Any]
    order: tuple[int, ...]  # Of the results' axes in memory. Inputs are copied to it if need be.
    reads: Ints = (0,)  # Which of the operator's tensors are the function's arrays.
    in_place: bool = False


def require(condition: object, reason: str = "") -> None:
    if not condition:
        raise Unsupported(reason)


def memory_order(x: Any) -> tuple[int, ...]:
    """Channels last if the strides suggest it, by PyTorch's rule, and otherwise row-major."""
    plain = tuple(range(x.dim()))
    if x.dim() not in (4, 5) or x.stride(1) == 0:
        return plain
    order, reach = (0, *plain[2:], 1), 0
    for axis in reversed(order):
        if x.stride(axis) < reach or (axis == 0 and reach == x.stride(1)):
            return plain
        reach = x.stride(axis) * x.shape[axis]
    return order


def _planes(rank: int, x: Any, *, keeps_format: bool = True) -> tuple[Ints, tuple[int, ...]]:
    """The pooled axes, and the order of the results."""
    plain = tuple(range(x.dim()))
    order = memory_order(x) if keeps_format else plain
    require(x.dim() == rank + 2 or (x.dim() == rank + 1 and order == plain))
    return plain[-rank:], order


def _per_axis(rank: int, values: Ints) -> Ints:
    require(len(values) in (1, rank))
    return tuple(values) * (rank // len(values))


def _windows(rank: int, size: Ints, stride: Ints, padding: Ints, ceil_mode: bool) -> dict[str, Any]:
    size, stride, padding = (_per_axis(rank, each) for each in (size, stride or size, padding))
    require(all(pad <= cells // 2 for pad, cells in zip(padding, size, strict=True)))
    return {"size": size, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}


def _max_pool(
    rank: int,
    return_indices: bool,
    x: Any,
    size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Translation:
    require(x.dtype in FLOATS or (x.dtype in INTEGERS and rank > 1))
    axes, order = _planes(rank, x)
    keywords = _windows(rank, size, stride, padding, ceil_mode)
    keywords.update(axes=axes, dilation=_per_axis(rank, dilation), return_indices=return_indices)
    return Translation("max_pool", keywords, order)


def _max_pool_backward(rank: int, keeps_format: bool, dy: Any, x: Any, *rest: Any) -> Translation:
    require(dy.dtype == x.dtype and rest[-1].dtype == torch.int64)
    axes, order = _planes(rank, x, keeps_format=keeps_format)
    keywords = {"shape": tuple(x.shape), "axes": axes, "invalid": "skip"}
    return Translation("max_pool_grad", keywords, order, reads=(0, 2))


def _avg_pool(
    rank: int,
    x: Any,
    size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Translation:
    require(x.dtype in FLOATS and divisor != 0)
    axes, order = _planes(rank, x, keeps_format=rank == 2)
    keywords = _windows(rank, size, stride, padding, ceil_mode)
    require(rank == 2 or all(x.shape[a] >= k for a, k in zip(axes, keywords["size"], strict=True)))
    keywords.update(axes=axes, divisor=divisor or ("padded" if count_include_pad else "valid"))
    return Translation("avg_pool", keywords, order)


def _avg_pool_backward(rank: int, dy: Any, x: Any, *window: Any) -> Translation:
    require(dy.dtype == x.dtype)
    forward = _avg_pool(rank, x, *window)
    return Translation("avg_pool_grad", forward.keywords | {"shape": tuple(x.shape)}, forward.order)


def _adaptive_max_pool(rank: int, x: Any, size: Ints) -> Translation:
    require(x.dtype in FLOATS and len(size) == rank)
    axes, order = _planes(rank, x, keeps_format=rank == 2)
    keywords = {"output_size": tuple(size), "axes": axes, "return_indices": True}
    return Translation("adaptive_max_pool", keywords, order)


def _adaptive_avg_pool(rank: int, is_public: bool, x: Any, size: Ints) -> Translation:
    """The public operator has a path of its own to a single cell, which keeps the format."""
    require(x.dtype in FLOATS and len(size) == rank)
    axes, order = _planes(rank, x, keeps_format=rank == 2 or (is_public and set(size) == {1}))
    return Translation("adaptive_avg_pool", {"output_size": tuple(size), "axes": axes}, order)


def _adaptive_avg_pool_backward(rank: int, dy: Any, x: Any) -> Translation:
    require(dy.dtype == x.dtype)
    axes, order = _planes(rank, x, keeps_format=rank == 2)
    return Translation("adaptive_avg_pool_grad", {"shape": tuple(x.shape), "axes": axes}, order)


def _max_unpool(rank: int, y: Any, indices: Any, size: Ints, *window: Ints) -> Translation:
    require(y.dtype in FLOATS and indices.dtype == torch.int64 and len(size) == rank)
    if window:  # Only the 3-D operator is told its stride and padding, and it only checks them.
        require(all(len(each) == rank for each in window) and min(window[0]) > 0)
    axes, order = _planes(rank, y, keeps_format=rank == 2 and y.is_cpu)
    keywords = {"shape": (*y.shape[:-rank], *size), "axes": axes}
    return Translation("max_unpool", keywords, order, reads=(0, 1))


def max_unpool_backward(dy: Any, indices: Any, rank: int) -> Translation:
    keywords = {"axes": tuple(range(-rank, 0)), "invalid": "skip"}  # The forward checked them.
    return Translation("max_unpool_grad", keywords, dense_order(indices), reads=(0, 1))


def _upsample(x: Any, size: Ints, *scales: float | None) -> Translation:
    """Repeating each cell is the gradient of summing windows."""
    require(x.dtype in FLOATS and x.dim() == 4 and x.numel())
    factors = [after // before for before, after in zip(x.shape[2:], size, strict=True)]
    # With other factors, PyTorch's float32 arithmetic can pick a neighbouring cell.
    require(all(factor in (1, 2, 4, 8) for factor in factors))
    require(all(scale in (None, factor) for scale, factor in zip(scales, factors, strict=False)))
    require(all(after % before == 0 for before, after in zip(x.shape[2:], size, strict=True)))
    keywords = _windows(2, factors, factors, (0,), False)
    keywords.update(axes=(2, 3), shape=(*x.shape[:2], *size), divisor=1)
    return Translation("avg_pool_grad", keywords, memory_order(x))


def _cat(tensors: Sequence[Any], dim: int = 0) -> Translation:
    first, orders = tensors[0], set(map(memory_order, tensors))
    require(first.dtype in _BIT_PATTERNS and all(x.dim() == first.dim() for x in tensors))
    order = orders.pop() if len(orders) == 1 else tuple(range(first.dim()))
    return Translation("concat", {"axis": dim}, order, reads=range(len(tensors)))


def _split(x: Any, sizes: Ints, dim: int = 0) -> Translation:
    require(x.dtype in _BIT_PATTERNS and -1 not in sizes)
    return Translation("split", {"sizes": tuple(sizes), "axis": dim}, tuple(range(x.dim())))


def dense_order(x: Any) -> tuple[int, ...]:
    """That of an elementwise result."""
    if x.is_contiguous():
        return tuple(range(x.dim()))
    strides = torch.empty_like(x).stride()
    # Of two axes with one stride, the one of length 1 is the inner.
    return tuple(sorted(range(x.dim()), key=lambda axis: (-strides[axis], -x.shape[axis])))


def _pooling(n: int) -> dict[str, Callable[..., Translation]]:
    return {
        f"max_pool{n}d": partial(_max_pool, n, False),
        f"max_pool{n}d_with_indices": partial(_max_pool, n, True),
        f"max_pool{n}d_with_indices_backward": partial(_max_pool_backward, n, True),
        f"avg_pool{n}d": partial(_avg_pool, n),
        f"avg_pool{n}d_backward": partial(_avg_pool_backward, n),
        f"adaptive_max_pool{n}d": partial(_adaptive_max_pool, n),
        f"adaptive_max_pool{n}d_backward": partial(_max_pool_backward, n, n == 2),
        f"adaptive_avg_pool{n}d": partial(_adaptive_avg_pool, n, True),
        f"_adaptive_avg_pool{n}d": partial(_adaptive_avg_pool, n, False),
        f"_adaptive_avg_pool{n}d_backward": partial(_adaptive_avg_pool_backward, n),
        f"max_unpool{n}d": partial(_max_unpool, n),
    }


# By the names of ATen's operators. Its other 1-D pools call the 2-D ones. Activations add theirs.
ATEN: dict[str, Callable[..., Translation]] = {
    "max_pool1d": partial(_max_pool, 1, False),
    **_pooling(2),
    **_pooling(3),
    "upsample_nearest2d": _upsample,
    "cat": _cat,
    "split_with_sizes_copy": _split,
}
