"""The poolings that lead from each level of a pyramid to the next, for an image and its labels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lanewise._core import checks
from lanewise._core.windows import positive_per_axis
from lanewise._files import units
from lanewise._files.image import Description
from lanewise._files.steps import Reducer, Step


def is_by_level(factor: Any) -> bool:
    return checks.is_sequence(factor) and any(map(checks.is_sequence, factor))


def steps_of(
    level: Description, reducer: Reducer, factor: Any, count: int | None
) -> Iterator[Step]:
    """`count` includes the source. Without it, they go on until nothing shrinks."""
    is_flat_list = isinstance(factor, list) and len(factor) != len(level.pooled)
    entries = factor if is_by_level(factor) or is_flat_list else itertools.repeat(factor)
    if count and isinstance(entries, Sequence) and len(entries) < count - 1:
        raise ValueError(f"{count} levels need {count - 1} entries in factor, not {len(entries)}")
    for number, entry in enumerate(entries, start=1):
        is_auto = isinstance(entry, str) and entry == "auto"
        factors = _even(level) if is_auto else positive_per_axis(entry, "factor", len(level.pooled))
        # An axis that is down to one cell keeps its scale and its place.
        sizes = [
            1 if level.shape[a] == 1 else k for a, k in zip(level.pooled, factors, strict=True)
        ]
        if number == count or (count is None and entries is not factor and max(sizes) == 1):
            return
        step = Step.of(level, reducer, sizes, ceil_mode=True)
        yield step
        level = step.result


def _even(level: Description) -> list[int]:
    """Halves the axes whose doubled cells would be nearer the finest's than they are now."""
    axes = [level.axes[axis] for axis in level.pooled]
    metres = [units.metres_in(axis.unit) for axis in axes]
    sizes = [
        abs(axis.scale) * (unit if unit and all(metres) else 1) if level.shape[a] > 1 else math.inf
        for a, axis, unit in zip(level.pooled, axes, metres, strict=True)
    ]
    return [2 if size <= math.sqrt(2) * min(sizes) else 1 for size in sizes]


def matched(
    labels: Description, image: Description, is_given: bool
) -> tuple[Description, list[int]]:
    """The labels' description, and the image's axis for each of theirs.

    Labels that come with an image have a scale of their own. Those that are given take the image's.
    """
    ours, theirs = ([axis.letter for axis in each.axes] for each in (labels, image))
    every = range(len(theirs))
    plain = [axis for axis in every if image.axes[axis].kind != "channel"]
    spatial = [a for a in every if a in image.pooled or image.axes[a].kind == "space"]
    choices = [list(every), plain, spatial]
    if all(ours) and set(ours) <= set(theirs):
        choices = [[theirs.index(letter) for letter in ours]]

    def fits(origins: Sequence[int]) -> bool:
        return len(origins) == len(ours) and all(
            length == image.shape[axis] or not is_given or (length == 1 and axis not in spatial)
            for length, axis in zip(labels.shape, origins, strict=True)
        )

    origins = next(filter(fits, choices), None)
    if origins is None or (is_given and not set(image.pooled) <= set(origins)):
        raise ValueError(f"their shape is {labels.shape}, and the image's is {image.shape}")
    if is_given:
        labels = replace(labels, axes=tuple(image.axes[axis] for axis in origins))
        labels = replace(labels, place=image.place, labels=labels.labels or {})
    pooled = tuple(index for index, axis in enumerate(origins) if axis in image.pooled)
    return replace(labels, pooled=pooled), origins


def following(
    labels: Description, origins: Sequence[int], steps: Sequence[Step], is_pyramid: bool
) -> Iterator[Step]:
    """The same windows, by mode."""
    for model in steps:
        windows = [model.windows[origins[axis]] for axis in labels.pooled]
        lengths = [model.result.shape[origins[axis]] for axis in labels.pooled]
        padding = [
            (-w.offset, 0 if is_pyramid else max(w.offset + w.span(n) - w.length, 0))
            for w, n in zip(windows, lengths, strict=True)
        ]
        sizes, strides = [w.size for w in windows], [w.step for w in windows]
        step = Step.of(labels, Reducer("mode"), sizes, strides, padding, ceil_mode=is_pyramid)
        yield step
        labels = step.result
