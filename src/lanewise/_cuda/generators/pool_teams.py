"""Generates pooling by any windows. A team of threads takes turns at a window's cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._core.target import Target
from lanewise._cuda.generators.geometry import edges, taps_before
from lanewise._cuda.generators.kernel import both
from lanewise._cuda.generators.pool_frame import Frame, Tap
from lanewise._ir import Value, Variable, minimum
from lanewise._math.reducers import State
from lanewise._runtime.grid import THREADS, Outline

_FAN_IN = 8  # States that one thread merges between two barriers.


def generate(outline: Outline, target: Target) -> Any:
    frame = Frame(__name__, outline, target, is_unrolled=False)
    k, p, spec, reducer = frame.k, frame.p, frame.spec, frame.reducer
    teams, size = THREADS // spec.team, spec.lanes * reducer.parts[0].itemsize
    # Neighbouring threads read neighbouring bytes: a window's cells, or else channels.
    pace = 1 if p.axes[-1].windows else teams

    def role(thread: Value, members: int) -> tuple[Value, Value]:
        """Its team, and its place among so many members of it."""
        if pace == 1:
            return thread // members, thread % members
        return thread % teams, thread // teams

    def windows_of(team: Value) -> list[Value]:
        places = k.coordinates(k.block * teams + team, [axis.threads for axis in p.axes])
        return [place * axis.run for place, axis in zip(places, p.axes, strict=True)]

    members, shared = spec.team, None
    while True:
        fan_in = 0 if shared is None else min(_FAN_IN, members)
        members, earlier = members // max(fan_in, 1), shared
        shared = [k.shared(teams * members * size) for _ in reducer.parts if members > 1]
        with k.phase() as thread:
            team, member = role(thread, members)
            with k.when((thread < teams * members) & (k.block * teams + team < p.items)):
                if earlier is None:
                    state = _reduce(frame, windows_of(team), member)
                else:
                    first = thread * fan_in if pace == 1 else member * fan_in * teams + team
                    state = reducer.merge(
                        [
                            tuple(
                                (memory + first * size + n * pace * size).load(part, spec.lanes)
                                for memory, part in zip(earlier, reducer.parts, strict=True)
                            )
                            for n in range(fan_in)
                        ]
                    )
                for memory, part in zip(shared, state, strict=False):
                    (memory + thread * size).store(part)
                if members == 1:
                    frame.write(windows_of(team), [state])
        if members == 1:
            break
    return k.close()


def _reduce(frame: Frame, windows: Sequence[Value], member: Value) -> State:
    """One member's share of a window. Loads are numbered as if it had every tap it could."""
    k, p, spec = frame.k, frame.p, frame.spec
    starts, pooled = [], []
    for axis, window in zip(p.axes, windows, strict=True):
        if g := axis.windows:
            start, stop = edges(g, window)
            window = start + taps_before(g, start, 0) * g.dilation
            pace = g.dilation * (spec.width if axis is p.axes[-1] else 1)
            pooled.append((axis, pace, minimum(stop, g.length) - window))
        starts.append(window)
    offset = k.dot(starts, (axis.source_stride for axis in p.axes))
    position = k.dot(starts, (axis.index_step for axis in p.axes)) + p.first_index

    def load(number: Value) -> list[Tap]:
        taps = k.coordinates(number, [axis.taps for axis, _, _ in pooled])
        cells = [tap * pace for tap, (_, pace, _) in zip(taps, pooled, strict=False)]
        inside = [cell < room for cell, (_, _, room) in zip(cells, pooled, strict=True)]
        return frame.load(
            [offset + k.dot(cells, (axis.source_stride for axis, _, _ in pooled))],
            both(number < p.loads, *inside),
            position + k.dot(cells, (axis.index_step for axis, _, _ in pooled)),
            spec.width,
        )

    sharers = spec.team
    if spec.is_split:
        member, sharers = windows[0] * spec.team + member, p.axes[0].threads * spec.team
    state = [Variable(part) for part in frame.reducer.identity()]
    with k.loop(member, p.loads, sharers * spec.unroll) as first:
        share = frame.fold([tap for n in range(spec.unroll) for tap in load(first + n * sharers)])
        total = frame.reducer.combine(tuple(part.value for part in state), share)
        for part, value in zip(state, total, strict=True):
            part.value = value
    return tuple(part.value for part in state)
