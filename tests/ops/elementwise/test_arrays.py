"""Activations on any layout, dtype, target and plan, and the calls that they refuse."""

import pickle
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise._ops.elementwise.cpu import sizing
from lanewise._runtime.host import current_target
from tests.helpers import harness
from tests.helpers.activation_formulas import REFERENCES
from tests.helpers.activation_reference import arguments, drawn, function_of, sample
from tests.helpers.checks import FLOATS, INTEGERS, assert_same, random_array
from tests.helpers.target_calls import first_recipes

FUNCTIONS = [*REFERENCES, *(f"{name}_grad" for name in REFERENCES)]
pytestmark = [pytest.mark.slow(but=1), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def arrays_for(name, count, dtype="float32"):
    rng = np.random.default_rng(7)
    x = sample(name.removesuffix("_grad"), dtype, count, rng)
    return [rng.standard_normal(x.size).astype(dtype)] * name.endswith("_grad") + [x]


@pytest.mark.parametrize("name", drawn(FUNCTIONS, 50))
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bits_do_not_depend_on_position_neighbours_or_threads(name, dtype):
    function, arrays = function_of(name), arrays_for(name, 90_000, dtype)
    lw.set_num_threads(1)
    expected = function(*arrays)
    order = np.random.default_rng(8).permutation(expected.size)
    lw.set_num_threads(3)
    assert_same(function(*(a[order] for a in arrays)), expected[order])
    for few in np.split(order[:120], np.cumsum(range(1, 15))):
        assert_same(function(*(a[few] for a in arrays)), expected[few])


@pytest.mark.slow(but=2)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "pow", "sigmoid", "log", "log2", "log10", "sqrt", "rsqrt"])
def test_gaps_and_masks_leave_their_neighbours_bits_alone(name, dtype):
    """With them the hot loop takes another formula, and a line's end always does."""
    function, rng = function_of(name), np.random.default_rng(0)
    x = (rng.uniform(0, 80, 20_000) * rng.choice([1, 1e-30, 1e-3], 20_000)).astype(dtype)
    x[::2] *= -1 if name in ("exp", "sigmoid") else 1
    for value in (0, np.nan, -np.inf, -95, -720, np.finfo(dtype).smallest_subnormal):
        mixed, expected = x.copy(), function(x)
        mixed[::37], expected[::37] = value, function(np.array([value], dtype))
        assert_same(function(mixed), expected)


@pytest.mark.parametrize("name", drawn(REFERENCES, 12))
def test_bits_do_not_depend_on_the_lane_width(name):
    function, (x,) = function_of(name), arrays_for(name, 6000)
    expected = function(x)
    with harness.only(None, harness.TARGETS[1]._replace(name="wide", vector_bits=512)):
        assert_same(function(x), expected)


@pytest.mark.parametrize("target", harness.TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", [*FLOATS[::2], np.dtype("int8")], ids=str)
def test_no_access_leaves_the_arrays(target, dtype):
    data = random_array(np.random.default_rng(9), 40_000, dtype)
    calls = [lambda x, out: lw.relu_grad(x, x, out=out)]
    quant = {"quant": (0.1, 3)} if dtype.kind == "i" else {}
    calls.append(lambda x, out: lw.softsign(x, out=out, **quant))
    for call in calls:
        expected = call(data, None)
        with harness.only(None, target):
            for count in (*range(1, 70), 255, 256, 257, 513, 40_000):
                for at_end in (False, True):
                    x = harness.guarded(data[:count], at_end)
                    assert_same(call(x, harness.guarded(x, not at_end)), expected[:count])
                    assert_same(call(x, x), expected[:count])


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.transpose(2, 0, 1),
        lambda a: a[::-1, 1::2, 3:],
        lambda a: np.broadcast_to(a[0], (3, 6, 70)),
        lambda a: a[1, 2, 3, ...],
        lambda a: a[:0],
        lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1),
        lambda a: a[..., ::-1],
        lambda a: a[..., ::3],
        lambda a: a.astype(">f4"),
        lambda a: a[..., ::-2],
        lambda a: a[..., ::7],
        lambda a: a[..., 2::-1],
        lambda a: a.reshape(2, 5, 3, 7, 10)[::-1, ::2, ::2, ::2, :9],
    ],
)
def test_any_layout(view):
    x = view(random_array(np.random.default_rng(10), (5, 6, 70), "float32", special=True))
    plain = np.array(x, np.float32, order="C")
    assert_same(lw.sin(x), lw.sin(plain))
    assert_same(lw.sin_grad(plain, x), lw.sin_grad(plain, plain))
    if x.flags.writeable:
        assert lw.sin(x, out=x) is x
        assert_same(x.astype(np.float32), lw.sin(plain))


