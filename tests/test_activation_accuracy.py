"""Every activation and gradient is within its bound of an independent reference."""

import platform
import runpy
import shutil
from pathlib import Path

import harness
import ml_dtypes
import mpmath as mp
import numpy as np
import pytest
from activation_reference import (
    GRADIENT_ULPS,
    HALF_ULPS,
    REFERENCES,
    gradient_errors,
    sample,
    value_errors,
)
from checks import FLOATS

import lanewise as lw

TOOLS = Path(__file__).parent.parent / "tools"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_name = pytest.mark.parametrize("name", REFERENCES)


def hard_cases(dtype):
    """Special values, and the neighbours of every seam, overflow and multiple of pi / 2."""
    info = np.finfo(dtype)
    tiny, huge = float(info.smallest_subnormal), float(info.max)
    limits = np.log([tiny, float(info.smallest_normal), huge])
    seams = [0, tiny, info.smallest_normal, 0.5, 1, 1.1924, 2, 20, 21, 24, 75, 85, 696, 706, 1600]
    seams += [
        1.6e6,
        2.0**14,
        2.0**30,
        2.0**60,
        huge,
        np.inf,
        np.nan,
        *limits,
        limits[2] + np.log(2),
    ]
    seams += [0.17687214121127182, 0.22342316659715053]  # Where tanh has least to spare.
    seams += [6381956970095103 * 2.0**797, 16367173 * 2.0**72]  # Nearest to multiples of pi / 2.
    steps = [np.arange(1100) * np.pi / 2, np.arange(300) * np.log(2) / 4]
    x = np.concatenate([seams, *steps, 2.0 ** np.arange(info.minexp, info.maxexp)]).astype(dtype)
    x = np.concatenate([x, np.nextafter(x, dtype(np.inf)), np.nextafter(x, dtype(-np.inf))])
    return np.concatenate([x, -x])


def inputs(name, dtype, count=30_000):
    if dtype.itemsize == 2:
        return np.arange(1 << 16, dtype=np.uint16).view(dtype)
    drawn = sample(name, dtype, count, np.random.default_rng(4))
    return np.concatenate([drawn, hard_cases(dtype.type)])


def assert_within(errors, bound, x):
    assert errors.max() <= bound, f"{errors.max():.3f} ULP at {x[errors.argmax()]!r}"


def check_value(name, x, bound=None, **parameters):
    reference, result = REFERENCES[name], getattr(lw, name)(x, **parameters)
    assert result.dtype == x.dtype
    bound = bound or (HALF_ULPS if x.itemsize == 2 else reference.ulps)
    assert_within(value_errors(name, x, result, **parameters), bound, x)
    low, high = np.array(reference.range).astype(x.dtype)
    assert not ((result < low) | (result > high)).any()


def check_gradient(name, x, **parameters):
    rng = np.random.default_rng(5)
    dy = (rng.choice([-1, 1], x.size) * 2 ** rng.uniform(-10, 10, x.size)).astype(x.dtype)
    result = getattr(lw, f"{name}_grad")(dy, x, **parameters)
    assert result.dtype == x.dtype
    bound = HALF_ULPS if x.itemsize == 2 else GRADIENT_ULPS
    assert_within(gradient_errors(name, dy, x, result, **parameters), bound, x)


def skip_without_a_wider_type(dtype):
    if dtype == np.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("long double is no wider than float64 here")


@each_name
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_values_and_gradients(name, dtype):
    skip_without_a_wider_type(dtype)
    x = inputs(name, dtype)
    check_value(name, x)
    check_gradient(name, x)


@each_name
@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_the_narrowest_target(name, dtype):
    """On x86 it has no FMA, and a bound of 4 ULP."""
    skip_without_a_wider_type(dtype)
    target = harness.TARGETS[0]
    with harness.only(None, target):
        check_value(name, inputs(name, dtype), None if target.has_fma else 4)
        check_gradient(name, inputs(name, dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("brelu", {"t_min": -1.5, "t_max": 0.25}),
        ("brelu", {"t_min": -np.inf, "t_max": np.inf}),
        ("leaky_relu", {"alpha": 0}),
        ("leaky_relu", {"alpha": -3.3}),
        ("thresholded_relu", {"threshold": -2}),
        *[("logit", {"eps": eps}) for eps in (0, 2.0**-40, 0.25, 0.5)],
        *[("mish", {"threshold": threshold}) for threshold in (-2, 3, np.inf)],
    ],
    ids=str,
)
def test_parameters(name, parameters, dtype):
    skip_without_a_wider_type(dtype)
    x = inputs(name, dtype, 6000)
    check_value(name, x, **parameters)
    check_gradient(name, x, **parameters)


