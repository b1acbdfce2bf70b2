"""Turns a graph, or one tile of it, into a program: a kernel for each stage, and scratch between.

A stage is a call of an operator, or all the elementwise nodes that can share one loop, with the
reductions that the loop can do on the way.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise._codegen.cpu.sizing import round_up
from lanewise._core.layout import Layout, Region, whole
from lanewise._core.lazy import imported
from lanewise._core.target import Target
from lanewise._dispatch.binding import BoundKernel
from lanewise._dispatch.registry import Request
from lanewise._fuse import runs
from lanewise._fuse.graph import CALLS, LEAVES, Graph, GraphBuilder, Node, View, scalar_nodes
from lanewise._ops.elementwise.cpu import sizing
from lanewise._ops.elementwise.expression import Expression, Term, Terms
from lanewise._runtime.program import SCRATCH, Program, Slot, sequence

_MOST_TERMS = 48  # In one kernel. LLVM's time grows faster than a loop's length.
_MOST_JOINED, _SHORTEST_JOINED_RUN = 32, 256  # Pieces, and bytes.
_ALIGNMENT = 256


class Home(NamedTuple):
    """Where an array lies."""

    slot: Slot
    layout: Layout

    def seen(self, view: View, shape: tuple[int, ...]) -> Home:
        offset = sum(map(int.__mul__, view.starts, self.layout.strides))
        strides = view.strides(self.layout.strides)
        return Home(self.slot.plus(offset), self.layout._replace(shape=shape, strides=strides))

    def source(self, view: View, shape: tuple[int, ...]) -> Home:
        """Undoes `seen`, for a view that shows all of its source, forwards."""
        moves = {a: s for (a, step), s in zip(view.axes, self.layout.strides, strict=True) if step}
        strides = tuple(moves.get(axis, 0) for axis in range(len(shape)))
        return Home(self.slot, self.layout._replace(shape=shape, strides=strides))

    def crop(self, region: Region) -> Home:
        return Home(self.slot.plus(self.layout.offset_of(region)), self.layout.crop(region))


class Context(NamedTuple):
    target: Target
    words: Sequence[int] | None  # The numbers' bits. None if they come in an array, at run time.


class _Stage(NamedTuple):
    reads: Sequence[int]
    writes: Sequence[int]
    expression: Expression | None = None
    geometry: runs.Geometry | None = None  # If the loop reduces some of what it writes.


class Lowered(NamedTuple):
    program: Program
    kernels: list[str]


def _is_joined(nodes: Sequence[Node], node: Node) -> bool:
    """Whether it is a concatenation whose pieces are best written in place, as they are made."""
    if node.op != "concat" or len(node.operands) > _MOST_JOINED:
        return False
    step, lengths = node.layout.strides[node.detail.axis], node.detail.lengths
    is_outermost = step * sum(lengths) == node.layout.nbytes
    has_long_runs = is_outermost or step * min(filter(None, lengths)) >= _SHORTEST_JOINED_RUN
    sources = (_unviewed(nodes, nodes[n]) for n in node.operands)
    return has_long_runs and any(source.op not in ("input", "view") for source in sources)


def _unviewed(nodes: Sequence[Node], node: Node) -> Node:
    """The source of a view that shows all of it, as each piece of a stack does. Else the node."""
    is_whole = node.op == "view" and _shows_all(node, nodes[node.operands[0]])
    return nodes[node.operands[0]] if is_whole else node


def joined_pieces(nodes: Sequence[Node], node: Node) -> list[tuple[int, Region]]:
    """The operands that are written straight into a node's memory, each with its region there."""
    if node.op != "joined" and not _is_joined(nodes, node):
        return []
    axis, sides = node.detail.axis, whole(node.shape)
    bounds = itertools.pairwise(itertools.accumulate(node.detail.lengths, initial=0))
    regions = ((*sides[:axis], slice(*pair), *sides[axis + 1 :]) for pair in bounds)
    return list(zip(node.operands, regions, strict=True))


def lower(graph: Graph, arrays: Sequence[Layout], context: Context) -> Lowered:
    """`arrays` are the inputs and then the outputs. The numbers, if in an array, follow them."""
    graph = _with_copies(graph)
    is_cpu = context.target.device == "cpu"
    lowered = _lower(graph, _stages(graph, reduces_in_loops=is_cpu), arrays, context)
    lowered = lowered or _lower(graph, _stages(graph, reduces_in_loops=False), arrays, context)
    assert lowered
    return lowered


