"""Fast tensor kernels for NumPy and DLPack arrays, compiled for your CPU at first use."""

import builtins as _builtins
import typing as _typing

from lanewise._dispatch.plans import (
    Plan as Plan,
    Status as Status,
    _load_plan as _load_plan,
    plan as plan,
    validate as validate,
)
from lanewise._dispatch.settings import VERSION as _VERSION, info as info
from lanewise._dispatch.specs import TensorSpec as TensorSpec
from lanewise._dispatch.user_kernels import kernels as kernels, register_kernel as register_kernel
from lanewise._export.api import export as export
from lanewise._fuse.api import fuse as fuse
from lanewise._ops.concat.api import concat as concat, split as split
from lanewise._ops.elementwise.api import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    affine as affine,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atanh as atanh,
    brelu as brelu,
    ceil as ceil,
    celu as celu,
    clip as clip,
    cos as cos,
    cosh as cosh,
    elu as elu,
    erf as erf,
    erfc as erfc,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    gelu as gelu,
    hard_shrink as hard_shrink,
    hard_sigmoid as hard_sigmoid,
    hard_swish as hard_swish,
    leaky_relu as leaky_relu,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    log_sigmoid as log_sigmoid,
    logit as logit,
    mish as mish,
    pow as pow,
    reciprocal as reciprocal,
    relu as relu,
    relu6 as relu6,
    round as round,
    rsqrt as rsqrt,
    selu as selu,
    sigmoid as sigmoid,
    sign as sign,
    silu as silu,
    sin as sin,
    sinh as sinh,
    soft_shrink as soft_shrink,
    softplus as softplus,
    softsign as softsign,
    sqrt as sqrt,
    square as square,
    stanh as stanh,
    swish as swish,
    tan as tan,
    tanh as tanh,
    tanh_shrink as tanh_shrink,
    thresholded_relu as thresholded_relu,
)
from lanewise._ops.elementwise.api_grads import (
    abs_grad as abs_grad,
    acos_grad as acos_grad,
    acosh_grad as acosh_grad,
    affine_grad as affine_grad,
    asin_grad as asin_grad,
    asinh_grad as asinh_grad,
    atan_grad as atan_grad,
    atanh_grad as atanh_grad,
    brelu_grad as brelu_grad,
    ceil_grad as ceil_grad,
    celu_grad as celu_grad,
    clip_grad as clip_grad,
    cos_grad as cos_grad,
    cosh_grad as cosh_grad,
    elu_grad as elu_grad,
    erf_grad as erf_grad,
    erfc_grad as erfc_grad,
    exp_grad as exp_grad,
    expm1_grad as expm1_grad,
    floor_grad as floor_grad,
    gelu_grad as gelu_grad,
    hard_shrink_grad as hard_shrink_grad,
    hard_sigmoid_grad as hard_sigmoid_grad,
    hard_swish_grad as hard_swish_grad,
    leaky_relu_grad as leaky_relu_grad,
    log1p_grad as log1p_grad,
    log2_grad as log2_grad,
    log10_grad as log10_grad,
    log_grad as log_grad,
    log_sigmoid_grad as log_sigmoid_grad,
    logit_grad as logit_grad,
    mish_grad as mish_grad,
    pow_grad as pow_grad,
    reciprocal_grad as reciprocal_grad,
    relu6_grad as relu6_grad,
    relu_grad as relu_grad,
    round_grad as round_grad,
    rsqrt_grad as rsqrt_grad,
    selu_grad as selu_grad,
    sigmoid_grad as sigmoid_grad,
    sign_grad as sign_grad,
    silu_grad as silu_grad,
    sin_grad as sin_grad,
    sinh_grad as sinh_grad,
    soft_shrink_grad as soft_shrink_grad,
    softplus_grad as softplus_grad,
    softsign_grad as softsign_grad,
    sqrt_grad as sqrt_grad,
    square_grad as square_grad,
    stanh_grad as stanh_grad,
    swish_grad as swish_grad,
    tan_grad as tan_grad,
    tanh_grad as tanh_grad,
    tanh_shrink_grad as tanh_shrink_grad,
    thresholded_relu_grad as thresholded_relu_grad,
)
from lanewise._ops.pool.api import (
    adaptive_avg_pool as adaptive_avg_pool,
    adaptive_max_pool as adaptive_max_pool,
    adaptive_min_pool as adaptive_min_pool,
    avg_pool as avg_pool,
    global_avg_pool as global_avg_pool,
    global_max_pool as global_max_pool,
    global_min_pool as global_min_pool,
    lp_pool as lp_pool,
    max_pool as max_pool,
    median_pool as median_pool,
    min_pool as min_pool,
    mode_pool as mode_pool,
    std_pool as std_pool,
    sum_pool as sum_pool,
    var_pool as var_pool,
)
from lanewise._ops.pool_grad.api import (
    adaptive_avg_pool_grad as adaptive_avg_pool_grad,
    avg_pool_grad as avg_pool_grad,
)
from lanewise._ops.prelu.api import prelu as prelu, prelu_grad as prelu_grad
from lanewise._ops.softmax.api import (
    log_softmax as log_softmax,
    log_softmax_grad as log_softmax_grad,
    softmax as softmax,
    softmax_grad as softmax_grad,
)
from lanewise._ops.unpool.api import (
    convert_indices as convert_indices,
    max_pool_grad as max_pool_grad,
    max_unpool as max_unpool,
    max_unpool_grad as max_unpool_grad,
    unpool_shape as unpool_shape,
)
from lanewise._runtime.thread_control import offer_to_threadpoolctl as _offer_to_threadpoolctl
from lanewise._runtime.threads import (
    get_num_threads as get_num_threads,
    set_num_threads as set_num_threads,
)

_offer_to_threadpoolctl(_VERSION)

__version__ = _VERSION
if not _typing.TYPE_CHECKING:  # A checker reads the imports. `import *` must hide no built-in.
    __all__ = sorted(name for name in globals().keys() - vars(_builtins) if name[0] != "_")
