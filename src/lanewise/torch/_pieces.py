"""`cat` and `split`, with PyTorch's signatures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from lanewise.torch._operators import call, ops


def cat(
    tensors: Sequence[Any], dim: int | None = None, *, axis: int | None = None, out: Any = None
) -> Any:
    """As `torch.cat`. `dim` is 0 by default, and `axis` is another name for it."""
    if dim is None:
        dim = 0 if axis is None else axis
    elif axis is not None:
        raise TypeError(f"dim={dim!r} and axis={axis!r} mean the same; pass only one")
    if out is not None:
        return torch.cat(tensors, dim, out=out)
    return call(ops.cat.default, torch.cat, tensors, dim)


def split(
    tensor: Any, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Any, ...]:
    """As `torch.split`, but the pieces are contiguous copies, where PyTorch's are views."""
    return tuple(call(_split, torch.split, tensor, split_size_or_sections, dim))


def _split(x: Any, sizes: Any, dim: int) -> Any:
    if not isinstance(sizes, (tuple, list)):
        length = x.shape[dim]
        if sizes < 0 or (sizes == 0 and length):
            raise ValueError(f"split_size_or_sections={sizes} must be 1 or more")
        sizes = [min(sizes, length - start) for start in range(0, length, sizes or 1)] or [0]
    return ops.split_with_sizes_copy.default(x, sizes, dim)