def _lower(
    graph: Graph, stages: Sequence[_Stage], arrays: Sequence[Layout], context: Context
) -> Lowered | None:
    """None if a loop's arrays do not lie so that it can reduce them."""
    homes, scratch_bytes = _homes(graph, stages, arrays)
    programs, kernels = [Program(scratch_bytes=scratch_bytes)], []
    readings = Counter[int]()  # Of each input, by the loops so far.
    for stage in stages:
        written = [homes[position] for position in stage.writes]
        if not written[0].layout.size:
            continue
        read = [homes[position] for position in stage.reads]
        if stage.expression:
            results = [graph.nodes[position] for position in stage.writes]
            readings.update(n for n in stage.reads if graph.nodes[n].op == "input")
            # A loop that finds an input in the cache has time to fetch the next tile's.
            cached = [number for number, n in enumerate(stage.reads) if readings[n] == 2]
            loop = _elementwise(stage, results, read + written, cached, len(arrays), context)
            if not loop:
                return None
            programs.append(loop)
            kernels.append(f"elementwise({_summary(stage.expression, results)})")
        else:
            operation = graph.nodes[stage.writes[-1]].detail
            operation = replace(operation, inputs=tuple(home.layout for home in read))
            bound = BoundKernel(
                Request(operation, tuple(h.layout for h in written), context.target)
            )
            programs.append(bound.program.placed([h.slot for h in read + written], scratch_bytes))
            kernels.append(f"{bound.name}({operation.name})")
    return Lowered(sequence(programs), kernels)


def _with_copies(graph: Graph) -> Graph:
    """Gives each output, and each piece that is written in place, a computed node of its own."""
    builder, made, claimed, serial = GraphBuilder(), list[int](), set[int](), itertools.count()

    def claim(position: int) -> int:
        node = builder.nodes[position]
        if node.op == "view" and _shows_all(node, source := builder.nodes[node.operands[0]]):
            is_computed = source.op not in LEAVES and node.operands[0] not in claimed
            if is_computed:
                position = builder.add("alias", node.layout, [claim(*node.operands)], node.detail)
                node = builder.nodes[position]
        if position in claimed or node.op in (*LEAVES, "view"):
            position = builder.add("copy", node.layout, [position], next(serial))
        claimed.add(position)
        return position

    for node in graph.nodes:
        operands = [made[operand] for operand in node.operands]
        if _is_joined(graph.nodes, node):
            made.append(builder.add("joined", node.layout, map(claim, operands), node.detail))
        else:
            made.append(builder.add(node.op, node.layout, operands, node.detail))
    outputs = tuple(claim(made[output]) for output in graph.outputs)
    return Graph(tuple(builder.nodes), outputs)


def _shows_all(view: Node, source: Node) -> bool:
    return view.layout.size == source.layout.size and all(step >= 0 for _, step in view.detail.axes)


def _stages(graph: Graph, reduces_in_loops: bool) -> list[_Stage]:
    """Each node runs as late as it can, so elementwise ones join the loop that uses them."""
    nodes, free = graph.nodes, _free_nodes(graph.nodes)
    depth, stored = [0] * len(nodes), set(graph.outputs)
    users: dict[int, set[object]] = defaultdict(set)  # The loops that read each node.
    members: dict[tuple[int, object], list[int]] = defaultdict(list)  # By depth, and shape or call.
    geometries: dict[tuple[int, object], runs.Geometry] = {}  # Of the loops that reduce.
    for position, node in reversed(list(enumerate(nodes))):
        key, shape = None, node.shape if node.is_elementwise else None
        if reduces_in_loops and (geometry := runs.geometry_of(nodes, node)):
            loop = depth[position], nodes[node.operands[0]].shape
            if geometries.setdefault(loop, geometry) == geometry:
                key, shape = loop, loop[1]
                members[key].insert(0, position)
                stored.add(position)
        if node.op in CALLS and not key:
            members[depth[position], position].append(position)
        elif node.is_elementwise and (position not in free or position in stored):
            while len(members[depth[position], shape]) >= _MOST_TERMS:
                depth[position] += 1
            key = depth[position], shape
            members[key].insert(0, position)
            if users[position] - {key} and position not in free:
                stored.add(position)
        for operand in node.operands:
            is_inline = nodes[operand].is_elementwise and nodes[operand].shape == shape
            depth[operand] = max(depth[operand], depth[position] + (not is_inline))
            users[operand].add(key)
            if shape is None:
                stored.add(operand)
    stages = []
    for key, group in sorted(members.items(), key=lambda item: -item[0][0]):
        if (node := nodes[group[0]]).is_elementwise or key in geometries:
            computed = {n for n in (*group, *free) if nodes[n].op not in CALLS}
            stage = _loop(nodes, computed, [n for n in group if n in stored])
            stages.append(stage._replace(geometry=geometries.get(key)))
        else:  # The values that come with indices need a place too, and get a negative number.
            stages.append(_Stage(node.operands, [~group[0]] * (node.op == "indices") + group))
    return stages


def _free_nodes(nodes: Sequence[Node]) -> set[int]:
    """Those that cost less to repeat in each loop than to store: one cheap step from one array."""
    scalars, cheap = scalar_nodes(nodes), set[int]()
    for position, node in enumerate(nodes):
        if node.is_elementwise and Term(node.op, node.layout.dtype, node.operands).cost < 1:
            arrays = [nodes[operand] for operand in {*node.operands} - scalars]
            is_stored = not any(array.is_elementwise for array in arrays)
            if is_stored and sum(array.shape == node.shape for array in arrays) <= 1:
                cheap.add(position)
    return scalars | cheap


