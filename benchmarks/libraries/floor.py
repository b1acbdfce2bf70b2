"""The memory floor: the fastest of several C loops that read the input and write the result."""

import ctypes
import itertools
import os
import shlex
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

from ..cases import Case
from ..memory import LINE, aligned_copy, aligned_empty
from . import Call, Candidates

_threads = 1


@cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "floor.so")
        command = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-march=native"]
        command += ["-fopenmp"] if _threads > 1 else []
        command += ["-shared", "-fPIC", str(Path(__file__).with_suffix(".c")), "-o", str(binary)]
        subprocess.run(command, check=True)
        return ctypes.CDLL(str(binary))


def setup(threads: int) -> str:
    global _threads
    _threads = threads
    _library()
    return "floor.c"


def _build(x: np.ndarray, out: np.ndarray, streams: int, order: str, threads: int) -> Call:
    sizes = (x.nbytes // LINE, out.nbytes // LINE)
    options = (streams, order != "two passes", order == "interleaved, prefetched", threads)
    job = (ctypes.c_size_t * 8)(x.ctypes.data, out.ctypes.data, *sizes, *options)
    job.arrays = (x, out)  # the job holds only their addresses
    return Call(partial(_library().touch, job), None)


def candidates(case: Case, *inputs: np.ndarray) -> Candidates:
    x = aligned_copy(np.concatenate([array.reshape(-1).view(np.uint8) for array in inputs]))
    # A line for each thread at least: one with nothing to write would skip its reads.
    size = max(case.result_bytes, LINE * _threads)
    out = aligned_empty((size,), np.dtype(np.uint8))
    # Prefetchers differ in how many streams suit them, and small arrays are quicker on one thread.
    loops = [*itertools.product((1, 2, 4), ("interleaved", "two passes"))]
    loops += [(streams, "interleaved, prefetched") for streams in (1, 2)]
    for (streams, order), threads in itertools.product(loops, {1, _threads}):
        name = f"streams={streams} {order} threads={threads}"
        yield name, partial(_build, x, out, streams, order, threads)
    if x.nbytes == out.nbytes:  # the C library may write without first reading the cache line
        yield "memcpy", lambda: Call(partial(np.copyto, out, x), None)
