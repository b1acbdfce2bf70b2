"""A fused function means what the undecorated one does, or says why it cannot be fused."""

import collections
import copy
import operator
import pickle
import threading
import tracemalloc
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise._core.target import Target
from lanewise._fuse.trace import MOST_STEPS
from lanewise._runtime import loader
from tests.helpers import harness
from tests.helpers.checks import random_array

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RNG = np.random.default_rng(0)
X = RNG.standard_normal((6, 40), np.float32)


def assert_same_bits(function, *arguments):
    """Of all but NaN, whose sign and payload are not promised."""
    result, expected = lw.fuse(function)(*arguments), function(*arguments)
    assert type(result) is type(expected)
    for pair in zip(*(y if isinstance(y, tuple) else [y] for y in (result, expected)), strict=True):
        ours, theirs = (np.where(y != y, y.dtype.type(1), y) for y in pair)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert ours.tobytes() == theirs.tobytes()
        assert np.array_equal(*(y != y for y in pair))


def all_pairs(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        values = [0, 0.1, 1, 2.5, 3, 7, 1e4, info.max, info.smallest_subnormal, np.inf, np.nan]
        values = np.array([*values, *(-np.array(values, dtype))], dtype)
    else:
        info = np.iinfo(dtype)
        values = np.array([0, 1, 2, 7, 65, info.max - 1, info.max, info.min], dtype)
        values = np.concatenate([values, -values])
    return np.meshgrid(values, values)


@pytest.mark.slow(but=2)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i4", "u4", "i8", "u8"])
def test_arithmetic_has_numpys_bits_at_every_edge(dtype):
    def arithmetic(a, b):
        exact = a + b, a - b, a * b + a, a / b, a // b, a % b, -a, abs(a), np.sqrt(a), np.sign(a)
        return *exact, a < b, a != b, np.floor(a), a**2

    assert_same_bits(arithmetic, *all_pairs(dtype))


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("target", harness.TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_long_integers_divide_exactly_at_any_magnitudes(dtype, target):
    """Each row has its own magnitudes, so that one huge lane does not hide the quick path."""
    shifts = np.meshgrid(*[np.arange(64, dtype=dtype)] * 2)
    a, b = (
        np.frombuffer(RNG.bytes(8 << 18), dtype).reshape(-1, 64) >> each.reshape(-1, 1)
        for each in shifts
    )
    near_multiples = a // b * b + RNG.integers(-1, 2, a.shape).astype(dtype)
    with harness.only(None, target):
        for x in (a, near_multiples):
            assert_same_bits(lambda x, y: (x // y, x % y), x, b)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_remainders_are_exact_at_any_ratio(dtype):
    a, b = (np.frombuffer(RNG.bytes(3000 * np.dtype(dtype).itemsize), dtype) for _ in range(2))
    assert_same_bits(lambda a, b: (a % b, a // b), a, b)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@mock.patch.object(Target, "has_slow_divider", True)
def test_a_division_by_a_reciprocal_is_correctly_rounded(dtype):
    """Intel's AVX-512 takes it. Each row is one stretch, in which no lane is unlike the others."""
    edges = np.unique(all_pairs(dtype)[0].view(f"u{dtype[1]}")).view(dtype)
    powers = np.ldexp(RNG.uniform(1, 2, 400), np.linspace(-1074, 1023, 400, dtype=int))
    scales = np.concatenate([edges, powers.astype(dtype), np.exp2(np.arange(-149, 128, 3.0))])
    x = (scales[:, None] * RNG.uniform(1, 2, 256)).astype(dtype)
    nearly_two = 2 - np.finfo(dtype).eps
    divisors = [*edges, nearly_two, 255, nearly_two * 2.0**29, 1.1 * 2.0**-30, 1.7 * 2.0**99]
    with harness.only(None, harness.TARGETS[1]._replace(name="reciprocal")):
        assert "fm" in lw.plan(lw.fuse(lambda x: x / 3), lw.TensorSpec.of(x)).assembly()
        for y in np.array(divisors, dtype):
            assert_same_bits(operator.truediv, x, y)
        assert_same_bits(operator.truediv, x, RNG.uniform(0, 9, (len(x), 1)).astype(dtype))


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("target", harness.TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_float_outside_an_integer_type_casts_as_on_x86(dtype, target):
    x = np.tile(np.array([np.nan, np.inf, -np.inf, 2**31, -3e9, 300.9, -1.5], dtype), 30)
    whole = np.tile(np.array([-(2**31)] * 5 + [300, -1], np.int32), 30)
    with harness.only(None, target):
        results = lw.fuse(lambda x: (x.astype("i4"), x.astype("i2"), x.astype("u1")))(x)
    assert all(np.array_equal(y, whole.astype(y.dtype)) for y in results)


def test_casts_round_once():
    ties = np.array([1 + 2.0**-11, 2.0**-25, 2.0**-14 * (1 - 2.0**-11)]) * (1 + 2.0**-40)
    assert_same_bits(lambda x: x.astype(np.float16), ties)
    assert_same_bits(lambda x: x.astype(np.float32), np.array([2**60 + 2**36 + 1] * 9))


def test_integers_that_no_dtype_holds_both_of_compare_exactly():
    signed, unsigned = np.array([-1, 2**62 + 1, 5]), np.array([2**64 - 1, 2**62, 5], np.uint64)
    assert_same_bits(lambda a, b: (a < b, b <= a, a == b, a < 2**63, b > -1), signed, unsigned)


def test_a_python_int_that_does_not_fit_is_numpys_error():
    add = lw.fuse(operator.add)
    assert add(np.uint8([1]), 255).tolist() == [0]
    with pytest.raises(OverflowError, match="256"):
        add(np.uint8([1]), 256)


@pytest.mark.parametrize("exponent", [3, -2, 2.5, 1 / 3, 0.5, -1, 0, np.float64(1.5)])
def test_powers(exponent):
    x = abs(X)
    np.testing.assert_allclose(lw.fuse(operator.pow)(x, exponent), x**exponent, 3e-7, strict=True)


def test_powers_with_array_exponents():
    np.testing.assert_allclose(lw.fuse(lambda x: abs(x) ** x + 2**x)(X), abs(X) ** X + 2**X, 3e-7)
    assert_same_bits(
        lambda a, b: (a**b, a**5), np.arange(-9, 9, dtype="i2"), np.arange(18, dtype="u1")
    )


@pytest.mark.slow(but=3)
@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "max", "min"])
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)], ids=str)
def test_reductions_of_large_expressions(name, axis):
    x = RNG.standard_normal((300, 37, 29), np.float32)
    result = lw.fuse(lambda x: getattr(np, name)(x + 1000, axis))(x)
    expected = getattr(np, name)((x + 1000).astype(np.float64), axis)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected, 1e-6)


@pytest.mark.slow(but=2)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i4"])
@pytest.mark.parametrize("target", harness.TARGETS, ids=lambda target: target.name)
def test_a_loop_reduces_its_own_rows(dtype, target):
    def totals(x):
        y = x * 3
        return y, y.sum(1), y.max(1), np.minimum(x, 2).min(1)

    for length in (64, 65, 127, 200, 601):
        x = RNG.integers(0, 2, (7, length)).astype(dtype)  # Every sum is exact.
        x[1, 0] = x[2, -1] = 9
        if x.dtype.kind == "f":
            x[3, 0], x[4, -1], x[5, 40] = np.nan, np.nan, -np.inf
        assert "_pool" not in lw.fuse(totals).explain(x) or dtype in ("f2", "u1", "i4")
        with harness.only(None, target):
            assert_same_bits(totals, harness.guarded(x, length % 2))


@pytest.mark.slow(but=2)
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "f2"])
@pytest.mark.parametrize("target", harness.TARGETS, ids=lambda target: target.name)
def test_narrow_colours_are_read_up_to_the_last_byte(dtype, target):
    for shape in ((64, 2), (128, 3), (1001, 3), (192, 4)):
        x = harness.guarded(RNG.integers(-99, 99, shape).astype(dtype), True)
        with harness.only(None, target):
            assert_same_bits(lambda x: x[:, 0].astype("f4") * x[:, -1], x)


