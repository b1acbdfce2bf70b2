"""Every activation and gradient is within its bound of an independent reference."""

import itertools
import runpy
from pathlib import Path
from unittest import mock

import ml_dtypes
import mpmath as mp
import numpy as np
import pytest

import lanewise as lw
from lanewise._core.target import Target
from lanewise._dispatch.operators import OPERATORS
from lanewise._ops.elementwise.definition import definition_of, definitions
from tests.helpers import harness
from tests.helpers.activation_formulas import REFERENCES
from tests.helpers.activation_reference import (
    GRADIENT_ULPS,
    HALF_ULPS,
    arguments,
    drawn,
    gradient_errors,
    inputs,
    ulp_errors,
    value_errors,
    widen,
)
from tests.helpers.checks import FLOATS, assert_same

TOOLS = Path(__file__).parents[3] / "tools"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_name = pytest.mark.parametrize("name", REFERENCES)


def assert_within(errors, bound, x):
    assert errors.max() <= bound, f"{errors.max():.3f} ULP at {x[errors.argmax()]!r}"


def check_value(name, x, bound=None, **parameters):
    reference, result = REFERENCES[name], getattr(lw, name)(x, **arguments(name) | parameters)
    assert result.dtype == x.dtype
    bound = bound or (HALF_ULPS if x.itemsize == 2 else definition_of(name).ulps)
    bound += 2**-10  # The reference has been rounded too.
    assert_within(value_errors(name, x, result, **parameters), bound, x)
    low, high = np.array(reference.range).astype(x.dtype)
    assert not ((result < low) | (result > high)).any()


def check_gradient(name, x, **parameters):
    rng = np.random.default_rng(5)
    dy = (rng.choice([-1, 1], x.size) * 2 ** rng.uniform(-10, 10, x.size)).astype(x.dtype)
    result = getattr(lw, f"{name}_grad")(dy, x, **arguments(name) | parameters)
    assert result.dtype == x.dtype
    bound = HALF_ULPS if x.itemsize == 2 else GRADIENT_ULPS
    assert_within(gradient_errors(name, dy, x, result, **parameters), bound, x)


def skip_without_a_wider_type(dtype):
    if dtype == np.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("long double is no wider than float64 here")


HALVES = drawn(itertools.product(REFERENCES, FLOATS[:2]), 20)


@pytest.mark.slow(but=20)
@pytest.mark.parametrize(
    ("name", "dtype"), [*itertools.product(REFERENCES, FLOATS[2:]), *HALVES], ids=str
)
def test_values_and_gradients(name, dtype):
    skip_without_a_wider_type(dtype)
    x = inputs(name, dtype)
    check_value(name, x)
    check_gradient(name, x)


@pytest.mark.slow(but=1)
@pytest.mark.parametrize(
    ("name", "dtype"), drawn(itertools.product(REFERENCES, FLOATS[2:]), 24), ids=str
)
def test_the_narrowest_target(name, dtype):
    """On x86 it has no FMA, and a bound of 4 ULP."""
    skip_without_a_wider_type(dtype)
    target = harness.TARGETS[0]
    with harness.only(None, target):
        check_value(name, inputs(name, dtype), None if target.has_fma else 4)
        check_gradient(name, inputs(name, dtype))


PARAMETERS = [
    ("brelu", {"t_min": -1.5, "t_max": 0.25}),
    ("brelu", {"t_min": -np.inf, "t_max": np.inf}),
    *[("clip", {"min": low, "max": high}) for low, high in ((None, 0.5), (-2, None))],
    *[("leaky_relu", {"alpha": alpha}) for alpha in (0, -3.3)],
    ("thresholded_relu", {"threshold": -2, "value": 7.5}),
    *[("logit", {"eps": eps}) for eps in (0, 2.0**-40, 0.25, 0.5)],
    *[("mish", {"threshold": threshold}) for threshold in (-2, 3, np.inf)],
    ("gelu", {"approximate": "tanh"}),
    *[("swish", {"beta": beta}) for beta in (1.702, -0.01, 0, 1e13)],
    *[("softplus", {"beta": b, "threshold": t}) for b, t in ((0.3, 2), (-7, np.inf), (1e15, -1))],
    *[("elu", {"alpha": alpha}) for alpha in (0.7, -2.5)],
    *[("celu", {"alpha": alpha}) for alpha in (0.7, -1.3, 50)],
    *[("stanh", {"scale_a": a, "scale_b": 0.4}) for a in (-3.1, 1e13)],
    ("hard_sigmoid", {"slope": 0.2, "offset": 0.375}),
    *[(name, {"threshold": 1.25}) for name in ("hard_shrink", "soft_shrink")],
    *[("pow", {"exponent": y}) for y in (2, 3, 0.5, -1, 0, 1, -2, 5, 0.1, -37.3, 1001, 1e10)],
]


