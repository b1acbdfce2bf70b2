"""One pooling of a stored array, as tasks that each read a block and write its result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lanewise._cli import blocks
from lanewise._cli.cells import Cells, Shape
from lanewise._cli.image import Description
from lanewise._cli.workers import Job
from lanewise._core.geometry import Windows
from lanewise._core.layout import Region, whole
from lanewise._ops.plans import Plan, plan
from lanewise._ops.specs import TensorSpec
from lanewise._ops.windows import sliding_windows

_COPIES = 4  # Of a block in a task's memory: itself, and its chunks on their way in or out.


@dataclass
class Step:
    plan: Plan
    windows: Sequence[Windows]
    result: Description

    @staticmethod
    def of(
        source: Description,
        op: str,
        size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
    ) -> Step:
        geometry = {"size": size, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
        spec = TensorSpec(source.shape, source.dtype.newbyteorder("="))
        planned = plan(f"{op}_pool", spec, axes=source.pooled, **geometry)
        windows = sliding_windows(source.shape, source.pooled, dilation=1, **geometry)
        pairs = zip(source.axes, windows, strict=True)
        result = replace(
            source,
            shape=planned.outputs[0].shape,
            dtype=np.dtype(planned.outputs[0].dtype),
            axes=tuple(axis.pooled(w.size, w.step, w.offset) for axis, w in pairs),
        )
        if source.colour_axis is not None and not windows[source.colour_axis].is_identity:
            result = replace(result, colours="plain", extras={})
        return Step(planned, windows, result)

    @property
    def strides(self) -> Shape:
        return tuple(along.step for along in self.windows)

    def block_for(self, source: Cells) -> Shape:
        """The part of the result that one task makes."""
        return blocks.counts(blocks.block(source, self.strides), self.strides)

    def job(self, title: str, source: Cells, target: Cells, copy: Cells | None = None) -> Job:
        """With `copy`, what is read is also written there."""
        block = self.block_for(source)
        read = [min(w.span(n), w.length) for w, n in zip(self.windows, block, strict=True)]
        held = _bytes(source, read) + _bytes(target, block)
        return Job(title, _Pool(self.plan, source, target, copy), target.shape, block, held)


def copying(title: str, source: Cells, target: Cells, block: Shape) -> Job:
    return Job(title, _Copy(source, target), source.shape, block, _bytes(source, block))


def _bytes(cells: Cells, block: Sequence[int]) -> int:
    return _COPIES * max(math.prod(block), math.prod(cells.grain)) * cells.dtype.itemsize


@dataclass
class _Pool:
    plan: Plan
    source: Cells
    target: Cells
    copy: Cells | None

    def __call__(self, region: Region) -> None:
        (needed,) = self.plan.input_regions(region)
        block = self.source.read(needed)
        if self.copy is not None:
            self.copy.write(needed, block)
        part = self.plan.restrict(region)
        result = np.empty_like(block, self.target.dtype, shape=part.outputs[0].shape)
        part.run(block, out=result, region=whole(result.shape))  # A region keeps to this thread.
        self.target.write(region, result)


@dataclass
class _Copy:
    source: Cells
    target: Cells

    def __call__(self, region: Region) -> None:
        self.target.write(region, self.source.read(region))
