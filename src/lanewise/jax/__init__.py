"""lanewise's functions for JAX, usable under `jit`, `grad`, `jvp` and `vmap`.

Each takes the arguments of its namesake in `lanewise`, less `out`. All but the arrays are static.
"""

import builtins as _builtins
import typing as _typing

from lanewise._core.extras import require as _require

_require("jax", "jax", needed_by="lanewise.jax")

from lanewise._ops.unpool.api import unpool_shape as unpool_shape  # noqa: E402
from lanewise.jax._functions import FUNCTIONS as _FUNCTIONS  # noqa: E402

if _typing.TYPE_CHECKING:
    from lanewise import *  # noqa: F403

globals().update(_FUNCTIONS)
__all__ = sorted({*_FUNCTIONS, "unpool_shape"} - vars(_builtins).keys())