@pytest.mark.slow(but=2)
@pytest.mark.parametrize(
    ("name", "parameters", "dtype"),
    [(*each, dtype) for each in PARAMETERS for dtype in FLOATS[2:]]
    + drawn(((*each, dtype) for each in PARAMETERS for dtype in FLOATS[:2]), 6),
    ids=str,
)
def test_parameters(name, parameters, dtype):
    skip_without_a_wider_type(dtype)
    x = inputs(name, dtype, 6000)
    check_value(name, x, **parameters)
    check_gradient(name, x, **parameters)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pow_has_the_special_values_of_c_with_an_exponent_for_each_lane(dtype):
    skip_without_a_wider_type(dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 0.3, 0.5, 1, 1 + info.eps, 2, 3, 17, 2.0**24, info.max]
    values = np.array([*sizes, np.inf, np.nan], dtype)
    x, y = (a.ravel() for a in np.meshgrid(*[np.concatenate([values, -values])] * 2))
    result, exact = lw.fuse(np.power)(x, y), np.power(widen(x), widen(y))
    assert_within(ulp_errors(result, exact), 1, np.stack([x, y], 1))
    assert (np.signbit(result) == np.signbit(exact))[~np.isnan(exact)].all()


@pytest.mark.slow
def test_the_square_root_by_iteration_is_correctly_rounded():
    """Intel's AVX-512 takes it. Scaling by 4 changes nothing, so two binades are every case."""
    binades = np.arange(0x3F800000, 0x40800000, dtype=np.uint32).view(np.float32)
    with (
        mock.patch.object(Target, "has_slow_divider", True),
        harness.only(None, harness.TARGETS[1]._replace(name="iterated")),
    ):
        assert "rsqrt" not in (code := lw.plan("sqrt", lw.TensorSpec((9,), "float32")).assembly())
        assert "fm" in code
        for x in (binades, inputs("sqrt", binades.dtype)):
            assert_same(lw.sqrt(x), np.sqrt(x))


def _selu(x):
    alpha = mp.mpf("1.6732632423543772848170429916717")
    return mp.mpf("1.0507009873554804934193349852946") * (x if x > 0 else alpha * mp.expm1(x))


DEFINITIONS = {
    **dict.fromkeys(["silu", "swish"], lambda x: x * mp.sigmoid(x)),
    **dict.fromkeys(["elu", "celu"], lambda x: x if x > 0 else mp.expm1(x)),
    "selu": _selu,
    "log_sigmoid": lambda x: mp.log(mp.sigmoid(x)),
    "gelu": lambda x: x * mp.ncdf(x),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "stanh": lambda x: 1.7159 * mp.tanh(0.67 * x),
    "tanh_shrink": lambda x: x - mp.tanh(x),
    "hard_sigmoid": lambda x: min(max(x + 3, 0), 6) / mp.mpf(6),
    "hard_swish": lambda x: x * min(max(x + 3, 0), 6) / 6,
    "hard_shrink": lambda x: x * (abs(x) > 0.5),
    "soft_shrink": lambda x: mp.sign(x) * max(abs(x) - 0.5, 0),
    "relu6": lambda x: min(max(x, 0), 6),
    "clip": lambda x: min(max(x, -1), 2),
    "affine": lambda x: 1.5 * x - 0.25,
    "log2": lambda x: mp.log(x, 2),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "pow": lambda x: x**1.7,
    "abs": abs,
    "round": mp.nint,
    "relu": lambda x: max(x, 0),
    "softsign": lambda x: x / (1 + abs(x)),
    "brelu": lambda x: min(max(x, 0), 24),
    "leaky_relu": lambda x: max(x, 0.01 * x),
    "thresholded_relu": lambda x: x * (x > 1),
    "logit": lambda x: mp.log(x / (1 - x)),
    "mish": lambda x: x * mp.tanh(mp.log1p(mp.exp(x))),
}


