"""Fused functions on Dask, xarray, PyTorch and JAX arrays."""

import dask.array as da
import numpy as np
import pytest

import lanewise as lw
from tests.helpers.fused_programs import assert_same, program

X = np.random.default_rng(0).integers(-50, 50, (40, 60)).astype(np.float32)


def edges(x, weights):
    return abs(lw.max_pool(x * weights, 3, 1, padding="same") - x)[1:, ::2] > 3


def test_a_dask_chain_is_lazy_with_one_task_for_each_chunk():
    source = da.from_array(X, (10, 30))
    result = lw.fuse(edges)(source, X[0])
    own = [layer for name, layer in result.dask.layers.items() if name.startswith("fused")]
    assert [len(layer) for layer in own] == [result.npartitions] == [8]
    assert np.array_equal(result.compute(), edges(X, X[0]))


def test_a_reduction_across_chunks_is_computed_once():
    result = lw.fuse(lambda x: x - (x * 2).max())(da.from_array(X, 10))
    assert np.array_equal(result.compute(), X - (X * 2).max())
    needed = result.dask.get_all_dependencies()
    assert max(len(needed[key]) for key in da.core.flatten(result.__dask_keys__())) == 2


def test_a_lazy_result_may_depend_on_no_array():
    result = lw.fuse(lambda x: np.full_like(x, 3))(da.from_array(X, 30))
    assert np.array_equal(result.compute(), np.full_like(X, 3))


@pytest.mark.slow(but=2)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(1, 20))
def test_random_functions_on_dask(seed):
    function, inputs = program(seed)
    chunked = [da.from_array(x, [max(n // 3, 1) for n in x.shape]) for x in inputs[:2]]
    results = lw.fuse(function)(*chunked, *inputs[2:])
    assert_same([np.asarray(y) for y in da.compute(*results)], function(*inputs))


@pytest.mark.parametrize("chunks", [None, 20])
def test_xarray_keeps_its_labels(chunks):
    import xarray as xr

    coords = {"y": np.arange(40) * 10.0, "x": np.arange(60) * 2.0}
    image = xr.DataArray(X, coords, ("y", "x"), "height", {"units": "m"})
    image = image if chunks is None else image.chunk(chunks)
    function = lw.fuse(lambda a: (a - a.max(0), lw.max_pool(a[2:], 2).T, a.sum(1)))
    centred, halved, rows = function(image)
    assert (centred.chunks is None) == (chunks is None)
    xr.testing.assert_identical(centred, (image - image.max("y")).assign_attrs(units="m"))
    xr.testing.assert_identical(halved, lw.max_pool(image[2:], 2).T)
    xr.testing.assert_equal(rows, image.sum("x"))
    with pytest.raises(ValueError, match="by position"):
        lw.fuse(np.add)(image[:, :40], image[:, :40].T)


@pytest.mark.slow
def test_results_are_of_the_first_arrays_kind():
    import jax
    import torch

    fused, expected = lw.fuse(edges), edges(X, X[0])
    for convert, kind in ((torch.tensor, torch.Tensor), (jax.numpy.asarray, jax.Array)):
        result = fused(convert(X), X[0])
        assert isinstance(result, kind) and np.array_equal(result, expected)
    assert type(fused(X, torch.tensor(X[0]))) is np.ndarray
    with pytest.raises(ValueError, match="requires grad"):
        fused(torch.tensor(X, requires_grad=True), X[0])
