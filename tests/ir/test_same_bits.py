"""Other targets, each in a process of its own, agree with this one."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import lanewise as lw
from tests.helpers.activation_formulas import REFERENCES
from tests.helpers.activation_reference import (
    GRADIENT_ULPS,
    gradient_errors,
    value_errors,
)
from tests.helpers.checks import assert_matches_reference, assert_same_bits
from tests.helpers.processes import run, start
from tests.helpers.samples import parts
from tests.helpers.target_calls import CALLS, activations, assert_agree, is_exact, without_payloads

RUN = """
import pickle, pathlib
path = pathlib.Path({path!r})
results = [getattr(lw, op)(*arrays, **rest) for op, arrays, rest in pickle.loads(path.read_bytes())]
path.write_bytes(pickle.dumps((lw.info()["target"], results)))
"""
BASELINE_ULPS = 4
# What CI has time for on each target, and the others.
QUICK = {name: call for name, call in CALLS.items() if not name.endswith(", NHWC")}
REST = {name: call for name, call in CALLS.items() if name not in QUICK}


def results_on(target, calls, tmp_path, **options):
    """The inputs travel too, since NumPy's own functions differ between CPUs."""
    path = tmp_path / "calls"
    sent = [
        (c.op, [c.inputs] if c.op == "concat" else c.inputs, c.arguments) for c in calls.values()
    ]
    path.write_bytes(pickle.dumps(sent))
    with start(RUN.format(path=str(path)), LANEWISE_TARGET=target, **options) as process:
        _, errors = process.communicate()
    assert process.returncode == 0, errors
    ran_on, results = pickle.loads(path.read_bytes())
    assert ran_on == target
    return dict(zip(calls, results, strict=True))


def check_each(calls, check):
    faults = []
    for name, call in calls.items():
        try:
            check(name, call)
        except AssertionError as error:
            faults.append(f"{name}: {error}")
    assert not faults, "\n".join(faults)


def test_the_calls_reach_every_operator():
    assert {call.op for call in QUICK.values()} == {kernel.op for kernel in lw.kernels()}


@pytest.fixture(scope="module")
def x86_python():
    python = os.environ.get("NATIVE_PYTHON")
    if lw.info()["target"] != "neon" or not python:
        pytest.skip("compares emulated NEON with its host: make test-arm")
    if "avx2" not in run("print(lw.info()['targets'])", python=python):
        pytest.skip("the host has no AVX2")
    return python


def assert_bits_of_avx2(part, tmp_path, **options):
    calls = {"quick": QUICK, "rest": REST}.get(part) or activations(part)
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(results_on, "avx2", calls, tmp_path, **options)
        ours, theirs = {name: call.call() for name, call in calls.items()}, pending.result()
    check_each(calls, lambda name, call: assert_agree(call, ours[name], theirs[name]))


each_part = pytest.mark.parametrize("part", ["quick", "rest", "float16", "bfloat16", "float64"])


@pytest.mark.slow
@each_part
def test_neon_has_the_bits_of_avx2(part, x86_python, tmp_path):
    assert_bits_of_avx2(part, tmp_path, python=x86_python)


@pytest.mark.slow
@each_part
@pytest.mark.skipif(lw.info()["target"] != "avx512", reason="needs a CPU with AVX-512")
def test_avx512_has_the_bits_of_avx2(part, tmp_path):
    assert_bits_of_avx2(part, tmp_path)


@pytest.mark.slow
@each_part
@pytest.mark.skipif("WINDOWS_PYTHON" not in os.environ, reason="needs Wine: make test-windows")
def test_windows_has_the_bits_of_linux(part, tmp_path):
    """On the same target, so even sums and zeros are the same. A NaN's payload is not promised."""
    calls = {"quick": QUICK, "rest": REST}.get(part) or activations(part)
    theirs = results_on(lw.info()["target"], calls, tmp_path, python=os.environ["WINDOWS_PYTHON"])

    def check(name, call):
        for a, b in zip(parts(call.call()), parts(theirs[name]), strict=True):
            assert_same_bits(without_payloads(a), without_payloads(b))

    check_each(calls, check)


@pytest.mark.slow
@pytest.mark.skipif("baseline" not in lw.info()["targets"], reason="needs an x86 CPU")
def test_the_x86_baseline_is_right(tmp_path):
    # float16 is converted with integers there, and tanh is long enough to show a lost digit.
    calls = QUICK | {name: c for name, c in activations("float16").items() if c.op == "tanh"}
    results = results_on("baseline", calls, tmp_path)

    def check(name, call):
        result, function = results[name], call.op.removesuffix("_grad")
        if function in REFERENCES and "quant" not in call.arguments:
            if call.op == function:
                errors, bound = value_errors(function, *call.inputs, result), BASELINE_ULPS
            else:
                errors, bound = gradient_errors(function, *call.inputs, result), GRADIENT_ULPS
            assert errors.max() <= (0.51 if result.itemsize == 2 else bound)
        elif call.op.endswith(("avg_pool", "sum_pool", "lp_pool")) and not is_exact(call):
            assert_matches_reference(call.op, *call.inputs, result, **call.arguments)
        else:
            assert_agree(call, result, call.call())

    check_each(calls, check)
