"""Lazy `concat` and `split`. No chunk of a result crosses from one piece to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lanewise._chunked import edges, tasks
from lanewise._chunked.graph import Graph, Source
from lanewise._core.layout import Region, shape_of
from lanewise._ops.concat.operation import Pieces


def concat(operation: Pieces, arrays: Sequence[Any]) -> Any:
    axis, sources = operation.axis, list(map(Source, arrays))
    grid = edges.finest_grid(operation.shape, arrays)
    graph = Graph(operation.name, sources, axis, operation.quantizations)
    sides, lengths = list(map(edges.sides, grid)), list[int]()
    filled = [number for number, length in enumerate(operation.lengths) if length]
    for number in filled or [0]:
        source = sources[number]
        along = edges.between(0, operation.lengths[number], edges.finest([source.array], axis))
        sides[axis] = edges.sides(along)
        piece = _one_piece(operation, number)
        for place, arguments in graph.restrict(piece, [source], sides):
            key = (graph.name, *place[:axis], len(lengths) + place[axis], *place[axis + 1 :])
            graph.add(key, _copy, *arguments)
        lengths += edges.lengths(along)
    grid[axis] = edges.of_lengths(lengths)
    return graph.results(operation, grid)


def split(operation: Pieces, array: Any) -> list[Any]:
    axis, source = operation.axis, Source(array)
    grid = edges.finest_grid(operation.shape, [array])
    everything, pieces = _one_piece(operation, 0), []
    for side in edges.sides(edges.of_lengths(operation.lengths)):
        lengths = [part.stop - part.start for part in source.cover(axis, side)] or [0]
        grid[axis] = [side.start + edge for edge in edges.of_lengths(lengths)]
        graph = Graph(operation.name, [source], grid)
        for place, arguments in graph.restrict(everything, [source], list(map(edges.sides, grid))):
            graph.add((graph.name, *place), _copy, *arguments)
        pieces.append(graph.array(grid, source.dtype))
    return pieces


def _one_piece(operation: Pieces, number: int) -> Pieces:
    """So that a task's size does not grow with the number of pieces."""
    layout, scales = operation.inputs[number], operation.quantizations[number : number + 1]
    length = layout.shape[operation.axis]
    return replace(operation, inputs=(layout,), lengths=(length,), quantizations=scales)


def _copy(operation: Pieces, region: Region, reads: Sequence[tasks.Covers], *chunks: Any) -> Any:
    """Dask never changes a chunk, so one that is already the result needs no copy."""
    cells = tasks.join(reads[0], operation.inputs[0].dtype, *chunks)
    is_dense = len(chunks) != 1 or (chunks[0].shape == shape_of(region) and cells.flags.forc)
    is_result = is_dense and cells.dtype.isnative and not operation.requantized
    return cells if is_result else tasks.run(operation, region, [cells])[0]