def test_out_may_overlap_x():
    memory = np.linspace(-3, 3, 1001, dtype=np.float32)
    expected = lw.exp(memory[:-1])
    assert_same(lw.exp(memory[:-1], out=memory[1:]), expected)


@pytest.mark.parametrize("offset", [0, 1, 4, 20])
def test_streamed_results_at_any_alignment(offset):
    (x,) = arrays_for("exp", 60_000)
    expected, out = lw.exp(x), np.zeros(x.nbytes + offset, np.uint8)[offset:].view(x.dtype)
    with mock.patch.object(sizing, "STREAM_BYTES", 0):
        plan = lw.plan("exp", lw.TensorSpec.of(x))
        assert_same(plan.run(x, out=out), expected)
    assert "movnt" in plan.assembly() or lw.info()["target"] == "neon"


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers(dtype):
    x, top = random_array(np.random.default_rng(11), 999, dtype), np.iinfo(dtype).max
    assert_same(lw.relu(x), np.maximum(x, 0))
    assert_same(lw.brelu(x, 3, top - 1), np.clip(x, 3, top - 1))
    assert_same(lw.brelu(x, -np.inf, 2**70), x)
    assert_same(lw.brelu_grad(x, x, 3, top), np.where((x > 3) & (x < top), x, 0))
    real = x.astype(np.float64)
    assert_same(lw.softsign(x), lw.softsign(real))
    assert_same(lw.relu_grad(real, x), lw.relu_grad(real, real))


@pytest.mark.parametrize("dtype", ["int8", "uint64"])
def test_exact_functions_keep_integers(dtype):
    x = random_array(np.random.default_rng(11), 999, dtype)
    for name in ("abs", "sign", "square"):
        assert_same(getattr(lw, name)(x), getattr(np, name)(x))
    for name in ("floor", "ceil", "round", "clip"):
        assert_same(getattr(lw, name)(x), x)
    assert_same(lw.relu6(x), np.clip(x, 0, 6))
    assert_same(lw.clip(x, max=9), np.minimum(x, 9))
    assert_same(lw.abs_grad(x, x), np.abs(x))
    assert_same(lw.hard_shrink(x), x.astype(np.float64))


def test_a_changed_number_needs_no_other_kernel():
    def code(name, **parameters):
        return first_recipes(lw.plan(name, lw.TensorSpec.of(X), **parameters), current_target())

    assert code("pow", exponent=1.7) == code("pow", exponent=-4) != code("pow", exponent=2)
    assert code("softplus", beta=2) == code("softplus", beta=-0.5, threshold=3)


def test_bounds_are_rounded_to_the_dtype():
    for dtype in FLOATS:
        x = np.array([0.1, 1], dtype)
        assert lw.thresholded_relu(x, 0.1).tolist() == [0, 1]
        assert_same(lw.brelu(x, -1e300, 0.3), np.array([0.1, 0.3], dtype))