def _loop(nodes: Sequence[Node], computed: set[int], writes: Sequence[int]) -> _Stage:
    terms, reads, made = Terms(), list[int](), dict[int, int]()

    def term_of(position: int) -> int:
        if position in made:
            return made[position]
        op, (_, dtype, *_), operands, detail = nodes[position]
        if position not in computed:
            made[position] = terms.add("input", dtype, (), len(reads))
            reads.append(position)
        elif not operands:
            made[position] = terms.add("parameter" if op == "number" else op, dtype, (), detail)
        else:
            made[position] = terms.add(
                "cast" if op == "copy" else op, dtype, [*map(term_of, operands)]
            )
        return made[position]

    results = (nodes[n].operands[0] if nodes[n].op in CALLS else n for n in writes)
    return _Stage(reads, writes, terms.expression(list(map(term_of, results))))


def _homes(
    graph: Graph, stages: Sequence[_Stage], arrays: Sequence[Layout]
) -> tuple[dict[int, Home], int]:
    """Places every array that a stage reads or writes, and returns the scratch that they take."""
    nodes, first_output = graph.nodes, len(arrays) - len(graph.outputs)
    homes = {n: Home(Slot(a), arrays[a]) for a, n in enumerate(graph.outputs, first_output)}
    owners = list(range(len(nodes)))  # The node whose memory each lies in.
    for position, node in reversed(list(enumerate(nodes))):
        for piece in node.operands if node.op in ("joined", "alias") else ():
            owners[piece] = owners[position]
    for position, node in enumerate(nodes):
        if node.op == "input":
            homes[position] = Home(Slot(node.detail), arrays[node.detail])
        elif node.op == "view":
            owners[position] = owners[node.operands[0]]

    lives: dict[int, tuple[int, int]] = {}  # The first and last stage that touches each.
    for number, stage in enumerate(stages):
        for position in (*stage.reads, *stage.writes):
            if (owner := owners[position] if position >= 0 else position) not in homes:
                lives[owner] = lives.get(owner, (number,))[0], number
    taken: list[tuple[int, int, int]] = []  # Bytes from and to, and the last stage that uses them.
    for owner, (first, last) in lives.items():
        layout = nodes[owner].layout if owner >= 0 else nodes[~owner].detail.outputs[0]
        start, size = 0, round_up(layout.nbytes, _ALIGNMENT)
        for low, high, until in sorted(taken):
            if until >= first and low < start + size:
                start = max(start, high)
        taken.append((start, start + size, last))
        homes[owner] = Home(Slot(SCRATCH, start), layout)

    for position, node in reversed(list(enumerate(nodes))):
        for piece, region in joined_pieces(nodes, node) if node.op == "joined" else ():
            homes[piece] = homes[position].crop(region)
        if node.op == "alias":
            homes[node.operands[0]] = homes[position].source(
                node.detail, nodes[node.operands[0]].shape
            )
    for position, node in enumerate(nodes):
        if node.op == "view":
            homes[position] = homes[node.operands[0]].seen(node.detail, node.shape)
    # An empty array has a slot in scratch too, so there must be some.
    return homes, max((max(high, 1) for _, high, _ in taken), default=0)


def _elementwise(
    stage: _Stage,
    results: Sequence[Node],
    homes: Sequence[Home],
    cached: Sequence[int],
    numbers: int,
    context: Context,
) -> Program | None:
    expression, geometry, (target, words) = stage.expression, stage.geometry, context
    assert expression
    shape = results[0].detail.inputs[0].shape if results[0].op in CALLS else results[0].shape
    layouts: list[Layout] = []
    slots, reduced = [home.slot for home in homes], {}
    for (_, layout), node in zip(homes, [*[None] * len(stage.reads), *results], strict=True):
        if geometry and node and node.op in CALLS:
            layout, stride = runs.spread(layout, node.detail, geometry)
            reduced[len(layouts)] = runs.arithmetic(node.detail), stride
        layouts.append(layout.broadcast(shape))
    if target.device == "cuda":
        gpu = imported("lanewise._ops.elementwise.cuda.sizing")
        buffers = [gpu.Buffer(s.array, x, s.offset) for s, x in zip(slots, layouts, strict=True)]
        return Program((gpu.expression_step(expression, buffers, words),))
    slots += [Slot(numbers)] * (words is None)
    if not geometry:
        return Program((sizing.configure(expression, layouts, slots, words, target, cached),))
    layouts = [layout.transposed(geometry.order) for layout in layouts]
    along = sizing.Runs(geometry.length, geometry.size, reduced)
    step = sizing.configure_runs(expression, layouts, slots, words, target, cached, along)
    return step and Program((step,))


def _summary(expression: Expression, results: Sequence[Node]) -> str:
    counts = Counter(term.op for term in expression.terms if term.operands)
    counts.update(node.detail.options.kind for node in results if node.op in CALLS)
    return (
        ", ".join(op if count == 1 else f"{count} {op}" for op, count in counts.items()) or "copy"
    )
