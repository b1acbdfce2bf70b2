"""Faults that pooling libraries have shipped, and edge cases, with their values written out.

Most cases are one row. `assert_row_pools_to` repeats it where a kernel could treat it differently:
alone, along the innermost axis, across vector lanes, and inside 2-D and 3-D windows.
"""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from tests.helpers.checks import FLOATS, INTEGERS, NUMBERS, assert_matches_reference, assert_same

pytestmark = pytest.mark.slow(but=1)
nan, inf = math.nan, math.inf
LANES = 67  # a whole vector of any dtype, and a tail
SIGNED = [dtype for dtype in NUMBERS if dtype.kind != "u"]
HALVES = FLOATS[:2]


def each(dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=str)


def spread(row, shape, axis):
    """Repeat `row` along `axis` of a C-ordered array whose other lengths are in `shape`."""
    return np.moveaxis(np.broadcast_to(row, (*shape, len(row))), -1, axis).copy()


def assert_row_pools_to(expected, function, row, size, stride=None, *, padding=0, **keywords):
    stride = stride or size
    for shape, axis in [((), 0), ((3,), 1), ((LANES,), 0)]:
        x = spread(row, shape, axis)
        result = function(x, size, stride, axes=(axis,), padding=padding, **keywords)
        assert_same(result, spread(expected, shape, axis))


def assert_row_pools_to_in_higher_ranks(expected, function, row, size, *, padding=0, **keywords):
    """Pool equal rows together, which leaves a maximum or a mean as it is."""
    for rank in (2, 3):
        ones = (1,) * (rank - 1)
        geometry = dict(size=size, padding=(0,) * (rank - 1) + (padding,), **keywords)
        for channels in [(), (LANES,)]:
            x = spread(row, (size,) * (rank - 1) + channels, rank - 1)
            result = function(x, axes=tuple(range(rank)), **geometry)
            assert_same(result, spread(expected, ones + channels, rank - 1))


@each(FLOATS)
@pytest.mark.parametrize("function", [lw.max_pool, lw.min_pool])
@pytest.mark.parametrize("poison", [nan, -nan], ids=["nan", "-nan"])
def test_an_extreme_keeps_nan_in_any_cell_of_any_lane(dtype, function, poison):
    # Row i holds its only NaN in cell i, so each cell of each lane's window has one once.
    x = np.where(np.eye(2 * LANES, dtype=bool), poison, 1).astype(dtype)
    expected = np.where(np.eye(LANES, dtype=bool), nan, 1).repeat(2, axis=0).astype(dtype)
    assert_same(function(x, 2, axes=(1,)), expected)
    assert_same(function(x, 2, axes=(0,)), expected.T)


@each(FLOATS)
@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_maximum_keeps_nan_in_any_cell_of_a_block(dtype, rank, channels_last):
    cells = 3**rank
    planes = np.where(np.eye(cells + 1, cells, dtype=bool), nan, 1).astype(dtype)
    x = planes.reshape(-1, *[3] * rank)
    axes = tuple(range(1, rank + 1))
    if channels_last:
        x, axes = np.moveaxis(x, 0, -1).copy(), tuple(range(rank))
    expected = np.array([nan] * cells + [1], dtype)
    assert_same(lw.max_pool(x, 3, axes=axes).ravel(), expected)
    assert_same(lw.global_max_pool(x, axes=axes).ravel(), expected)
    assert_same(lw.adaptive_max_pool(x, 1, axes=axes).ravel(), expected)


@each(FLOATS)
def test_a_global_maximum_keeps_nan_anywhere_in_a_long_row(dtype):
    x = np.where(np.eye(301, 300, dtype=bool), nan, 1).astype(dtype)
    expected = np.array([nan] * 300 + [1], dtype)
    assert_same(lw.global_max_pool(x, axes=(1,), keepdims=False), expected)


@each(NUMBERS)
@pytest.mark.parametrize(("function", "end"), [(lw.max_pool, 0), (lw.min_pool, 1)])
def test_neither_a_starting_value_nor_padding_wins_an_extreme(dtype, function, end):
    if dtype in FLOATS:
        largest = float(ml_dtypes.finfo(dtype).max)
        values = [(-inf, inf)[end], (-largest, largest)[end]]
    else:
        values = [(np.iinfo(dtype).min, np.iinfo(dtype).max)[end]]
    for value in values:
        row = np.full(2 * LANES, value, dtype)
        assert_row_pools_to(row[: LANES + 1], function, row, 2, padding=1)


