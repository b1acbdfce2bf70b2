"""xarray objects keep their labels, and get pooled coordinates."""

import warnings

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import lanewise as lw
from lanewise.dask import pyramid
from tests.helpers import reference
from tests.helpers.checks import assert_same, random_array
from tests.helpers.processes import run
from tests.helpers.samples import SAMPLES, parts

pytestmark = pytest.mark.slow(but=1)
NCHW = {name: sample for name, sample in SAMPLES.items() if name.endswith("NCHW")}


@pytest.fixture(params=["NumPy", "Dask"])
def field(request):
    values = random_array(np.random.default_rng(0), (5, 7, 6), "float32")
    coords = {
        "time": np.datetime64("2024-02-27", "ns") + np.arange(5) * np.timedelta64(1, "D"),
        "y": ("y", np.arange(7) * 10, {"units": "m"}),
        "x": np.linspace(0, 1, 6),
        "lat": (("y", "x"), np.arange(42.0).reshape(7, 6) ** 2),
        "height": 2.0,
    }
    field = xr.DataArray(values, coords, ("time", "y", "x"), "heat", {"units": "K"})
    return field.chunk(time=2, y=3) if request.param == "Dask" else field


def no_computing():
    def refuse(*_, **__):
        raise AssertionError("something was computed")

    return dask.config.set(scheduler=refuse)


@pytest.mark.parametrize("sample", NCHW.values(), ids=NCHW)
def test_every_operator_keeps_dims_name_and_attrs(sample):
    dims = ("n", "c", "y", "x")
    inputs = [xr.DataArray(x, {"n": [4, 8]}, dims, "label", {"units": "K"}) for x in sample.inputs]
    result, expected = sample.call(inputs), parts(sample.call())
    results = [result] if isinstance(result, xr.DataArray) else result
    for ours, theirs in zip(results, expected, strict=True):
        assert_same(ours.data, theirs)
        assert (ours.dims, ours.name) == (dims[: theirs.ndim], "label")
        assert ours.indexes["n"].tolist() == [4, 8]
    assert results[0].attrs == {"units": "K"} and results[0].attrs is not inputs[0].attrs


def test_pooling_by_name_equals_coarsen(field):
    with no_computing():
        result = lw.max_pool(field, {"x": 2, "time": 2, "y": 3}, ceil_mode=True)
    assert isinstance(result.data, type(field.data))
    assert isinstance(result.lat.data, type(field.lat.data))
    expected = field.coarsen(x=2, time=2, y=3, boundary="pad").max(keep_attrs=True)
    xr.testing.assert_identical(result, expected)
    assert result.y.values.tolist() == [10, 40, 60] and result.y.attrs == {"units": "m"}


def test_a_variable_stays_lazy_and_a_variable(field):
    calls = [
        lambda x: [lw.max_pool(x, {"y": 2})],
        lambda x: lw.max_pool(x, {"y": 2}, return_indices=True),
        lambda x: lw.split(lw.concat([x, x], "y"), parts=2, axis="y"),
        lambda x: pyramid(x, {"y": 2}, 2, "max"),
    ]
    for call in calls:
        with no_computing():
            results, expected = call(field.variable), call(field)
        assert type(results) is type(expected)
        for ours, theirs in zip(results, expected, strict=True):
            assert type(ours) is xr.Variable and ours.chunks == theirs.chunks
            xr.testing.assert_identical(ours, theirs.variable)
    xr.testing.assert_identical(lw.relu_grad(field.variable, field).y, field.y)
    assert lw.max_pool(field.coords.variables["y"], 2).values.tolist() == [10, 30, 50]


def test_a_spec_describes_a_lazy_array_without_computing_it():
    x = xr.DataArray(da.zeros((4, 6), dtype="uint16", chunks=3))
    with no_computing():
        for lazy in (x.data, x.variable, x):
            assert lw.TensorSpec.of(lazy) == lw.TensorSpec((4, 6), "uint16")


def test_every_per_axis_argument_takes_a_dict(field):
    named = lw.max_pool(field, {"x": 3, "y": 2}, {"y": 1}, padding={"x": (1, 0)}, dilation={"y": 2})
    plain = lw.max_pool(
        field.values, (2, 3), (1, 3), axes=(1, 2), padding=(0, (1, 0)), dilation=(2, 1)
    )
    assert_same(named.values, plain)
    halved = lw.max_pool(field, {"y": 2})
    for same in (
        lw.max_pool(field, 2, axes="y"),
        lw.max_pool(field, {"y": 2}, axes=("x", -2)),
        lw.max_pool(field, (1, 2, 1)),
        lw.max_pool(field, (2, 1), layout="NHW"),
    ):
        xr.testing.assert_identical(same, halved)
    assert lw.adaptive_max_pool(field, {"y": 3}, axes=("y", "x")).shape == (5, 3, 6)


