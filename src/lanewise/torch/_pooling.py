"""PyTorch's pooling functions, with the signatures of `torch.nn.functional`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from torch.nn import functional

from lanewise.torch._operators import call, ops

Size: TypeAlias = int | Sequence[int]
OutputSize: TypeAlias = int | Sequence[int | None]
Function: TypeAlias = Callable[..., Any]


def _by_rank(name: str, define: Callable[[int, Function], Function]) -> list[Function]:
    """The 1-D, 2-D and 3-D forms. `define` is given the rank and PyTorch's own function."""
    forms = [define(rank, getattr(functional, f"{name}{rank}d")) for rank in (1, 2, 3)]
    for rank, form in enumerate(forms, 1):
        form.__name__ = form.__qualname__ = f"{name}{rank}d"
        form.__doc__ = f"As `torch.nn.functional.{form.__name__}`."
    return forms


def _define_max_pool(rank: int, theirs: Function) -> Function:
    def max_pool(
        input: Any,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        window = (kernel_size, stride, padding, dilation, ceil_mode)
        return call(partial(_max_pool, rank), theirs, input, *window, return_indices)

    return max_pool


def _define_avg_pool(rank: int, theirs: Function) -> Function:
    ours = getattr(ops, f"avg_pool{max(rank, 2)}d").default

    def avg_pool(
        input: Any,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        window = (kernel_size, () if stride is None else stride, padding, ceil_mode)
        return call(ours, theirs, input, *window, count_include_pad, divisor_override)

    return avg_pool


def _define_adaptive_max_pool(rank: int, theirs: Function) -> Function:
    def adaptive_max_pool(input: Any, output_size: OutputSize, return_indices: bool = False) -> Any:
        results = call(partial(_adaptive, "max", rank), theirs, input, output_size)
        return results if return_indices else results[0]

    return adaptive_max_pool


def _define_adaptive_avg_pool(rank: int, theirs: Function) -> Function:
    def adaptive_avg_pool(input: Any, output_size: OutputSize) -> Any:
        return call(partial(_adaptive, "avg", rank), theirs, input, output_size)

    return adaptive_avg_pool


def _define_max_unpool(rank: int, theirs: Function) -> Function:
    def max_unpool(
        input: Any,
        indices: Any,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        output_size: Sequence[int] | None = None,
    ) -> Any:
        window = (kernel_size, stride, padding, output_size)
        return call(partial(_max_unpool, rank), theirs, input, indices, *window)

    return max_unpool


max_pool1d, max_pool2d, max_pool3d = _by_rank("max_pool", _define_max_pool)
_, avg_pool2d, avg_pool3d = _by_rank("avg_pool", _define_avg_pool)  # 1-D has no divisor_override.
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _by_rank(
    "adaptive_max_pool", _define_adaptive_max_pool
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _by_rank(
    "adaptive_avg_pool", _define_adaptive_avg_pool
)
max_unpool1d, max_unpool2d, max_unpool3d = _by_rank("max_unpool", _define_max_unpool)


def avg_pool1d(
    input: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """As `torch.nn.functional.avg_pool1d`."""
    window = (kernel_size, () if stride is None else stride, padding, ceil_mode, count_include_pad)
    return call(_avg_pool1d, functional.avg_pool1d, input, *window)


def _max_pool(rank: int, x: Any, size: Size, stride: Size | None, *others: Any) -> Any:
    padding, dilation, ceil_mode, return_indices = others
    operator = getattr(ops, f"max_pool{max(rank, 2)}d{'_with_indices' if return_indices else ''}")
    stride = () if stride is None else stride
    if rank > 1:
        return operator.default(x, size, stride, padding, dilation, ceil_mode)
    window = (*_one_row(size, stride, padding), (1, _only(dilation)), ceil_mode)
    return _on_one_row(operator.default, x, *window)


def _avg_pool1d(x: Any, size: Size, stride: Size, padding: Size, *options: bool) -> Any:
    return _on_one_row(ops.avg_pool2d.default, x, *_one_row(size, stride, padding), *options)


def _adaptive(statistic: str, rank: int, x: Any, size: Any) -> Any:
    operator = getattr(ops, f"adaptive_{statistic}_pool{max(rank, 2)}d").default
    if rank == 1:
        return _on_one_row(operator, x, (1, _only(size)))
    lengths = enumerate(_each(rank, size))  # None keeps an axis's length.
    return operator(x, [x.shape[axis - rank] if n is None else n for axis, n in lengths])


def _max_unpool(
    rank: int, y: Any, indices: Any, size: Any, stride: Any, padding: Any, wanted: Any
) -> Any:
    size, padding = _each(rank, size), _each(rank, padding)
    stride = size if stride is None else _each(rank, stride)
    axes = zip(y.shape[-rank:], size, stride, padding, strict=False)
    lengths = [(m - 1) * step + cells - 2 * pad for m, cells, step, pad in axes]
    if wanted is not None:
        wanted = list(wanted[2:] if len(wanted) == rank + 2 else wanted)
        for given, usual, step in zip(wanted, lengths, stride, strict=True):
            if not usual - step < given < usual + step:
                raise ValueError(f"output_size={wanted} must be within a stride of {lengths}")
        lengths = wanted
    if rank == 1:
        return _on_one_row(ops.max_unpool2d.default, y, indices.unsqueeze(-2), (1, *lengths))
    if rank == 2:
        return ops.max_unpool2d.default(y, indices, lengths)
    return ops.max_unpool3d.default(y, indices, lengths, stride, padding)


def _on_one_row(operator: Callable[..., Any], x: Any, *arguments: Any) -> Any:
    """A signal is an image of one row."""
    result = operator(x.unsqueeze(-2), *arguments)
    if isinstance(result, tuple):
        return result[0].squeeze(-2), result[1].squeeze(-2)
    return result.squeeze(-2)


def _one_row(size: Size, stride: Size, padding: Size) -> tuple[Size, Size, Size]:
    is_default = isinstance(stride, (tuple, list)) and not stride
    return (1, _only(size)), (1, _only(size if is_default else stride)), (0, _only(padding))


def _each(rank: int, value: Any) -> tuple[Any, ...]:
    # Not `tuple | list`, which PyTorch 2.9 cannot trace.
    return tuple(value) if isinstance(value, (tuple, list)) else (value,) * rank


def _only(value: Any) -> Any:
    (only,) = _each(1, value)
    return only
