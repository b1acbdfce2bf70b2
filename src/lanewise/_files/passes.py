"""Makes the levels of an image in passes, each a job of tasks that need no other.

A task owns a region of the pass's last level, and with it whole chunks or shards of every level.
It works depth first, and holds one block of each level: a block is written, and at once pooled into
its part of the next level's. So a source's chunk is decoded once, and is still in the cache when it
is pooled. The next pass starts from the last level, which by then is small.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lanewise._core.layout import Region, shape_of, whole, within
from lanewise._files import blocks, stopping
from lanewise._files.cells import Block, Cells, Shape, Shifted
from lanewise._files.errors import blaming
from lanewise._files.formats.raw import RUN_BYTES, Raw
from lanewise._files.steps import Step
from lanewise._files.workers import Job, Runner

BLOCK_BYTES = 1 << 20  # What a block grows to, so that Python's share of the time is small.
SLOW_BLOCK_BYTES = 16 << 20  # If each access has a long wait, or if windows overlap.
LARGEST_BLOCK_BYTES = 40 << 20
TASK_BYTES = 256 << 20  # Of the source. A cluster repeats that much for a lost worker.
TASKS_PER_THREAD = 4  # Fewer would leave threads idle at the end of a pass.


class Level(NamedTuple):
    step: Step | None  # None is the source itself.
    target: Cells | None
    block: Shape = ()


class Names(NamedTuple):
    """The user's, for messages."""

    source: str
    output: str


@dataclass
class _Pass:
    source: Cells
    levels: list[Level]
    unit: Shape  # Of the last level, for each task.
    names: Names

    def __call__(self, region: Region) -> None:
        for part in blocks.cut(region, self.levels[-1].block):
            self._make(len(self.levels) - 1, part)

    def _make(self, number: int, region: Region) -> Block:
        stopping.check()
        step, target, _ = self.levels[number]
        if step is None:
            with blaming(self.names.source, "read"):
                block, encoded = self.source.read_for(target, region)
        else:
            block, encoded = np.empty(shape_of(region), step.result.dtype), {}
            for part in blocks.cut(
                region, blocks.counts(self.levels[number - 1].block, step.strides)
            ):
                needed = step.needs(part)
                step.pool(self._make(number - 1, needed), needed, part, block[within(part, region)])
        if target is not None:
            with blaming(self.names.output, "write"):
                target.write_from(encoded, region, block)
        return block

    @property
    def shape(self) -> Shape:
        step = self.levels[-1].step
        return step.result.shape if step else self.source.shape

    @property
    def strides(self) -> Shape:
        """From the source to the last level."""
        each = [step.strides for step, _, _ in self.levels if step]
        return tuple(map(math.prod, zip([1] * len(self.shape), *each, strict=True)))

    def needs(self, region: Region) -> Region:
        for step, _, _ in reversed(self.levels):
            region = step.needs(region) if step else region
        return region

    def job(self, title: str, region: Region) -> Job:
        read = self.levels[0].block
        if self.levels[1:] and (step := self.levels[1].step):
            sides = zip(step.windows, blocks.counts(read, step.strides), strict=True)
            read = tuple(min(along.span(count), along.length) for along, count in sides)
        held = self.source.held_bytes(read)
        held += sum(target.held_bytes(block) for _, target, block in self.levels if target)
        if any(step and step.alpha is not None for step, _, _ in self.levels):
            held += 24 * math.prod(read)  # Three copies in float64.
        return Job(title, self, region, self.unit, held)


def make(
    source: Cells, levels: Sequence[Level], runner: Runner, names: Names, scratch: Path | None,
    title: str,
) -> None:  # fmt: skip
    """The first level is the source, with a target if it is to be copied."""
    done = 0
    while levels[0].target or levels[1:]:
        planned = _planned(source, levels, runner.threads, names)
        count = len(planned.levels)
        numbered = title.replace("{}", str(done + (levels[0].target is None)))
        if scratch and _rereads(planned):
            plain = Shifted(source, whole(source.shape), source.shape)
            plain.grain = Raw.grain_of(source.shape, source.dtype)
            planned = replace(_planned(plain, levels[:count], runner.threads, names), source=source)
            count = len(planned.levels)
            _through_file(planned, runner, scratch, numbered)
        else:
            runner.run(planned.job(numbered, whole(planned.shape)))
        last = levels[count - 1].target
        assert last is not None
        source, levels, done = last, [Level(None, None), *levels[count:]], done + count - 1
        names = names._replace(source=names.output)


