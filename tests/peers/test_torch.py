"""The same calls in PyTorch give the same results."""

import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import lanewise as lw
from tests.helpers.checks import random_array

SHAPES = {1: (2, 19, 71), 2: (2, 19, 13, 38), 3: (2, 5, 7, 8, 21)}
LAYOUTS = {1: "NCW", 2: "NCHW", 3: "NCDHW"}
# Size, stride and padding for three axes; lower ranks take the last entries.
WINDOWS = [
    ((2, 2, 2), (2, 2, 2), (0, 0, 0)),
    ((3, 3, 3), (2, 2, 2), (1, 1, 1)),
    ((2, 2, 2), (2, 2, 2), (1, 1, 1)),
    ((1, 3, 5), (2, 1, 3), (0, 1, 2)),
]

each_rank = pytest.mark.parametrize("rank", SHAPES)
each_window = pytest.mark.parametrize("window", WINDOWS, ids=str)
each_ceil_mode = pytest.mark.parametrize("ceil_mode", [False, True])
each_order = pytest.mark.parametrize("channels_last", [False, True])


def sample(rank, channels_last=False, dtype="float32", special=False):
    x = torch.from_numpy(random_array(np.random.default_rng(rank), SHAPES[rank], dtype, special))
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x


def peer(name, rank):
    return getattr(F, f"{name}{rank}d")


def last(rank, window):
    return [entries[-rank:] for entries in window]


