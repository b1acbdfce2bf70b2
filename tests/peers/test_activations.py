"""Values and gradients agree with PyTorch and Paddle, where those keep their accuracy."""

import numpy as np
import pytest

from lanewise._ops.elementwise.definition import definition_of
from tests.helpers.activation_formulas import REFERENCES
from tests.helpers.activation_peers import with_paddle, with_torch
from tests.helpers.activation_reference import function_of


@pytest.mark.parametrize("peer", [with_torch, with_paddle])
@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-7)])
def test_values_and_gradients_agree(peer, name, dtype, tolerance):
    if peer is with_paddle:  # It rounds these functions' parameters to float32.
        tolerance = max(tolerance, {"pow": 1e-6, "selu": 1e-6, "hard_sigmoid": 2e-6}.get(name, 0))
    low, high = np.clip(definition_of(name).domain, -30, 30)
    x = np.random.default_rng(12).uniform(low + 0.01, high - 0.01, 2000).astype(dtype)
    ours = function_of(name)(x), function_of(f"{name}_grad")(np.ones_like(x), x)
    for result, expected in zip(ours, peer(name, x), strict=True):
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize(
    "name",
    [name for name in REFERENCES if definition_of(name).second_derivative is None]
    + ["elu", "selu", "hard_swish"],
)
def test_gradients_at_kinks_are_pytorchs(name):
    x = np.array([-3, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3, 6, 24], np.float32)
    result = function_of(f"{name}_grad")(np.ones_like(x), x)
    np.testing.assert_allclose(result, with_torch(name, x)[1], rtol=3e-7)
