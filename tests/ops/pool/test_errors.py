"""Bad arguments are refused, by name, before anything is written."""

import math

import numpy as np
import pytest

import lanewise as lw
from tests.helpers.checks import assert_same

SLIDING = ["max_pool", "min_pool", "avg_pool", "sum_pool", "lp_pool"]
ADAPTIVE = ["adaptive_max_pool", "adaptive_avg_pool"]
GLOBAL = ["global_max_pool", "global_avg_pool"]
ALL = SLIDING + ADAPTIVE + GLOBAL
AVERAGES = ["avg_pool", "adaptive_avg_pool", "global_avg_pool"]
EITHER = (ValueError, TypeError)


def images(dtype="float32"):
    return np.ones((2, 3, 4, 6), dtype)


def valid_arguments(name):
    window = {"size": 2} if name in SLIDING else {"output_size": (2, 3)} if name in ADAPTIVE else {}
    return {**window, "axes": (2, 3)}


def blank_result(name, dtype="float32"):
    return np.full((2, 3, 1, 1) if name in GLOBAL else (2, 3, 2, 3), 77, dtype)


def assert_refused(name, error, match, x=None, **changes):
    """The call raises with and without `out`, and leaves `out` as it was."""
    x = images() if x is None else x
    keywords = valid_arguments(name) | changes
    with pytest.raises(error, match=match):
        getattr(lw, name)(x, **keywords)
    out = blank_result(name)
    with pytest.raises(error, match=match):
        getattr(lw, name)(x, **keywords, out=out)
    assert_same(out, blank_result(name))


@pytest.mark.parametrize("name", ALL)
def test_the_call_that_these_tests_spoil_is_valid(name):
    out = blank_result(name)
    getattr(lw, name)(images(), **valid_arguments(name), out=out)
    assert (out != 77).all()


@pytest.mark.parametrize("name", SLIDING)
@pytest.mark.parametrize("argument", ["size", "stride", "dilation"])
@pytest.mark.parametrize(
    ("value", "error"),
    [
        (0, ValueError),
        (-1, ValueError),
        ((2, 0), ValueError),
        ((2, 2, 2), ValueError),
        ((), ValueError),
        (2.0, TypeError),
        (True, TypeError),
        ((2, 1.5), TypeError),
        ("2", TypeError),
    ],
    ids=repr,
)
def test_window_arguments_must_be_positive_ints(name, argument, value, error):
    assert_refused(name, error, argument, **{argument: value})


@pytest.mark.parametrize("name", SLIDING)
@pytest.mark.parametrize(
    "padding",
    [-1, (0, -1), [(0, -1), 0], (1, 1, 1, 1), [(1, 1, 1), 0], [(1, 1)], "full", 1.0, True],
    ids=repr,
)
def test_malformed_padding_is_refused(name, padding):
    assert_refused(name, EITHER, "padding", padding=padding)


def test_a_flat_pair_is_not_one_axis_s_padding():
    assert_refused("max_pool", ValueError, "padding", size=3, axes=(3,), padding=(1, 2))


@pytest.mark.parametrize("name", SLIDING)
@pytest.mark.parametrize(
    ("changes", "match"),
    [
        ({"size": 5}, "size"),
        ({"size": 2**70}, "size"),
        ({"dilation": 4}, "size|dilation"),
        ({"dilation": 2**63}, "size|dilation"),
        ({"padding": 2}, "padding"),
        ({"padding": [(2, 0), 0], "ceil_mode": "keep"}, "padding"),
        ({"padding": [(0, 4), 0], "ceil_mode": "keep"}, "padding"),
        ({"ceil_mode": "floor"}, "ceil_mode"),
    ],
    ids=repr,
)
def test_an_impossible_geometry_is_refused(name, changes, match):
    assert_refused(name, ValueError, match, **changes)


@pytest.mark.parametrize("stride", [2**31, 2**32 + 1, 2**62, 2**63, 2**64 + 1])
def test_a_huge_stride_gives_one_window_or_an_error(stride):
    x = np.arange(8, dtype=np.float32)
    try:
        result = lw.max_pool(x, 2, stride)
    except ValueError as error:
        assert "stride" in str(error)
    else:
        assert_same(result, x[1:2])


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("axes", [(2, 4), (-5, 3), (2, 2), (3, -1), (2.0, 3), "HW"], ids=repr)
def test_bad_axes_are_refused(name, axes):
    assert_refused(name, EITHER, "axes", axes=axes)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("layout", ["CHW", "NCDHW", "", 4], ids=repr)
def test_a_layout_must_name_each_axis(name, layout):
    assert_refused(name, EITHER, "layout", axes=None, layout=layout)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("changes", [{"axes": None}, {"layout": "NCHW"}], ids=["neither", "both"])
def test_exactly_one_of_axes_and_layout_is_needed(name, changes):
    assert_refused(name, ValueError, r"(?s)axes.*layout|layout.*axes", **changes)


def test_a_photo_s_colours_are_not_pooled_by_guessing():
    with pytest.raises(ValueError, match=r"(?s)axes.*layout|layout.*axes"):
        lw.avg_pool(np.zeros((8, 8, 3), np.uint8), 2)


