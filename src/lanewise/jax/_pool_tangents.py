"""Forward derivatives of the poolings."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from lanewise._core import checks, geometry
from lanewise._core.windows import padding_per_axis
from lanewise._ops.pool.operation import Pooling
from lanewise.jax._calls import StaticCall
from lanewise.jax._primitive import apply, resharded
from lanewise.jax._transposes import with_pooled_axes


def jvp(call: StaticCall, pooling: Pooling, x: Any, tangent: Any) -> tuple[list[Any], Any]:
    """The results, and the tangent of the first. Missing cells and gaps have none."""
    options = pooling.options
    if options.kind == "mode":
        raise TypeError(f"{call.name} has no derivative; pass its input through lax.stop_gradient")
    if call.arguments.get("padding_mode") is not None and options.kind not in ("sum", "avg"):
        padded = (_padded(pooling, each) for each in (x, tangent))
        return apply(call, x), _jvp_of(_without_modes(call, pooling), *padded)[1]
    if options.kind in ("max", "min"):
        return _of_extreme(call, pooling, x, tangent)
    (y,), present = apply(call, x), None
    if not (options.omit_nan or options.min_count):
        return [y], _RULES[options.kind](call, pooling, x, tangent, y, present)
    present = ~jnp.isnan(x) if options.omit_nan else jnp.ones_like(x, bool)
    if options.nodata is not None:
        present &= x != options.nodata
    call = call.changed(nan_policy="propagate", nodata=None, min_count=None)
    is_gap = _count(call, pooling, present) < options.min_count
    x, tangent = (jnp.where(present, each, 0) for each in (x, tangent))
    y_dot = _RULES[options.kind](call, pooling, x, tangent, jnp.where(is_gap, 0, y), present)
    return [y], jnp.where(is_gap, 0, y_dot)


def _jvp_of(call: StaticCall, x: Any, tangent: Any) -> tuple[list[Any], Any]:
    pooling = call.operation(x)
    assert isinstance(pooling, Pooling)
    return jvp(call, pooling, x, tangent)


def _padded(pooling: Pooling, x: Any) -> Any:
    for axis, extension in enumerate(pooling.extensions):
        if extension:
            widths = [(0, 0)] * x.ndim
            after = pooling.windows[axis].length - extension.length + extension.origin
            widths[axis] = -extension.origin, after
            x = jnp.pad(resharded(x), widths, extension.mode)
    return x


def _without_modes(call: StaticCall, pooling: Pooling) -> StaticCall:
    """The same call, of an array that is already padded along the axes that have a mode."""
    arguments, shape = call.arguments, pooling.inputs[0].shape
    axes = checks.pooled_axes(shape, arguments["axes"], arguments["layout"], arguments["size"])
    paddings = []
    for axis, pads in zip(axes, padding_per_axis(arguments["padding"], len(axes)), strict=True):
        if isinstance(pads, str):
            windows = pooling.windows[axis]
            pads = geometry.named_padding(pads, shape[axis], windows.extent, windows.step)
        is_kept = not (pooling.extensions and pooling.extensions[axis])
        paddings.append(pads if is_kept else (0, 0))
    ceil_mode = arguments["padding"] not in ("same", "same_lower") and arguments["ceil_mode"]
    return call.changed(padding=paddings, padding_mode=None, ceil_mode=ceil_mode)


def _count(call: StaticCall, pooling: Pooling, present: Any) -> Any:
    if not pooling.options.is_adaptive:
        return apply(call.changed("sum_pool", dtype=None), present)[0]
    # Bins have no sum, so their counts come from the share of their cells that are present.
    (share,), cells = apply(call.changed(dtype=None), present), np.ones(())
    for axis, w in enumerate(pooling.windows):
        if pooling.keepdims or axis not in pooling.axes:
            windows = np.arange(w.total)
            cells = np.multiply.outer(cells, w.stop(windows) - w.start(windows))  # type: ignore[arg-type]
        else:
            cells = cells * w.length
    return jnp.round(share * cells)


def _of_extreme(call: StaticCall, pooling: Pooling, x: Any, tangent: Any) -> tuple[list[Any], Any]:
    """The cell that the index names takes it all."""
    if not pooling.planes:
        cells = math.prod(x.shape[axis] for axis in pooling.axes)
        index_dtype = "int32" if cells <= 1 << 31 else "int64"
        call = call.changed(return_indices=True, index_dtype=index_dtype, index_space="plane")
    y, indices = apply(call, x)
    gather = call.changed("max_unpool_grad", axes=pooling.axes, layout=None, invalid="skip")
    y_dot = apply(gather, tangent, with_pooled_axes(indices, pooling))[0].reshape(y.shape)
    return [y, indices] if pooling.planes else [y], y_dot


def _of_sum(call: StaticCall, pooling: Pooling, x: Any, tangent: Any, y: Any, present: Any) -> Any:
    if present is None or pooling.options.kind == "sum" or pooling.options.divisor != "valid":
        return apply(call, tangent)[0]
    linear = call.changed(dtype=jnp.promote_types(widened(y).dtype, x.dtype))
    (mean,), (share,) = apply(linear, tangent), apply(linear, present.astype(x.dtype))
    return (mean / _nonzero(share)).astype(y.dtype)


def _of_norm(call: StaticCall, pooling: Pooling, x: Any, tangent: Any, y: Any, _: Any) -> Any:
    """The sum of `sign(x) * (|x| / y)^(p - 1) * tangent`. A zero is a kink, and adds nothing."""
    p, total = pooling.options.p, call.changed("sum_pool")
    if p == 1:
        return apply(total, jnp.sign(x) * tangent)[0]
    if p == 2:
        (product,) = apply(total, widened(x) * widened(tangent))
        return (product / _nonzero(widened(y))).astype(y.dtype)
    if p == math.inf:
        return _jvp_of(call.changed("max_pool"), abs(x), jnp.sign(x) * tangent)[1]
    # A power of x alone can leave the range of a float, so each window divides first.
    cells, tangents = (_windows(pooling, widened(each)) for each in (x, tangent))
    ratios = jnp.where(cells == 0, 1, abs(cells) / _nonzero(widened(y))[..., None])
    return (jnp.sign(cells) * ratios ** (p - 1) * tangents).sum(-1).astype(y.dtype)


def _of_variance(
    _: StaticCall, pooling: Pooling, x: Any, tangent: Any, y: Any, present: Any
) -> Any:
    """A deviation of zero is a kink, and has none. Nor has a count that is not above `ddof`."""
    cells, tangents, inside = _window_cells(pooling, x, tangent, present)
    count = inside.sum(-1, keepdims=True)
    first = jnp.take_along_axis(cells, inside.argmax(-1, keepdims=True), -1)
    shifted = jnp.where(inside, cells - first, 0)
    distances = jnp.where(inside, shifted - shifted.sum(-1, keepdims=True) / _nonzero(count), 0)
    freedom = count[..., 0] - pooling.options.ddof
    scale = jnp.where(freedom > 0, 2 / _nonzero(freedom), 0)
    if pooling.options.kind == "std":
        scale /= 2 * _nonzero(jnp.where(freedom > 0, widened(y), 0))
    return ((distances * tangents).sum(-1) * scale).astype(y.dtype)


def _of_median(_: StaticCall, pooling: Pooling, x: Any, tangent: Any, y: Any, present: Any) -> Any:
    """The middle cell takes it all, or the middle two take half each."""
    cells, tangents, inside = _window_cells(pooling, x, tangent, present)
    order, count = jnp.argsort(jnp.where(inside, cells, jnp.nan)), inside.sum(-1, keepdims=True)
    middle = jnp.take_along_axis(order, jnp.maximum(count - jnp.array([1, 0]), 0) // 2, -1)
    return jnp.take_along_axis(tangents, middle, -1).mean(-1).astype(y.dtype)


_RULES = {
    "sum": _of_sum,
    "avg": _of_sum,
    "lp": _of_norm,
    "var": _of_variance,
    "std": _of_variance,
    "median": _of_median,
}


def _window_cells(pooling: Pooling, x: Any, tangent: Any, present: Any) -> list[Any]:
    present = jnp.ones_like(x, bool) if present is None else present
    return [_windows(pooling, each) for each in (widened(x), widened(tangent), present)]


def _windows(pooling: Pooling, x: Any) -> Any:
    """Each window's cells along a new last axis, with zeros for padding."""
    for axis in pooling.axes:
        w = pooling.windows[axis]
        taps = np.arange(w.total)[:, None] * w.step + w.offset + np.arange(w.size) * w.dilation
        taps = np.where(taps < 0, w.length, np.minimum(taps, w.length))
        x = jnp.moveaxis(jnp.take(x, taps, axis, mode="fill", fill_value=0), axis + 1, -1)
    return x.reshape(*pooling.shape, math.prod(w.size for w in pooling.windows))


def widened(x: Any) -> Any:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _nonzero(divisor: Any) -> Any:
    return jnp.where(divisor == 0, 1, divisor)
