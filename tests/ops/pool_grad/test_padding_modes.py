"""`avg_pool_grad` with a `padding_mode`, against dense matrices made by `numpy.pad`."""

import pickle

import numpy as np
import pytest

import lanewise as lw
from tests.helpers import reference_indices
from tests.helpers.checks import assert_same_bits, assert_within
from tests.helpers.geometries import pick

MODES = ["reflect", "symmetric", "edge", "wrap"]
WRAPPED = {"size": 3, "stride": 1, "padding": 1, "padding_mode": ["wrap", None], "axes": (1, 2)}


def random_call(seed):
    rng = np.random.default_rng(seed)
    modes = [MODES[seed % 4], pick(rng, [*MODES, None])][:: pick(rng, [1, -1])]
    shape = (2, *(pick(rng, [1, 2, 5, 19] if mode else [6]) for mode in modes))
    pads = [(pick(rng, [0, 1, 23]), pick(rng, [4, 40])) if mode else (1, 0) for mode in modes]
    window = {
        "size": (pick(rng, [2, 3]), 3),
        "stride": pick(rng, [1, 2, 4]),
        "dilation": pick(rng, [1, 2]),
        "ceil_mode": pick(rng, [False, True, "keep"]),
        "divisor": pick(rng, ["valid", "padded", "size", 2.5]),
    }
    keywords = window | {"axes": (1, 2), "padding": pads, "padding_mode": modes}
    x = rng.random(shape)
    y = lw.avg_pool(x, **keywords)
    return x, y, rng.random(y.shape), keywords


@pytest.mark.slow(but=2)
@pytest.mark.parametrize("seed", range(12))
def test_it_is_the_adjoint_of_the_pooling(seed):
    x, y, dy, keywords = random_call(seed)
    dx = lw.avg_pool_grad(dy, x.shape, **keywords)
    assert_within(dx, reference_indices.avg_pool_grad(dy, x.shape, **keywords), 16)
    assert np.vdot(dx, x) == pytest.approx(np.nansum(dy * y), rel=1e-12)


@pytest.mark.slow
def test_16_bit_floats_lose_nothing_to_long_borders():
    window = {"size": 3, "stride": 1, "padding": [(40, 9)] * 2, "axes": (1, 2)}
    window["padding_mode"] = ["edge", "reflect"]
    dy = np.random.default_rng(0).random((2, 52, 53)).astype("f2")
    dx = lw.avg_pool_grad(dy, (2, 5, 6), **window)
    assert_within(dx, reference_indices.avg_pool_grad(dy, (2, 5, 6), **window), 1)


@pytest.mark.slow
def test_a_pickled_plan_splits_only_the_other_axes():
    dy = np.random.default_rng(0).random((40, 90, 70))
    plan = lw.plan("avg_pool_grad", lw.TensorSpec.of(dy), shape=dy.shape, **WRAPPED)
    plan, out = pickle.loads(pickle.dumps(plan)), np.zeros_like(dy)
    for side in (slice(0, 9), slice(9, None)):
        plan.run(dy, out=out, region=(slice(None), slice(None), side))
    assert_same_bits(out, plan.run(dy))
    assert_within(out, reference_indices.avg_pool_grad(dy, dy.shape, **WRAPPED), 16)
    with pytest.raises(ValueError, match="axis 1, all of which avg_pool_grad needs"):
        plan.run(dy, out=out, region=(slice(None), slice(0, 4)))


def test_unpool_shape_only_checks_the_mode():
    assert lw.unpool_shape((4, 4), 3, 2, padding=1, padding_mode=["edge", None]) == (7, 7)
    with pytest.raises(ValueError, match="padding_mode='mirror'"):
        lw.unpool_shape((4, 4), 2, padding_mode="mirror")
