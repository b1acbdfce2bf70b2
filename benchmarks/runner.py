"""Check and time one library's calls, inside that library's process."""

import gc
import importlib
import math
import pickle
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np

from .cases import Case
from .libraries import OURS, Call
from .memory import aligned_copy
from .results import Entry

TURN_SECONDS = 0.025
SAMPLE_SECONDS = 50e-6  # quicker calls are batched, so that the clock's own cost stays out


def fastest(run: Callable[[], object]) -> float:
    """The least time per call in one turn."""
    best, batch, deadline = math.inf, 1, perf_counter() + TURN_SECONDS
    while True:
        start = perf_counter()
        for _ in range(batch):
            run()
        stop = perf_counter()
        best = min(best, (stop - start) / batch)
        batch = math.ceil(SAMPLE_SECONDS / best)
        if stop > deadline:
            return best


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


class Runner:
    """The requests that a library's process answers."""

    def __init__(self, library: str) -> None:
        self.library = library
        self.calls: dict[str, Call] = {}

    def setup(self, threads: int) -> str:
        self.module = importlib.import_module(f".libraries.{self.library}", __package__)
        version = self.module.setup(threads)
        gc.freeze()
        gc.disable()  # collect between cases, not inside a timed call
        return version

    def prepare(self, case: Case, folder: Path) -> list[Entry]:
        """Build every candidate, and keep those whose first result is right."""
        self.calls = {}
        gc.collect()
        self.inputs = [aligned_copy(x) for x in pickle.loads((folder / "inputs").read_bytes())]
        expected = pickle.loads((folder / "expected").read_bytes())
        entries = []
        for name, build in self.module.candidates(case, *self.inputs):
            entries.append(entry := Entry(self.library, name))
            try:
                call = build()
                start = perf_counter()
                result = call.run()
                seconds = perf_counter() - start
                if call.read is not None:
                    got = call.read(result)
                    got = [got] if isinstance(got, np.ndarray) else got
                    entry.wrong = case.disagreement(
                        got, expected[call.variant], self.library == OURS
                    )
            except Exception as error:  # each library refuses a dtype or a shape in its own way
                entry.error = describe(error)
                continue
            if entry.wrong is None:
                entry.times.append(seconds)
                self.calls[name] = call
        return entries

    def time(self, name: str) -> float:
        return fastest(self.calls[name].run)
