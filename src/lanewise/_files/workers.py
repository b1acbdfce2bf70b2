"""Runs independent tasks on local threads or on a Dask cluster, and shows their progress."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise._core.layout import Region, shape_of
from lanewise._files import blocks, stopping
from lanewise._files.cells import Shape
from lanewise._files.errors import FileError, blaming, cause
from lanewise._runtime.threads import get_num_threads

MEMORY_BYTES = 200 << 20  # For the blocks of all the local threads together.
_REUSED_BYTES = 16 << 20
_CONNECT_SECONDS = 10
_DRAIN_SECONDS = 60
_M_ARENA_MAX, _ARENAS = -8, 2

# Given a job's title and its number of tasks, a context that gives what to call after each.
Progress: TypeAlias = Callable[[str, int], contextlib.AbstractContextManager[Callable[[], None]]]


@dataclass
class Job:
    """Calls `task` on every block of `region`. A task can be repeated, and needs no other."""

    title: str
    task: Callable[[Region], None]
    region: Region
    block: Shape
    task_bytes: int


class Runner(NamedTuple):
    client: Any  # Dask's, or None for local threads.
    progress: Progress | None

    @property
    def threads(self) -> int:
        return max(sum(self.client.nthreads().values()), 2) if self.client else get_num_threads()

    def run(self, job: Job) -> None:
        count = blocks.number(shape_of(job.region), job.block)
        silent = contextlib.nullcontext(lambda: None)
        with self.progress(job.title, count) if self.progress else silent as advance:
            (_on_cluster if self.client else _on_threads)(job, advance, self)


def share_heaps() -> None:
    """glibc gives each thread a heap that hoards its freed blocks, so many cores would add up.

    It settles on their number as the first threads allocate, so call this before a file is opened.
    """
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_ARENA_MAX, _ARENAS)


@contextlib.contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """Takes an address, a client or None."""
    if not isinstance(scheduler, str):
        yield scheduler
        return
    from distributed import Client
    from distributed.comm import resolve_address

    with blaming(f"the scheduler at {scheduler}", "reach"):
        resolve_address(scheduler)  # A client that meets a malformed one hangs as it is collected.
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    with client:
        yield client


def _on_threads(job: Job, advance: Callable[[], None], runner: Runner) -> None:
    threads = max(min(runner.threads, MEMORY_BYTES // max(job.task_bytes, 1)), 1)
    stop = threading.Event()
    # glibc returns freed memory to the system, and faults it in again for the next chunk, until it
    # has seen a much larger block freed. This one is never touched.
    np.empty(_REUSED_BYTES, np.uint8)
    with ThreadPoolExecutor(threads, initializer=stopping.watch, initargs=(stop,)) as executor:
        _feed(
            job,
            advance,
            lambda region: executor.submit(job.task, region),
            lambda: 2 * threads,
            stop.set,
        )


def _on_cluster(job: Job, advance: Callable[[], None], runner: Runner) -> None:
    executor = runner.client.get_executor(pure=False)
    try:
        # The task may hold an array, so each worker gets it once, as a result that can be remade.
        shared = runner.client.submit(operator.getitem, [job.task], 0, pure=False)
        start = functools.partial(executor.submit, operator.call, shared)
        # With twice the threads' tasks, none idles and an adaptive cluster sees cause to grow.
        _feed(job, advance, start, lambda: 2 * runner.threads, lambda: None)
    except FileError:
        raise
    except Exception as error:
        raise FileError(
            f"the cluster failed: {cause(error)} (each worker needs lanewise[cli] and the files)"
        ) from error


def _feed(
    job: Job,
    advance: Callable[[], None],
    start: Callable[[Region], Future[None]],
    room: Callable[[], int],
    stop: Callable[[], None],
) -> None:
    """Submits a few tasks at a time: a graph of them all would grow with the volume."""
    running: set[Future[None]] = set()

    def finish_some() -> None:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            running.remove(future)
            future.result()
            advance()

    try:
        limit = room()
        for region in blocks.cut(job.region, job.block):
            while len(running) >= limit:
                finish_some()
                limit = room()
            running.add(start(region))
        while running:
            finish_some()
    finally:
        stop()
        # A task that outlived the command would write into a draft that has been cleared away.
        wait(running, timeout=_DRAIN_SECONDS)