def test_a_float64_maximum_may_lie_below_the_float32_range():
    row = np.array([-1e300, -1e300])
    assert_row_pools_to(row[:1], lw.max_pool, row, 2)
    assert_row_pools_to_in_higher_ranks(row[:1], lw.max_pool, row, 2)
    assert_same(lw.global_max_pool(row), row[:1])
    assert_same(lw.adaptive_max_pool(row, 1), row[:1])


@each(NUMBERS)
def test_ceil_mode_drops_a_window_of_padding(dtype):
    row = np.array([1, 2, 3], dtype)
    mean = 2.5 if dtype in FLOATS else 2
    keywords = dict(padding=1, ceil_mode=True)
    assert_row_pools_to(np.array([1, 3], dtype), lw.max_pool, row, 2, **keywords)
    assert_row_pools_to(np.array([1, mean], dtype), lw.avg_pool, row, 2, **keywords)


@each(NUMBERS)
@pytest.mark.parametrize("divisor", ["valid", "padded"])
def test_ceil_overhang_is_not_counted(dtype, divisor):
    row, expected = np.array([2, 4, 6], dtype), np.array([3, 6], dtype)
    assert_row_pools_to(expected, lw.avg_pool, row, 2, ceil_mode=True, divisor=divisor)


@each(SIGNED)
def test_an_edge_block_is_not_filled_with_zeros(dtype):
    row, expected = np.array([-2, -4, -6], dtype), np.array([-2, -6], dtype)
    assert_row_pools_to(expected, lw.max_pool, row, 2, ceil_mode=True)
    assert_row_pools_to(-expected, lw.min_pool, -row, 2, ceil_mode=True)


@each(["float32", "int8"])
@pytest.mark.parametrize(
    ("function", "row", "keywords", "expected"),
    [
        (lw.max_pool, [1, 2, 3], {"padding": 1}, [1, 3]),
        (lw.avg_pool, [1, 2, 4], {"padding": 1}, [1, 3]),
        (lw.avg_pool, [2, 4, 6], {"divisor": "padded"}, [3, 6]),
        (lw.avg_pool, [2, 4, 6], {"divisor": "size"}, [3, 3]),
        (lw.max_pool, [-2, -4, -6], {}, [-2, -6]),
    ],
)
def test_ceil_mode_edges_hold_in_higher_ranks(dtype, function, row, keywords, expected):
    row, expected = np.array(row, dtype), np.array(expected, dtype)
    assert_row_pools_to_in_higher_ranks(expected, function, row, 2, ceil_mode=True, **keywords)


@pytest.mark.parametrize(
    ("function", "dtype", "row", "expected"),
    [
        (lw.max_pool, "float32", [1, 2, 3], [1, 3, -inf]),
        (lw.min_pool, "float32", [1, 2, 3], [1, 2, inf]),
        (lw.max_pool, "int8", [1, 2, 3], [1, 3, -128]),
        (lw.min_pool, "uint16", [1, 2, 3], [1, 2, 65535]),
        (lw.max_pool, "bool", [1, 1, 1], [1, 1, 0]),
        (lw.min_pool, "bool", [0, 0, 0], [0, 0, 1]),
        (lw.avg_pool, "float32", [1, 2, 3], [1, 2.5, 0]),
        (lw.avg_pool, "int32", [1, 2, 4], [1, 3, 0]),
        (lw.sum_pool, "float32", [1, 2, 3], [1, 5, 0]),
        (lw.lp_pool, "float32", [0, 0, 0], [0, 0, 0]),
    ],
)
def test_a_kept_empty_window_is_the_identity(function, dtype, row, expected):
    row, expected = np.array(row, dtype), np.array(expected, dtype)
    assert_row_pools_to(expected, function, row, 2, padding=1, ceil_mode="keep")


