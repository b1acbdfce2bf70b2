"""What `accelerate` takes over: the calls on which our kernels beat PyTorch's.

`python -m benchmarks.models operators` measures it. An operator with no row is not touched, and so
costs nothing. One with a row pays for a visit to Python on every call, even if it is handed back.
"""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch

from lanewise.torch._translations import FLOATS, INTEGERS

# Memory formats. To an activation, any dense tensor is FIRST or LAST, and one with gaps STRIDED.
FIRST, LAST, STRIDED = "channels_first", "channels_last", "strided"
DENSE = (FIRST, LAST)
_FULL = (torch.float32, torch.float64)


class Row(NamedTuple):
    operators: str  # ATen's names, with shell wildcards.
    dtypes: tuple[Any, ...]
    formats: tuple[str, ...]
    least: int  # Elements of the operator's input; for a backward, of its forward's input.
    spares_overlaps: bool = False  # Whether a backward is left to PyTorch if its windows overlap.


# The first row that matches counts.
TABLE = [
    Row("max_pool[23]d max_pool[23]d_with_indices", FLOATS + INTEGERS, (FIRST,), 1 << 15),
    Row("max_pool?d", FLOATS + INTEGERS, DENSE, 1 << 18),
    Row("max_pool[23]d_with_indices", _FULL, (LAST,), 1 << 19),
    # Where windows overlap, we sum in a wider type than PyTorch does, which takes longer.
    Row("max_pool?d_with_indices_backward", FLOATS, DENSE, 1 << 18, spares_overlaps=True),
    Row("max_unpool?d", FLOATS, DENSE, 1 << 15),
    Row("avg_pool?d avg_pool?d_backward", FLOATS, (FIRST,), 1 << 15),
    Row("avg_pool?d avg_pool?d_backward", FLOATS, (LAST,), 1 << 18),
    Row("adaptive_max_pool?d _adaptive_avg_pool?d", FLOATS, (FIRST,), 1 << 17),
    Row("adaptive_max_pool2d _adaptive_avg_pool2d", FLOATS, (LAST,), 1 << 19),
    Row("mish mish_ mish_backward", FLOATS, DENSE, 1 << 13),
    Row("sinh sinh_ cosh cosh_ a???h a???h_", FLOATS, DENSE, 1 << 14),
    Row("tan tan_ tanh tanh_", FLOATS, DENSE, 1 << 16),
    Row("sin sin_ cos cos_ asin asin_ acos acos_ atan atan_", _FULL, DENSE, 1 << 16),
    Row("exp exp_ expm1 expm1_ logit logit_", _FULL, DENSE, 1 << 16),
]


def spares_overlaps(operator: str) -> bool:
    return any(row.spares_overlaps for row in _rows_for(operator))


def _rows_for(operator: str) -> list[Row]:
    return [row for row in TABLE if any(fnmatchcase(operator, p) for p in row.operators.split())]


def least_sizes(operator: str) -> dict[tuple[Any, str], int]:
    """For each dtype and format in which the operator is taken over."""
    return {
        (dtype, memory_format): row.least
        for row in reversed(_rows_for(operator))
        for dtype in row.dtypes
        for memory_format in row.formats
    }
