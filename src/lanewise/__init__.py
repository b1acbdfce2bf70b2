"""Fast tensor kernels for NumPy and DLPack arrays, compiled for your CPU at first use."""

from lanewise._ops.pool import (
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    global_avg_pool,
    global_max_pool,
    lp_pool,
    max_pool,
    min_pool,
    sum_pool,
)
from lanewise._ops.settings import VERSION as _VERSION
from lanewise._ops.settings import info
from lanewise._runtime.threads import get_num_threads, set_num_threads

__version__ = _VERSION
__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "get_num_threads",
    "global_avg_pool",
    "global_max_pool",
    "info",
    "lp_pool",
    "max_pool",
    "min_pool",
    "set_num_threads",
    "sum_pool",
]
