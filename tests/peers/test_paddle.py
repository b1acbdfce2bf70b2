"""The same calls in Paddle give the same results, bar the differences pinned at the end."""

import math

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import lanewise as lw
from tests.helpers.checks import assert_same, random_array

SHAPES = {
    "NCL": (2, 19, 71),
    "NCHW": (2, 19, 13, 38),
    "NHWC": (2, 13, 38, 19),
    "NCDHW": (2, 5, 7, 8, 21),
    "NDHWC": (2, 7, 8, 21, 5),
}
# Size, stride and padding for three axes; lower ranks take the last entries.
WINDOWS = [
    ([2, 2, 2], [2, 2, 2], [0, 0, 0]),
    ([3, 3, 3], [2, 2, 2], [1, 1, 1]),
    ([2, 3, 5], [2, 1, 3], [0, 1, 2]),
]
DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64"]
DTYPES += ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]

each_layout = pytest.mark.parametrize("layout", SHAPES)
each_window = pytest.mark.parametrize("window", WINDOWS, ids=str)
each_ceil_mode = pytest.mark.parametrize("ceil_mode", [False, "keep"])


def sample(layout):
    return paddle.to_tensor(random_array(np.random.default_rng(0), SHAPES[layout], "float32"))


def row(*values):
    return paddle.to_tensor(np.float32(values).reshape(1, 1, 1, -1))


def peer(name, layout, *arguments, **keywords):
    if layout.endswith("C"):
        keywords["data_format"] = layout
    return getattr(F, f"{name}{len(layout) - 2}d")(*arguments, **keywords)


def last(layout, window):
    return [entries[2 - len(layout) :] for entries in window]


def assert_equal(result, expected):
    assert_same(result.numpy(), expected.numpy())


def assert_close(result, expected):
    np.testing.assert_allclose(result.numpy(), expected.numpy(), 1e-5, 1e-5, strict=True)


@each_layout
@each_window
@each_ceil_mode
def test_max_pool_agrees(layout, window, ceil_mode):
    x = sample(layout)
    size, stride, padding = last(layout, window)
    result = lw.max_pool(x, size, stride, layout=layout, padding=padding, ceil_mode=ceil_mode)
    expected = peer("max_pool", layout, x, size, stride, padding, ceil_mode=bool(ceil_mode))
    assert_equal(result, expected)


@each_layout
@each_window
@each_ceil_mode
@pytest.mark.parametrize(("divisor", "exclusive"), [("valid", True), ("padded", False)])
def test_avg_pool_agrees(layout, window, ceil_mode, divisor, exclusive):
    x = sample(layout)
    size, stride, padding = last(layout, window)
    result = lw.avg_pool(
        x, size, stride, layout=layout, padding=padding, ceil_mode=ceil_mode, divisor=divisor
    )
    expected = peer(
        "avg_pool", layout, x, size, stride, padding, ceil_mode=bool(ceil_mode), exclusive=exclusive
    )
    assert_close(result, expected)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("ours", "theirs"), [("same", "SAME"), ("valid", "VALID"), ([(0, 2), (2, 1)], [0, 2, 2, 1])]
)
def test_named_and_uneven_paddings_agree(layout, ours, theirs):
    x = sample(layout)
    keywords = dict(layout=layout, padding=ours)
    assert_equal(lw.max_pool(x, 3, 2, **keywords), peer("max_pool", layout, x, 3, 2, theirs))
    assert_close(lw.avg_pool(x, 3, 2, **keywords), peer("avg_pool", layout, x, 3, 2, theirs))


def test_a_numeric_divisor_is_divisor_override_on_whole_windows():
    x = sample("NCHW")
    result = lw.avg_pool(x, 3, 2, layout="NCHW", divisor=7)
    assert_close(result, F.avg_pool2d(x, 3, 2, divisor_override=7))


@each_layout
@pytest.mark.parametrize("bins", [[1, 1, 1], [3, 5, 7], [9, 4, 80]], ids=str)
def test_adaptive_avg_pool_agrees(layout, bins):
    x, bins = sample(layout), bins[2 - len(layout) :]
    expected = peer("adaptive_avg_pool", layout, x, bins[0] if layout == "NCL" else bins)
    assert_close(lw.adaptive_avg_pool(x, bins, layout=layout), expected)


@pytest.mark.parametrize("layout", ["NCL", "NCHW", "NCDHW"])
@pytest.mark.parametrize("bins", [1, 5, 9])
def test_adaptive_max_pool_agrees(layout, bins):
    x = sample(layout)
    expected = peer("adaptive_max_pool", layout, x, bins)
    assert_equal(lw.adaptive_max_pool(x, bins, layout=layout), expected)