@pytest.mark.parametrize(
    "geometry",
    [
        {"size": 3, "stride": 2, "padding": 1},
        {"size": 3, "stride": 3, "dilation": 2, "padding": [(3, 2)]},
        {"size": 4, "stride": 1},
        {"size": 2, "stride": 6, "padding": [(0, 1)], "ceil_mode": "keep"},
        {"output_size": 4},
        {"output_size": 15},
    ],
    ids=str,
)
def test_coordinates_are_the_means_of_their_windows(geometry):
    position = np.arange(11) ** 2
    ticks = 1_700_000_000_123_456_789 + 60 * position
    coords = {
        "x": position,
        "when": ("x", ticks.astype("M8[ns]")),
        "since": ("x", (60 * position).astype("m8[s]")),
        "tag": ("x", list("abcdefghijk")),
    }
    name = "adaptive_max_pool" if "output_size" in geometry else "max_pool"
    result = getattr(lw, name)(xr.DataArray(da.zeros(11), coords, "x"), **geometry)
    (windows,) = reference.windows_of(name, (11,), axes=0, **geometry).values()
    for number, (cells, *_) in enumerate(windows):
        ours = result[number]
        if not cells:
            assert np.isnan(ours.x) and np.isnat(ours.when.values) and np.isnat(ours.since.values)
            continue
        assert ours.x == position[cells].mean() and ours.tag == "abcdefghijk"[cells[0]]
        assert ours.when.values.astype(int) == sum(ticks[cells].tolist()) // len(cells)
        assert ours.since == np.timedelta64(round(60 * position[cells].mean()), "s")


def test_awkward_coordinates():
    times = pd.date_range("2024-01-01", periods=4, tz="Europe/Oslo")
    holed = np.array(["2024-01-01", "NaT", "2024-01-03", "2024-01-05"], "M8[s]")
    x = xr.DataArray(np.arange(4.0), {"t": times, "holed": ("t", holed)}, "t")
    pooled = lw.max_pool(x, 2)
    assert pooled.indexes["t"].equals(times[::2])
    assert pooled.holed.values.astype(str).tolist() == ["NaT", "2024-01-04T00:00:00"]
    stacked = xr.DataArray(np.ones((2, 2, 4)), {"a": [1, 2], "b": [3, 4]}, ("a", "b", "x"))
    stacked = stacked.stack(cell=("a", "b"))
    assert lw.max_pool(stacked, {"x": 2}).unstack().shape == (2, 2, 2)
    assert lw.max_pool(stacked, {"cell": 2}).b.values.tolist() == [3.5, 3.5]


def test_rolling_and_subsampling_keep_their_labels(field):
    for padding in ("same", "causal"):
        assert lw.max_pool(field, {"y": 3}, 1, padding=padding).coords.identical(field.coords)
    xr.testing.assert_identical(lw.max_pool(field, {"y": 1}, 2), field[:, ::2])
    assert lw.max_pool(field, {"y": 1}, 2).y.dtype == field.y.dtype


def test_integer_labels_stay_integers():
    labels = xr.DataArray(np.array([[1, 1, 2], [1, 3, 2]], "uint64") + 2**63, dims=("y", "x"))
    pooled = lw.mode_pool(labels.chunk(1), {"y": 2, "x": 2}, ceil_mode=True)
    assert_same(pooled.values, np.array([[1, 2]], "uint64") + 2**63)


def test_global_pooling_drops_or_keeps_dimensions(field):
    dropped = lw.global_max_pool(field, axes=("y", "x"), keepdims=False)
    xr.testing.assert_identical(dropped, field.max(("y", "x"), keep_attrs=True))
    assert lw.global_max_pool(field, axes="y").y.values.tolist() == [30]


def test_unpooling_and_gradients_keep_the_labels_that_are_known(field):
    planes = {"axes": ("y", "x")}
    y, indices = lw.max_pool(field, 2, return_indices=True, **planes)
    assert not indices.attrs and indices.coords.identical(y.coords)
    unpooled = lw.max_unpool(y, indices, field.sizes, **planes)
    spread = lw.avg_pool_grad(y, {"y": 7, "x": 6}, {"y": 2, "x": 2})
    for result in (unpooled, spread):
        assert result.sizes == field.sizes and set(result.coords) == {"time", "height"}
    xr.testing.assert_identical(lw.max_unpool_grad(field, indices, **planes), y)
    assert set(lw.max_unpool_grad(field, indices.data, **planes).coords) == {"time", "height"}
    assert lw.convert_indices(indices, field.shape, **planes).coords.identical(y.coords)


def test_activations_keep_everything(field):
    expected = field.copy(data=np.maximum(field.values, 0))
    xr.testing.assert_identical(lw.relu(field), expected)
    xr.testing.assert_identical(lw.relu_grad(field.values, field), expected)


