"""Builds Dask graphs whose tasks each read a region of their inputs."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from lanewise._arrays.host import element_type
from lanewise._chunked import edges, tasks
from lanewise._chunked.edges import Edges
from lanewise._chunked.tasks import Cover, Covers, Part
from lanewise._core.dtypes import DType
from lanewise._core.layout import whole
from lanewise._core.operation import Operation

Place: TypeAlias = tuple[int, ...]  # A chunk's number along each axis.
Side = TypeVar("Side")
_CUT_FROM_BYTES = 256 << 10  # A smaller chunk costs less to hold or send than a task does to run.


class Source:
    """A Dask array, as tasks read it."""

    def __init__(self, array: Any) -> None:
        self.array, self.name = array, array.name
        self.dtype = element_type(array.dtype, "x")
        self._edges = [edges.of_lengths(lengths) for lengths in array.chunks]

    def start(self, axis: int, part: Part) -> int:
        return self._edges[axis][part.chunk] + part.start

    def cover(self, axis: int, cells: slice) -> Cover:
        along = self._edges[axis]
        first, last = bisect.bisect(along, cells.start) - 1, bisect.bisect_left(along, cells.stop)
        chunks = enumerate(itertools.pairwise(along[first : last + 1]), first)
        parts = (
            Part(chunk, max(cells.start - start, 0), min(cells.stop, stop) - start, stop - start)
            for chunk, (start, stop) in chunks
        )
        return tuple(part for part in parts if part.stop > part.start)


class Graph:
    """One layer of tasks. Its name follows from `identity`, which must determine them all."""

    def __init__(self, label: str, sources: Sequence[Source], *identity: object) -> None:
        self._arrays = [source.array for source in sources]
        self._label = label
        self._token = tokenize(label, [source.name for source in sources], repr(identity))
        self._tasks: dict[object, Any] = {}
        self.name = self.name_of("")

    def name_of(self, step: str) -> str:
        return f"{self._label}{step and '-'}{step}-{self._token}"

    def add(self, key: tuple[Any, ...], function: Callable[..., Any], *arguments: Any) -> Any:
        """Returns a reference to the task's result, for another task's arguments."""
        self._tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def read(self, source: Source, covers: Covers) -> list[Any]:
        """References to the chunks under a region.

        A task of its own cuts each halo from a large chunk, so that only the halo is kept or sent.
        """
        boxes = list(itertools.product(*covers))
        references = []
        for parts in boxes:
            reference = TaskRef((source.name, *[part.chunk for part in parts]))
            if len(boxes) > 1 and _is_worth_cutting(parts, source.dtype):
                key = (self.name_of("cut"), source.name, *itertools.chain(*parts))
                reference = self.add(key, tasks.cut, parts, source.dtype, reference)
            references.append(reference)
        return references

    def restrict(
        self, operation: Operation, sources: Sequence[Source], grid: Sequence[Sequence[slice]]
    ) -> Iterator[tuple[Place, tuple[Any, ...]]]:
        """For each region of the grid, its place and the arguments of `tasks.compute`."""
        everything = whole(operation.shape)

        def covers(axis: int, side: slice) -> list[Cover]:
            reads = operation.input_regions((*everything[:axis], side, *everything[axis + 1 :]))
            return [x.cover(axis, read[axis]) for x, read in zip(sources, reads, strict=True)]

        # What is read along one axis does not depend on the others, so it is found only once.
        by_axis = [[covers(axis, side) for side in sides] for axis, sides in enumerate(grid)]
        for (place, region), along in zip(regions(grid), itertools.product(*by_axis), strict=True):
            reads = tuple(zip(*along, strict=True)) or ((),) * len(sources)
            chunks = itertools.chain(*map(self.read, sources, reads))
            yield place, (operation, region, reads, *chunks)

    def array(self, grid: Sequence[Edges], dtype: DType) -> Any:
        """The array whose chunks are the tasks under `name`."""
        return _array(self._layers(), self.name, grid, dtype)

    def results(self, operation: Operation, grid: Sequence[Edges]) -> Any:
        """As `array`, but tasks that return tuples give several arrays."""
        if operation.returns == "array":
            return self.array(grid, operation.outputs[0].dtype)
        pairs, results = self._layers(), []
        for number in range(len(operation.outputs)):
            name = self.name_of(f"result{number}")
            picks = {}
            for place, _ in regions(list(map(edges.sides, grid))):
                key, pair = (name, *place), TaskRef((self.name, *place))
                picks[key] = Task(key, operator.getitem, pair, number)
            needs = {**pairs.dependencies, name: {self.name}}
            layers = HighLevelGraph({**pairs.layers, name: picks}, needs)
            results.append(_array(layers, name, grid, operation.outputs[number].dtype))
        return tuple(results)

    def _layers(self) -> Any:
        return HighLevelGraph.from_collections(self.name, self._tasks, dependencies=self._arrays)


def regions(grid: Sequence[Sequence[Side]]) -> Iterator[tuple[Place, tuple[Side, ...]]]:
    """Each chunk's place, with its entry of the grid for each axis."""
    places = itertools.product(*(range(len(sides)) for sides in grid))
    return zip(places, itertools.product(*grid), strict=True)


def map_regions(operation: Operation, arrays: Sequence[Any], grid: Sequence[Edges]) -> Any:
    """The operation's lazy results, with a task for each region of the grid."""
    sources = list(map(Source, arrays))
    graph = Graph(operation.name, sources, operation, grid)
    for place, arguments in graph.restrict(operation, sources, list(map(edges.sides, grid))):
        graph.add((graph.name, *place), tasks.compute, *arguments)
    return graph.results(operation, grid)


def regroup(array: Any, grid: Sequence[Edges]) -> Any:
    """`rechunk`, but always by local tasks: on a cluster, Dask's may wait for every chunk."""
    if array.chunks == tuple(map(edges.lengths, grid)):
        return array
    source = Source(array)
    graph = Graph("regroup", [source], grid)
    sides = enumerate(map(edges.sides, grid))
    for place, covers in regions([[source.cover(axis, s) for s in along] for axis, along in sides]):
        chunks = graph.read(source, covers)
        graph.add((graph.name, *place), tasks.join, covers, source.dtype, *chunks)
    return graph.array(grid, source.dtype)


def _array(layers: Any, name: str, grid: Sequence[Edges], dtype: DType) -> Any:
    meta = np.empty((0,) * len(grid), dtype.to_numpy())
    return da.Array(layers, name, tuple(map(edges.lengths, grid)), meta=meta)


def _is_worth_cutting(parts: Sequence[Part], dtype: DType) -> bool:
    cells = math.prod([part.chunk_length for part in parts])
    kept = math.prod([part.stop - part.start for part in parts])
    return cells * dtype.itemsize >= _CUT_FROM_BYTES and 2 * kept <= cells