def assert_equal(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def assert_close(result, expected):
    torch.testing.assert_close(result, expected, rtol=1e-5, atol=1e-5, equal_nan=True)


@each_rank
@each_window
@each_ceil_mode
@each_order
def test_max_pool_agrees(rank, window, ceil_mode, channels_last):
    x = sample(rank, channels_last, special=True)
    size, stride, padding = last(rank, window)
    keywords = dict(padding=padding, ceil_mode=ceil_mode)
    result = lw.max_pool(x, size, stride, layout=LAYOUTS[rank], **keywords)
    assert_equal(result, peer("max_pool", rank)(x, size, stride, **keywords))


@each_rank
@each_ceil_mode
def test_dilated_max_and_min_pool_agree(rank, ceil_mode):
    x = sample(rank, special=True)
    keywords = dict(padding=1, dilation=(1, 3, 2)[-rank:], ceil_mode=ceil_mode)
    theirs = peer("max_pool", rank)
    assert_equal(
        lw.max_pool(x, 3, 2, layout=LAYOUTS[rank], **keywords), theirs(x, 3, 2, **keywords)
    )
    assert_equal(
        lw.min_pool(x, 3, 2, layout=LAYOUTS[rank], **keywords), -theirs(-x, 3, 2, **keywords)
    )


@each_rank
@each_window
@each_ceil_mode
@each_order
@pytest.mark.parametrize(("divisor", "count_include_pad"), [("padded", True), ("valid", False)])
def test_avg_pool_agrees(rank, window, ceil_mode, channels_last, divisor, count_include_pad):
    x = sample(rank, channels_last, special=True)
    size, stride, padding = last(rank, window)
    keywords = dict(padding=padding, ceil_mode=ceil_mode)
    result = lw.avg_pool(x, size, stride, layout=LAYOUTS[rank], divisor=divisor, **keywords)
    theirs = peer("avg_pool", rank)
    assert_close(result, theirs(x, size, stride, count_include_pad=count_include_pad, **keywords))


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("divisor", [1, 7, -3])
def test_a_numeric_divisor_is_divisor_override(rank, divisor):
    x = sample(rank, dtype="float64")
    keywords = dict(padding=1, ceil_mode=True)
    expected = peer("avg_pool", rank)(x, 3, 2, divisor_override=divisor, **keywords)
    assert_close(lw.avg_pool(x, 3, 2, layout=LAYOUTS[rank], divisor=divisor, **keywords), expected)
    assert_close(lw.sum_pool(x, 3, 2, layout=LAYOUTS[rank], **keywords), expected * divisor)


def test_truncation_is_torch_s_integer_average():
    x = sample(2, dtype="int32").long()
    result = lw.avg_pool(x, 3, 2, layout="NCHW", padding=1, divisor="padded", rounding="trunc")
    assert_equal(result, F.avg_pool2d(x, 3, 2, 1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_agrees(dtype):
    x = sample(2).to(dtype)
    assert_equal(lw.max_pool(x, 2, layout="NCHW"), F.max_pool2d(x, 2))
    torch.testing.assert_close(lw.avg_pool(x, 2, layout="NCHW"), F.avg_pool2d(x, 2))


@each_rank
@each_order
@pytest.mark.parametrize("bins", [(1, 1, 1), (3, 5, 7), (9, None, 80)], ids=str)
def test_adaptive_pools_agree(rank, channels_last, bins):
    x, bins, layout = sample(rank, channels_last), bins[-rank:], LAYOUTS[rank]
    maxima, means = peer("adaptive_max_pool", rank), peer("adaptive_avg_pool", rank)
    assert_equal(lw.adaptive_max_pool(x, bins, layout=layout), maxima(x, bins))
    assert_close(lw.adaptive_avg_pool(x, bins, layout=layout), means(x, bins))


@each_rank
@each_order
@pytest.mark.parametrize("keepdims", [False, True])
def test_global_pools_agree(rank, channels_last, keepdims):
    x, axes = sample(rank, channels_last), tuple(range(2, 2 + rank))
    assert_equal(lw.global_max_pool(x, axes=axes, keepdims=keepdims), x.amax(axes, keepdims))
    assert_close(lw.global_avg_pool(x, axes=axes, keepdims=keepdims), x.mean(axes, keepdims))


@each_rank
@pytest.mark.parametrize("p", [1, 2, 3, 1.5])
def test_lp_pool_is_torch_s_on_magnitudes(rank, p):
    x = sample(rank)
    expected = peer("lp_pool", rank)(x.abs(), p, 3, 2)
    assert_close(lw.lp_pool(x, 3, 2, p=p, layout=LAYOUTS[rank]), expected)


def test_the_infinity_norm_is_the_largest_magnitude():
    x = sample(2, special=True)
    assert_close(lw.lp_pool(x, 3, 2, p=math.inf, layout="NCHW"), F.max_pool2d(x.abs(), 3, 2))


def test_known_difference_torch_scales_up_a_norm_that_overhangs():
    x = torch.tensor([[[1.0, 2.0, 4.0]]])
    assert_close(F.lp_pool1d(x, 1, 2, ceil_mode=True), torch.tensor([[[3.0, 8.0]]]))
    assert_close(lw.lp_pool(x, 2, p=1, layout="NCW", ceil_mode=True), torch.tensor([[[3.0, 4.0]]]))


def gradient(function, x):
    """Returns a random upstream gradient, and what autograd makes of it."""
    x = x.detach().requires_grad_()
    y = function(x)
    dy = torch.empty_like(y).copy_(torch.randn(y.shape, generator=torch.Generator().manual_seed(0)))
    return dy, torch.autograd.grad(y, x, dy)[0]


@each_rank
@each_window
@each_order
def test_indices_and_the_max_gradient(rank, window, channels_last):
    x, layout = sample(rank, channels_last, special=True).round(), LAYOUTS[rank]
    size, stride, padding = last(rank, window)
    pool = partial(
        peer("max_pool", rank),
        kernel_size=size,
        stride=stride,
        padding=padding,
        ceil_mode=True,
        return_indices=True,
    )
    y, indices = lw.max_pool(
        x, size, stride, padding=padding, ceil_mode=True, layout=layout, return_indices=True
    )
    assert_equal((y, indices), pool(x))
    dy, expected = gradient(lambda x: pool(x)[0], x)
    assert_close(lw.max_pool_grad(dy, indices, x.shape, layout=layout), expected)


@each_rank
@each_order
def test_unpooling_and_its_gradient(rank, channels_last):
    x, layout = sample(rank, channels_last), LAYOUTS[rank]
    y, indices = peer("max_pool", rank)(x, 3, 2, 1, return_indices=True)
    unpool = partial(
        peer("max_unpool", rank),
        indices=indices,
        kernel_size=3,
        stride=2,
        padding=1,
        output_size=x.shape[2:],
    )
    assert_equal(lw.max_unpool(y, indices, x.shape, layout=layout), unpool(y))
    dy, expected = gradient(unpool, y)
    assert_equal(lw.max_unpool_grad(dy, indices, layout=layout), expected)


@each_rank
@each_window
@pytest.mark.parametrize("divisor", ["valid", "padded"])
def test_the_average_gradient(rank, window, divisor):
    x, (size, stride, padding) = sample(rank), last(rank, window)
    pool = peer("avg_pool", rank)
    dy, expected = gradient(lambda x: pool(x, size, stride, padding, True, divisor == "padded"), x)
    geometry = {"padding": padding, "ceil_mode": True, "layout": LAYOUTS[rank]}
    assert_close(lw.avg_pool_grad(dy, x.shape, size, stride, divisor=divisor, **geometry), expected)


@each_rank
@each_order
def test_adaptive_indices_and_gradient(rank, channels_last):
    x, bins, layout = sample(rank, channels_last), (3, 15, 8)[-rank:], LAYOUTS[rank]
    assert_equal(
        lw.adaptive_max_pool(x.round(), bins, layout=layout, return_indices=True),
        peer("adaptive_max_pool", rank)(x.round(), bins, return_indices=True),
    )
    dy, expected = gradient(lambda x: peer("adaptive_avg_pool", rank)(x, bins), x)
    assert_close(lw.adaptive_avg_pool_grad(dy, x.shape, layout=layout), expected)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.bfloat16, torch.int64, torch.complex64], ids=str
)
@each_order
def test_concat_and_split(dtype, channels_last):
    x = sample(2, channels_last).round().to(dtype)
    pieces = x.split([3, 0, 16], 1)
    assert_equal(lw.split(x, [3, 0, 16], axis=1), list(pieces))
    assert_equal(lw.concat(pieces[::-1], 1), torch.cat(pieces[::-1], 1))