def test_split_and_concat_carry_coordinates(field):
    with no_computing():
        pieces = lw.split(field, [2, 0, -1], axis="y")
        joined = lw.concat(pieces, axis="y")
    xr.testing.assert_identical(pieces[2], field[:, 2:])
    xr.testing.assert_identical(joined, field)
    mixed = lw.concat([field, field.assign_coords(height=3.0), field.values], axis="time")
    assert set(mixed.coords) == {"y", "x", "lat"} and mixed.shape == (15, 7, 6)


def test_a_dataset_is_pooled_variable_by_variable(field):
    variables = {"heat": field, "turned": field.T, "edge": field[0, :, 0].variable, "crs": 4326}
    dataset = xr.Dataset(variables, attrs={"title": "Test"})
    expected = dataset.coarsen(y=3, x=2, boundary="pad").max(keep_attrs=True)
    with no_computing():
        results = [
            lw.max_pool(dataset, {"y": 3, "x": 2}, ceil_mode=True),
            lw.max_pool(dataset, (2, 3), axes=("x", "y"), ceil_mode=True),
        ]
    for result in results:
        xr.testing.assert_identical(result, expected)
    dropped = lw.global_max_pool(dataset, axes=("y", "x"), keepdims=False)
    xr.testing.assert_identical(dropped, dataset.max(("y", "x"), keep_attrs=True))
    xr.testing.assert_equal(lw.relu(dataset), dataset.clip(0))


def test_a_dimension_that_only_coordinates_have_is_pooled_too(field):
    dataset = xr.Dataset({"heat": field}, {"depth": [1, 2, 3, 4]})
    expected = dataset.coarsen(x=2, depth=2).max(keep_attrs=True)
    xr.testing.assert_identical(lw.max_pool(dataset, {"x": 2, "depth": 2}), expected)
    assert "depth" not in lw.global_max_pool(dataset, axes="depth", keepdims=False).dims


def test_the_keys_of_a_dict_are_names_even_if_they_are_numbers():
    x = xr.DataArray(np.ones((4, 6)), dims=(1, 0))
    assert lw.max_pool(x, {1: 2}).sizes == {1: 2, 0: 6}


def test_out_is_written_when_the_data_is_in_memory():
    x = xr.DataArray([-1.0, 2.0], dims="x")
    assert lw.relu(x, out=x) is x and x.values.tolist() == [0, 2]
    with pytest.raises(TypeError, match="out cannot go with Dask"):
        lw.relu(x.chunk(1), out=x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: lw.max_pool(x, {"z": 2}), ValueError, r"size=.* names 'z'.*\('y', 'x'\)"),
        (lambda x: lw.max_pool(x, 2, axes="z"), ValueError, "axes='z' names 'z'"),
        (lambda x: lw.max_pool(x, {"y": 2}, {"x": 2}), ValueError, "stride=.*not among the pooled"),
        (lambda x: lw.max_pool(x, {"y": 2}, layout="HW"), ValueError, "drop layout"),
        (lambda x: lw.max_pool(x, {}), ValueError, "one or more axes"),
        (lambda x: lw.max_pool(x, {"y": 2.5}), TypeError, "size=.*2.5"),
        (lambda x: lw.max_pool(x, {"y": 2}, axes=("y", "y")), ValueError, "each once"),
        (lambda x: lw.split(x, parts=2, axis="z"), ValueError, "axis='z'"),
        (lambda x: lw.relu_grad(x, x.T), ValueError, "x has dimensions .* transpose"),
        (lambda x: lw.relu_grad(x, x.T.variable), ValueError, "x has dimensions .* transpose"),
        (lambda x: lw.relu_grad(x, x[::-1]), ValueError, "x has other coordinates than dy"),
        (lambda x: lw.concat([x, x[::-1]], "x"), ValueError, r"arrays\[1\] has other coordinates"),
        (lambda x: lw.max_pool(x.to_dataset(), 2), ValueError, "name the pooled ones"),
        (lambda x: lw.max_pool(x.to_dataset(), (2, 2), axes="x"), ValueError, "one entry for each"),
        (lambda x: lw.split(x.to_dataset(), parts=2), TypeError, "one of its variables"),
        (lambda x: lw.relu(x.to_dataset().assign(s="a")), TypeError, "variable 's': x has dtype"),
    ],
)
def test_bad_calls_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(xr.DataArray(np.zeros((4, 4)), {"y": range(4)}, ("y", "x"), "a"))


