"""Runs independent tasks on local threads or on a Dask cluster, and shows their progress."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.progress import Progress

from lanewise._cli import blocks
from lanewise._cli.cells import Shape
from lanewise._cli.errors import CommandError, blaming, cause
from lanewise._core.layout import Region
from lanewise._runtime.threads import get_num_threads

MEMORY_BYTES = 384 << 20  # For the blocks of all the local threads together.
_CONNECT_SECONDS = 10
_DRAIN_SECONDS = 60
_M_ARENA_MAX, _ARENAS = -8, 2


@dataclass
class Job:
    """Calls `task` on every block of `shape`. A task can be repeated, and needs no other."""

    title: str
    task: Callable[[Region], None]
    shape: Shape
    block: Shape
    task_bytes: int


@contextlib.contextmanager
def started(scheduler: str | None) -> Iterator[Callable[[Job], None]]:
    """Gives the function that runs a job."""
    with _connected(scheduler) as client, _progress_bars() as progress:

        def run(job: Job) -> None:
            bar = progress.add_task(job.title, total=blocks.number(job.shape, job.block))
            if client is None:
                _on_threads(job, lambda: progress.advance(bar))
            else:
                _on_cluster(job, lambda: progress.advance(bar), client)

        yield run


def share_heaps() -> None:
    """glibc gives each thread a heap that hoards its freed blocks, so many cores would add up.

    It settles on their number as the first threads allocate, so call this before a file is opened.
    """
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_ARENA_MAX, _ARENAS)


def _progress_bars() -> Progress:
    # Rich alone would also draw into a log file when FORCE_COLOR is set.
    return Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


@contextlib.contextmanager
def _connected(scheduler: str | None) -> Iterator[Any]:
    if scheduler is None:
        yield None
        return
    from distributed import Client
    from distributed.comm import resolve_address

    with blaming(f"the scheduler at {scheduler}", "reach"):
        resolve_address(scheduler)  # A client that meets a malformed one hangs as it is collected.
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    with client:
        yield client


def _on_threads(job: Job, advance: Callable[[], None]) -> None:
    threads = max(min(get_num_threads(), MEMORY_BYTES // max(job.task_bytes, 1)), 1)
    with ThreadPoolExecutor(threads) as executor:
        _feed(job, advance, executor, lambda: threads)


def _on_cluster(job: Job, advance: Callable[[], None], client: Any) -> None:
    def room() -> int:
        """Twice the threads, so that none idles and an adaptive cluster sees cause to grow."""
        return 2 * max(sum(client.nthreads().values()), 2)

    try:
        _feed(job, advance, client.get_executor(pure=False), room)
    except CommandError:
        raise
    except Exception as error:
        raise CommandError(
            f"the cluster failed: {cause(error)} (each worker needs lanewise[cli] and the files)"
        ) from error


def _feed(
    job: Job, advance: Callable[[], None], executor: Executor, room: Callable[[], int]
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
        for region in blocks.regions(job.shape, job.block):
            while len(running) >= limit:
                finish_some()
                limit = room()
            running.add(executor.submit(job.task, region))
        while running:
            finish_some()
    finally:
        # A task that outlived the command would write into a draft that has been cleared away.
        wait(running, timeout=_DRAIN_SECONDS)
