"""Runs a program on the CPU: packs each launch once as a job, for the native entry point."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lanewise._arrays.host import allocator
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import U8
from lanewise._core.layout import dense
from lanewise._runtime.abi import CACHE_LINE, MAX_THREADS, JobField, Watch
from lanewise._runtime.entry_points import builtin, c_function, runtime_recipe, start_workers
from lanewise._runtime.loader import address_of
from lanewise._runtime.program import Program, Slot, Step
from lanewise._runtime.recipe import KERNEL_SYMBOL, Launch, Symbol
from lanewise._runtime.threads import Team, current_team, pool

Runner: TypeAlias = Callable[..., object]  # Takes a call's inputs, then its outputs.

_WORK_TO_RELEASE_GIL = 32 << 10
_WORK_PER_THREAD = 192 << 10  # With less, waking a thread costs more than it saves.
_WORK_PER_ROUND = 256 << 20  # Some tens of milliseconds.
_LONGEST_UNWATCHED_TASK = 128 << 20
_OWN_POOL = Team(0)


def load(program: Program, single_thread: bool = False) -> Runner:
    """Compiles what the program runs first. A retry is compiled only if it is needed."""
    runners = [_load_step(step, single_thread) for step in program.steps]
    has_memory = program.scratch_bytes or program.constants
    if len(runners) == 1 and not has_memory:
        return runners[0]
    constants = np.frombuffer(program.constants, np.uint8)
    allocate = allocator(dense([program.scratch_bytes], U8, [0]))

    def run(*arrays: Any) -> None:
        if has_memory:
            arrays = (*arrays, constants, allocate())
        for runner in runners:
            runner(*arrays)

    return run


def _load_step(step: Step, single_thread: bool) -> Runner:
    first = load_launch(with_table(step), step.slots, single_thread)
    if not (step.retries or step.fault):
        return first
    retries: dict[int, Callable[..., int]] = {}

    def retry(number: int) -> Callable[..., int]:
        if number not in retries:
            retries[number] = load_launch(step.retries[number], step.slots, single_thread)
        return retries[number]

    def run(*arrays: Any) -> None:
        if first(*arrays) and all(retry(n)(*arrays) for n in range(len(step.retries))):
            assert step.fault
            raise step.fault.error(arrays[step.fault.input])

    return run


def load_launch(launch: Launch, slots: Sequence[Slot], single_thread: bool) -> Callable[..., int]:
    """Returns a function from the call's arrays, all ndarrays, to the kernel's status."""
    threads = 1 if single_thread else useful_threads(launch)
    launch = as_loaded(launch)
    polls = launch.recipe.target.polls

    def pack(team: Team, watch: int = 0) -> Callable[..., int]:
        return functools.partial(builtin("launch"), job(launch, slots, threads, team, watch))

    run = pack(_OWN_POOL)
    if threads == 1 and not polls:
        return run
    on_team = {_OWN_POOL: run}

    def run_with_workers(*arrays: Any) -> int:
        if (team := current_team.get()) is None:
            team = _OWN_POOL
            if threads > 1 and not pool.is_staffed:
                start_workers()
        elif not (team.parallel or pool.has(wanted := min(team.size, threads))):
            start_workers(wanted)
        # Python runs signal handlers on no other thread.
        if polls and threading.get_ident() == threading.main_thread().ident:
            poll = address_of(runtime_recipe(), "poll")
            watch = Watch(poll, ctypes.addressof(pool.shared), threading.get_ident())
            return pack(team, ctypes.addressof(watch))(*arrays)
        if team not in on_team:
            on_team[team] = pack(team)
        return on_team[team](*arrays)

    return run_with_workers


def as_loaded(launch: Launch) -> Launch:
    """With the build of its kernel that polls, if its tasks are too long for Ctrl-C to wait for."""
    if launch.work <= max(launch.tasks, 1) * _LONGEST_UNWATCHED_TASK:
        return launch
    target = launch.recipe.target._replace(polls=True)
    return launch._replace(recipe=launch.recipe._replace(target=target))


def useful_threads(launch: Launch) -> int:
    return max(1, min(launch.work // _WORK_PER_THREAD, launch.tasks, MAX_THREADS))


def job(
    launch: Launch, slots: Sequence[Slot], threads: int, team: Team = _OWN_POOL, watch: int = 0
) -> bytes:
    """Loads the kernel, and packs the fields of `JobField`, the parameters and the slots."""
    kernel, parameters = address_of(launch.recipe, KERNEL_SYMBOL), linked_parameters(launch)
    fields = job_fields(launch, len(slots), len(parameters), threads, team, watch)
    return _packed((kernel, *fields)) + parameters + _packed_slots(tuple(slots))


def job_fields(
    launch: Launch, slots: int, size: int, threads: int, team: Team = _OWN_POOL, watch: int = 0
) -> tuple[int, ...]:
    """Those after the kernel's address. `size` is that of the parameters, in bytes."""
    work = max(launch.work, 1)
    return (
        launch.tasks,
        max(1, min(launch.tasks * _WORK_PER_ROUND // work, launch.tasks)),
        ceil_div(launch.scratch_bytes, CACHE_LINE) * CACHE_LINE,
        threads if work >= _WORK_TO_RELEASE_GIL else 0,
        *team,
        watch,
        slots,
        8 * len(JobField) + size,
    )


def linked_parameters(launch: Launch) -> bytes:
    """`linked_words`, packed. A table that ends them may be long, so it is not taken apart."""
    tree, table = launch.parameters, b""
    if tree and isinstance(tree[-1], bytes):
        launch, table = launch._replace(parameters=tree[:-1]), tree[-1]
    return _packed(linked_words(launch)) + table + bytes(-len(table) % 8)


@functools.lru_cache(maxsize=16)
def _packed_slots(slots: tuple[Slot, ...]) -> bytes:
    return _packed([*itertools.chain.from_iterable(slots)])


def _packed(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


def linked_words(launch: Launch) -> list[int]:
    """The parameters, with each symbol's address in this process."""
    return [_address(word) if isinstance(word, Symbol) else word for word in launch.words]


def _address(symbol: Symbol) -> int:
    return address_of(symbol.recipe, symbol.name) if symbol.recipe else c_function(symbol.name)


def with_table(step: Step) -> Launch:
    """The step's first launch, with its table appended to its parameters."""
    launch: Launch = step.launch
    if step.table is None:
        return launch
    table = step.table.compute()
    return launch._replace(parameters=(*launch.words, *memoryview(table).cast("q")))
