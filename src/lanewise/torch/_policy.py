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


# The first row that matches counts.
TABLE = [
    Row("max_pool[23]d max_pool?d_with_indices", FLOATS + INTEGERS, (FIRST,), 1 << 12),
    Row("max_pool?d max_pool?d_with_indices", FLOATS + INTEGERS, DENSE, 1 << 15),
    Row("avg_pool?d adaptive_max_pool?d _adaptive_avg_pool?d", FLOATS, (FIRST,), 1 << 13),
    Row("avg_pool?d adaptive_max_pool?d _adaptive_avg_pool?d", FLOATS, (LAST,), 1 << 16),
    Row("adaptive_avg_pool?d", FLOATS, DENSE, 1 << 16),
    Row("max_unpool?d", FLOATS, DENSE, 1 << 14),
    Row("*pool*_backward", FLOATS, (FIRST,), 1 << 16),
    Row("*pool*_backward", FLOATS, (LAST,), 1 << 18),
    Row("mish mish_ mish_backward", FLOATS, DENSE, 1 << 13),
    Row("tan tan_ sinh sinh_ cosh cosh_ a???h a???h_", FLOATS, DENSE, 1 << 14),
    Row("sin sin_ cos cos_ asin asin_ acos acos_ atan atan_", _FULL, DENSE, 1 << 16),
    Row("tanh tanh_ exp exp_ expm1 expm1_ logit logit_", _FULL, DENSE, 1 << 16),
]


def least_sizes(operator: str) -> dict[tuple[Any, str], int]:
    """For each dtype and format in which the operator is taken over."""
    return {
        (dtype, memory_format): row.least
        for row in reversed(TABLE)
        if any(fnmatchcase(operator, pattern) for pattern in row.operators.split())
        for dtype in row.dtypes
        for memory_format in row.formats
    }
