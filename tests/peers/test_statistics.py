"""The equivalent calls of pandas, SciPy and GDAL that the manual lists."""

import numpy as np
import pandas as pd
import pytest
import rasterio
from rasterio.enums import Resampling
from scipy import ndimage

import lanewise as lw


@pytest.mark.parametrize("size", [4, 101])
@pytest.mark.parametrize("name", ["mean", "sum", "max", "std"])
def test_pandas_rolling(name, size):
    rng = np.random.default_rng(size)
    x = np.where(rng.random(3000) < 0.01, np.nan, rng.normal(size=3000))
    pool = getattr(lw, f"{name.replace('mean', 'avg')}_pool")
    keywords = {"nan_policy": "omit"} | ({"ddof": 1} if name == "std" else {})
    for theirs, padding, least in [
        (pd.Series(x).rolling(size, min_periods=3), "causal", 3),
        (pd.Series(x).rolling(size, center=True), "same_lower", size),
    ]:
        ours = pool(x, size, 1, padding=padding, min_count=least, **keywords)
        np.testing.assert_allclose(ours, getattr(theirs, name)(), rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("reflect", "symmetric"), ("mirror", "reflect"), ("nearest", "edge"), ("wrap", "wrap")],
)
def test_scipy_filters(theirs, ours):
    x = np.random.default_rng(0).normal(size=(40, 70))
    window = {"size": (4, 7), "stride": 1, "padding": "same_lower", "padding_mode": ours}
    for pool, scipy_filter in [
        (lw.avg_pool, ndimage.uniform_filter),
        (lw.max_pool, ndimage.maximum_filter),
    ]:
        expected = scipy_filter(x, (4, 7), mode=theirs)
        np.testing.assert_allclose(pool(x, **window), expected, atol=1e-14)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_gdal_overviews(tmp_path):
    rng = np.random.default_rng(0)
    x = np.where(rng.random((64, 96)) < 0.5, -9999, rng.integers(-500, 500, (64, 96))).astype("i2")
    profile = {"driver": "GTiff", "height": 64, "width": 96, "count": 1, "dtype": "int16"}
    with rasterio.open(tmp_path / "x.tif", "w", nodata=-9999, **profile) as raster:
        raster.write(x, 1)
        raster.build_overviews([2], Resampling.average)
    with rasterio.open(tmp_path / "x.tif", overview_level=0) as overview:
        expected = overview.read(1)
    np.testing.assert_array_equal(lw.avg_pool(x, 2, nodata=-9999, rounding="half_away"), expected)
