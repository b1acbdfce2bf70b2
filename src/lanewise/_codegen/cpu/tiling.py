"""Runs a program on each of many tiles, in a native loop whose tasks are the tiles.

A tile's kernels run one after another on one thread, so what they pass through scratch memory
stays in that core's cache. Tiles of one shape share a program, and differ only in their offsets.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise._codegen.cpu.sizing import round_up
from lanewise._core.layout import Layout, Region
from lanewise._core.target import Target
from lanewise._runtime.abi import CACHE_LINE
from lanewise._runtime.launcher import with_table
from lanewise._runtime.parameters import CpuOutline
from lanewise._runtime.program import SCRATCH, Program, Slot, Step, in_order, sequence
from lanewise._runtime.recipe import KERNEL_SYMBOL, Launch, Recipe, Symbol

MOST_TILES = 1 << 12  # Each is planned in Python, so larger arrays get larger tiles.
# Tiles that are fewer or larger than this run in turn instead, each on all the threads.
_FEWEST_TILES, _MOST_SCRATCH_BYTES, _MOST_WORK = 4, 4 << 20, 64 << 20


class Tile(NamedTuple):
    program: Program
    offsets: Sequence[int]  # In bytes, into each of the call's arrays.


class Header(NamedTuple):
    """The first parameters. Then come the tiles, each its first entry's position and offsets."""

    arrays: int
    kernel_scratch: int  # Offsets into a thread's scratch, which starts with a kernel's addresses.
    program_scratch: int


class Entry(NamedTuple):
    """One launch of a program. Its slots follow it, and then its parameters."""

    size: int  # In bytes, with what follows. A program ends with a size of 0.
    kernel: int | Symbol
    tasks: int
    slots: int
    is_retry: int


class ScratchPlan:
    """Lays arrays out in a program's scratch memory, each on a cache line."""

    def __init__(self) -> None:
        self.size = 0

    def reserve(self, layout: Layout) -> Slot:
        start, self.size = self.size, self.size + round_up(layout.nbytes, CACHE_LINE)
        return Slot(SCRATCH, start)


def tiles_touching(region: Region, tile: Sequence[int], shape: Sequence[int]) -> Iterator[Region]:
    """The cells of a regular grid over `shape` that meet the region."""
    sides = (
        [slice(at, min(at + size, length)) for at in range(s.start // size * size, s.stop, size)]
        for s, size, length in zip(region, tile, shape, strict=True)
    )
    return itertools.product(*sides)


def tiled(tiles: Sequence[Tile], target: Target) -> Program:
    programs = list({id(tile.program): tile.program for tile in tiles}.values())
    steps = [step for program in programs for step in program.steps]
    are_large = (p.scratch_bytes > _MOST_SCRATCH_BYTES or _work(p) > _MOST_WORK for p in programs)
    if target.device != "cpu" or len(tiles) < _FEWEST_TILES or any(are_large) or not steps:
        return sequence(
            program.placed(list(itertools.starmap(Slot, enumerate(offsets))))
            for program, offsets in tiles
        )
    # The first attempt has no retries, so that they are compiled only if one tile needs them.
    loop = Step(
        _launch(tiles, programs, target, retries=False),
        in_order(len(tiles[0].offsets)),
        (_launch(tiles, programs, target, retries=True),) if any(s.retries for s in steps) else (),
        next((step.fault for step in steps if step.fault), None),
    )
    checks = [Tile(program.check, offsets) for program, offsets in tiles if program.check]
    return Program((loop,), check=tiled(checks, target) if checks else None)


def _launch(
    tiles: Sequence[Tile], programs: Sequence[Program], target: Target, *, retries: bool
) -> Launch:
    arrays = len(tiles[0].offsets)
    start = len(Header._fields) + len(tiles) * (1 + arrays)
    entries: list[int | Symbol] = []
    positions, most_slots, kernel_bytes = {}, 0, 0
    for program in programs:
        positions[id(program)] = 8 * (start + len(entries))
        for step in program.steps:
            for number, launch in enumerate((with_table(step), *step.retries * retries)):
                rest = [*itertools.chain.from_iterable(step.slots), *launch.words]
                size = 8 * (len(Entry._fields) + len(rest))
                kernel = Symbol(KERNEL_SYMBOL, launch.recipe)
                entries += (*Entry(size, kernel, launch.tasks, len(step.slots), number > 0), *rest)
                most_slots = max(most_slots, len(step.slots))
                kernel_bytes = max(kernel_bytes, launch.scratch_bytes)
        entries.append(0)
    addresses = round_up(8 * most_slots, CACHE_LINE)
    header = Header(arrays, addresses, addresses + round_up(kernel_bytes, CACHE_LINE))
    rows = [word for program, offsets in tiles for word in (positions[id(program)], *offsets)]
    work = {id(program): _work(program) for program in programs}
    return Launch(
        Recipe(f"{__package__}.tile_loop", CpuOutline(None, bytes), target),
        (*header, *rows, *entries),
        tasks=len(tiles),
        scratch_bytes=header.program_scratch + max(program.scratch_bytes for program in programs),
        work=sum(work[id(tile.program)] for tile in tiles),
    )


def _work(program: Program) -> int:
    return sum(step.launch.work for step in program.steps)
