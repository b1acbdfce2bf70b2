"""Values and gradients agree with PyTorch and Paddle, where those keep their accuracy."""

import numpy as np
import pytest
from activation_peers import with_paddle, with_torch
from activation_reference import REFERENCES

import lanewise as lw


@pytest.mark.parametrize("peer", [with_torch, with_paddle])
@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-7)])
def test_values_and_gradients_agree(peer, name, dtype, tolerance):
    low, high = np.clip(REFERENCES[name].domain, -30, 30)
    x = np.random.default_rng(12).uniform(low + 0.01, high - 0.01, 2000).astype(dtype)
    ours = getattr(lw, name)(x), getattr(lw, f"{name}_grad")(np.ones_like(x), x)
    for result, expected in zip(ours, peer(name, x), strict=True):
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize("name", ["relu", "brelu", "leaky_relu", "thresholded_relu"])
def test_gradients_at_kinks_are_pytorchs(name):
    x = np.array([-0.0, 0, 1, 24], np.float32)
    result = getattr(lw, f"{name}_grad")(np.ones_like(x), x)
    np.testing.assert_array_equal(result, with_torch(name, x)[1])
