"""Poolings that take a special route: mirrored axes, short planes, real powers and estimates."""

import os

import numpy as np
import pytest

import lanewise as lw
from tests.helpers import reference_quantized
from tests.helpers.checks import (
    assert_matches_reference,
    assert_same,
    assert_same_bits,
    random_array,
)
from tests.helpers.harness import TARGETS, guarded, only

pytestmark = pytest.mark.slow(but=1)


def assert_regions_agree(plan, x):
    whole = plan.run(x)
    in_regions = np.zeros_like(whole)
    for region in plan.regions(5):
        plan.run(x, out=in_regions, region=region)
    assert_same_bits(in_regions, whole)


@pytest.mark.parametrize("seed", range(int(os.environ.get("KERNEL_EXAMPLES", "30"))))
def test_reversed_axes_are_pooled_from_their_other_ends(seed):
    rng = np.random.default_rng(seed)
    shape = [(9, 14, 70, 1), (2, 9, 40, 3), (2, 9, 11, 67), (40, 6, 7, 1)][seed % 4]
    op = ["max_pool", "avg_pool", "avg_pool"][seed % 3]
    size = int(rng.choice([2, 3, 6]))
    keywords = {
        "axes": (1, 2),
        "size": size,
        "stride": int(rng.choice([1, 2, 5])),
        "padding": [rng.integers(0, size, 2).tolist() for _ in range(2)],
        "ceil_mode": [False, True, "keep"][rng.integers(3)],
    } | ({"divisor": str(rng.choice(["valid", "padded", "size"]))} if op == "avg_pool" else {})
    axes, out_axes = (tuple(np.flatnonzero(rng.random(3) < odds)) for odds in (0.6, 0.2))
    dense = random_array(rng, shape, "int16")
    expected = getattr(lw, op)(np.flip(dense, axes).copy(), **keywords)
    for at_end in (False, True):
        x = np.flip(guarded(dense, at_end), axes)
        out = np.flip(guarded(np.zeros_like(expected), at_end), out_axes)
        assert_same_bits(getattr(lw, op)(x, **keywords, out=out), expected)
    assert_regions_agree(lw.plan(op, lw.TensorSpec.of(x), **keywords), x)


def test_an_upside_down_image_is_not_copied():
    plan = lw.plan("max_pool", lw.TensorSpec.of(np.ones((50, 60), "f4")[::-1]), size=3)
    (step,) = plan._executable.bind(plan._outputs).program.steps
    assert step.launch.recipe.generator.endswith("pool_rows")


@pytest.mark.parametrize(
    ("length", "pitch", "dtype", "kernel"),
    [
        (3, 3, "uint8", "pool_rows"),
        (3, 4, "float32", "pool_rows"),
        (2, 2, "int16", "pool_pairs"),
        (7, 7, "uint8", "pool_columns"),
        (13, 14, "int8", "pool_columns"),
    ],
)
def test_a_short_axis_is_pooled_by_vectors_of_pixels(length, pitch, dtype, kernel):
    whole = guarded(random_array(np.random.default_rng(0), (9, 131, pitch), dtype), True)
    x = whole[..., pitch - length :]
    plan = lw.plan("global_avg_pool", lw.TensorSpec.of(x), axes=2)
    assert plan.name == kernel
    assert_matches_reference("global_avg_pool", x, plan.run(x), axes=(2,))
    assert_regions_agree(plan, x)
    values, indices = lw.global_max_pool(x, axes=2, keepdims=False, return_indices=True)
    assert_same(values, x.max(2))
    assert_same(indices, x.argmax(2))


@pytest.mark.parametrize("p", [1 / 16, 0.5, 2.5, 5.99])
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_real_powers_are_accurate_at_every_magnitude(p, target):
    x = np.random.default_rng(0).integers(0, 1 << 32, 4001, np.uint32).view(np.float32)
    x[:9] = 0, 0, -0.0, np.inf, 1, np.nan, np.inf, 1e-45, 1e-45
    x[100:2000] = np.sort(x[100:2000])
    with only("pool_powers", target), np.errstate(all="ignore"):
        result = lw.lp_pool(x, 2, 1, p=p)
        powers = np.abs(x.astype(np.float64)) ** p
        expected = ((powers[:-1] + powers[1:]) ** (1 / p)).astype(np.float32)
    assert_same(np.isnan(result), np.isnan(expected))
    is_number = ~np.isnan(expected)
    np.testing.assert_array_max_ulp(result[is_number], expected[is_number], 1)


@pytest.mark.parametrize("rounding", ["half_even", "half_away"])
def test_an_estimated_quantized_mean_leaves_ties_to_the_formula(rounding):
    x = random_array(np.random.default_rng(0), (4, 4, 300), "uint8")
    window = {"size": 3, "stride": 1, "padding": 1, "axes": (0, 1), "rounding": rounding}
    for scale, out_scale in ((0.05, 0.05), (0.0235, 0.0235), (0.09, 0.02), (0.3, 0.001), (1, 7)):
        scales = {"quant": (scale, 131), "out_quant": (out_scale, 100)}
        expected = reference_quantized.pool("avg_pool", x, **window, **scales)
        assert_same(lw.avg_pool(x, **window, **scales), expected)