@pytest.mark.slow(but=2)
@pytest.mark.parametrize("dtype", ["u1", "i2", "bool"])
@pytest.mark.parametrize("pool", [lw.avg_pool, lw.sum_pool, lw.max_pool, lw.min_pool])
def test_small_integers_pool_as_their_floats_would(pool, dtype):
    x = random_array(RNG, (37, 50), dtype)
    for window in (
        {"size": 2},
        {"size": 3, "stride": 2, "padding": 1, "ceil_mode": True},
        {"size": 7, "stride": 1, "padding": "same", "padding_mode": "reflect"},
        {"size": 3, "nodata": 0},
    ):
        assert_same_bits(lambda x, options=window: pool(x.astype("f4"), **options), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_extremes_of_two_arrays_keep_nan(dtype):
    a, b = (np.where(y == 0, 0, y) for y in all_pairs(dtype))  # Either zero may win a tie.
    assert_same_bits(lambda a, b: (np.maximum(a, b), np.minimum(a, b)), a, b)


def test_reductions_of_integers_and_of_nothing():
    x = random_array(RNG, (5, 70), "int16")
    assert_same_bits(lambda x: (x.sum(), x.mean(0), (x > 0).sum(1), x.max(), (x > 0).any(0)), x)
    np.testing.assert_allclose(lw.fuse(lambda x: x.std(1, ddof=1))(x), x.std(1, ddof=1), 1e-14)
    assert_same_bits(lambda x: (x.sum(0), x.mean(), x.max(1), x.all()), X[:0])
    with pytest.raises(ValueError, match="zero-size"):
        lw.fuse(np.max)(X[:0])


@pytest.mark.slow(but=2)
@pytest.mark.parametrize("channels", [2, 3, 7, 20, 200])
@pytest.mark.parametrize("target", harness.TARGETS, ids=lambda target: target.name)
def test_broadcasting_along_a_short_last_axis(channels, target):
    shapes = (9, 301, channels), (channels,), (9, 301, 1), (9, 1, channels)
    inputs = [harness.guarded(random_array(RNG, shape, "uint8"), True) for shape in shapes]
    with harness.only(None, target):
        assert_same_bits(lambda x, a, b, c: x * a + b - c, *inputs)


def test_the_sign_of_zero_and_the_square_of_a_bool():
    x = np.full((2, 2), -0.0, np.float32)
    assert_same_bits(lambda x: (x.sum(1), x[:1].mean(0), x.max(1), -x, x.clip(0), (x == 0) ** 2), x)


def test_padding_is_not_counted_under_an_expression():
    assert_same_bits(lambda x: lw.sum_pool(lw.exp(x * 0), 3, 1, padding=1), X)


def test_a_nan_made_inside_a_tile_reaches_the_maximum():
    x = np.ones((900, 700), np.float32)
    x[700, 300] = -1
    function = lambda x: lw.max_pool(np.sqrt(x), 3, 1, padding=1) + 1  # noqa: E731
    assert "tiles: 1 of" not in lw.fuse(function).explain(x)
    assert_same_bits(function, x)


def test_a_part_of_a_softmax_is_computed_from_whole_rows():
    assert_same_bits(lambda x: lw.log_softmax(x)[:, 3], X)
    plan = lw.plan(lw.fuse(lambda x: lw.softmax(x) + x), lw.TensorSpec.of(X))
    assert plan.input_regions(np.s_[2:4, 8:16]) == (np.s_[2:4, 0:40],)


def test_it_sees_every_change_of_a_global_a_closure_or_an_argument():
    state = {"gain": 2.0, "offsets": np.zeros(40, np.float32), "flip": False}

    @lw.fuse
    def function(x, *, shift=0):
        return (-x if state["flip"] else x) * state["gain"] + state["offsets"] + shift

    assert np.array_equal(function(X), X * 2)
    state["gain"], state["flip"] = 3.0, True
    state["offsets"] += 1
    assert np.array_equal(function(X, shift=5), -X * 3 + 1 + 5)


def test_a_new_number_or_shape_compiles_nothing():
    function = lw.fuse(lambda x, gain, slope: lw.leaky_relu(x * gain, slope) > 0.25)
    function(X, 2.0, 0.1), lw.leaky_relu(X)
    with mock.patch.object(loader, "isolated", side_effect=AssertionError("it loaded a kernel")):
        for x, gain, slope in [(X, 7.5, 0.1), (X[:3], 3, -0.5), (X.ravel()[:77], -1.0, 0.3)]:
            assert np.array_equal(function(x, gain, slope), function.__wrapped__(x, gain, slope))


def test_arguments_and_results_may_be_nested_and_functions_may_call_others():
    double = lw.fuse(lambda x: x * 2)
    function = lw.fuse(lambda pair, named: [double(pair[0]) + named["b"], pair[1]])
    first, second = function((X, X), named={"b": X})
    assert np.array_equal(first, X * 2 + X)
    assert np.array_equal(second, X) and not np.shares_memory(second, X)


def test_containers_keep_their_type_and_those_without_arrays_are_not_copied():
    pair, seen = collections.namedtuple("Pair", "a b")(X, 2.0), []
    function = lw.fuse(lambda pair, named, seen: seen.append(named) or pair.a * pair.b + named["c"])
    assert np.array_equal(function(pair, collections.OrderedDict(c=X), seen), X * 3)
    assert type(seen[0]) is collections.OrderedDict and seen[0]["c"] is not X


def test_an_array_passes_for_numpys_and_takes_its_arguments():
    def function(x):
        assert isinstance(x, np.ndarray) and (x.itemsize, x.nbytes) == (4, 960)
        assert np.result_type(x, 2.0) == np.float32
        y = np.reshape(np.transpose(copy.deepcopy(x), axes=(1, 0)), shape=(40, 1, 6))
        return np.max(y, 0, None, True)

    assert_same_bits(function, X)
    np.testing.assert_allclose(lw.fuse(np.var)(X, 0, None, None, 1), X.var(0, ddof=1), 1e-6)


@pytest.mark.slow
def test_scipys_functions_have_scipys_dtypes():
    from scipy.special import erf

    x = X.astype(np.float16)
    np.testing.assert_allclose(lw.fuse(erf)(x), erf(x), 1e-6, strict=True)


def test_the_gradient_of_prelu():
    x = np.floor(X * 4)
    assert_same_bits(lambda x, slope: lw.prelu_grad(x + 1, x, slope), x, x[0])


def test_a_scalar_is_replaced_and_not_updated():
    def function(x):
        peak = kept = x.max()
        corner = x[0, 0]
        peak += 1
        corner *= x
        return peak, kept, corner

    assert_same_bits(function, X)


def test_an_intermediate_may_be_updated_in_place():
    def function(x):
        y = same = x + 1
        y *= 2
        np.stack([y, y])
        np.subtract(y, x, out=y)
        np.clip(y, -1, 3, out=y)
        lw.fuse(lambda a: a * 2)(y, out=y)
        return lw.relu(same, out=same)

    assert_same_bits(function, X)


@pytest.mark.parametrize(
    "function", [lambda x: x * 2 + 1, lambda x: x[::-1] + x, lambda x: x - x.max(0)]
)
def test_out_may_overlap_an_input(function):
    for view in (lambda memory: memory[:-1], lambda memory: memory[1:]):
        memory = np.concatenate([X, X[:1]])
        out = view(memory)
        assert lw.fuse(function)(memory[:-1], out=out) is out
        assert np.array_equal(out, function(X))


def write(x):
    x[0] = 1


def update(x):
    x += 1
    return x


def update_a_viewed_array(x):
    y = x + 1
    row = y[0]
    y += 1
    return row


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.max() > 0 else -x, "branch.*numpy.where"),
        (write, "write.*numpy.where"),
        (update, "write to an argument"),
        (update_a_viewed_array, "has a view"),
        (lambda x: np.add(x, 1, out=X), "from outside"),
        (lambda x: x[x > 0], "indexing by an array"),
        (lambda x: np.sort(x), "numpy.sort.*outside"),
        (lambda x: x.cumsum(), "cumsum"),
        (lambda x: np.arctan2(x, x), "arctan2"),
        (lambda x: np.add.reduce(x), "add.reduce"),
        (lambda x: x @ x.T, "matrix product"),
        (lambda x: np.asarray(x), "converting"),
        (lambda x: x.reshape(-1), "reshape"),
        (lambda x: x.sum(where=True), "where="),
        (lambda x: x.mean(dim="y"), "named dimension.*by number"),
        (lambda x: lw.max_pool(x, {"y": 2}), "named dimension.*by number"),
        (lambda x: x.astype("f8", order="C"), "astype with order="),
        (lambda x: np.stack([x, x], dtype="f8"), "with dtype="),
        (lambda x: np.zeros_like(x, shape=3), "with shape="),
        (lambda x: np.mean([x, x], 0), "numpy.stack"),
        (lambda x: f"{x.sum():.2f}", "Python number"),
        (lambda x: x * float(x.sum()), "Python number"),
        (lambda x: x.astype(complex), "complex"),
        (lambda x: x * 1j, "complex"),
        (lambda x: lw.leaky_relu(x, x.max()), "for a parameter"),
        (lambda x: lw.max_unpool(x, x.astype(int), x.shape), "max_unpool"),
        (lambda x: (x, 3), "returning int"),
    ],
)
def test_what_cannot_be_fused_is_named(function, words):
    x = X.copy()
    with pytest.raises(TypeError, match=words):
        lw.fuse(function)(x)
    assert np.array_equal(x, X)


