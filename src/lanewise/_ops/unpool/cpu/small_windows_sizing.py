"""Sizes `index_windows` by guessing the pooling's windows from the shapes. The kernel checks."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise._codegen.cpu.arrangement import Axis, arrange_axes
from lanewise._codegen.cpu.expansion.sizing import Arithmetic, configure
from lanewise._core.dtypes import F32, F64, integer
from lanewise._core.geometry import Windows, unpooled
from lanewise._core.layout import Layout
from lanewise._core.target import Target
from lanewise._ops.unpool.operation import Indexed
from lanewise._runtime.recipe import Launch

_GENERATOR = f"{__package__}.small_windows"
# How far a window of stride 2 overlaps the next, and its padding: the commonest first.
_HALVINGS = ((0, 0), (1, 1), (1, 0))


def launches(operation: Indexed, result: Layout, target: Target) -> Iterator[Launch]:
    (values, indices), planes, dtype = operation.inputs, operation.planes, result.dtype
    in_memory = [a for a in result.order if a in planes.axes and result.shape[a] > 1]
    if values.steps is None or values.steps != indices.steps or result.steps is None:
        return
    if operation.space != "plane" or in_memory != sorted(in_memory) or planes.size("plane") >> 31:
        return
    if operation.name == "max_unpool":
        arithmetic = Arithmetic("store", dtype, integer(dtype.bits, signed=False), indices.dtype)
    else:
        arithmetic = Arithmetic("add", dtype, F64 if dtype == F64 else F32, indices.dtype)
    seen = set()
    for guess in _HALVINGS:
        windows = tuple(
            _guessed(length, total, *guess) if axis in planes.axes else unpooled(length)
            for axis, (length, total) in enumerate(zip(result.shape, values.shape, strict=True))
        )
        found = [along for along in windows if along]
        if len(found) < len(windows) or windows in seen or all(w.step == 1 for w in found):
            continue
        seen.add(windows)
        axes = list(map(Axis, found, result.steps, values.steps, planes.steps("plane")))
        problem = arrange_axes([axes[a] for a in result.order], target)
        if problem and (launch := configure(_GENERATOR, problem, arithmetic, operation.fill_bits)):
            yield launch


def _guessed(length: int, total: int, overlap: int, padding: int) -> Windows | None:
    if not total or not (stride := round(length / total)):
        return None
    size, before = (stride + overlap, padding) if stride == 2 else (stride, 0)
    windows = Windows(length, total, stride, size, -before, 1, 1, 0, length)
    # The kernel checks the index of only those windows that hold a cell.
    return None if windows.is_empty(total - 1) else windows
