"""Prints the worst sampled errors in ULP of lanewise, or of its peers, as Markdown rows."""

import argparse
import importlib
import multiprocessing
import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))
from benchmarks.cases import ActivationCase
from benchmarks.groups import GROUPS
from tests.helpers.activation_formulas import REFERENCES
from tests.helpers.activation_reference import function_of, gradient_errors, sample, value_errors
from tools import error_tables

DTYPES = [*map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))]


def shown(errors):
    return error_tables.shown(float(errors.max()))


@np.errstate(all="ignore")
def own_row(name, count):
    values, gradients = [], []
    for dtype in DTYPES:
        rng, everything = np.random.default_rng(0), np.arange(1 << 16, dtype=np.uint16)
        x = everything.view(dtype) if dtype.itemsize == 2 else sample(name, dtype, count, rng)
        dy = rng.uniform(-2, 2, x.size).astype(dtype)
        values.append(value_errors(name, x, function_of(name)(x)))
        gradients.append(gradient_errors(name, dy, x, function_of(f"{name}_grad")(dy, x)))
    return [*map(shown, values + gradients), repr(float(x[values[-1].argmax()]))]


def peer_column(library, dtype, count):
    """The benchmark's own call of each function: on its inputs, and over the whole range."""
    sys.modules["openvino_telemetry"], os.environ["ORT_DISABLE_TELEMETRY"] = None, "1"
    module = importlib.import_module(f"benchmarks.libraries.{library}")
    module.setup(1)

    @np.errstate(all="ignore")
    def worst(case, x):
        for _, build in module.candidates(case, x):
            call = build()
            return shown(value_errors(case.function, x, np.asarray(call.read(call.run()))))

    cells = []
    for name in REFERENCES:
        case, x = ActivationCase(name, dtype), sample(name, dtype, count, np.random.default_rng(0))
        samples = case.inputs()[0], np.resize(x[np.isfinite(x) & (x != 0)], case.inputs()[0].size)
        try:
            # XNNPACK's stand-in for brelu is right only up to 6.
            errors = [
                worst(case, x) for x in samples[: 2 - ((library, name) == ("xnnpack", "brelu"))]
            ]
        except Exception as error:
            print(f"{library} has no {dtype} {name}: {error!r:.80}", file=sys.stderr)
            errors = []
        cells.append(" / ".join(filter(None, errors)))
    return cells


def own_tables(count):
    header = [*map(str, DTYPES), *(f"Gradient: {dtype}" for dtype in DTYPES), "Worst float64 input"]
    yield "Samples", header, (own_row(name, count) for name in REFERENCES)


def peer_tables(count):
    for dtype, group in (("float32", "activation"), ("float64", "activation64")):
        peers = GROUPS[group].peers
        # The libraries do not all load into one process.
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            columns = [pool.apply(peer_column, (peer, dtype, count)) for peer in peers]
        yield f"Peers in {dtype}", peers, zip(*columns, strict=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="inputs for each function and dtype")
    parser.add_argument("--peers", action="store_true", help="measure the benchmark's peers")
    parser.add_argument("--write", action="store_true", help="update benchmarks/errors.md")
    options = parser.parse_args()
    command = f"python tools/sample_errors.py {options.count}{' --peers' * options.peers}"
    for title, header, cells in (peer_tables if options.peers else own_tables)(options.count):
        print(error_tables.line([title, *header]))
        rows = []
        for name, row in zip(REFERENCES, cells, strict=True):
            rows.append([f"`{name}`", *row])
            print(error_tables.line(rows[-1]), flush=True)
        if options.write:
            error_tables.write(title, command, ["Function", *header], rows)
