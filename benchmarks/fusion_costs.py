"""Time what a fused function costs besides its kernels: its first call, and a small call."""

import argparse
import multiprocessing
import os
import tempfile
import timeit
from functools import partial
from time import perf_counter

import numpy as np

import lanewise as lw

from .cases.chains import CHAINS, NUMPY, ChainCase
from .libraries.compilers import jax_functions, torch_functions


def first_call(library: str, case: ChainCase) -> float:
    """In a process of its own, with empty caches. The library has run one other function."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LANEWISE_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        if library == "lanewise":
            compiled, functions, convert = lw.fuse, NUMPY, np.asarray
        elif library == "jax.jit":
            import jax

            jax.config.update("jax_enable_x64", True)
            compiled, functions, convert = jax.jit, jax_functions(), jax.numpy.asarray
        else:
            import torch

            compiled, functions, convert = torch.compile, torch_functions(), torch.from_numpy
        compiled(lambda x: x + 1)(convert(np.ones(4, np.float32)))
        inputs, start = list(map(convert, case.inputs())), perf_counter()
        compiled(partial(case.chain, functions))(*inputs)
        return perf_counter() - start


def ten_operations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return lw.max_pool(np.sqrt(abs(a * 2 + b)) / (1 + np.exp(-a)) - 0.5, 2)


def long_expression(x: np.ndarray, steps: int) -> np.ndarray:
    """No two stretches of it are alike, so every kernel is a new one."""
    functions = (np.tanh, np.sin, np.exp, abs, np.negative, np.sqrt, np.arctan)
    for number in np.random.default_rng(steps).integers(len(functions), size=steps // 2):
        x = functions[number](x) + 0.5
    return x


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fusion_costs", description=__doc__)
    parser.add_argument("--peers", nargs="*", default=["jax.jit", "torch.compile"])
    libraries = ["lanewise", *parser.parse_args().peers]
    print(f"| First call, seconds | {' | '.join(libraries)} |\n|---|{'--:|' * len(libraries)}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in CHAINS:
            times = (pool.apply(first_call, (library, case)) for library in libraries)
            print(f"| {case.name} | {' | '.join(f'{t:.2f}' for t in times)} |", flush=True)

    x = np.ones((8, 8), np.float32)
    with tempfile.TemporaryDirectory() as os.environ["LANEWISE_CACHE_DIR"]:
        calls = partial(lw.fuse(ten_operations), x, x), partial(lw.max_pool, x, 2)
        fused, plain = (min(timeit.repeat(call, number=1000, repeat=20)) * 1e3 for call in calls)
        print(f"\nTen operations on 8x8: {fused:.1f} us. One plain call: {plain:.1f} us.")
        for steps in (50, 100, 200, 400):
            seconds = timeit.timeit(partial(lw.fuse(long_expression), x, steps), number=1)
            print(f"An expression of {steps} operations compiles in {seconds:.2f} s.")


if __name__ == "__main__":
    main()
