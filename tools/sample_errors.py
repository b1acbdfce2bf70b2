"""Prints the worst sampled errors in ULP of lanewise, PyTorch and Paddle, as Markdown rows."""

import argparse
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import lanewise as lw

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from activation_peers import with_paddle, with_torch
from activation_reference import REFERENCES, gradient_errors, sample, value_errors


def shown(errors):
    worst = float(errors.max())
    return (
        ">10^6"
        if worst >= 1e6
        else f"{np.ceil(worst * 100) / 100:.2f}"
        if worst < 100
        else f"{worst:.0f}"
    )


@np.errstate(all="ignore")
def own_row(name, count):
    values, gradients = [], []
    for dtype in map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)):
        rng, everything = np.random.default_rng(0), np.arange(1 << 16, dtype=np.uint16)
        x = everything.view(dtype) if dtype.itemsize == 2 else sample(name, dtype, count, rng)
        dy = rng.uniform(-2, 2, x.size).astype(dtype)
        values.append(value_errors(name, x, getattr(lw, name)(x)))
        gradients.append(gradient_errors(name, dy, x, getattr(lw, f"{name}_grad")(dy, x)))
    return [*map(shown, values + gradients), repr(float(x[values[-1].argmax()]))]


@np.errstate(all="ignore")
def peer_row(name, count):
    cells = []
    for dtype in (np.float32, np.float64):
        x = sample(name, dtype, count, np.random.default_rng(0))
        x = x[np.isfinite(x) & (x != 0)]
        cells += [shown(value_errors(name, x, p(name, x)[0])) for p in (with_torch, with_paddle)]
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="inputs for each function and dtype")
    parser.add_argument("--peers", action="store_true", help="measure PyTorch and Paddle")
    options = parser.parse_args()
    for name in REFERENCES:
        cells = (peer_row if options.peers else own_row)(name, options.count)
        print("|", " | ".join([name, *cells]), "|", flush=True)
