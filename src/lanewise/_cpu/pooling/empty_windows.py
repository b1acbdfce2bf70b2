"""Sizes the kernel that writes the last, empty window which `ceil_mode="keep"` can leave."""

from __future__ import annotations

import numpy as np

from lanewise._core.dtypes import integer
from lanewise._core.layout import Layout
from lanewise._core.target import Target
from lanewise._runtime.recipe import Launch, Recipe


def configure(result: Layout, axis: int, value: float, target: Target) -> Launch:
    """In a dense result, the last entry of an axis is evenly spaced runs. Each is a task."""
    dtype, run = result.dtype, result.strides[axis]
    bits = int(np.array(value, dtype.to_numpy()).view(f"i{dtype.itemsize}"))
    period = run * result.shape[axis]
    runs = result.size * dtype.itemsize // period
    recipe = Recipe(f"{__package__}.generators.fill", integer(dtype.bits, signed=True), target)
    return Launch(recipe, (bits, period, run), runs, scratch_bytes=0, work=runs * run)
