"""Generates pooling by any windows. A team of threads takes turns at a window's cells.

Its threads, or several blocks, merge in a fixed order. Small planes of odd sizes are first copied
to shared memory together, by whole vectors.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._codegen.cuda.kernel import both
from lanewise._codegen.cuda.windows import edges, taps_before
from lanewise._core.dtypes import U32
from lanewise._ir import Value, convert, minimum
from lanewise._ir.grid import Memory
from lanewise._ops.pool.cuda.stage_kernel import StageKernel, Tap
from lanewise._ops.pool.cuda.stage_sizing import Copy, StageSpec, TeamParameters
from lanewise._ops.pool.math.reducers import Running, State
from lanewise._runtime.grid import THREADS, WIDEST

_FAN_IN = 8  # States that one thread merges between two barriers.


@StageKernel.generator
def generate(k: StageKernel, spec: StageSpec) -> None:
    reducer = k.reducer
    work: TeamParameters = k.p.sharing
    teams, size = THREADS // work.size, spec.lanes * reducer.parts[0].itemsize
    # Neighbouring threads read neighbouring bytes: a window's cells, or else channels.
    pace = 1 if work.axes[-1].windows else teams
    if work.copy:
        k.sources = (_copy_planes(k, work.copy, teams),)

    def role(thread: Value, members: int) -> tuple[Value, Value]:
        """A thread's team, and its rank among that team's `members`."""
        if pace == 1:
            return thread // members, thread % members
        return thread % teams, thread // teams

    def windows_of(team: Value) -> list[Value]:
        *outer, inner = k.coordinates(k.block * teams + team, [axis.teams for axis in work.axes])
        return [*outer, inner * spec.lanes]

    def load(places: Sequence[Memory], offset: int) -> State:
        parts = zip(places, reducer.parts, strict=True)
        return tuple((place + offset).load(part, spec.lanes) for place, part in parts)

    members, shared = work.size, None
    while True:
        fan_in = 0 if shared is None else min(_FAN_IN, members)
        members, earlier = members // max(fan_in, 1), shared
        shared = [k.shared(teams * members * size) for _ in reducer.parts if members > 1]
        with k.phase() as thread:
            team, member = role(thread, members)
            with k.when((thread < teams * members) & (k.block * teams + team < work.items)):
                if earlier is None:
                    state = _reduce(k, windows_of(team), member)
                else:
                    first = thread * fan_in if pace == 1 else member * fan_in * teams + team
                    places = [memory + first * size for memory in earlier]
                    state = reducer.merge([load(places, n * pace * size) for n in range(fan_in)])
                for memory, part in zip(shared, state, strict=False):
                    (memory + thread * size).store(part)
                if members == 1:
                    k.write(windows_of(team), [state])
        if members == 1:
            break


def _copy_planes(k: StageKernel, copy: Copy, teams: int) -> Memory:
    """Copy a block's planes to shared memory, and return a pointer to use as the source.

    The vectors at either end may read outside the planes, but never outside their pages.
    """
    (source,), stride = k.p.sources, k.p.axes[0].source_stride
    last = minimum(k.block * teams + (teams - 1), k.p.sharing.items - 1)
    start = k.block * teams // copy.windows * stride
    start -= convert((source + start).address & WIDEST - 1, k.index_type)
    size = last // copy.windows * stride + copy.plane_bytes - start
    tile, vectors = k.shared(copy.vectors * THREADS * WIDEST), (source + start).aligned(WIDEST)
    with k.phase() as thread:
        offsets = [(thread + n * THREADS) * WIDEST for n in range(copy.vectors)]
        loaded = [(vectors + at).load_if(at < size, k.zeros(U32, WIDEST // 4)) for at in offsets]
        for at, vector in zip(offsets, loaded, strict=True):
            (tile + at).store(vector)
    moved: Memory = tile + -start
    return moved.aligned(source.alignment)


def _reduce(k: StageKernel, windows: Sequence[Value], member: Value) -> State:
    """Reduce one member's share of a window. Taps are numbered as if none were padding."""
    p = k.p
    work: TeamParameters = p.sharing
    starts, pooled, counts = [], [], []
    for axis, shared, window in zip(p.axes, work.axes, windows, strict=True):
        if g := shared.windows:
            start, stop = edges(g, window)
            window = start + taps_before(g, start, 0) * g.dilation
            pace = g.dilation * (work.width if axis is p.axes[-1] else 1)
            pooled.append((axis, pace, minimum(stop, g.length) - window))
            counts.append(shared.loads)
        starts.append(window)
    offset = k.dot(starts, (axis.source_stride for axis in p.axes))
    position = k.dot(starts, (axis.index_step for axis in p.axes)) + p.first_index

    def load(taps: Sequence[Value]) -> list[Tap]:
        cells = [tap * pace for tap, (_, pace, _) in zip(taps, pooled, strict=False)]
        moves = [cell * a.source_stride for cell, (a, _, _) in zip(cells, pooled, strict=True)]
        return k.load(
            [sum(moves[:-1], offset), *moves[-1:]],
            both(*(cell < room for cell, (_, _, room) in zip(cells, pooled, strict=True))),
            position + k.dot(cells, (axis.index_step for axis, _, _ in pooled)),
            work.width,
        )

    sharers = work.size
    if work.is_split:
        member, sharers = windows[0] * work.size + member, work.axes[0].teams * work.size
    total = Running(k.reducer, k.reducer.identity())
    stop, step = work.loads, sharers * work.unroll
    if work.by_lines:
        stop, step = work.loads // work.unroll, sharers
    with k.loop(member, stop, step) as first:
        if work.by_lines:
            line = k.coordinates(first, counts[:-1])
            points = [[*line, k.index(n)] for n in range(work.unroll)]
        else:
            points = [k.coordinates(first + n * sharers, counts) for n in range(work.unroll)]
        total.add(k.fold([tap for point in points for tap in load(point)]))
    return total.state