def _planned(source: Cells, levels: Sequence[Level], threads: int, names: Names) -> _Pass:
    """Takes levels while their blocks fit in memory and there are tasks for every thread."""
    shape, copy, step = source.shape, levels[0].target, levels[1].step if levels[1:] else None
    ones = (1,) * len(shape)
    written = [level.target for level in levels if level.target]
    largest = max(
        LARGEST_BLOCK_BYTES // source.dtype.itemsize, *(math.prod(t.grain) for t in written)
    )
    overlaps = step and any(w.size > w.step for w in step.windows)
    is_slow = overlaps or any(cells.is_slow for cells in (source, *written))
    wanted = (SLOW_BLOCK_BYTES if is_slow else BLOCK_BYTES) // source.dtype.itemsize

    def fitting(shape: Shape, least: Shape, *wishes: Shape) -> Shape:
        """A block of whole `least`s, and of each wish that there is room for."""
        block = blocks.common(shape, least)
        for wish in wishes:
            larger = blocks.common(shape, block, wish)
            block = larger if math.prod(larger) <= max(largest, math.prod(block)) else block
        return block

    strides, together = (step.strides, step.together) if step else (ones, ones)
    least = blocks.common(shape, together, copy.grain if copy else strides)
    block = blocks.grown(fitting(shape, least, strides, source.grain), shape, wanted)
    unit = blocks.common(shape, block, copy.unit if copy else ones)
    planned = _Pass(source, [Level(None, copy, block)], unit, names)
    for step, target, _ in levels[1:]:
        assert step and target
        before, shape = planned.levels[-1], planned.shape
        block = fitting(shape, before.block, step.strides)
        if block != blocks.common(shape, block, step.strides):
            break
        part, shape = blocks.counts(block, step.strides), step.result.shape
        least = blocks.common(shape, together, target.grain)
        if before.target:  # Its blocks must not be cut, for they are written whole.
            made = blocks.common(shape, least, part)
            owned = blocks.counts(
                blocks.common(planned.shape, planned.unit, step.strides), step.strides
            )
        else:
            made = owned = fitting(shape, least, part)
        unit = blocks.common(shape, made, owned, target.unit)
        kept = [*planned.levels[:-1], before._replace(block=block), Level(step, target, made)]
        deeper = _Pass(source, kept, unit, names)
        # Reading a copy back would cost as much as the first read did.
        is_first = before.target is None or (before.step is None and target.unit == target.grain)
        if not (is_first or _is_parallel(deeper, planned, threads)):
            break
        planned = deeper
    return planned


def _is_parallel(deeper: _Pass, planned: _Pass, threads: int) -> bool:
    tasks, before = (blocks.number(each.shape, each.unit) for each in (deeper, planned))
    size = math.prod(deeper.source.shape) * deeper.source.dtype.itemsize
    return tasks >= min(before, max(TASKS_PER_THREAD * threads, size / TASK_BYTES))


def _rereads(planned: _Pass) -> bool:
    """Whether blocks cut across the source's chunks, as cubes do across a stack of planes."""
    source, first = planned.source, planned.levels[0]
    read = [first.block]
    if first.target is None and (step := planned.levels[1].step):
        read.append(blocks.times(planned.levels[1].block, step.strides))
    is_cut = any(
        side % grain and side < length
        for block in read
        for side, grain, length in zip(block, source.grain, source.shape, strict=True)
    )
    return is_cut and math.prod(source.grain) * source.dtype.itemsize > RUN_BYTES


def _through_file(planned: _Pass, runner: Runner, scratch: Path, title: str) -> None:
    """Decodes a slab of the source into a plain file, from which any block is cheap to read."""
    source, strides = planned.source, planned.strides
    chunk = blocks.counts(blocks.common(source.shape, source.grain, strides), strides)
    block = blocks.grown(source.grain, source.shape, BLOCK_BYTES // source.dtype.itemsize)
    for slab in blocks.cut(whole(planned.shape), blocks.common(planned.shape, chunk, planned.unit)):
        needed, path = planned.needs(slab), scratch / "slab"
        file = Shifted(Raw.created(path, shape_of(needed), source.dtype), needed, source.shape)
        copy = functools.partial(_copy, source, file, planned.names)
        runner.run(Job("Reading", copy, needed, block, source.held_bytes(block)))
        runner.run(replace(planned, source=file).job(title, slab))
        path.unlink()


def _copy(source: Cells, file: Cells, names: Names, region: Region) -> None:
    with blaming(names.source, "read"):
        for part, block in source.pieces(region):
            with blaming(names.output, "write"):
                file.write(part, block)
