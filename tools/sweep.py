"""Checks every float32 input of the named activations or gradients, or of all. It needs GCC.

The exact values come from our float64 kernels, since NumPy's references would take hours. Those
references check the float64 results at a sample of every block.
"""

import argparse
import ast
import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import lanewise as lw
from lanewise._ops.elementwise.definition import definition_of, definitions

TOOLS = Path(__file__).parent
sys.path.insert(0, str(TOOLS.parent))
from tests.helpers import activation_reference as reference  # noqa: E402
from tests.helpers.activation_formulas import REFERENCES  # noqa: E402
from tools import error_tables  # noqa: E402

BLOCK = 1 << 15


def build_judge(folder):
    library = Path(folder) / "sweep.so"
    flags = ["-O3", "-march=native", "-fopenmp-simd", "-fno-trapping-math", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, TOOLS / "sweep.c", "-o", library], check=True)
    judge = ctypes.CDLL(str(library)).judge
    judge.restype = ctypes.c_double
    judge.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_long, ctypes.c_void_p]
    return judge


@np.errstate(all="ignore")
def sweep(op, function, judge, starts=range(0, 1 << 32, BLOCK), **parameters):
    """The worst error in ULP and its input, over the blocks of bit patterns at `starts`."""
    name, is_gradient = op.removesuffix("_grad"), op.endswith("_grad")
    parameters = reference.as_computed(name, np.float32, parameters)
    offsets, bits = np.arange(BLOCK, dtype=np.uint32), np.empty(BLOCK, np.uint32)
    x, result = bits.view(np.float32), np.empty(BLOCK, np.float32)
    dy = np.random.default_rng(0).uniform(1, 2, (int(is_gradient), BLOCK)).astype(np.float32)
    wide_dy, (wide, exact, errors) = dy.astype(np.float64), np.empty((3, BLOCK))
    low, high = np.float32((-np.inf, np.inf) if is_gradient else REFERENCES[name].range)
    rules = np.array([low, high, 0, not is_gradient], np.float64)
    first, last, least = (is_gradient and REFERENCES[name].crossing) or (0, 0, 0)
    addresses = [array.ctypes.data for array in (result, exact, errors)]
    bottom, top = definition_of(op).domain
    is_undefined = not (is_gradient or parameters)  # Whether all outside the domain is NaN.
    worst, culprit, sample = 0.0, None, []
    for number, start in enumerate(starts):
        np.add(offsets, start, out=bits)
        np.copyto(wide, x)
        if is_undefined and not (bottom <= wide[0] <= top or bottom <= wide[-1] <= top):
            exact.fill(np.nan)
        else:
            getattr(lw, op)(*wide_dy, wide, **parameters, out=exact)
        function(*dy, x, **parameters, out=result)
        rules[2] = least if first < wide[0] * parameters.get("beta", 1) < last else 2.0**-126
        if (error := judge(*addresses, BLOCK, rules.ctypes.data)) > worst:
            worst, culprit = error, x[errors.argmax()]
        sample.append([array[number % BLOCK] for array in (*wide_dy, wide, exact)])
    errors_of = reference.gradient_errors if is_gradient else reference.value_errors
    if errors_of(name, *np.array(sample).T, **parameters).max() > 4:
        raise ArithmeticError(f"the float64 kernel of {op} disagrees with its reference")
    return worst, culprit


def parse(call):
    """`gelu`, or `gelu(approximate='tanh')`."""
    tree = ast.parse(call, mode="eval").body
    if isinstance(tree, ast.Name):
        return call, {}
    return tree.func.id, {each.arg: ast.literal_eval(each.value) for each in tree.keywords}


def main(calls, every):
    """Returns whether any call broke its bound, and a row for each."""
    lw.set_num_threads(1)
    failed, rows, starts = False, [], range(0, 1 << 32, BLOCK * every)
    with tempfile.TemporaryDirectory() as folder:
        judge = build_judge(folder)
        for call in calls:
            op, parameters = parse(call)
            worst, culprit = sweep(op, getattr(lw, op), judge, starts, **parameters)
            print(f"{call:28}{worst:.4f} ULP at {culprit!s}", flush=True)
            rows.append([f"`{call}`", error_tables.shown(worst)])
            bound = reference.GRADIENT_ULPS if op.endswith("_grad") else definition_of(op).ulps
            failed |= worst > bound
    return failed, rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", help="such as sin, sin_grad or 'pow(exponent=-2.5)'")
    parser.add_argument("--every", type=int, default=1, help="take one block of inputs in so many")
    parser.add_argument("--gradients", action="store_true", help="by default, these and not values")
    parser.add_argument("--write", action="store_true", help="update benchmarks/errors.md")
    options = parser.parse_args()
    if options.write and (options.calls or options.every != 1):
        parser.error("--write replaces a whole table, so it takes no calls and no --every")
    suffix, names = "_grad" * options.gradients, [*definitions(), "gelu(approximate='tanh')"]
    everything = [re.sub(r"^\w+", rf"\g<0>{suffix}", name) for name in names]
    failed, rows = main(options.calls or everything, options.every)
    if options.write:
        title = f"Every float32 input{', for gradients' * options.gradients}"
        command = f"python tools/sweep.py{' --gradients' * options.gradients}"
        error_tables.write(title, command, ["Function", "float32"], rows)
    sys.exit(failed)
