"""Runs a plan on the caller's own threads, as an inference runtime would, then swaps its kernel."""

from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np

import lanewise as lw

Region = tuple[slice, ...]

WORKERS = 4
POOLING: dict[str, Any] = {"size": 2, "layout": "NCHW"}


def run_by_regions(plan: Any, x: np.ndarray, workers: Executor) -> np.ndarray:
    """With a region, `run` stays on the calling thread and writes nothing else."""
    (result,) = plan.outputs
    out = np.empty(result.shape, result.dtype)
    jobs = [workers.submit(plan.run, x, out=out, region=r) for r in plan.regions(WORKERS)]
    for job in jobs:
        job.result()  # Raises what the job raised.
    return out


def is_plain_halving(
    inputs: tuple[lw.TensorSpec, ...], outputs: tuple[lw.TensorSpec, ...], **arguments: Any
) -> bool:
    """A kernel must decline every call that it would get wrong: here, any but `POOLING` itself."""
    defaults = {
        "stride": None,
        "padding": 0,
        "dilation": 1,
        "ceil_mode": False,
        "nan_policy": "propagate",
        "return_indices": False,
    }
    return all(
        np.array_equal(arguments[name], value) for name, value in (defaults | POOLING).items()
    )


def halve_with_numpy(
    inputs: tuple[np.ndarray, ...], outputs: tuple[np.ndarray, ...], region: Region, **_: Any
) -> None:
    """A kernel gets the whole arrays, and the region of the output that it is to write."""
    (x,), (out,) = inputs, outputs
    *planes, rows, columns = region
    cells = x[*planes, 2 * rows.start : 2 * rows.stop, 2 * columns.start : 2 * columns.stop]
    tall = np.maximum(cells[..., ::2, :], cells[..., 1::2, :])
    np.maximum(tall[..., ::2], tall[..., 1::2], out=out[region])


def main() -> None:
    x = np.random.default_rng(0).standard_normal((2, 3, 64, 96), np.float32)
    spec, expected = lw.TensorSpec.of(x), lw.max_pool(x, **POOLING)

    # Validation needs no data and compiles nothing, so a runtime can do it as it loads a model.
    print("Refused:", lw.validate("max_pool", spec, size=100, layout="NCHW").message)
    plans = [lw.plan("max_pool", spec, **POOLING)]

    handle = lw.register_kernel(
        "max_pool", halve_with_numpy, name="numpy_2x2", dtypes=["float32"], when=is_plain_halving
    )
    try:
        plans.append(lw.plan("max_pool", spec, **POOLING))
        plans.append(lw.plan("max_pool", spec, **POOLING, nan_policy="omit"))  # It declines this.
    finally:
        handle.remove()  # Plans keep the kernel that they chose.

    with ThreadPoolExecutor(WORKERS) as workers:
        for plan in plans:
            np.testing.assert_array_equal(run_by_regions(plan, x, workers), expected)
            print(f"{plan.name} gives the same result on {WORKERS} threads of ours")


if __name__ == "__main__":
    main()