def test_an_array_cannot_outlive_its_call():
    kept = []
    lw.fuse(lambda x: kept.append(x) or x)(X)
    for use in (
        lambda: kept[0] * 2.0,
        lambda: lw.relu(kept[0]),
        lambda: lw.fuse(kept[0].__add__)(X),
    ):
        with pytest.raises(TypeError, match="earlier call"):
            use()


def test_a_function_may_catch_an_error_and_go_on():
    def function(x):
        with pytest.raises(ValueError, match="broadcast"):
            np.where(x[:2] > 0, 7.0, x)
        return x + 1.5

    assert_same_bits(function, X)


def chain(x, steps):
    for _ in range(steps):
        x = x + 1.0
    return x


def test_a_long_function_runs_and_a_longer_one_is_refused():
    assert_same_bits(chain, X, 150)
    with pytest.raises(TypeError, match=f"more than {MOST_STEPS} operations"):
        lw.fuse(chain)(X, 10**9)


def test_a_scalar_may_outgrow_int64_between_calls():
    for divisor in (3, 2**63, 2**64 - 1):
        assert_same_bits(operator.floordiv, np.uint64([7, 2**64 - 1]), np.uint64(divisor))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_variance_in_integers_is_refused(axis):
    with pytest.raises(TypeError, match=r"var with dtype=int64 cannot be fused; pass a float"):
        lw.fuse(lambda x: x.var(axis, dtype="i8"))(X)


