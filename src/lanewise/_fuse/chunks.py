"""A fused function on Dask arrays: a task for each chunk of a chain.

A chain ends at a reduction across chunks, which is left to the poolings' own tree of tasks.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import dask.array as da

from lanewise._arrays import host
from lanewise._chunked import edges, lazy, sources, tasks
from lanewise._chunked.edges import Edges
from lanewise._chunked.graph import Graph, Source, regions
from lanewise._core.layout import dense, whole
from lanewise._fuse.graph import CALLS, Node, restrict
from lanewise._fuse.operation import Fused
from lanewise._ops.pool.operation import Pooling


def results(fused: Fused, arrays: Sequence[Any], out: Any) -> list[Any]:
    lazy.refuse_out(out)
    nodes, grids, known = fused.graph.nodes, list[list[Edges]](), dict[int, Any]()
    for position, node in enumerate(nodes):
        if node.op == "input":
            known[position] = _as_dask(arrays[node.detail])
        elif (
            node.op in CALLS
            and node.op != "indices"
            and _spans_chunks(node, grids[node.operands[0]])
        ):
            (operand,) = _chain(fused, node.operands, known, grids)
            known[position] = lazy.results(node.detail, [operand])
        if position in known and not (
            node.op == "input" and not host.is_deferred(arrays[node.detail])
        ):
            grids.append(list(map(edges.of_lengths, known[position].chunks)))
        else:
            grids.append(_following(nodes, node, grids))
    found: dict[int, Any] = {}
    for shape in dict.fromkeys(output.shape for output in fused.outputs):
        group = [position for position in fused.graph.outputs if nodes[position].shape == shape]
        found.update(zip(group, _chain(fused, group, known, grids), strict=True))
    return [found[position] for position in fused.graph.outputs]


def _as_dask(array: Any) -> Any:
    if isinstance(array, da.Array):
        return sources.checked(array, "an array")
    array = host.view(array, "an array")[0]
    chunk = edges.doubled(
        [1] * array.ndim, array.shape, sources.CHUNK_BYTES // array.itemsize, range(array.ndim)
    )
    return sources.from_numpy(array, list(map(edges.regular, array.shape, chunk)))


def _spans_chunks(node: Node, grid: Sequence[Edges]) -> bool:
    pooling = node.detail
    return isinstance(pooling, Pooling) and any(
        len(grid[axis]) > 2 and pooling.windows[axis].total == 1 for axis in pooling.axes
    )


def _following(nodes: Sequence[Node], node: Node, grids: Sequence[list[Edges]]) -> list[Edges]:
    """A node's chunks, from its operands'."""
    cuts: list[list[Edges]] = [[] for _ in node.shape]
    if node.op == "view":
        starts, axes = node.detail
        for own, (axis, step) in zip(cuts, axes, strict=True):
            source = grids[node.operands[0]][axis] if step else []
            own.append(sorted(-((starts[axis] + (step < 0) - edge) // step) for edge in source))
    elif node.op == "concat":
        for axis, own in enumerate(cuts):
            own += (grids[operand][axis] for operand in node.operands)
        starts = itertools.accumulate(node.detail.lengths, initial=0)
        pieces = zip(starts, cuts[node.detail.axis], strict=False)
        cuts[node.detail.axis] = [[start + edge for start, along in pieces for edge in along]]
    elif node.op in CALLS:
        arrays = [SimpleNamespace(chunks=list(map(edges.lengths, grids[n]))) for n in node.operands]
        if isinstance(pooling := node.detail, Pooling) and not pooling.keepdims:
            kept = edges.following(replace(pooling, keepdims=True), arrays)
            return [along for axis, along in enumerate(kept) if axis not in pooling.axes]
        return edges.following(node.detail, arrays)
    else:
        for operand in node.operands:
            for own, along in zip(cuts[::-1], grids[operand][::-1], strict=False):
                own.append(along)
    finest = [max(own or [[]], key=len) for own in cuts]
    return [edges.between(0, *pair) for pair in zip(node.shape, finest, strict=True)]


def _chain(
    fused: Fused, outputs: Sequence[int], known: Mapping[int, Any], grids: Sequence[list[Edges]]
) -> Sequence[Any]:
    """Arrays of one shape, from the nearest ones that are `known`."""
    nodes, grid = fused.graph.nodes, grids[outputs[0]]
    if all(position in known for position in outputs):
        return [known[position] for position in outputs]
    graph, read = restrict(nodes, [(n, whole(nodes[n].shape)) for n in outputs], known)
    inputs = [Source(known[position][region]) for position, region in read.items()]
    inputs = inputs or [Source(da.zeros(0))]  # As for `zeros_like`. Every call needs an input.
    layouts = tuple(dense(x.array.shape, x.dtype, range(x.array.ndim)) for x in inputs)
    chain = replace(fused, inputs=layouts, graph=graph, is_single=len(outputs) == 1)
    layer = Graph("fused", inputs, chain, grid)
    for place, region in regions(list(map(edges.sides, grid))):
        reads = [
            tuple(itertools.starmap(x.cover, enumerate(box)))
            for x, box in zip(inputs, chain.input_regions(region), strict=True)
        ]
        chunks = itertools.chain(*map(layer.read, inputs, reads))
        layer.add((layer.name, *place), tasks.compute, chain, region, reads, *chunks)
    found = layer.results(chain, grid)
    return [found] if chain.is_single else list(found)