@pytest.mark.parametrize("name", drawn(REFERENCES, 30))
@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -5), (np.uint8, 130)])
def test_quantized(name, dtype, zero):
    x, info = np.arange(1000).astype(dtype), np.iinfo(dtype)
    exact = REFERENCES[name].value((x.astype(np.float64) - zero) * 0.043, **arguments(name))
    steps = np.where(np.isnan(exact), 0, np.rint(exact / 0.01713))
    result = function_of(name)(x, quant=(0.043, zero), out_quant=(0.01713, 9))
    assert_same(result, np.clip(steps + 9, info.min, info.max).astype(dtype))


@pytest.mark.parametrize("name", drawn(FUNCTIONS, 20))
def test_plans(name):
    arrays = [a.reshape(12, 50).T for a in arrays_for(name, 600)]
    expected = function_of(name)(*arrays)
    plan = pickle.loads(
        pickle.dumps(lw.plan(name, *map(lw.TensorSpec.of, arrays), **arguments(name)))
    )
    out = np.zeros_like(expected)
    for region in plan.regions(5):
        plan.run(*arrays, out=out, region=region)
        parts = [a[where] for a, where in zip(arrays, plan.input_regions(region), strict=True)]
        assert_same(plan.restrict(region).run(*parts), expected[region])
    assert_same(out, expected)
    assert_same(plan.run(*arrays, out=arrays[-1]), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "register"), [("avx512", "zmm"), ("neon", ".16b")])
@pytest.mark.parametrize(
    ("name", "dtype", "arguments"),
    [
        ("tan", "float64", {}),
        ("acosh", "float32", {}),
        ("mish", "float16", {}),
        ("gelu", "float32", {}),
        ("pow", "float64", {"exponent": 1.5}),
        ("logit", "bfloat16", {}),
        ("tanh", "uint8", {"quant": (0.1, 0)}),
    ],
)
def test_other_targets_compile(target, register, name, dtype, arguments):
    assert register in lw.plan(name, lw.TensorSpec((99,), dtype), **arguments).assembly(target)


X, WHOLE = np.zeros(3, np.float32), np.zeros(3, np.int8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lw.logit(X, 0.6), ValueError, "eps=0.6 must be from 0 to 0.5"),
        (lambda: lw.logit_grad(X, X, -1e-9), ValueError, "eps=-1e-09"),
        (lambda: lw.logit(X, np.nan), ValueError, "eps=nan"),
        (lambda: lw.brelu(X, t_max=np.nan), ValueError, "t_max=nan must not be NaN"),
        (lambda: lw.mish(X, "20"), TypeError, "threshold='20' must be a real number"),
        (lambda: lw.leaky_relu(X, 1e39), ValueError, "alpha=1e.39 must be finite in float32"),
        (lambda: lw.celu(X, 0), ValueError, "alpha=0 must not be zero"),
        (lambda: lw.softplus_grad(X, X, 1e-60), ValueError, "beta=1e-60 must not be zero"),
        (lambda: lw.gelu(X, "erf"), ValueError, "approximate='erf'"),
        (lambda: lw.soft_shrink(X, -1), ValueError, "threshold=-1 must not be negative"),
        (lambda: lw.pow(X, X), TypeError, "exponent=.* must be a real number"),
        (lambda: lw.clip(X, np.nan), ValueError, "min=nan must not be NaN"),
        (lambda: lw.brelu(WHOLE, 0.5), ValueError, "t_min=0.5 must be whole"),
        (lambda: lw.exp(X.astype(np.complex64)), TypeError, "x has dtype complex64"),
        (lambda: lw.relu(X > 0), TypeError, "x has dtype bool"),
        (lambda: lw.exp_grad(X[:2], X), ValueError, "dy has shape"),
        (lambda: lw.exp_grad(X.astype(float), X), TypeError, "dy has dtype float64"),
        (lambda: lw.exp(X, quant=(1, 0)), TypeError, "int8 or uint8"),
        (lambda: lw.exp(WHOLE, out=WHOLE), TypeError, "it must have float64"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
