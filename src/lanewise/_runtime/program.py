"""Runs a GPU kernel's work on a caller's stream."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lanewise._core.gpu_arrays import LEGACY_STREAM, Queue
from lanewise._runtime import driver, loader
from lanewise._runtime.driver import Gpu
from lanewise._runtime.grid import REPORT_BYTES, WIDEST, GridLaunch, Work

_SCRATCH_GRAIN = 256
_WAITS = 'it waits to check its indices; pass invalid="skip", or call it outside the graph'
_UPLOADS = "it has too many pieces for a kernel's arguments; pass them 64 at a time"


class _Step:
    """A launch, with all that does not depend on the arrays' addresses packed once."""

    def __init__(self, launch: GridLaunch, uploaded_at: int) -> None:
        self.launch, self.blocks, self.leaves = launch, launch.blocks, launch.leaves
        self.uploaded_at = None if launch.outline.size else uploaded_at
        self.rest = launch.table + bytes(max(launch.outline.size - launch.size, 0))
        self.pack = struct.Struct(f"{len(self.leaves)}s{len(launch.slots)}Q{len(self.rest)}s").pack
        slots = launch.slots
        self.pick: Callable[[Sequence[int]], Sequence[int]] = (
            operator.itemgetter(*slots) if len(slots) > 1 else lambda all: (all[slots[0]],)
        )


class Program:
    """Any number of threads may run it at once, on any devices."""

    def __init__(self, work: Work, fault: Callable[[int], Exception] | None = None) -> None:
        """`fault` makes the error for the bits of an index that the kernels report."""
        self._cleared, self._fault = work.cleared_bytes, fault if work.reports else None
        self._steps, size = [], work.scratch_bytes
        for launch in work.launches:
            size += -size % _SCRATCH_GRAIN
            self._steps.append(_Step(launch, size))
            size += 0 if launch.outline.size else launch.size
        self._scratch_bytes = size
        self._needs_host = _WAITS if work.reports else None
        if any(step.uploaded_at is not None for step in self._steps):
            self._needs_host = _UPLOADS  # A graph would copy from memory that had been freed.
        self._loaded: dict[tuple[int, int], tuple[Gpu, list[tuple[_Step, Any]]]] = {}

    def __call__(self, queue: Queue, addresses: Sequence[int]) -> None:
        """Takes the address of each input and output, or 0 for one that is skipped."""
        library, ordinal, stream = queue
        if self._scratch_bytes:
            # Its library frees it in the order of the stream, or the call waits while holding it.
            held, scratch = library.scratch(queue, self._scratch_bytes)
            addresses = [*addresses, scratch]
        key = ordinal, math.gcd(WIDEST, *addresses)
        gpu, steps = self._loaded.get(key) or self._load(*key)
        must_leave = gpu.enter()
        try:
            if self._needs_host and gpu.is_capturing(stream):
                raise ValueError(f"a CUDA graph cannot capture this call: {self._needs_host}")
            if self._scratch_bytes:
                keep_if_captured(queue, held)
            if self._cleared:
                gpu.clear(scratch, self._cleared, stream)
            for step, function in steps:
                argument = step.pack(step.leaves, *step.pick(addresses), step.rest)
                if step.uploaded_at is not None:
                    gpu.upload(scratch + step.uploaded_at, argument, stream)
                    argument = struct.pack("Q", scratch + step.uploaded_at)
                gpu.launch(function, step.blocks, argument, stream)
            if self._fault:
                is_bad, index = struct.unpack("QQ", gpu.download(scratch, REPORT_BYTES, stream))
                if is_bad:
                    raise self._fault(index)
            elif library.must_wait:
                gpu.synchronize(stream)
        finally:
            if must_leave:
                gpu.leave()

    def _load(self, ordinal: int, alignment: int) -> tuple[Gpu, list[tuple[_Step, Any]]]:
        """Alignment changes only how wide a kernel's accesses are, and so not its results."""
        with _entered(ordinal) as gpu:
            steps = [(s, gpu.function(s.launch.recipe(gpu.target, alignment))) for s in self._steps]
        return self._loaded.setdefault((ordinal, alignment), (gpu, steps))


def wait_for(queue: Queue) -> None:
    _, ordinal, stream = queue
    with _entered(ordinal) as gpu:
        gpu.synchronize(stream)


def keep_if_captured(queue: Queue, memory: object) -> None:
    """CuPy would give it to another array, which every replay of the graph would then spoil."""
    library, ordinal, stream = queue
    if library.knows_graphs or stream == LEGACY_STREAM:  # Which cannot be captured.
        return
    with _entered(ordinal) as gpu:
        if gpu.is_capturing(stream):
            loader.keep_forever(memory)


@contextmanager
def _entered(ordinal: int) -> Iterator[Gpu]:
    gpu = driver.gpu(ordinal)
    must_leave = gpu.enter()
    try:
        yield gpu
    finally:
        if must_leave:
            gpu.leave()