def test_xarray_needs_no_dask_and_the_missing_extra_is_named():
    message = run(
        """
        import sys
        from importlib.machinery import PathFinder
        class WithoutDask(PathFinder):  # xarray takes even None in sys.modules for an import.
            def find_spec(name, *rest):
                return None if name == "dask" else PathFinder.find_spec(name, *rest)
        sys.meta_path[sys.meta_path.index(PathFinder)] = WithoutDask
        import xarray as xr
        assert lw.max_pool(xr.DataArray([1, 5, 3, 2], {"x": range(4)}), {"x": 2}).sum() == 8
        try:
            import lanewise.dask
        except ImportError as error:
            print(error)
        """
    )
    assert 'pip install ".[dask]"' in message


def test_a_spec_of_an_array_in_memory_has_its_strides():
    turned = xr.DataArray(np.ones((4, 6))).T
    assert lw.TensorSpec.of(turned) == lw.TensorSpec.of(turned.values)


@pytest.fixture(params=["standard", "noleap"])
def days(request):
    return xr.date_range("2024-02-26", periods=7, calendar=request.param).values


def test_dates_of_any_calendar_are_averaged():
    days = xr.date_range("2001-01-01", periods=7, calendar="noleap").values
    x = xr.DataArray(np.zeros(7), {"time": days})
    assert lw.avg_pool(x[:6], 3).time.values.tolist() == [days[1], days[4]]
    _, coarse, *_ = pyramid(x, factor=3, regular_coords=True)
    assert [day.day for day in coarse.time.values] == [2, 5, 8]


@pytest.mark.parametrize("chunks", [None, 4])
@pytest.mark.parametrize(("name", "theirs"), [("avg", "mean"), ("max", "max"), ("min", "min")])
def test_a_dataset_s_times_and_masks_are_pooled_as_by_coarsen(days, chunks, name, theirs):
    variables = {
        "time_bnds": (("time", "side"), np.stack([days[:-1], days[1:]], 1), {"kind": "bounds"}),
        "lead": ("time", np.arange(6) * np.timedelta64(2, "s")),
        "mask": ("time", np.arange(6) > 3),
    }
    dataset = xr.Dataset(variables, {"time": days[:-1]})
    pooled = getattr(lw, f"{name}_pool")(dataset.chunk(chunks) if chunks else dataset, {"time": 2})
    assert bool(pooled.time_bnds.chunks) == bool(chunks)
    xr.testing.assert_identical(pooled.compute(), getattr(dataset.coarsen(time=2), theirs)())


@pytest.mark.parametrize("name", ["avg_pool", "max_pool", "min_pool", "median_pool"])
def test_nat_counts_as_nan_and_no_nanosecond_is_lost(name):
    time, function = np.datetime64("2024-01-01T00:00:00.000000001"), getattr(lw, name)
    x = xr.DataArray(np.array([time, time, time, "NaT", "NaT", "NaT"], "M8[ns]"))
    np.testing.assert_array_equal(function(x, 2), x[[0, 3, 3]])
    np.testing.assert_array_equal(function(x, 2, nan_policy="omit"), x[[0, 0, 3]])


def test_dates_have_no_sum():
    with pytest.raises(TypeError, match="datetime64"):
        lw.sum_pool(xr.DataArray(np.zeros(2, "M8[s]")), 2)


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"size": 7, "stride": 1, "padding": [(6, 0)]}, (10, 10, 10, 1)),
        ({"size": 7, "stride": 1, "padding": 3}, (10, 10, 10, 1)),
        ({"size": 7, "stride": 1}, (10, 10, 5)),
        ({"size": 5, "stride": 2, "padding": [(4, 0)]}, (5, 5, 5, 1)),
        ({"size": 25, "stride": 1, "padding": [(24, 0)]}, (20, 11)),
    ],
)
def test_equal_chunks_stay_equal_as_zarr_needs(window, expected):
    x = xr.DataArray(np.arange(31.0) ** 2)
    lazy = lw.max_pool(x.chunk(10), **window)
    assert lazy.chunks == (expected,)
    xr.testing.assert_identical(lazy.compute(), lw.max_pool(x, **window))


def test_mixing_a_dataframe_s_columns_is_warned_of():
    frame = pd.DataFrame(np.arange(8.0).reshape(4, 2))
    for _ in range(2):
        with pytest.warns(UserWarning, match="mixes its columns; pass axes=0") as caught:
            assert lw.max_pool(frame, 2).tolist() == [[3], [7]]
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        lw.max_pool(frame, 2, axes=(0, 1)), lw.max_pool(frame, (2, 1)), lw.relu(frame)


def test_mixing_a_batch_is_warned_of():
    x = np.arange(8.0).reshape(2, 1, 2, 2)
    with pytest.warns(UserWarning, match="mixes the samples.*layout='NCHW'") as caught:
        assert lw.max_pool(x, 2, layout="BCHW").tolist() == [[[[7]]]]
    assert caught[0].filename == __file__
