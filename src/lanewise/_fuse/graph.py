"""A traced function as data: a flat tuple of nodes, and what each region of it needs."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from lanewise._core.layout import Layout, Region, dense, shape_of, whole, within

# A "number" is a run-time parameter, and a "variant" a string that a formula bakes in. A "constant"
# is an array that a plan has frozen.
LEAVES = ("input", "constant", "empty", "number", "variant")
# A "partial" is the first stage of a long reduction, and "indices" the second result of a pooling.
CALLS = ("call", "concat", "partial", "indices")
# The operands of "joined" and "alias" are computed inside its own memory: they are the pieces of a
# concatenation, and the source of a view that shows all of it. Only lowering makes these.
_NOT_ELEMENTWISE = frozenset([*LEAVES, *CALLS, "view", "joined", "alias"])


class Node(NamedTuple):
    """One array. Any `op` that is not listed above is a term of an elementwise expression."""

    op: str
    layout: Layout  # Dense, in the memory order that the array would be given.
    operands: tuple[int, ...] = ()  # The positions of earlier nodes.
    detail: Any = (
        None  # The number of an input or a parameter; a constant's offset; a `View` or `Operation`.
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def is_elementwise(self) -> bool:
        return self.op not in _NOT_ELEMENTWISE


class View(NamedTuple):
    """Slices, new axes and a transposition."""

    starts: tuple[int, ...]  # The source's element that is the view's first.
    # For each of the view's axes, the source's axis and the step along it. A new axis has step 0.
    axes: tuple[tuple[int, int], ...]

    @classmethod
    def at(cls, region: Region) -> View:
        return cls(tuple(side.start for side in region), tuple((a, 1) for a in range(len(region))))

    def source_index(self, index: Iterable[int]) -> list[int]:
        source = list(self.starts)
        for (axis, step), position in zip(self.axes, index, strict=True):
            if step:
                source[axis] += step * position
        return source

    def source_region(self, region: Region) -> Region:
        firsts = self.source_index(side.start for side in region)
        lasts = self.source_index(side.stop - 1 for side in region)
        return tuple(slice(min(ends), max(ends) + 1) for ends in zip(firsts, lasts, strict=True))

    def strides(self, source: Sequence[int]) -> tuple[int, ...]:
        return tuple(step and step * source[axis] for axis, step in self.axes)

    def after(self, first: View) -> View:
        axes = (
            (first.axes[axis][0], first.axes[axis][1] * step) if step else (0, 0)
            for axis, step in self.axes
        )
        return View(tuple(first.source_index(self.starts)), tuple(axes))


class Graph(NamedTuple):
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]


class GraphBuilder:
    """Collects nodes, and merges those that are equal."""

    def __init__(self, nodes: Sequence[Node] = ()) -> None:
        self.nodes = list(nodes)
        self._positions = {node: position for position, node in enumerate(nodes)}

    def add(self, op: str, layout: Layout, operands: Iterable[int] = (), detail: Any = None) -> int:
        node = Node(op, layout, tuple(operands), detail)
        position = self._positions.setdefault(node, len(self.nodes))
        self.nodes[position : position + 1] = [node]
        return position

    def view(self, source: int, view: View, shape: Sequence[int]) -> int:
        node = self.nodes[source]
        if node.op == "view":
            return self.view(node.operands[0], view.after(node.detail), shape)
        if tuple(shape) == node.shape and view == View.at(whole(shape)):
            return source
        seen = Layout(tuple(shape), node.layout.dtype, view.strides(node.layout.strides))
        layout = dense(shape, seen.dtype, seen.order)
        return self.add("view", layout, [source], view) if seen.size else self.add("empty", layout)


def scalar_nodes(nodes: Sequence[Node]) -> set[int]:
    """Those that depend only on numbers, and so are the same in every element."""
    found: set[int] = set()
    for position, node in enumerate(nodes):
        if node.op in ("number", "variant") or (node.is_elementwise and found >= {*node.operands}):
            found.add(position)
    return found


def computed_region(node: Node, region: Region) -> Region:
    """What must be computed to get a region of a node. A softmax, say, has only whole rows."""
    if node.op != "call" or not (axes := node.detail.whole_axes):
        return region
    return tuple(slice(0, node.shape[a]) if a in axes else side for a, side in enumerate(region))


def operand_regions(nodes: Sequence[Node], node: Node, region: Region) -> Sequence[Region]:
    """What a region of a node, which is not empty, reads of each operand."""
    if node.op == "view":
        return [node.detail.source_region(region)]
    if node.op in CALLS:
        reads: Sequence[Region] = node.detail.input_regions(region)
        return reads
    return [broadcast_region(region, nodes[operand].shape) for operand in node.operands]


def wrapped_source(nodes: Sequence[Node], node: Node, region: Region) -> int | None:
    """The array of which a tile like this one, at an edge, would need both ends."""
    if node.op != "call" or not (extensions := getattr(node.detail, "extensions", ())):
        return None
    sides = zip(extensions, shape_of(region), node.shape, strict=True)
    if not any(each and each.mode == "wrap" and part < length for each, part, length in sides):
        return None
    source = nodes[node.operands[0]]
    return (source if source.op == "view" else node).operands[0]


def broadcast_region(region: Region, shape: Sequence[int]) -> Region:
    sides = zip(region[len(region) - len(shape) :], shape, strict=True)
    return tuple([slice(0, 1) if length == 1 else side for side, length in sides])


def need(needed: dict[int, Region], position: int, region: Region) -> None:
    """Widens the box that is needed of a node, to hold this region too."""
    if 0 in shape_of(region):
        return
    if (held := needed.setdefault(position, region)) != region:
        sides = zip(held, region, strict=True)
        needed[position] = tuple(
            slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in sides
        )


def needs(
    nodes: Sequence[Node], roots: Iterable[tuple[int, Region]], given: Container[int] = ()
) -> dict[int, Region]:
    """The box of each node that these regions depend on, as far back as the `given` nodes."""
    needed: dict[int, Region] = {}
    for root in roots:
        need(needed, *root)
    for position in range(max(needed, default=-1), -1, -1):
        if position in needed and position not in given and (node := nodes[position]).operands:
            needed[position] = computed_region(node, needed[position])
            reads = operand_regions(nodes, node, needed[position])
            for operand, region in zip(node.operands, reads, strict=True):
                need(needed, operand, region)
    return needed


def restrict(
    nodes: Sequence[Node], roots: Sequence[tuple[int, Region]], inputs: Container[int] | None
) -> tuple[Graph, dict[int, Region]]:
    """The graph of just these regions, and the box that it reads of each node that is its input.

    `inputs` are the nodes that are not to be computed. Those that are read are numbered in order.
    With None, the graph keeps its own inputs.
    """
    needed, builder = needs(nodes, roots, inputs or ()), GraphBuilder()
    made, read = dict[int, int](), dict[int, Region]()

    def part(position: int, region: Region) -> int:
        if 0 in (shape := shape_of(region)):
            return builder.add("empty", _resized(nodes[position].layout, shape))
        if region == needed[position]:
            return made[position]
        return builder.view(made[position], View.at(within(region, needed[position])), shape)

    for position in sorted(needed):
        node, region = nodes[position], needed[position]
        if inputs and position in inputs:
            node, read[position] = Node("input", node.layout, (), len(read)), region
        elif node.op == "constant":
            region = needed[position] = whole(node.shape)
        reads = operand_regions(nodes, node, region) if node.operands else ()
        operands, detail = list(map(part, node.operands, reads)), node.detail
        if node.op == "view":
            first = detail.source_index(side.start for side in region)
            starts = tuple(index - side.start for index, side in zip(first, reads[0], strict=True))
            made[position] = builder.view(
                operands[0], detail._replace(starts=starts), shape_of(region)
            )
            continue
        if node.op in CALLS:
            detail = detail.restrict(
                region, [builder.nodes[n].layout for n in operands]
            ).canonical()
        made[position] = builder.add(
            node.op, _resized(node.layout, shape_of(region)), operands, detail
        )
    outputs = tuple(part(*root) for root in roots)
    return Graph(tuple(builder.nodes), outputs), read


def cropped(graph: Graph, regions: Sequence[Region]) -> Graph:
    """It computes all that it did, and returns only a region of each output."""
    builder, pairs = GraphBuilder(graph.nodes), zip(graph.outputs, regions, strict=True)
    outputs = [builder.view(output, View.at(region), shape_of(region)) for output, region in pairs]
    return Graph(tuple(builder.nodes), tuple(outputs))


@functools.lru_cache(maxsize=256)
def _resized(layout: Layout, shape: tuple[int, ...]) -> Layout:
    return dense(shape, layout.dtype, layout.order)