@each_layout
def test_global_pools_agree(layout):
    x = sample(layout)
    axes = [axis for axis, letter in enumerate(layout) if letter not in "NC"]
    assert_equal(lw.global_max_pool(x, layout=layout), paddle.max(x, axes, keepdim=True))
    assert_close(lw.global_avg_pool(x, layout=layout), peer("adaptive_avg_pool", layout, x, 1))


@pytest.mark.parametrize("layout", ["NCL", "NCHW", "NHWC"])
@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pool_is_paddle_s_on_magnitudes(layout, p):
    x = sample(layout)
    result = lw.lp_pool(x, 3, 2, p=p, layout=layout, padding=1, ceil_mode="keep")
    assert_close(result, peer("lp_pool", layout, x.abs(), p, 3, 2, 1, ceil_mode=True))


def gradient(function, x):
    """Returns a random upstream gradient, and what autograd makes of it."""
    x = paddle.to_tensor(x.numpy(), stop_gradient=False)
    y = function(x)
    dy = paddle.to_tensor(random_array(np.random.default_rng(1), tuple(y.shape), "float32"))
    return dy, paddle.grad(y, x, dy)[0]


@pytest.mark.parametrize("layout", ["NCL", "NCHW", "NCDHW"])  # Paddle has masks for no others.
@each_window
def test_masks_unpooling_and_their_gradients(layout, window):
    x, (size, stride, padding) = sample(layout).round(), last(layout, window)

    def pool(x):
        return peer("max_pool", layout, x, size, stride, padding, return_mask=True)

    def unpool(y):
        return peer("max_unpool", layout, y, mask, size, stride, padding, output_size=x.shape)

    y, mask = lw.max_pool(
        x, size, stride, padding=padding, layout=layout, return_indices=True, index_dtype="int32"
    )
    for result, expected in zip((y, mask), pool(x), strict=True):
        assert_equal(result, expected)
    dy, expected = gradient(lambda x: pool(x)[0], x)
    assert_close(lw.max_pool_grad(dy, mask, x.shape, layout=layout), expected)
    if layout != "NCL":
        assert_equal(lw.max_unpool(dy, mask, x.shape, layout=layout), unpool(dy))
        dy, expected = gradient(unpool, y)
        assert_equal(lw.max_unpool_grad(dy, mask, layout=layout), expected)


@each_layout
@each_window
def test_the_average_gradient(layout, window):
    x, (size, stride, padding) = sample(layout), last(layout, window)
    dy, expected = gradient(lambda x: peer("avg_pool", layout, x, size, stride, padding), x)
    assert_close(
        lw.avg_pool_grad(dy, x.shape, size, stride, padding=padding, layout=layout), expected
    )


@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "NCDHW"])
def test_the_adaptive_average_gradient(layout):
    x, bins = sample(layout), [3, 5, 8][2 - len(layout) :]
    dy, expected = gradient(lambda x: peer("adaptive_avg_pool", layout, x, bins), x)
    assert_close(lw.adaptive_avg_pool_grad(dy, x.shape, layout=layout), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_concat_and_split_on_every_dtype_of_paddle(dtype):
    x = sample("NCL").abs().floor().astype(dtype)
    pieces = paddle.split(x, [3, -1, 7], axis=1)
    for result, expected in zip(lw.split(x, [3, -1, 7], axis=1), pieces, strict=True):
        assert_equal(result, expected)
    assert_equal(lw.concat(pieces[::-1], -2), paddle.concat(pieces[::-1], -2))


def test_known_difference_paddle_counts_the_leading_pad_at_both_ends():
    x = row(2, 4, 6)
    ours = lw.avg_pool(x, (1, 2), layout="NCHW", padding=[0, (0, 1)], divisor="padded")
    assert_equal(ours, row(3, 3))
    assert_equal(F.avg_pool2d(x, (1, 2), padding=[0, 0, 0, 1], exclusive=False), row(3, 6))


def test_known_difference_paddle_s_divisor_override_rescales_its_average():
    x = row(2, 4, 6)
    assert_equal(lw.avg_pool(x, (1, 2), layout="NCHW", padding=(0, 1), divisor=1), row(2, 10))
    assert_equal(F.avg_pool2d(x, (1, 2), padding=(0, 1), divisor_override=1), row(4, 10))


def test_known_difference_paddle_s_maximum_is_never_minus_infinity():
    x, lowest = row(-math.inf, 1, 2), np.finfo(np.float32).min
    ours = lw.max_pool(x, (1, 2), layout="NCHW", padding=(0, 1), ceil_mode="keep")
    assert_equal(ours, row(-math.inf, 2, -math.inf))
    assert_equal(F.max_pool2d(x, (1, 2), padding=(0, 1), ceil_mode=True), row(lowest, 2, lowest))


def test_known_difference_paddle_drops_a_leading_nan():
    x = row(math.nan, 1)
    assert_equal(lw.max_pool(x, (1, 2), layout="NCHW"), row(math.nan))
    assert_equal(F.max_pool2d(x, (1, 2)), row(1))
