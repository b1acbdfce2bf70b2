"""Runs a program on a GPU, on a caller's stream."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lanewise._arrays.gpu import LEGACY_STREAM, Queue
from lanewise._runtime import driver, loader
from lanewise._runtime.driver import Gpu
from lanewise._runtime.grid import REPORT_BYTES, WIDEST, GridLaunch
from lanewise._runtime.program import Program, Step

_SCRATCH_GRAIN = 256
_WAITS = 'it waits to check its indices; pass invalid="skip", or call it outside the graph'
_UPLOADS = "it has too many pieces for a kernel's arguments; pass them 64 at a time"


class _Step:
    """A launch, with all that does not depend on the arrays' addresses packed once."""

    def __init__(self, step: Step, uploaded_at: int) -> None:
        launch: GridLaunch = step.launch
        self.launch, self.blocks, self.leaves = launch, launch.blocks, launch.leaves
        self.uploaded_at = None if launch.outline.size else uploaded_at
        table = step.table.compute() if step.table else launch.table
        self.rest = table + bytes(max(launch.outline.size - launch.size, 0))
        self.pack = struct.Struct(f"{len(self.leaves)}s{len(launch.slots)}Q{len(self.rest)}s").pack
        self.slots = step.slots
        self.alignment = math.gcd(WIDEST, *(offset for _, offset in step.slots))


class GpuRunner:
    """Any number of threads may run it at once, on any devices."""

    def __init__(self, program: Program) -> None:
        self._cleared = program.cleared_bytes
        self._fault = next((step.fault for step in program.steps if step.fault), None)
        self._steps, size = [], program.scratch_bytes
        for step in program.steps:
            size += -size % _SCRATCH_GRAIN
            self._steps.append(_Step(step, size))
            size += 0 if step.launch.outline.size else step.launch.size
        self._scratch_bytes = size
        self._needs_host = _WAITS if self._fault else None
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
                places = [addresses[array] + offset for array, offset in step.slots]
                argument = step.pack(step.leaves, *places, step.rest)
                if step.uploaded_at is not None:
                    gpu.upload(scratch + step.uploaded_at, argument, stream)
                    argument = struct.pack("Q", scratch + step.uploaded_at)
                gpu.launch(function, step.blocks, argument, stream)
            if self._fault:
                is_bad, index = struct.unpack("QQ", gpu.download(scratch, REPORT_BYTES, stream))
                if is_bad:
                    raise self._fault.error(np.array([index], np.uint64))
            elif library.must_wait:
                gpu.synchronize(stream)
        finally:
            if must_leave:
                gpu.leave()

    def _load(self, ordinal: int, alignment: int) -> tuple[Gpu, list[tuple[_Step, Any]]]:
        """Alignment changes only how wide a kernel's accesses are, and so not its results."""
        with _entered(ordinal) as gpu:
            recipes = (
                s.launch.recipe(gpu.target, min(alignment, s.alignment)) for s in self._steps
            )
            steps = list(zip(self._steps, map(gpu.function, recipes), strict=True))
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