DEFINITIONS = {
    "relu": lambda x: max(x, 0),
    "softsign": lambda x: x / (1 + abs(x)),
    "brelu": lambda x: min(max(x, 0), 24),
    "leaky_relu": lambda x: max(x, 0.01 * x),
    "thresholded_relu": lambda x: x * (x > 1),
    "logit": lambda x: mp.log(x / (1 - x)),
    "mish": lambda x: x * mp.tanh(mp.log1p(mp.exp(x))),
}


@each_name
@mp.workprec(200)
def test_the_reference_agrees_with_mpmath(name):
    skip_without_a_wider_type(np.float64)
    reference, function = REFERENCES[name], DEFINITIONS.get(name) or getattr(mp, name)
    low, high = np.clip(reference.domain, -15, 15)
    for x in np.random.default_rng(6).uniform(low, high, 30):
        for ours, exact in (
            (reference.value, function(mp.mpf(x))),
            (reference.slope, mp.diff(function, x)),
        ):
            top, bottom = np.longdouble(ours(np.longdouble(x))).as_integer_ratio()
            assert abs(mp.mpf(top) / bottom - exact) <= abs(exact) * 2.0**-57


@pytest.mark.parametrize(
    ("name", "x", "parameters", "expected"),
    [
        ("sinh", 89, {}, 2.2448064e38),
        ("cosh", 89, {}, 2.2448064e38),
        ("exp", 88.5, {}, 2.7230878e38),
        ("mish", -1, {}, -0.30340146),
        ("sin", 3e9, {}, 0.98700489),
        ("cos", 3e9, {}, -0.16069024),
        ("relu", np.nan, {}, np.nan),
        ("mish", -30, {}, -2.8072869e-12),
        ("logit", 0.4999989, {}, -4.4107437e-6),
        ("logit", 1, {"eps": 1e-8}, 18.42068),
        ("expm1_grad", -20, {}, 2.0611536e-9),
        ("tanh_grad", 10, {}, 8.2446145e-9),
    ],
)
def test_faults_that_other_libraries_have_shipped(name, x, parameters, expected):
    arrays = [np.ones(67, np.float32)] * name.endswith("_grad") + [np.full(67, x, np.float32)]
    result = getattr(lw, name)(*arrays, **parameters)
    assert len(np.unique(result)) == 1
    np.testing.assert_allclose(result, expected, rtol=2.5e-7)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_results_that_c99_makes_exact(dtype):
    for name in ("cos", "cosh", "exp"):
        assert getattr(lw, name)(np.array([0.0, -0.0], dtype)).tolist() == [1, 1]
    infinities = np.array([-np.inf, np.inf], dtype)
    assert lw.tanh(infinities).tolist() == lw.softsign(infinities).tolist() == [-1, 1]
    assert lw.expm1(infinities).tolist() == [-1, np.inf]
    assert lw.mish(infinities).tobytes() == np.array([-0.0, np.inf], dtype).tobytes()
    largest = np.array([ml_dtypes.finfo(dtype).max], dtype)
    assert np.isinf(lw.sinh(largest)) and np.isfinite(lw.asinh(largest))


def test_refitting_changes_nothing():
    fitter = runpy.run_path(TOOLS / "fit_coefficients.py")
    assert fitter["source"]() == fitter["DESTINATION"].read_text()


@pytest.mark.skipif(
    not shutil.which("gcc") or platform.machine() != "x86_64" or platform.libc_ver()[1] < "2.35",
    reason="the sweep needs GCC and glibc's vector maths",
)
def test_the_sweep_finds_one_wrong_result(tmp_path):
    tool = runpy.run_path(TOOLS / "sweep.py")
    judge, block = tool["build_judge"](tmp_path), [0x3F800000]
    assert 0.5 < tool["sweep"]("tanh", lw.tanh, judge, block)[0] <= 2
    for wrong in (-0.7615945, np.nan):

        def spoiled(x, wrong=wrong):
            return np.where(x == -1, np.float32(wrong), lw.tanh(x))

        worst, culprit = tool["sweep"]("tanh", spoiled, judge, block)
        assert worst > 4 and culprit == -1
