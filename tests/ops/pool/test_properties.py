"""The public pooling functions against the reference, over generated arguments."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given, settings, strategies as st

import lanewise as lw
from tests.helpers import reference
from tests.helpers.checks import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    assert_matches_reference,
    assert_same,
    in_memory_order,
    random_array,
)

pytestmark = pytest.mark.slow(but=1)
# Nearly every example compiles a kernel, so the example counts set this module's running time.
ORDERED = [*NUMBERS, np.dtype(bool)]
NAMED_PADDINGS = ["valid", "same", "same_lower", "causal"]
CEIL_MODES = [False, True, "keep"]
ROUNDINGS = ["half_even", "half_away", "trunc"]

nan_policies = st.sampled_from(["propagate", "omit"])
divisors = st.sampled_from(["valid", "padded", "size"]) | st.sampled_from([1, 2, 7, -4, 6.0, 2.5])


@st.composite
def shapes_and_axes(draw):
    """Up to four pooled axes among up to two others, one of them long enough to fill vectors."""
    pooled = draw(st.sampled_from([2, 1, 3, 4]))
    ndim = pooled + draw(st.integers(0, 2))
    axes = draw(st.permutations(range(ndim)))[:pooled]
    longest = {1: 12, 2: 9, 3: 5, 4: 3}[pooled]
    shape = [draw(st.integers(1, longest if axis in axes else 3)) for axis in range(ndim)]
    shape[draw(st.integers(0, ndim - 1))] = draw(st.sampled_from([37, 8, 16, 19, 64, 67]))
    return shape, tuple(axis - ndim * draw(st.booleans()) for axis in axes)


@st.composite
def arrays(draw, shape, dtypes):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    x = random_array(rng, shape, draw(st.sampled_from(dtypes)), special=draw(st.booleans()))
    return in_memory_order(x, draw(st.permutations(range(len(shape)))))


def one_or_each(values, count):
    return st.tuples(*[values] * count) | values


@st.composite
def sliding_calls(draw, dtypes):
    """An array and a geometry that is valid for it."""
    shape, axes = draw(shapes_and_axes())
    count = len(axes)
    sizes = st.sampled_from([2, 3, 1, 4, 5, 9][: {1: 6, 2: 5}.get(count, 3)])
    size = draw(one_or_each(sizes, count))
    stride = draw(one_or_each(st.integers(1, 4), count) | st.none())
    dilation = draw(st.just(1) | one_or_each(st.integers(1, 3), count))
    ceil_mode = draw(st.sampled_from(CEIL_MODES))
    each = zip(reference.per_axis(size, count), reference.per_axis(dilation, count), strict=True)
    spans = [d * (k - 1) + 1 for k, d in each]
    pads = [st.integers(0, span - 1) for span in spans]
    padding = draw(
        st.tuples(*(st.tuples(pad, pad) | pad for pad in pads)).map(list)
        | st.integers(0, min(spans) - 1)
        | st.sampled_from(NAMED_PADDINGS)
    )
    geometry = dict(size=size, stride=stride, padding=padding, dilation=dilation)
    geometry.update(axes=axes, ceil_mode=ceil_mode)
    if not fits(shape, geometry):
        for axis, span in zip(axes, spans, strict=True):
            shape[axis] = max(shape[axis], span)
    assume(math.prod(shape) <= 10_000 and fits(shape, geometry))
    return draw(arrays(shape, dtypes)), geometry


@st.composite
def adaptive_calls(draw, dtypes):
    shape, axes = draw(shapes_and_axes())
    bins = st.integers(1, 13 if len(axes) < 3 else 4)
    output_size = draw(st.tuples(*[bins | st.none()] * len(axes)) | bins)
    return draw(arrays(shape, dtypes)), dict(output_size=output_size, axes=axes)


@st.composite
def global_calls(draw, dtypes):
    shape, axes = draw(shapes_and_axes())
    return draw(arrays(shape, dtypes)), dict(axes=axes, keepdims=draw(st.booleans()))


def result_dtypes(x):
    return st.none() | st.sampled_from(FLOATS if x.dtype in FLOATS else NUMBERS)


def fits(shape, geometry):
    try:
        reference.sliding_windows(shape, **geometry)
    except ValueError:
        return False
    return True


def check(name, x, **keywords):
    before = x.tobytes()
    result = getattr(lw, name)(x, **keywords)
    assert x.tobytes() == before
    assert_matches_reference(name, x, result, **keywords)


@pytest.mark.slow
@settings(max_examples=70)
@given(st.sampled_from(["max_pool", "min_pool"]), sliding_calls(ORDERED), nan_policies)
def test_extremes_match_the_reference(name, call, nan_policy):
    x, geometry = call
    check(name, x, **geometry, nan_policy=nan_policy)


@pytest.mark.slow
@settings(max_examples=50)
@given(sliding_calls(FLOATS), nan_policies, divisors, st.data())
def test_float_averages_match_the_reference(call, nan_policy, divisor, data):
    x, geometry = call
    dtype = data.draw(result_dtypes(x))
    check("avg_pool", x, **geometry, nan_policy=nan_policy, divisor=divisor, dtype=dtype)


@pytest.mark.slow
@settings(max_examples=50)
@given(sliding_calls(INTEGERS), st.sampled_from(ROUNDINGS), divisors, st.data())
def test_integer_averages_match_the_reference(call, rounding, divisor, data):
    x, geometry = call
    dtype = data.draw(result_dtypes(x))
    check("avg_pool", x, **geometry, rounding=rounding, divisor=divisor, dtype=dtype)


@pytest.mark.slow
@settings(max_examples=40)
@given(sliding_calls(NUMBERS), nan_policies, st.data())
def test_sums_match_the_reference(call, nan_policy, data):
    x, geometry = call
    check("sum_pool", x, **geometry, nan_policy=nan_policy, dtype=data.draw(result_dtypes(x)))


@pytest.mark.slow
@settings(max_examples=35)
@given(sliding_calls(FLOATS * 2 + INTEGERS), st.sampled_from([2, 1, 3, 0.5, 1.5, 20, math.inf]))
def test_norms_match_the_reference(call, p):
    x, geometry = call
    check("lp_pool", x, **geometry, p=p)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "calls"), [("adaptive", adaptive_calls), ("global", global_calls)]
)
class TestBins:
    @settings(max_examples=20)
    @given(nan_policy=nan_policies, data=st.data())
    def test_maxima_match_the_reference(self, family, calls, nan_policy, data):
        x, keywords = data.draw(calls(ORDERED))
        check(f"{family}_max_pool", x, **keywords, nan_policy=nan_policy)

    @settings(max_examples=25)
    @given(nan_policy=nan_policies, rounding=st.sampled_from(ROUNDINGS), data=st.data())
    def test_averages_match_the_reference(self, family, calls, nan_policy, rounding, data):
        x, keywords = data.draw(calls(FLOATS * 2 + INTEGERS))
        keywords.update(nan_policy=nan_policy, rounding=rounding, dtype=data.draw(result_dtypes(x)))
        check(f"{family}_avg_pool", x, **keywords)


@pytest.mark.slow(but=8)
@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
@pytest.mark.parametrize(("layout", "shape"), [("CHW", (3, 7, 139)), ("HWC", (7, 9, 67))])
@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("max_pool", dict(size=3, stride=2, padding=1)),
        ("min_pool", dict(size=3, stride=1, nan_policy="omit")),
        ("avg_pool", dict(size=3, stride=2, padding=1)),
        ("sum_pool", dict(size=2, ceil_mode=True)),
        ("lp_pool", dict(size=2)),
        ("adaptive_max_pool", dict(output_size=(3, 20))),
        ("adaptive_avg_pool", dict(output_size=(3, 20))),
        ("global_max_pool", {}),
        ("global_avg_pool", {}),
    ],
)
def test_every_function_takes_every_dtype_in_both_layouts(name, keywords, layout, shape, dtype):
    x = random_array(np.random.default_rng(0), shape, dtype, special="size" in keywords)
    check(name, x, layout=layout, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize("ceil_mode", CEIL_MODES)
@pytest.mark.parametrize(
    ("name", "options"), [("max_pool", {}), ("avg_pool", {"divisor": "padded"})]
)
def test_every_small_geometry_is_pooled_or_refused_as_the_reference_does(name, options, ceil_mode):
    paddings = [[pair] for pair in itertools.product(range(4), repeat=2)] + NAMED_PADDINGS
    row = np.array([-3, -17, -5, -2, -29, -11], np.float32)
    for n, size, stride, dilation, padding in itertools.product(
        (1, 2, 3, 5, 6), (1, 2, 3), (1, 2, 3), (1, 2), paddings
    ):
        geometry = dict(size=size, stride=stride, padding=padding, dilation=dilation)
        geometry.update(axes=(0,), ceil_mode=ceil_mode)
        if fits((n,), geometry):
            check(name, row[:n], **geometry, **options)
        else:
            with pytest.raises(ValueError):
                getattr(lw, name)(row[:n], **geometry, **options)


@pytest.mark.slow
@settings(max_examples=10)
@given(st.sampled_from(["max_pool", "avg_pool", "sum_pool"]), sliding_calls(INTEGERS), st.data())
def test_integer_results_do_not_depend_on_memory_order(name, call, data):
    x, geometry = call
    other = in_memory_order(x, data.draw(st.permutations(range(x.ndim))))
    assert_same(getattr(lw, name)(other, **geometry), getattr(lw, name)(x, **geometry))


@pytest.mark.parametrize(
    ("layout", "axes"),
    [
        ("NCW", (2,)),
        ("NLC", (1,)),
        ("HW", (0, 1)),
        ("HWC", (0, 1)),
        ("CHW", (1, 2)),
        ("NCHW", (2, 3)),
        ("NHWC", (1, 2)),
        ("HCWN", (0, 2)),
        ("NDHWC", (1, 2, 3)),
    ],
)
def test_layout_pools_every_letter_but_n_and_c(layout, axes):
    x = random_array(np.random.default_rng(0), (4, 5, 6, 7, 3)[: len(layout)], "float32")
    assert_same(lw.max_pool(x, 2, layout=layout), reference.pool("max", x, 2, axes=axes))
    assert_same(lw.global_max_pool(x, layout=layout), x.max(axis=axes, keepdims=True))


@pytest.mark.parametrize(("shape", "size"), [((9,), 2), ((6, 9), 2), ((4, 6, 9), (1, 2, 2))])
def test_all_axes_are_pooled_when_that_is_unambiguous(shape, size):
    x = random_array(np.random.default_rng(0), shape, "float32")
    assert_same(lw.max_pool(x, size), reference.pool("max", x, size, axes=range(x.ndim)))


def test_a_flat_padding_is_one_int_per_axis():
    x = np.ones((4, 4), np.float32)
    assert lw.max_pool(x, 3, 1, padding=(1, 2)).shape == (4, 6)
    assert lw.max_pool(x, 3, 1, axes=(1, 0), padding=(1, 2)).shape == (6, 4)
    assert lw.max_pool(x, 3, 1, axes=(1,), padding=[(1, 2)]).shape == (4, 5)
