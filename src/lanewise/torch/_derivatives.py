"""For each operator of ours, what a call does when autograd is recording.

An operator that has no entry here, such as a backward, is then run by its PyTorch twin.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from lanewise.torch._dispatcher import below_autograd

ops = torch.ops.lanewise


class _Unary(torch.autograd.Function):  # type: ignore[misc]
    """An operator whose backward is `gradient(dy, x, *arguments)`, then its indices if any."""

    @staticmethod
    def forward(ctx: Any, name: str, gradient: str, x: Any, arguments: Any, passed_on: Any) -> Any:
        with below_autograd():
            result = getattr(ops, name).default(x, *arguments)
        indices = result[1:] if isinstance(result, tuple) else ()
        ctx.gradient, ctx.arguments = getattr(ops, gradient).default, passed_on
        ctx.save_for_backward(x, *indices)
        ctx.mark_non_differentiable(*indices)
        ctx.set_materialize_grads(False)  # Else the indices would get a gradient of zeros.
        return result

    @staticmethod
    def backward(ctx: Any, dy: Any, *_: Any) -> tuple[Any, ...]:
        x, *indices = ctx.saved_tensors
        dx = None if dy is None else ctx.gradient(dy, x, *ctx.arguments, *indices)
        return None, None, dx, None, None


class _Unpool(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, rank: int, y: Any, indices: Any, arguments: Any) -> Any:
        ctx.rank = rank
        ctx.save_for_backward(indices)
        with below_autograd():
            return getattr(ops, f"max_unpool{rank}d").default(y, indices, *arguments)

    @staticmethod
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        return None, ops.max_unpool_grad.default(dy, *ctx.saved_tensors, ctx.rank), None, None


class _Cat(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, dim: int, *tensors: Any) -> Any:
        with below_autograd():
            result = ops.cat.default(tensors, dim)
        ctx.dim, ctx.lengths = dim, [x.shape[dim] for x in tensors]
        return result

    @staticmethod
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        pieces = zip(itertools.accumulate(ctx.lengths, initial=0), ctx.lengths, strict=False)
        return None, *(dy.narrow(ctx.dim, start, length) for start, length in pieces)


class _Split(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, sizes: Any, dim: int) -> Any:
        ctx.dim = dim
        with below_autograd():
            return tuple(ops.split_with_sizes_copy.default(x, sizes, dim))

    @staticmethod
    def backward(ctx: Any, *pieces: Any) -> tuple[Any, ...]:
        return ops.cat.default(pieces, ctx.dim), None, None


def record_unary(
    name: str, gradient: str, defaults: tuple[Any, ...] | None, x: Any, *given: Any
) -> Any:
    """The dispatcher drops trailing defaults, which ATen's backward operators do not have."""
    passed_on = () if defaults is None else (*given, *defaults[len(given) :])
    return _Unary.apply(name, gradient, x, given, passed_on)


def _unpool(rank: int, y: Any, indices: Any, *arguments: Any) -> Any:
    return _Unpool.apply(rank, y, indices, arguments)


def _without_indices(rank: int, *arguments: Any) -> Any:
    return getattr(ops, f"max_pool{rank}d_with_indices").default(*arguments)[0]


def _cat(tensors: Sequence[Any], dim: int = 0) -> Any:
    first = tensors[0]
    if any(x.dtype != first.dtype or x.dim() != first.dim() for x in tensors):
        return torch.cat(tensors, dim)  # It promotes, and passes over tensors of shape (0,).
    return _Cat.apply(dim, *tensors) if first.numel() else torch.cat(tensors, dim)


def _pooling(n: int) -> dict[str, Callable[..., Any]]:
    window: tuple[Any, ...] = (None, [], [0] * n)

    def unary(name: str, defaults: tuple[Any, ...] | None, prefix: str = "") -> dict[str, Any]:
        return {name: partial(record_unary, name, f"{prefix}{name}_backward", defaults)}

    return {
        f"max_pool{n}d": partial(_without_indices, n),
        f"max_unpool{n}d": partial(_unpool, n),
        **unary(f"max_pool{n}d_with_indices", (*window, [1] * n, False)),
        **unary(f"avg_pool{n}d", (*window, False, True, None)),
        **unary(f"adaptive_max_pool{n}d", None),
        **unary(f"adaptive_avg_pool{n}d", None, prefix="_"),
    }


RECORDERS: dict[str, Callable[..., Any]] = {
    **_pooling(2),
    **_pooling(3),
    "cat": _cat,
    "split_with_sizes_copy": lambda x, sizes, dim=0: list(_Split.apply(x, sizes, dim)),
}