@pytest.mark.parametrize("name", ALL)
def test_an_empty_pooled_axis_is_refused(name):
    with pytest.raises(ValueError, match=r"\bx\b|axis|axes"):
        getattr(lw, name)(np.ones((2, 3, 0, 6), np.float32), **valid_arguments(name))


@pytest.mark.parametrize("name", ADAPTIVE)
@pytest.mark.parametrize("value", [0, -1, (2, 0), (2, 2, 2), 2.0, True, "2"], ids=repr)
def test_a_bad_output_size_is_refused(name, value):
    assert_refused(name, EITHER, "output_size", output_size=value)


@pytest.mark.parametrize("name", [name for name in ALL if name != "lp_pool"])
def test_an_unknown_nan_policy_is_refused_with_the_choices(name):
    assert_refused(name, ValueError, r"(?s)(?=.*nan_policy)(?=.*skip)(?=.*omit)", nan_policy="skip")


@pytest.mark.parametrize("name", AVERAGES)
def test_an_unknown_rounding_is_refused_with_the_choices(name):
    match = r"(?s)(?=.*rounding)(?=.*nearest)(?=.*half_even)"
    assert_refused(name, ValueError, match, rounding="nearest")


@pytest.mark.parametrize("divisor", [0, 0.0, math.nan, math.inf, "all", 1j, [2]], ids=repr)
def test_a_bad_divisor_is_refused(divisor):
    assert_refused("avg_pool", EITHER, "divisor", divisor=divisor)


@pytest.mark.parametrize("p", [0, -1, -math.inf, math.nan, "two", None, 2j], ids=repr)
def test_p_must_be_a_positive_number(p):
    assert_refused("lp_pool", EITHER, r"\bp\b", p=p)


@pytest.mark.parametrize("name", [*AVERAGES, "sum_pool"])
@pytest.mark.parametrize("dtype", ["int32", "uint8", "bool", "complex64", "no such type"])
def test_floats_are_summed_only_into_floats(name, dtype):
    assert_refused(name, TypeError, "dtype", dtype=dtype)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("dtype", ["complex64", "object", "U1", "timedelta64[s]", "f4,f4"])
def test_unsupported_dtypes_are_refused(name, dtype):
    assert_refused(name, TypeError, r"\bx\b", x=images(dtype))


def test_bools_have_no_norm():
    assert_refused("lp_pool", TypeError, "bool", x=images(bool))


@pytest.mark.parametrize("x", [None, "text", {1: 2}, 3.0, [[1.0, 2.0], [3.0]]], ids=repr)
def test_input_that_has_no_axes_to_pool_is_refused(x):
    with pytest.raises(EITHER, match=r"\bx\b"):
        lw.max_pool(x, 1)


def test_only_poolings_take_a_masked_array():
    with pytest.raises(TypeError, match="filled"):
        lw.relu(np.ma.masked_less(images(), 0))


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda out: out[:1], id="too short"),
        pytest.param(lambda out: out[None], id="extra axis"),
        pytest.param(lambda out: out.ravel(), id="flat"),
        pytest.param(lambda out: out.astype(np.float64), id="wider"),
        pytest.param(lambda out: out.astype(np.int32), id="same width"),
        pytest.param(lambda out: np.broadcast_to(out, out.shape), id="read-only"),
        pytest.param(lambda out: np.ma.masked_less(out, 0), id="masked"),
        pytest.param(lambda out: out.tolist(), id="list"),
    ],
)
def test_an_unfit_out_is_refused_untouched(name, spoil):
    out = spoil(blank_result(name))
    with pytest.raises(EITHER, match=r"\bout\b"):
        getattr(lw, name)(images(), **valid_arguments(name), out=out)
    assert (np.asarray(out) == 77).all()


@pytest.mark.parametrize("name", ADAPTIVE)
@pytest.mark.parametrize("length", [2**28, 2**32, 2**62, 2**70])
def test_too_many_bins_to_allocate_are_refused(name, length):
    with pytest.raises((MemoryError, ValueError)):
        getattr(lw, name)(images(), length, axes=(2, 3))


@pytest.mark.parametrize("name", SLIDING)
def test_a_result_too_large_to_allocate_is_refused(name):
    x = np.broadcast_to(np.float32(1), (2**30, 2**30))
    with pytest.raises((MemoryError, ValueError)):
        getattr(lw, name)(x, 2)


@pytest.mark.parametrize("padding", [2**31, 2**62, 2**64])
def test_padding_too_large_to_allocate_is_refused(padding):
    with pytest.raises((MemoryError, ValueError)):
        lw.max_pool(images(), padding + 1, 1, axes=(2, 3), padding=padding)


@pytest.mark.parametrize(
    ("argument", "good", "bad"),
    [("size", 2, 2.0), ("size", (2, 2), (2, 2.0)), ("stride", 1, True), ("padding", 0, False)],
)
def test_an_earlier_call_does_not_excuse_an_equal_value_of_the_wrong_type(argument, good, bad):
    lw.max_pool(images(), **valid_arguments("max_pool") | {argument: good})
    assert_refused("max_pool", TypeError, argument, **{argument: bad})
