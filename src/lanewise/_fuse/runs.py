"""Finds the poolings that the elementwise kernel can do as it goes, so that no operand is stored.

They reduce consecutive runs of the innermost axes, as a mean of each row or plane does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.counting import ceil_div
from lanewise._core.layout import Layout
from lanewise._fuse.graph import Node
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.pool.reduction import AccumulatorSpec, Workload, choose_reduction

# Shorter runs are better finished many at a time, and longer ones shared among threads.
_SHORTEST, _LONGEST = 64, 1 << 18


class Geometry(NamedTuple):
    order: tuple[int, ...]  # The operand's axes, outermost first.
    axes: tuple[int, ...]  # The last of them, which are reduced. Only the first has several runs.
    length: int  # Elements along those axes together.
    size: int  # Elements in a run, which gives one result.


def geometry_of(nodes: Sequence[Node], node: Node) -> Geometry | None:
    """None unless the node is a plain pooling whose windows are such runs."""
    pooling = node.detail
    if node.op not in ("call", "partial") or not isinstance(pooling, Pooling):
        return None
    options, source = pooling.options, nodes[node.operands[0]].layout
    has_options = options.quantization or options.min_count or options.divisor != "valid"
    if options.kind not in ("sum", "avg", "max", "min") or has_options or pooling.extensions:
        return None
    order = [axis for axis in source.order if source.shape[axis] > 1]
    axes = [axis for axis in order if not pooling.windows[axis].is_identity]
    if not (axes and source.size) or order[-len(axes) :] != axes:
        return None
    outer, *inner = windows = [pooling.windows[axis] for axis in axes]
    are_blocks = all(w.is_sliding and (w.offset, w.dilation) == (0, 1) for w in windows)
    if not are_blocks or any(w.total > 1 or w.extent < w.length for w in inner):
        return None
    is_tiling = outer.total == 1 or outer.step == outer.extent
    if not is_tiling or outer.total != ceil_div(outer.length, outer.extent):
        return None
    width = math.prod(w.length for w in inner)
    size = min(outer.extent, outer.length) * width
    fits = _SHORTEST <= size <= _LONGEST and node.layout.size * outer.length * width == (
        source.size * outer.total
    )
    return Geometry(tuple(order), tuple(axes), outer.length * width, size) if fits else None


def spread(result: Layout, pooling: Pooling, geometry: Geometry) -> tuple[Layout, int]:
    """The result over its operand's shape, and the bytes from one run's element to the next's."""
    strides = pooling.restore_axes(result.strides, 0)
    kept = tuple(0 if axis in geometry.axes else stride for axis, stride in enumerate(strides))
    return result._replace(shape=pooling.inputs[0].shape, strides=kept), strides[geometry.axes[0]]


def arithmetic(pooling: Pooling) -> AccumulatorSpec:
    """The same for any length, so that a new shape compiles nothing."""
    load = Workload(cells=_LONGEST, depth=_LONGEST, counted=None, bakes_count=False)
    return choose_reduction(pooling.options, load, assume_no_nan=False)
