"""`median_pool` against SciPy's filters, away from the edges, and against pandas' rolling."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import lanewise as lw
from tests.helpers.checks import assert_same


@pytest.mark.parametrize(
    ("shape", "dtype", "size"),
    [
        ((40, 90), "float32", 5),
        ((60, 300), "uint8", 15),
        ((50, 70), "uint16", 9),
        ((9, 12, 40), "int16", 3),
        ((12, 13, 14), "float64", 5),
    ],
)
def test_medians_are_scipys(shape, dtype, size):
    x = (np.random.default_rng(0).random(shape) * 255).astype(dtype)
    inside = (slice(size // 2, -(size // 2)),) * x.ndim
    ours = lw.median_pool(x, size, 1, axes=tuple(range(x.ndim)))
    assert_same(ours, ndimage.median_filter(x, size)[inside])


@pytest.mark.parametrize("size", [4, 300])
def test_medians_with_gaps_are_pandas(size):
    x = np.random.default_rng(0).standard_normal(5000)
    x[x > 0.8] = np.nan
    ours = lw.median_pool(x, size, 1, padding="causal", nan_policy="omit", min_count=3)
    assert_same(ours, pd.Series(x).rolling(size, min_periods=3).median().to_numpy())
