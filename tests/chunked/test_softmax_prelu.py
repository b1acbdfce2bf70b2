"""What is particular to the softmaxes and prelu on Dask's and xarray's arrays, and when fused."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import lanewise as lw
from tests.helpers.reference_softmax import check_prelu, check_softmax

pytestmark = pytest.mark.slow
DY, X = np.random.default_rng(0).standard_normal((2, 4, 5, 6), np.float32)


@pytest.mark.parametrize("shape", [(), (5, 1), (4, 5, 6)], ids=str)
@pytest.mark.parametrize("lazy", [(0, 1), (2,), (0, 1, 2)], ids=str)
def test_prelu_on_chunks(shape, lazy):
    slope = np.resize(np.float32([0.1, -2, 0.5]), shape)
    arrays = [da.from_array(x, 2 + n) if n in lazy else x for n, x in enumerate((DY, X, slope))]
    check_prelu("prelu", [np.asarray(lw.prelu(*arrays[1:]).compute())], X, slope)
    check_prelu(
        "prelu_grad", list(map(np.asarray, da.compute(*lw.prelu_grad(*arrays)))), X, slope, DY
    )


def test_a_labelled_slope_is_matched_by_name():
    dy, x = (xr.DataArray(a, {"c": range(5)}, ("n", "c", "w")) for a in (DY, X))
    slope = xr.DataArray(X[0].T, {"c": range(5)}, ("w", "c"))
    check_prelu("prelu", [lw.prelu(x, slope).data], X, X[0])
    dx, dslope = lw.prelu_grad(dy, x, slope)
    assert (dx.dims, dslope.dims, list(dx.c), list(dslope.c)) == (
        x.dims,
        slope.dims,
        *[list(x.c)] * 2,
    )
    check_prelu("prelu_grad", [dx.data, dslope.data.T], X, X[0], DY)
    with pytest.raises(ValueError, match="slope has dimensions"):
        lw.prelu(x, slope.rename(w="h"))


def test_a_softmax_keeps_the_labels_of_its_axis():
    x = xr.DataArray(X, {"c": list("abcde")}, ("n", "c", "w"))
    dataset = xr.Dataset({"x": x, "other": x.isel(c=0, drop=True)})
    result = lw.softmax(dataset, "c")
    xr.testing.assert_identical(result.other, dataset.other)
    for y in (lw.softmax(x, "c"), result.x):
        assert list(y.c) == list(x.c)
        check_softmax("softmax", [y.data], X, axis=1)
    with pytest.raises(ValueError, match="axis=-1 must name"):
        lw.softmax(dataset)


def test_they_can_be_fused():
    def function(x, slope):
        return lw.softmax(lw.prelu(x, slope) * 2, 1)

    x = np.resize(X, (300, 21, 200))
    slope = np.linspace(-1, 1, 21, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(lw.fuse(function)(x, slope), function(x, slope), strict=True)
