"""Runs a launch: packs it once as a job, and hands it to the native entry point."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise._core.counting import pieces
from lanewise._runtime.abi import CACHE_LINE, IMPORTS, MAX_THREADS, ObjectLayout, Watch
from lanewise._runtime.host import current_target
from lanewise._runtime.loader import address_of, keep_forever
from lanewise._runtime.recipe import KERNEL_SYMBOL, Launch, Recipe
from lanewise._runtime.threads import Team, current_team, pool

_WORK_TO_RELEASE_GIL = 32 << 10
_WORK_PER_THREAD = 192 << 10  # With less, waking a thread costs more than it saves.
_WORK_PER_ROUND = 256 << 20  # Some tens of milliseconds.
_LONGEST_UNWATCHED_TASK = 128 << 20
_OWN_POOL = Team(0)
_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def runtime_recipe() -> Recipe:
    return Recipe("lanewise._runtime.native_entry", ObjectLayout(), current_target())


@functools.cache
def builtin(name: str) -> Callable[..., Any]:
    """One of the functions of `native_entry`."""
    for index, symbol in enumerate(IMPORTS):
        pool.shared.imports[index] = c_function(symbol)
    label = name.encode()
    definition = _MethodDef(label, address_of(runtime_recipe(), name), _METH_FASTCALL)
    keep_forever(definition)
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    make_builtin = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    owner = struct.pack("PP", ctypes.addressof(pool.shared), id(np.ndarray))
    function: Callable[..., Any] = make_builtin(ctypes.addressof(definition), owner, None)
    return function


@functools.cache
def c_function(name: str) -> int:
    """The address of a function of Python's or of the C library's."""
    libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    function = getattr(ctypes.pythonapi if name.startswith("Py") else libc, name)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def start_workers(at_least: int = 1) -> None:
    pool.staff(address_of(runtime_recipe(), "work"), at_least)


def prepare(launch: Launch, alone: bool = False) -> Callable[..., int]:
    """Loads the kernel. Returns a function from its arrays, all ndarrays, to its status."""
    work, recipe = max(launch.work, 1), launch.recipe
    threads = max(1, min(work // _WORK_PER_THREAD, launch.tasks, 1 if alone else MAX_THREADS))
    if polls := work > max(launch.tasks, 1) * _LONGEST_UNWATCHED_TASK:
        recipe = recipe._replace(target=recipe.target._replace(polls=True))
    header = (
        address_of(recipe, KERNEL_SYMBOL),
        launch.tasks,
        max(1, min(launch.tasks * _WORK_PER_ROUND // work, launch.tasks)),
        pieces(launch.scratch_bytes, CACHE_LINE) * CACHE_LINE,
        threads if work >= _WORK_TO_RELEASE_GIL else 0,
    )

    def pack(team: Team, watch: int = 0) -> Callable[..., int]:
        words = (*header, *team, watch, *launch.parameters)
        return functools.partial(builtin("launch"), struct.pack(f"{len(words)}q", *words))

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

    return functools.update_wrapper(run_with_workers, run, assigned=(), updated=())


def job_of(run: Any) -> bytes | None:
    """The packed job behind a function from `prepare`; None for any other function."""
    call = getattr(run, "__wrapped__", run)
    is_job = isinstance(call, functools.partial) and call.func is builtin("launch")
    return call.args[0] if is_job else None