def local_contrast(raw, threshold):
    x = np.sqrt(raw.astype("float32") / 4095)
    return (x - lw.avg_pool(x, 15, 1, padding="same")) / (x * x).mean() > threshold


def test_no_intermediate_is_as_large_as_the_array():
    raw, fused = RNG.integers(0, 4096, (1500, 2000), np.int16), lw.fuse(local_contrast)
    lw.set_num_threads(2)
    assert np.mean(fused(raw, 0.1) != local_contrast(raw, 0.1)) < 1e-5
    tracemalloc.start()
    result = fused(raw, 0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + raw.size


def test_explain_gives_the_passes_and_why_an_array_is_stored():
    spec = lw.TensorSpec((3000, 3000), "float32")
    text = lw.fuse(local_contrast).explain(spec, 0.5)
    assert all(word in text for word in ("3 passes", "avg_pool", "tiles:", "scratch:"))
    assert "since" in lw.fuse(lambda x: (y := np.tanh(x)) + y.T).explain(spec)


def test_no_tile_computes_a_whole_array_to_wrap_around_it():
    window = {"size": 9, "stride": 1, "padding": "same", "padding_mode": "wrap"}
    function = lw.fuse(lambda x: lw.avg_pool(np.sqrt(x), **window) - x)
    assert "MiB for each thread" not in function.explain(lw.TensorSpec((4000, 4000), "float32"))


def test_the_bits_do_not_depend_on_the_threads_and_many_may_call_at_once():
    x, fused = RNG.standard_normal((800, 900), np.float32), lw.fuse(lambda x: x / (x * x).sum(0))
    lw.set_num_threads(1)
    expected, results = fused(x), []
    lw.set_num_threads(3)
    threads = [threading.Thread(target=lambda: results.append(fused(x))) for _ in range(4)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert [y.tobytes() for y in results] == [expected.tobytes()] * 4


@lw.fuse
def scaled(x, gain):
    return x * gain


def test_a_fused_function_pickles_and_may_be_a_method():
    class Filter:
        gain = 3

        @lw.fuse
        def apply(self, x):
            return x * self.gain

    assert pickle.loads(pickle.dumps(scaled)) is scaled
    assert np.array_equal(pickle.loads(pickle.dumps(lw.fuse(np.negative)))(X), -X)
    assert np.array_equal(Filter().apply(X), X * 3) and "multiply" in Filter().apply.explain(X)


def test_the_region_of_an_empty_result_holds_the_other_results():
    plan, out = lw.plan(lw.fuse(lambda x: (x[:0], -x)), lw.TensorSpec.of(X)), (X[:0].copy(), X * 0)
    plan.run(X, out=out, region=plan.regions(2)[0])
    assert np.array_equal(out[1], -X)


def test_a_plan_freezes_one_trace_and_pickles():
    offsets = np.arange(40.0, dtype=np.float32)
    fused = lw.fuse(lambda x, gain: (lw.max_pool(x * gain + offsets, 2), x[..., ::2].astype("i1")))
    expected, plan = fused(X, 0.5), lw.plan(fused, lw.TensorSpec.of(X), gain=0.5)
    offsets += 1
    for each in (plan, pickle.loads(pickle.dumps(plan))):
        assert [y.shape for y in each.outputs] == [(3, 20), (6, 20)]
        assert all(map(np.array_equal, each.run(X), expected))
    status = lw.validate(lw.fuse(lambda x: np.sort(x)), lw.TensorSpec.of(X))
    assert not status and "sort" in status.message
    assert "fuse" not in {kernel.op for kernel in lw.kernels()}
