"""Fast tensor kernels for NumPy and DLPack arrays, compiled for your CPU at first use."""

from lanewise._ops.kernels import kernels, register_kernel
from lanewise._ops.pieces import concat, split
from lanewise._ops.plans import _load_plan as _load_plan
from lanewise._ops.plans import plan, validate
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
from lanewise._ops.specs import TensorSpec
from lanewise._ops.unpool import (
    adaptive_avg_pool_grad,
    avg_pool_grad,
    convert_indices,
    max_pool_grad,
    max_unpool,
    max_unpool_grad,
    unpool_shape,
)
from lanewise._runtime.threads import get_num_threads, set_num_threads

__version__ = _VERSION
__all__ = [
    "TensorSpec",
    "adaptive_avg_pool",
    "adaptive_avg_pool_grad",
    "adaptive_max_pool",
    "avg_pool",
    "avg_pool_grad",
    "concat",
    "convert_indices",
    "get_num_threads",
    "global_avg_pool",
    "global_max_pool",
    "info",
    "kernels",
    "lp_pool",
    "max_pool",
    "max_pool_grad",
    "max_unpool",
    "max_unpool_grad",
    "min_pool",
    "plan",
    "register_kernel",
    "set_num_threads",
    "split",
    "sum_pool",
    "unpool_shape",
    "validate",
]
