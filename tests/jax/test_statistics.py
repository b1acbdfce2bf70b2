"""The derivatives of variances, medians, gaps and padding modes, against finite differences."""

import jax
import numpy as np
import pytest

import lanewise as lw
import lanewise.jax as lwj

SAME = {"size": 3, "stride": 1, "padding": "same"}
GAPS = {"nodata": -9.0, "nan_policy": "omit"}


@pytest.mark.parametrize(
    ("op", "keywords"),
    [
        ("var_pool", SAME | {"ddof": 1}),
        ("std_pool", SAME | GAPS | {"min_count": 6}),
        ("avg_pool", SAME | GAPS | {"padding_mode": ["wrap", None], "min_count": 7}),
        ("max_pool", SAME | GAPS | {"padding_mode": "reflect", "min_count": 8}),
        ("median_pool", SAME | GAPS),
        ("lp_pool", {"size": 2, "p": 3} | GAPS),
        ("adaptive_avg_pool", {"output_size": 2, "min_count": 8} | GAPS),
    ],
)
def test_the_gradient_is_the_slope_and_missing_cells_have_none(op, keywords):
    rng = np.random.default_rng(0)
    x, direction = rng.normal(size=(2, 5, 6))
    if "nodata" in keywords:
        x[:2, :2], x[3, 3] = -9, np.nan
    is_missing, function = ~(x > -9), getattr(lw, op)
    weights = rng.normal(size=function(x, **keywords).shape)
    step = np.where(is_missing, 0, 1e-6 * direction)
    slope = (weights * (function(x + step, **keywords) - function(x - step, **keywords))).sum() / 2
    with jax.enable_x64():
        loss = jax.grad(lambda x: (getattr(lwj, op)(x, **keywords) * weights).sum())
        gradient = np.asarray(jax.jit(loss)(x))
    assert (gradient[is_missing] == 0).all()
    np.testing.assert_allclose((gradient * step).sum(), slope, rtol=1e-6)


def test_a_sum_with_a_padding_mode_and_its_gradient_are_each_others_transposes():
    x, window = np.array([1, 10, 100, 1000], "f4"), SAME | {"padding_mode": "reflect"}
    pool = jax.linear_transpose(lambda dy: lwj.avg_pool_grad(dy, (4,), **window, divisor=1), x)
    spread = jax.linear_transpose(lambda x: lwj.sum_pool(x, **window), x)
    assert pool(x)[0].tolist() == [21, 111, 1110, 1200]
    assert spread(x)[0].tolist() == [11, 112, 2110, 1100]