@pytest.mark.slow
@each_name
@mp.workprec(500)
def test_the_reference_agrees_with_mpmath(name):
    skip_without_a_wider_type(np.float64)
    reference, function = REFERENCES[name], DEFINITIONS.get(name) or getattr(mp, name)
    low, high = np.clip(definition_of(name).domain, -15, 15)
    for x in np.random.default_rng(6).uniform(low, high, 30):
        for ours, exact in (
            (reference.value, function(mp.mpf(x))),
            (reference.slope, mp.diff(function, x)),
        ):
            top, bottom = np.longdouble(
                ours(np.longdouble(x), **arguments(name))
            ).as_integer_ratio()
            assert abs(mp.mpf(top) / bottom - exact) <= abs(exact) * 2.0**-56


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
        ("gelu", -5, {}, -1.4332579e-6),
        ("gelu", -5, {"approximate": "tanh"}, -2.2917962e-7),
        ("tanh_shrink", 1e-3, {}, 3.3333325e-10),
        ("tanh_grad", 10, {}, 8.2446145e-9),
    ],
)
def test_faults_that_other_libraries_have_shipped(name, x, parameters, expected):
    arrays = [np.ones(67, np.float32)] * name.endswith("_grad") + [np.full(67, x, np.float32)]
    result = getattr(lw, name)(*arrays, **parameters)
    assert len(np.unique(result)) == 1
    np.testing.assert_allclose(result, expected, rtol=2.5e-7)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_results_that_c99_makes_exact(dtype):
    for name in ("cos", "cosh", "exp"):
        assert getattr(lw, name)(np.array([0.0, -0.0], dtype)).tolist() == [1, 1]
    infinities = np.array([-np.inf, np.inf], dtype)
    assert lw.tanh(infinities).tolist() == lw.softsign(infinities).tolist() == [-1, 1]
    assert lw.expm1(infinities).tolist() == [-1, np.inf]
    assert lw.mish(infinities).tobytes() == np.array([-0.0, np.inf], dtype).tobytes()
    assert lw.hard_sigmoid(np.array([-3, 3], dtype)).tolist() == [0, 1]
    for name, at in {"log": 1, "log2": 1, "erf": 0, "gelu": 0}.items():
        assert getattr(lw, name)(np.array(at, dtype)) == 0
    assert lw.erfc(np.array([-np.inf, 0, np.inf], dtype)).tolist() == [2, 1, 0]
    assert lw.log2(np.array([0.25, 8], dtype)).tolist() == [-2, 3]
    assert lw.log10(np.array([10, 100], dtype)).tolist() == [1, 2]
    assert lw.pow(np.array([-2, 3], dtype), 5).tolist() == [-32, 243]
    largest = np.array([ml_dtypes.finfo(dtype).max], dtype)
    assert np.isinf(lw.sinh(largest)) and np.isfinite(lw.asinh(largest))


def test_every_activation_has_a_definition_a_reference_and_functions_with_its_parameters():
    public = {kernel.op for kernel in lw.kernels() if kernel.name == "activation_table"}
    assert public == set(definitions()) == set(REFERENCES)
    for name, definition in definitions().items():
        assert OPERATORS[f"{name}_grad"].argument_names == tuple(definition.parameters)
        assert OPERATORS[name].argument_names == (*definition.parameters, "quant", "out_quant")


@pytest.mark.slow
def test_refitting_changes_nothing():
    fitter = runpy.run_path(TOOLS / "fit_coefficients.py")
    names = drawn(fitter["FITS"], 6), drawn(fitter["PIECES"], 1)
    for (path, source), some in zip(fitter["SOURCES"].items(), names, strict=True):
        assert set(source(some).strip().split("\n\n")) <= set(
            path.read_text().strip().split("\n\n")
        )


@pytest.mark.slow
def test_the_sweep_finds_one_wrong_result(tmp_path):
    tool = runpy.run_path(TOOLS / "sweep.py")
    judge, block = tool["build_judge"](tmp_path), [0xBF800000]
    assert 0.5 < tool["sweep"]("tanh", lw.tanh, judge, block)[0] <= 2
    for wrong in (-0.7615945, np.nan):

        def spoiled(x, out, wrong=wrong):
            out[...] = np.where(x == -1, wrong, lw.tanh(x))

        worst, culprit = tool["sweep"]("tanh", spoiled, judge, block)
        assert worst > 4 and culprit == -1
    assert 0.5 < tool["sweep"]("tanh_grad", lw.tanh_grad, judge, block)[0] <= 4
    assert tool["sweep"]("tanh_grad", lw.sigmoid_grad, judge, block)[0] > 4
