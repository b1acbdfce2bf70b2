"""Checks every float32 input of the named activations, or of all. It needs GCC and glibc 2.35."""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import lanewise as lw

TOOLS = Path(__file__).parent
sys.path.insert(0, str(TOOLS.parent / "tests"))
from activation_reference import REFERENCES  # noqa: E402

BLOCK = 1 << 14
# f(-x) / f(x). Only the reference uses it: the kernel is run and judged on both signs.
PARITY = {"cos": 1, "cosh": 1} | dict.fromkeys(
    ["sin", "tan", "asin", "atan", "sinh", "asinh", "atanh", "tanh", "softsign"], -1
)


def build_judge(folder):
    library = Path(folder) / "sweep.so"
    flags = "-O3 -march=native -fopenmp-simd -fno-builtin-sin -fno-builtin-cos -fno-math-errno"
    flags += " -fno-trapping-math -shared -fPIC"
    command = ["gcc", *flags.split(), TOOLS / "sweep.c", "-o", library, "-lmvec", "-lm"]
    subprocess.run(command, check=True)
    judge = ctypes.CDLL(str(library))
    judge.judge.restype = ctypes.c_double
    judge.judge.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_long, *[ctypes.c_double] * 3]
    return judge


def sweep(name, function, judge, starts=range(0, 1 << 31, BLOCK)):
    """The worst error in ULP and its input, over the blocks at `starts` and their negatives."""
    offsets, bits = np.arange(BLOCK, dtype=np.uint32), np.empty(BLOCK, np.uint32)
    x, exact, errors = bits.view(np.float32), np.empty(BLOCK), np.empty(BLOCK)
    x_at, exact_at, errors_at = (ctypes.c_void_p(a.ctypes.data) for a in (x, exact, errors))
    fill_exact = getattr(judge, f"exact_{name}")
    limits = [float(np.float32(limit)) for limit in REFERENCES[name].range]
    worst, culprit = 0.0, None
    for start in starts:
        for sign_bit in (0, 1 << 31):
            np.add(offsets, start | sign_bit, out=bits)
            mirrored = sign_bit and name in PARITY
            if not mirrored:
                fill_exact(x_at, exact_at, ctypes.c_long(BLOCK))
            result, sign = function(x), PARITY[name] if mirrored else 1
            error = judge.judge(result.ctypes.data, exact_at, errors_at, BLOCK, sign, *limits)
            if error > worst:
                worst, culprit = error, x[errors.argmax()]
    return worst, culprit


def main(names):
    lw.set_num_threads(1)
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        judge = build_judge(folder)
        for name in names or REFERENCES:
            worst, culprit = sweep(name, getattr(lw, name), judge)
            print(f"{name:17}{worst:.4f} ULP at {culprit!s}", flush=True)
            failed |= worst > REFERENCES[name].ulps
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
