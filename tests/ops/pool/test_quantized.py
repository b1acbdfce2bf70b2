"""Pooling of int8 and uint8 codes with a scale and a zero point."""

import numpy as np
import pytest

import lanewise as lw
from tests.helpers import reference_quantized
from tests.helpers.checks import assert_same, random_array

pytestmark = pytest.mark.slow(but=1)
each_dtype = pytest.mark.parametrize("dtype", ["int8", "uint8"])
each_rounding = pytest.mark.parametrize("rounding", ["half_even", "half_away", "trunc"])
# The same scale, ratios that make ties, one that saturates, and ones that float32 cannot hold.
OUT_QUANTS = [None, (0.1, 0), (0.2, 7), (0.01, 100), (0.3, 1), (0.1 * (1 + 2**-40), 11)]


def check(name, x, **keywords):
    assert_same(getattr(lw, name)(x, **keywords), reference_quantized.pool(name, x, **keywords))


def every_code(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype)


@each_dtype
@each_rounding
def test_every_sum_of_three_codes_is_rounded_once(dtype, rounding):
    codes = np.sort(every_code(dtype))
    for size in (2, 3):
        x = np.repeat(codes, size)[None]
        for out_quant in OUT_QUANTS:
            check(
                "avg_pool",
                x,
                size=size,
                stride=1,
                axes=1,
                quant=(0.1, 11),
                out_quant=out_quant,
                rounding=rounding,
            )


@each_dtype
@pytest.mark.parametrize("name", ["max_pool", "min_pool"])
def test_extremes_requantize_every_code(dtype, name):
    for out_quant in OUT_QUANTS:
        check(
            name,
            np.repeat(every_code(dtype), 2),
            size=2,
            axes=0,
            quant=(0.1, 11),
            out_quant=out_quant,
        )


@pytest.mark.parametrize("divisor", ["valid", "padded", "size", 5])
@pytest.mark.parametrize("axes", [(1, 2), (2, 3)], ids=str)
def test_borders_with_every_divisor(divisor, axes):
    x = random_array(np.random.default_rng(0), (2, 6, 8, 70), "uint8")
    window = {"size": 3, "stride": 2, "padding": 1, "ceil_mode": True, "axes": axes}
    check("avg_pool", x, **window, divisor=divisor, quant=(0.5, 101), out_quant=(0.3, 90))


@pytest.mark.parametrize(
    "name", ["adaptive_avg_pool", "adaptive_max_pool", "global_avg_pool", "global_max_pool"]
)
def test_adaptive_and_global_pooling(name):
    x = random_array(np.random.default_rng(0), (19, 7, 9), "int8")
    bins = {"output_size": (3, 4)} if name.startswith("adaptive") else {}
    check(name, x, **bins, axes=(1, 2), quant=(0.5, -3), out_quant=(0.7, 5))


def test_counted_padding_is_the_zero_point():
    result = lw.avg_pool(np.uint8([[120]]), 2, 2, padding=1, divisor="padded", quant=(1.0, 100))
    assert result.tolist() == [[105]]


@pytest.mark.parametrize(("zero_point", "expected"), [(0, [0, 2, 2, 4]), (1, [1, 1, 3, 3])])
def test_means_are_rounded_before_the_zero_point_is_added(zero_point, expected):
    assert (
        lw.avg_pool(np.uint8([0, 1, 2, 3, 4]), 2, 1, quant=(1.0, zero_point)).tolist() == expected
    )


def test_a_kept_empty_window_averages_to_the_output_zero_point():
    result = lw.avg_pool(
        np.uint8([20, 30]), 1, 2, ceil_mode="keep", quant=(1.0, 10), out_quant=(2.0, 50)
    )
    assert result.tolist() == [55, 50]


def test_a_sum_past_32_bits_is_exact():
    x = np.full(17_000_000, 255, np.uint8)
    assert lw.global_avg_pool(x, quant=(1.0, 1), out_quant=(2.0, 3)).tolist() == [130]


def test_indices_come_from_the_codes_and_not_from_the_saturated_results():
    values, indices = lw.max_pool(
        np.int8([100, 101, 3, 2]), 2, return_indices=True, quant=(1.0, 0), out_quant=(0.5, 0)
    )
    assert (values.tolist(), indices.tolist()) == ([127, 6], [1, 2])
