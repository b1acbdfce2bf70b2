"""Gaps, variances and padding modes on Dask and xarray, and the pyramid's options."""

import warnings
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import lanewise as lw
from lanewise._chunked import partials
from lanewise.dask import pyramid
from tests.helpers.geometries import pick
from tests.helpers.reference_statistics import assert_matches
from tests.helpers.statistic_calls import random_geometry, with_gaps


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_the_chunks_change_no_result(seed):
    rng = np.random.default_rng(seed)
    habitat = [1, 2], [1], [2], pick(rng, [4, 40]), 4
    op, x, keywords = with_gaps(rng, *random_geometry(rng, *habitat, modes=seed > 0))
    chunks = [int(rng.integers(n // 3, n) + 1) for n in x.shape]
    (result,) = dask.compute(getattr(lw, op)(da.from_array(x, chunks), **keywords))
    assert_matches(result, op, x, **keywords)


def test_wrapping_reads_only_the_chunks_at_the_other_end():
    x = da.ones(1000, chunks=10)
    first = lw.max_pool(x, 5, 1, padding="same", padding_mode="wrap").blocks[0]
    graph = first.__dask_optimize__(first.dask, first.__dask_keys__())
    assert len(graph) < 12


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_gaps_are_left_out_of_windows_that_span_many_chunks(seed):
    rng = np.random.default_rng(seed)
    kinds, dtypes = [["max", "avg", "sum"][seed % 3]], ["int16", "float32"][seed % 2 :][:1]
    op, x, keywords = with_gaps(rng, (3, 240), {"size": 80, "axes": [1]}, kinds, dtypes)
    x[0] = keywords.get("nodata", 0)
    with mock.patch.object(partials, "GATHERED_BYTES", 0):
        lazy = getattr(lw, op)(da.from_array(x, (3, 10)), **keywords)
    (result,), graph = dask.compute(lazy), (lazy[0] if isinstance(lazy, tuple) else lazy).dask
    assert any("partial" in key[0] for key in graph)
    assert_matches(result, op, x, **keywords)


def test_a_declared_nodata_that_is_not_passed_gets_a_warning():
    x = xr.DataArray(np.int16([-9, 4, 2, 6]), dims="x", attrs={"_FillValue": -9})
    with pytest.warns(UserWarning, match="pass nodata=-9") as caught:
        assert lw.avg_pool(x, 2).values.tolist() == [-2, 4]
    assert caught[0].filename == __file__
    dataset, fused = x.to_dataset(name="a"), lw.fuse(lambda x: lw.avg_pool(x, 2))
    for call in (lambda: pyramid(x), lambda: lw.avg_pool(dataset, {"x": 2}), lambda: fused(x)):
        with pytest.warns(UserWarning, match="nodata"):
            call()
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert pyramid(x, nodata=-9)[1].values.tolist() == [4, 4]
        lw.avg_pool(x.assign_attrs(_FillValue=np.nan), 2)


def test_a_dataset_s_gaps_are_nodata_in_its_numbers_and_nat_in_its_times():
    days = np.arange(3).astype("M8[D]").astype("M8[s]")
    dataset = xr.Dataset({"a": ("x", np.int16([2, 4, 6])), "t": ("x", days)}, {"y": [0, 2]})
    gaps = {"nodata": -9, "min_count": 2, "dtype": "float32"}
    pooled = lw.avg_pool(dataset, {"x": 2, "y": 2}, ceil_mode=True, **gaps)
    assert pooled.a.values.tolist() == [3, -9] and pooled.y.values.tolist() == [1]
    np.testing.assert_array_equal(pooled.t, np.array(["1970-01-01T12", "NaT"], "M8[s]"))
    with pytest.raises(TypeError, match="drop dtype"):
        lw.avg_pool(dataset.t, 2, dtype="float32")


def test_the_index_of_a_window_with_nat_is_that_of_the_nat():
    x = xr.DataArray(np.array([5, "NaT", 7, 6], "m8[s]"))
    assert lw.max_pool(x, 2, return_indices=True)[1].values.tolist() == [1, 2]


def test_coordinates_are_those_of_the_cells_inside_whatever_the_padding_holds():
    x = xr.DataArray(np.ones((2, 4), "f4"), {"x": [0, 10, 20, 30]}, ("y", "x"))
    wrapped = {"padding": {"x": 1}, "padding_mode": {"x": "wrap"}}
    assert lw.max_pool(x, {"x": 3}, 1, **wrapped).x.values.tolist() == [0, 10, 20, 30]
    assert lw.max_pool(x, {"x": 2}, **wrapped).x.values.tolist() == [0, 15, 30]


@pytest.mark.slow
def test_a_gradient_joins_the_chunks_of_an_axis_with_a_mode_and_keeps_its_labels():
    dy = xr.DataArray(np.arange(24.0).reshape(4, 6), {"x": np.arange(6)}, ("y", "x"))
    window = {"size": 3, "stride": 1, "padding": 1, "padding_mode": [None, "wrap"]}
    dx = lw.avg_pool_grad(dy.chunk(2), dy.shape, **window, axes=("y", "x"))
    assert dx.chunks == ((2, 2), (6,))
    xr.testing.assert_equal(dx, dy.copy(data=lw.avg_pool_grad(dy.values, dy.shape, **window)))


def test_a_pyramid_takes_a_factor_for_each_level_and_a_chunk_shape():
    x = np.zeros((8, 30, 30), "u1")
    levels = pyramid(x, [(1, 2, 2), 3, (2, 1, 1)], method="min", chunks=(2, 8, 8))
    assert [y.shape for y in levels] == [(8, 30, 30), (8, 15, 15), (3, 5, 5), (2, 5, 5)]
    assert [y.chunksize for y in levels] == [(2, 8, 8), (2, 8, 8), (2, 5, 5), (2, 5, 5)]
    assert pyramid(x, [2, 3])[-1].shape == (2, 5, 5)
    assert pyramid(x, [1, 2, 3], 2)[-1].shape == (8, 15, 10)
    with pytest.raises(ValueError, match="needs 3 entries"):
        pyramid(x, [2, 3], 4)
    with pytest.raises(ValueError, match="chunks"):
        pyramid(x, chunks=(2, 2))


def test_regular_coordinates_stay_on_their_grid_at_a_partial_edge():
    days = np.datetime64("2020-01-01", "s") + np.arange(5) * np.timedelta64(1, "D")
    coords = {"x": np.arange(5) * -0.1, "day": ("x", days), "uneven": ("x", [0, 1, 3, 7, 9])}
    _, half, quarter, _ = pyramid(xr.DataArray(np.ones(5), coords, "x"), regular_coords=True)
    np.testing.assert_allclose(half.x, [-0.05, -0.25, -0.45])
    np.testing.assert_allclose(quarter.x, [-0.15, -0.55])
    assert half.day[-1] == np.datetime64("2020-01-05T12")
    assert half.uneven.values.tolist() == [0.5, 5, 9]