@pytest.mark.parametrize(
    "function", [lw.max_pool, lw.min_pool, lw.avg_pool, lw.sum_pool, lw.lp_pool]
)
@pytest.mark.parametrize("shape", [(1,), (1, 4), (4, 1), (4, 1, 4)])
def test_a_window_that_dilation_leaves_empty_is_refused(function, shape):
    x = np.full(shape, 5, np.float32)
    with pytest.raises(ValueError, match=r"padding|dilation"):
        function(x, 2, 1, axes=tuple(range(x.ndim)), padding=1, dilation=2)


@pytest.mark.parametrize(
    ("padding", "expected"),
    [
        ("valid", [3, 6, 12]),
        ("same", [3, 6, 12, 8]),
        ("same_lower", [1, 3, 6, 12]),
        ("causal", [1, 3, 6, 12]),
    ],
)
def test_named_paddings_put_the_odd_cell_on_their_own_side(padding, expected):
    row = np.array([1, 2, 4, 8], np.float32)
    assert_row_pools_to(np.array(expected, np.float32), lw.sum_pool, row, 2, 1, padding=padding)


@each(HALVES)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((4096,), (0,)), ((4096, 19), (0,)), ((2, 64, 64), (1, 2)), ((16, 16, 16, 19), (0, 1, 2))],
)
def test_half_precision_sums_do_not_stall(dtype, shape, axes):
    x = np.ones(shape, dtype)
    size = [shape[axis] for axis in axes]
    one = np.ones([1 if axis in axes else n for axis, n in enumerate(shape)], dtype)
    assert_same(lw.avg_pool(x, size, axes=axes), one)
    assert_same(lw.global_avg_pool(x, axes=axes), one)
    assert_same(lw.adaptive_avg_pool(x, 1, axes=axes), one)
    assert_same(lw.sum_pool(x, size, axes=axes), np.full_like(one, 4096))


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((2, 20, 7, 7), "NCHW"),
        ((1, 3, 40, 41), "NCHW"),
        ((2, 7, 7, 20), "NHWC"),
        ((400, 401), "HW"),
    ],
)
def test_a_global_float32_average_survives_sums_beyond_float32(shape, layout):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    before = lw.global_avg_pool(x, layout=layout)
    plane = tuple(slice(None) if letter in "HW" else slice(1) for letter in layout)
    x[plane] = before[plane] = 3e38
    assert_same(lw.global_avg_pool(x, layout=layout), before)


def test_a_float16_average_survives_a_sum_beyond_float16():
    row = np.full(2 * LANES, 65504, np.float16)
    assert_row_pools_to(row[:LANES], lw.avg_pool, row, 2)


