"""PyTorch's pooling functions, with the signatures of `torch.nn.functional`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from torch.nn import functional

from lanewise.torch._operators import call, ops

Size: TypeAlias = int | Sequence[int]
OutputSize: TypeAlias = int | Sequence[int | None]


def max_pool1d(
    input: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `torch.nn.functional.max_pool1d`."""
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    return call(partial(_max_pool, 1), functional.max_pool1d, input, *window, return_indices)


def max_pool2d(
    input: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `torch.nn.functional.max_pool2d`."""
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    return call(partial(_max_pool, 2), functional.max_pool2d, input, *window, return_indices)


def max_pool3d(
    input: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `torch.nn.functional.max_pool3d`."""
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    return call(partial(_max_pool, 3), functional.max_pool3d, input, *window, return_indices)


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


def avg_pool2d(
    input: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """As `torch.nn.functional.avg_pool2d`."""
    window = (kernel_size, () if stride is None else stride, padding, ceil_mode, count_include_pad)
    return call(ops.avg_pool2d.default, functional.avg_pool2d, input, *window, divisor_override)


def avg_pool3d(
    input: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """As `torch.nn.functional.avg_pool3d`."""
    window = (kernel_size, () if stride is None else stride, padding, ceil_mode, count_include_pad)
    return call(ops.avg_pool3d.default, functional.avg_pool3d, input, *window, divisor_override)


def adaptive_max_pool1d(input: Any, output_size: OutputSize, return_indices: bool = False) -> Any:
    """As `torch.nn.functional.adaptive_max_pool1d`."""
    ours = partial(_adaptive, "max", 1)
    results = call(ours, functional.adaptive_max_pool1d, input, output_size)
    return results if return_indices else results[0]


def adaptive_max_pool2d(input: Any, output_size: OutputSize, return_indices: bool = False) -> Any:
    """As `torch.nn.functional.adaptive_max_pool2d`."""
    ours = partial(_adaptive, "max", 2)
    results = call(ours, functional.adaptive_max_pool2d, input, output_size)
    return results if return_indices else results[0]


def adaptive_max_pool3d(input: Any, output_size: OutputSize, return_indices: bool = False) -> Any:
    """As `torch.nn.functional.adaptive_max_pool3d`."""
    ours = partial(_adaptive, "max", 3)
    results = call(ours, functional.adaptive_max_pool3d, input, output_size)
    return results if return_indices else results[0]


def adaptive_avg_pool1d(input: Any, output_size: OutputSize) -> Any:
    """As `torch.nn.functional.adaptive_avg_pool1d`."""
    return call(partial(_adaptive, "avg", 1), functional.adaptive_avg_pool1d, input, output_size)


def adaptive_avg_pool2d(input: Any, output_size: OutputSize) -> Any:
    """As `torch.nn.functional.adaptive_avg_pool2d`."""
    return call(partial(_adaptive, "avg", 2), functional.adaptive_avg_pool2d, input, output_size)


def adaptive_avg_pool3d(input: Any, output_size: OutputSize) -> Any:
    """As `torch.nn.functional.adaptive_avg_pool3d`."""
    return call(partial(_adaptive, "avg", 3), functional.adaptive_avg_pool3d, input, output_size)


def max_unpool1d(
    input: Any,
    indices: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    output_size: Sequence[int] | None = None,
) -> Any:
    """As `torch.nn.functional.max_unpool1d`."""
    window = (kernel_size, stride, padding, output_size)
    return call(partial(_max_unpool, 1), functional.max_unpool1d, input, indices, *window)


def max_unpool2d(
    input: Any,
    indices: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    output_size: Sequence[int] | None = None,
) -> Any:
    """As `torch.nn.functional.max_unpool2d`."""
    window = (kernel_size, stride, padding, output_size)
    return call(partial(_max_unpool, 2), functional.max_unpool2d, input, indices, *window)


def max_unpool3d(
    input: Any,
    indices: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    output_size: Sequence[int] | None = None,
) -> Any:
    """As `torch.nn.functional.max_unpool3d`."""
    window = (kernel_size, stride, padding, output_size)
    return call(partial(_max_unpool, 3), functional.max_unpool3d, input, indices, *window)


def _max_pool(
    rank: int,
    x: Any,
    size: Size,
    stride: Size | None,
    padding: Size,
    dilation: Size,
    ceil_mode: bool,
    return_indices: bool,
) -> Any:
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
    is_default = isinstance(stride, tuple | list) and not stride
    return (1, _only(size)), (1, _only(size if is_default else stride)), (0, _only(padding))


def _each(rank: int, value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,) * rank


def _only(value: Any) -> Any:
    (only,) = _each(1, value)
    return only
