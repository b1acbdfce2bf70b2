"""Divides a graph into passes over memory, and each pass into tiles that stay in the cache.

A pass cuts its results into tiles, and computes for each all that it needs, halos included. A node
that the tiles would compute many times over is stored whole instead, by an earlier pass.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cpu.tiling import ScratchPlan, Tile, tiled
from lanewise._core.layout import Layout, Region, intersection, shape_of, whole, within
from lanewise._fuse.graph import (
    CALLS,
    Graph,
    Node,
    computed_region,
    cropped,
    need,
    needs,
    operand_regions,
    restrict,
    scalar_nodes,
    wrapped_source,
)
from lanewise._fuse.lowering import Context, Home, Lowered, joined_pieces, lower
from lanewise._runtime.program import CONSTANTS, Program, Slot, sequence

TILE_BYTES = 384 << 10  # All that a tile touches. It fits in the L2 cache of any recent core.
_SHARED_CACHE_BYTES = 4 << 20
_MOST_TILES = 2048  # Each is planned in Python, so larger arrays get larger tiles.
_MOST_REPEATS = 1.7  # How many times over the tiles may compute a node.
# Costs, beside 1 for a byte that a kernel passes over in the L2 cache.
_MEMORY_COST, _CALL_COST, _RUN_COST, _TILE_COST = 4, 3, 256, 4096


class Tiling(NamedTuple):
    counts: tuple[int, ...]  # Along each axis of the pass's largest result.
    earlier: list[int]  # The nodes that other passes must store first.
    touched: int  # Bytes, in one tile.
    work: float
    reuse: float  # Bytes that one kernel leaves for another, in all tiles.

    @property
    def cost(self) -> float:
        if self.touched <= TILE_BYTES:
            return self.work
        return self.work + self.reuse * (1 if self.touched <= _SHARED_CACHE_BYTES else _MEMORY_COST)


class Pass(NamedTuple):
    """What `explain` tells of one."""

    results: list[Layout]
    is_output: bool  # Otherwise its results are temporaries, which later passes read.
    tiles: int
    tile: tuple[int, ...]
    kernels: list[str]
    scratch_bytes: int  # For one tile.


class _Root(NamedTuple):
    """A result of a pass."""

    node: int
    home: Home
    wanted: Region


class Schedule:
    """The passes of a graph, for `arrays` that are its inputs and then its outputs.

    With a `region`, only that part of each output is written. The tiles are the same whatever it
    is, and so are the bits.
    """

    def __init__(
        self, graph: Graph, arrays: Sequence[Layout], context: Context, region: Region | None = None
    ) -> None:
        self._nodes, self._context = graph.nodes, context
        self._numbers, self._scratch = Slot(len(arrays) - len(graph.outputs) - 1), ScratchPlan()
        self._stored: dict[int, Home] = {}
        self._scalars = scalar_nodes(graph.nodes)
        self.passes, self._programs = list[Pass](), list[Program]()
        for position, node in enumerate(graph.nodes):
            if node.op == "input":
                self._store(position, Home(Slot(node.detail), arrays[node.detail]))
            elif node.op == "constant":
                self._store(position, Home(Slot(CONSTANTS, node.detail), node.layout))
        roots = []
        for number, position in enumerate(graph.outputs, len(arrays) - len(graph.outputs)):
            home, sides = Home(Slot(number), arrays[number]), whole(arrays[number].shape)
            # A concatenated result is its pieces, so that a tile may hold a part of each.
            for piece, place in joined_pieces(self._nodes, self._nodes[position]) or [
                (position, sides)
            ]:
                wanted = within(intersection(place, region or sides), place)
                roots.append(_Root(piece, home.crop(place), wanted))
        self._run([root for root in roots if root.home.layout.size], is_output=True)
        self.program = sequence([Program(scratch_bytes=self._scratch.size), *self._programs])

    def _store(self, position: int, home: Home) -> None:
        self._stored[position] = home
        for other, node in enumerate(self._nodes):
            if node.op == "view" and node.operands == (position,):
                self._stored[other] = home.seen(node.detail, node.shape)

    def _run(self, roots: list[_Root], is_output: bool) -> None:
        """Appends the pass that writes these nodes to their homes, after those that it needs."""
        if not (roots := [root for root in roots if is_output or root.node not in self._stored]):
            return
        tiling = self._best_tiling([root.node for root in roots])
        if not tiling.earlier:
            self._append(roots, tiling, is_output)
            for root in () if is_output else roots:
                self._store(root.node, root.home)
            return
        temporaries = []
        for position in sorted({*tiling.earlier} - {root.node for root in roots}):
            layout = self._nodes[position].layout
            home = Home(self._scratch.reserve(layout), layout)
            temporaries.append(_Root(position, home, whole(layout.shape)))
        self._run(temporaries, is_output=False)
        self._run([root for root in roots if root.node in tiling.earlier], is_output)
        self._run([root for root in roots if root.node not in tiling.earlier], is_output)

    def _best_tiling(self, roots: list[int]) -> Tiling:
        """Doubles the tiles along the axis where that costs least, until they fit the cache."""
        model = max((self._nodes[position] for position in roots), key=_size).layout
        shape, order = model.shape, model.order
        best = tiling = self._tiling(roots, (1,) * len(shape))
        while self._context.target.device == "cpu" and tiling.touched > TILE_BYTES and tiling.reuse:
            counts = tiling.counts
            finer = [
                self._tiling(roots, (*counts[:a], min(2 * counts[a], shape[a]), *counts[a + 1 :]))
                for a in order
                if counts[a] < shape[a] and 2 * math.prod(counts) <= _MOST_TILES
            ]
            if not finer:
                break
            tiling = min(finer, key=lambda each: each.work)
            best = min(best, tiling, key=lambda each: each.cost)
        return best

    def _tiling(self, roots: list[int], counts: tuple[int, ...]) -> Tiling:
        """Estimates the costs from one tile. No flip or transposition maps it to itself."""
        nodes, tiles, needed = self._nodes, math.prod(counts), dict[int, Region]()
        regions = self._regions(
            roots, counts, [n * (1 + a % 2 * 2) // 4 for a, n in enumerate(counts)]
        )
        for position, region in zip(roots, regions, strict=True):
            need(needed, position, region)
        model = max(roots, key=lambda position: _size(nodes[position]))
        share = nodes[model].layout.size / _region_size(needed[model])
        earlier, readers, touched, work, reuse = [], dict[int, set[int]](), 0, 0.0, 0.0
        wrapped = set[int | None]()
        for position in range(max(roots), -1, -1):
            node = nodes[position]
            if position not in needed or (position in self._scalars and position not in roots):
                continue
            if position not in self._stored:
                needed[position] = computed_region(node, needed[position])
            part = node.layout.crop(needed[position])
            is_given, is_root = position in self._stored, position in roots
            repeats = share * part.size / node.layout.size
            is_own = not is_given and node.op != "view" and position != model
            is_repeated = repeats > _MOST_REPEATS or (position in wrapped and tiles > 1)
            if is_own and (is_repeated or (node.op == "partial" and not is_root)):
                earlier.append(position)
                work += self._cost_alone(position)
                is_given = True
            stages = readers.get(position, set())
            if is_given or is_root:
                work += share * (part.nbytes * _MEMORY_COST + _runs(node.layout, part) * _RUN_COST)
            if is_given or is_root or (node.op != "view" and (node.op in CALLS or stages - {-1})):
                touched += part.nbytes
                reuse += (
                    share * part.nbytes * (len(stages) - is_given + (not (is_given or is_root)))
                )
            if is_given:
                continue
            work += share * part.nbytes * (_CALL_COST if node.op in CALLS else 0.25)
            wrapped.add(wrapped_source(nodes, node, needed[position]))
            reads = operand_regions(nodes, node, needed[position])
            for operand, region in zip(node.operands, reads, strict=True):
                need(needed, operand, region)
                # All elementwise readers count as one stage, unless they broadcast it.
                is_inline = node.is_elementwise and (
                    nodes[operand].shape == node.shape or not nodes[operand].is_elementwise
                )
                readers.setdefault(operand, set()).add(-1 if is_inline else position)
        return Tiling(counts, earlier, touched, work + tiles * _TILE_COST, reuse)

    def _cost_alone(self, position: int) -> float:
        """Of a pass that stores just this node."""
        nodes, total = self._nodes, 0.0
        for other, region in needs(
            nodes, [(position, whole(nodes[position].shape))], self._stored
        ).items():
            is_in_memory = other == position or other in self._stored
            cost = _MEMORY_COST * is_in_memory + (_CALL_COST if nodes[other].op in CALLS else 0.25)
            total += nodes[other].layout.crop(region).nbytes * cost
        return total

    def _regions(
        self, roots: list[int], counts: Sequence[int], tile: Sequence[int]
    ) -> list[Region]:
        """Each result's part of a tile. One of another rank is cut along the axes that match."""
        shapes = [self._nodes[position].shape for position in roots]
        model = max(shapes, key=math.prod)
        regions = []
        for shape in shapes:
            shift = 0 if shape == model[: len(shape)] else len(model) - len(shape)
            cuts = [
                (counts[a], tile[a]) if a >= 0 else (1, 0) for a in range(shift, shift + len(shape))
            ]
            regions.append(tuple(map(_side, shape, cuts)))
        return regions

    def _append(self, roots: list[_Root], tiling: Tiling, is_output: bool) -> None:
        nodes, positions = self._nodes, [root.node for root in roots]
        needed = needs(nodes, [(n, whole(nodes[n].shape)) for n in positions], self._stored)
        given = [position for position in sorted(needed) if position in self._stored]
        homes = [*map(self._stored.__getitem__, given), *(root.home for root in roots)]
        slots = [home.slot for home in homes] + [self._numbers] * (self._context.words is None)
        # A sum's bits may depend on the shape that it is computed in; an expression's do not.
        has_calls = any(nodes[n].op in CALLS and n not in self._stored for n in needed)

        @functools.cache
        def lowered(graph: Graph, arrays: tuple[tuple[int, Layout], ...]) -> Lowered:
            numbers, layouts = zip(*arrays, strict=True)
            program, kernels = lower(graph, layouts, self._context)
            return Lowered(program.placed([*map(Slot, numbers), Slot(len(homes))]), kernels)

        tiles, example = [], Lowered(Program(), [])
        for index in itertools.product(*map(range, tiling.counts)):
            regions = self._regions(positions, tiling.counts, index)
            kept = [intersection(r, root.wanted) for r, root in zip(regions, roots, strict=True)]
            if all(0 in shape_of(region) for region in kept):
                continue
            regions = regions if has_calls else kept
            graph, read = restrict(nodes, list(zip(positions, regions, strict=True)), self._stored)
            if kept != regions:
                graph = cropped(graph, list(map(within, kept, regions)))
            places = {given.index(position): region for position, region in read.items()}
            places.update(enumerate(kept, len(given)))
            offsets = [0] * len(slots)
            for number, region in places.items():
                offsets[number] = homes[number].layout.offset_of(region)
            example = lowered(graph, tuple((n, homes[n].layout.crop(r)) for n, r in places.items()))
            tiles.append(Tile(example.program, offsets))
        if tiles:
            program = tiled(tiles, self._context.target)
            self._programs.append(program.placed(slots, self._scratch.size))
        results = [root.home.layout for root in roots]
        tile = shape_of(
            max(self._regions(positions, tiling.counts, [0] * len(tiling.counts)), key=_region_size)
        )
        scratch = max((each.program.scratch_bytes for each in tiles), default=0)
        self.passes.append(Pass(results, is_output, len(tiles), tile, example.kernels, scratch))


def _region_size(region: Region) -> int:
    return math.prod(shape_of(region))


def _side(length: int, cut: tuple[int, int]) -> slice:
    """Part `number` of `count`. Long ones start on whole vectors, and short axes are not cut."""
    count, number = cut
    if length < count:
        return slice(0, length)
    grain = 16 if length >= 128 * count else 1
    start, stop = (length * edge // count // grain * grain for edge in (number, number + 1))
    return slice(start, length if number == count - 1 else stop)


def _size(node: Node) -> int:
    return node.layout.size


def _runs(layout: Layout, part: Layout) -> int:
    """How many stretches of contiguous memory a box of an array is."""
    cut = [n for n, axis in enumerate(layout.order) if part.shape[axis] < layout.shape[axis]]
    return math.prod(part.shape[axis] for axis in layout.order[: max(cut, default=0)])