@each(["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "layout"),
    [((1, 2, 1024, 1024), "NCHW"), ((1, 1024, 1024, 3), "NHWC"), ((1 << 18, 17), "WC")],
)
def test_a_long_average_does_not_drift(dtype, shape, layout):
    x = np.full(shape, 0.1, dtype)
    tenth = x.flat[0]
    size = [n for n, letter in zip(shape, layout, strict=True) if letter not in "NC"]
    assert abs(lw.global_avg_pool(x, layout=layout) - tenth).max() <= 2 * np.spacing(tenth)
    assert abs(lw.avg_pool(x, size, layout=layout) - tenth).max() <= 16 * np.spacing(tenth)
    assert abs(lw.adaptive_avg_pool(x, 2, layout=layout) - tenth).max() <= 16 * np.spacing(tenth)


@each(FLOATS)
@pytest.mark.parametrize("size", [5, 33])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_outlier_affects_only_its_own_windows(dtype, size, axis):
    n = 2 * LANES
    starts, cells = np.ogrid[: n - size + 1, :n]
    hit = (starts <= cells) & (cells < starts + size)
    hit = hit.T if axis else hit
    for outlier in (min(1e9, float(ml_dtypes.finfo(dtype).max)), nan, inf):
        x = np.where(np.eye(n, dtype=bool), outlier, 1).astype(dtype)
        result = lw.avg_pool(x, size, 1, axes=(axis,))
        np.testing.assert_array_equal(result.astype(np.float64) != 1, hit)


@pytest.mark.parametrize(("shape", "axes"), [((3, 24, 41), (1, 2)), ((24, 41, 19), (0, 1))])
@pytest.mark.parametrize("outlier", [1e9, nan])
def test_an_outlier_affects_only_its_own_blocks(shape, axes, outlier):
    x = np.ones(shape, np.float32)
    np.moveaxis(x, axes, (0, 1))[7, 9, 1] = outlier
    result = np.moveaxis(lw.avg_pool(x, 5, 1, axes=axes), axes, (0, 1))
    hit = np.zeros(result.shape, bool)
    hit[3:8, 5:10, 1] = True
    np.testing.assert_array_equal(result != 1, hit)


@each(FLOATS)
@pytest.mark.parametrize(
    ("function", "keywords", "expected"),
    [
        (lw.max_pool, {}, [-2, -4, nan, 3]),
        (lw.min_pool, {}, [-2, -4, nan, 1]),
        (lw.sum_pool, {}, [-2, -4, nan, 4]),
        (lw.avg_pool, {}, [-2, -4, nan, 2]),
        (lw.avg_pool, {"divisor": "padded"}, [-1, -2, nan, 2]),
    ],
)
def test_omit_leaves_nan_out_unless_nothing_else_is_there(dtype, function, keywords, expected):
    row = np.tile(np.array([nan, -2, -4, nan, nan, nan, 1, 3], dtype), 17)
    expected = np.tile(np.array(expected, dtype), 17)
    assert_row_pools_to(expected, function, row, 2, nan_policy="omit", **keywords)


@pytest.mark.parametrize(("function", "value"), [(lw.max_pool, -inf), (lw.min_pool, inf)])
def test_omit_tells_an_infinity_from_a_window_of_nan(function, value):
    row = np.tile(np.float32([nan, value, value, nan, nan, nan]), 17)
    expected = np.tile(np.float32([value, value, nan]), 17)
    assert_row_pools_to(expected, function, row, 2, nan_policy="omit")


@each(INTEGERS)
def test_integer_means_round_half_to_even(dtype):
    row, expected = np.array([0, 1, 1, 2, 2, 3], dtype), np.array([0, 2, 2], dtype)
    assert_row_pools_to(np.tile(expected, 23), lw.avg_pool, np.tile(row, 23), 2)
    assert_same(lw.adaptive_avg_pool(row, 3), expected)
    assert_same(lw.global_avg_pool(row.reshape(3, 2), axes=(1,), keepdims=False), expected)


def test_integer_means_round_once_in_higher_ranks():
    row, expected = np.uint8([0, 1, 1, 2, 2, 3] * 23), np.uint8([0, 2, 2] * 23)
    assert_row_pools_to_in_higher_ranks(expected, lw.avg_pool, row, 2)
    # Rounding the row means 0.5 and 1 first would give 0.
    assert_same(lw.avg_pool(np.uint8([[0, 1], [1, 1]]), 2), np.uint8([[1]]))


@each(["int8", "int64"])
@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("half_even", [-2, -2, 0, 0, 2, 2]),
        ("half_away", [-3, -2, -1, 1, 2, 3]),
        ("trunc", [-2, -1, 0, 0, 1, 2]),
    ],
)
def test_each_rounding_treats_both_signs_alike(dtype, rounding, expected):
    row = np.array([-3, -2, -2, -1, -1, 0, 0, 1, 1, 2, 2, 3] * 12, dtype)
    assert_row_pools_to(np.array(expected * 12, dtype), lw.avg_pool, row, 2, rounding=rounding)


@pytest.mark.parametrize("size", [3, 6, 7, 10, 49])
def test_every_uint8_sum_is_divided_exactly(size):
    totals = np.arange(255 * size + 1)
    x = ((totals[:, None] + np.arange(size)) // size).astype(np.uint8)
    expected = np.uint8([round(Fraction(total, size)) for total in totals.tolist()])
    assert_same(lw.avg_pool(x, size, axes=(1,)).ravel(), expected)


@each(INTEGERS)
def test_integer_means_do_not_overflow(dtype):
    info = np.iinfo(dtype)
    ends = np.array([info.min, info.max, info.max - 1] * 23, dtype)
    assert_row_pools_to(ends, lw.avg_pool, ends.repeat(2), 2)
    long_rows = ends[:3, None].repeat(70_000, axis=1)
    assert_same(lw.global_avg_pool(long_rows, axes=(1,), keepdims=False), ends[:3])


@pytest.mark.parametrize(
    ("function", "row", "keywords", "expected"),
    [
        (lw.sum_pool, np.uint8([255, 255]), {}, np.uint64([510])),
        (lw.sum_pool, np.int8([-128, -128]), {}, np.int64([-256])),
        (lw.sum_pool, np.uint8([255, 3]), {"dtype": "uint8"}, np.uint8([2])),
        (lw.sum_pool, np.int64([2**63 - 1, 1]), {}, np.int64([-(2**63)])),
        (lw.avg_pool, np.int8([100, 100, -100, -100]), {"divisor": 1}, np.int8([127, -128])),
        (lw.avg_pool, np.int16([-5, -5, 900, 900]), {"dtype": "uint8"}, np.uint8([0, 255])),
        (lw.avg_pool, np.uint8([1, 2]), {"dtype": "float32"}, np.float32([1.5])),
    ],
)
def test_integer_sums_wrap_and_averages_saturate(function, row, keywords, expected):
    assert_same(function(row, 2, **keywords), expected)


@pytest.mark.parametrize(
    ("dtype", "base"),
    [("uint64", 2**53), ("uint64", 2**63 - 2), ("int64", -(2**62)), ("uint32", 2**31 - 2)],
)
def test_large_labels_stay_exact(dtype, base):
    row = np.array([base + step for step in (0, 1, 3, 1, 1, 2)] * 23, dtype)
    highest = np.array([base + step for step in (1, 3, 2)] * 23, dtype)
    lowest = np.array([base + step for step in (0, 1, 1)] * 23, dtype)
    assert_row_pools_to(highest, lw.max_pool, row, 2)
    assert_row_pools_to(lowest, lw.min_pool, row, 2)
    assert_same(lw.adaptive_max_pool(row, len(highest)), highest)
    assert_same(lw.global_max_pool(row), highest[1:2])


@pytest.mark.parametrize("size", [2, 6])
def test_means_of_long_integers_round_exactly_at_any_magnitude(size):
    bits = np.repeat(np.arange(40, 63), 64 * size)  # Stretches on both sides of a total of 2^50.
    x = np.random.default_rng(0).integers(-(1 << bits), 1 << bits)
    totals = x.astype(object).reshape(-1, size).sum(1)
    assert lw.avg_pool(x, size).tolist() == [round(Fraction(total, size)) for total in totals]


@each(FLOATS)
def test_subnormals_are_not_flushed(dtype):
    tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    row = (np.array([1, 3] * LANES) * tiny).astype(dtype)
    assert_row_pools_to(np.full(LANES, 3 * tiny).astype(dtype), lw.max_pool, row, 2)
    assert_row_pools_to(np.full(LANES, 2 * tiny).astype(dtype), lw.avg_pool, row, 2)


@each(FLOATS)
@pytest.mark.parametrize("p", [2, 20])
def test_a_norm_neither_overflows_nor_underflows_in_its_powers(dtype, p):
    info = ml_dtypes.finfo(dtype)
    scales = [float(info.max) / 8, float(info.smallest_normal), 1, 0]
    x = np.outer(scales * 17, [3, -4]).ravel().astype(dtype)
    assert_matches_reference("lp_pool", x, lw.lp_pool(x, 2, p=p), size=2, axes=(0,), p=p)


def test_adaptive_bins_are_found_in_integer_arithmetic():
    for n in range(1, 50):
        x = np.arange(n, dtype=np.int32)
        for m in (1, 2, 3, 7, 11, 49, 61):
            last = np.int32([-(-(i + 1) * n // m) - 1 for i in range(m)])
            first = np.int32([i * n // m for i in range(m)])
            assert_same(lw.adaptive_max_pool(x, m), last)
            assert_same(lw.adaptive_max_pool(-x, m), -first)


@each(NUMBERS)
def test_an_empty_batch_is_pooled_but_an_empty_plane_is_refused(dtype):
    result = lw.max_pool(np.empty((0, 1, 2, 2), dtype), 2, layout="NCHW")
    assert_same(result, np.empty((0, 1, 1, 1), dtype))
    with pytest.raises(ValueError):
        lw.max_pool(np.empty((1, 1, 2, 0), dtype), 2, 1, padding=1, layout="NCHW")
