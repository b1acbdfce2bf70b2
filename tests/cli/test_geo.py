"""A raster keeps its place. GDAL writes each input, and reads each output."""

import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
import xarray as xr

from tests.helpers.command import assert_same, fails, lost, noise, pooled, result, run, succeeds

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("in_a_folder"),
    pytest.mark.filterwarnings("ignore:Dataset has no geotransform"),
]
BANDS = noise((2, 6, 8), "int16", 1000)
UTM = (10, 0, 500000, 0, -10, 4100000)


@pytest.fixture
def rasterio():
    import rasterio

    return rasterio


def created(rasterio, x=BANDS, transform=UTM, **options):
    sizes = dict(zip(("count", "height", "width"), x.shape, strict=True))
    place = {"crs": "EPSG:32633", "transform": transform and rasterio.Affine(*transform)}
    raster = rasterio.open("in.tif", "w", dtype=x.dtype, **sizes, **place | options)
    raster.write(x)
    return raster


@pytest.mark.parametrize("anchor", ["Area", "Point"])
@pytest.mark.parametrize("interleave", ["band", "pixel"])
def test_a_geotiff_keeps_its_corner_and_all_that_gdal_knows(rasterio, anchor, interleave):
    with created(rasterio, nodata=-9999, interleave=interleave, compress="deflate") as raster:
        raster.update_tags(AREA_OR_POINT=anchor, survey="2020")
        raster.update_tags(1, STATISTICS_MEAN=5, wavelength=665)
        raster.scales, raster.offsets = (0.5, 2), (1, 0)
        raster.descriptions, raster.units = ("red", "heat"), ("W", "K")
    assert lost("pool in.tif out.tif --op avg") == set()
    with rasterio.open("out.tif") as out:
        assert_same(out.read(), pooled(BANDS, (1, 2, 2), "avg"))
        assert (out.crs.to_epsg(), out.nodata) == (32633, -9999)
        assert out.transform[:6] == (20, 0, 500000, 0, -20, 4100000)
        assert (out.scales, out.offsets) == ((0.5, 2), (1, 0))
        assert (out.descriptions, out.units) == (("red", "heat"), ("W", "K"))
        assert (out.tags()["AREA_OR_POINT"], out.tags()["survey"]) == (anchor, "2020")
        assert out.tags(1) == {"wavelength": "665"}
    assert {"georeferencing", "scale and offset of values"} < lost("pool in.tif out.npy")
    assert sorted(path.name for path in Path().iterdir()) == ["in.tif", "out.npy", "out.tif"]


def test_each_cell_of_a_turned_grid_lies_at_the_centre_of_its_window(rasterio):
    created(rasterio, transform=(8, 3, 100, 2, -9, 700)).close()
    succeeds("pool in.tif out.tif --size 3,4 --stride 2,1 --padding 1,0")
    with rasterio.open("in.tif") as source, rasterio.open("out.tif") as out:
        assert out.xy(2, 3) == pytest.approx(source.xy(4.5, 5, offset="ul"))


def test_control_points_and_polynomials_follow_the_cells(rasterio):
    from rasterio.control import GroundControlPoint
    from rasterio.rpc import RPC
    from rasterio.transform import RPCTransformer

    one, longitude, latitude = np.eye(20)[:3].tolist()
    rpcs = RPC(0, 1, 50, 0.1, one, latitude, 3, 3, 10, 0.1, one, longitude, 4, 4)
    points = [GroundControlPoint(r, c, 10 * c, -10 * r) for r, c in ((0, 0), (6, 2), (4, 8))]
    created(rasterio, transform=None, gcps=points, rpcs=rpcs).close()
    assert lost("pool in.tif out.tif") == set()
    with rasterio.open("out.tif") as out:
        assert [(p.row, p.col, p.x) for p in out.gcps[0]] == [(0, 0, 0), (3, 1, 20), (2, 4, 80)]
        assert out.gcps[1].to_epsg() == 32633
        places = [RPCTransformer(each).rowcol(10.03, 50.02, op=float) for each in (rpcs, out.rpcs)]
    assert np.ravel(places[1]) == pytest.approx(np.ravel(places[0]) / 2)
    assert "georeferencing" in lost("pool in.tif out.zarr")


def test_each_level_of_a_pyramid_knows_its_place(rasterio):
    created(rasterio, nodata=-9999).close()
    assert lost("pyramid in.tif out.zarr --levels 3") == set()
    succeeds("pool out.zarr/2 level.tif --size 1")
    with rasterio.open("level.tif") as out:
        assert (out.crs.to_epsg(), out.nodata, out.count) == (32633, -9999, 2)
        assert out.transform[:6] == (40, 0, 500000, 0, -40, 4100000)


def test_a_grid_mapping_of_cf_gives_the_place(rasterio):
    mapping = ((), 0, {"crs_wkt": rasterio.CRS.from_epsg(32633).to_wkt()})
    coords = {"y": 95 - 10.0 * np.arange(6), "x": 5 + 10.0 * np.arange(8), "crs": mapping}
    data = xr.Dataset({"height": (("y", "x"), BANDS[0], {"grid_mapping": "crs"})}, coords)
    data.to_zarr("in.zarr", consolidated=False)
    succeeds("pool in.zarr out.tif")
    with rasterio.open("out.tif") as out:
        assert (out.crs.to_epsg(), out.transform[:6]) == (32633, (20, 0, 0, 0, -20, 100))


def test_a_world_file_gives_a_picture_its_place(rasterio):
    PIL.Image.fromarray(noise((6, 8, 3))).save("in.png")
    Path("in.pgw").write_text("10\n0\n0\n-10\n105\n195\n")
    assert lost("pool in.png out.tif") == set()
    with rasterio.open("out.tif") as out:
        assert out.transform[:6] == (20, 0, 100, 0, -20, 200)
    assert "georeferencing" in lost("pool in.png out.png")


@pytest.mark.parametrize("is_internal", [True, False])
def test_the_cells_under_a_mask_are_left_out(rasterio, is_internal):
    x = np.uint8([[[10, 20, 5, 5], [30, 200, 5, 5]]])
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal), created(rasterio, x) as raster:
        raster.write_mask(np.array([[1, 1, 0, 0], [1, 0, 0, 0]], bool))
    assert lost("pool in.tif free.tif --op avg") == set()
    with rasterio.open("free.tif") as out:
        assert out.read(1, masked=True).tolist() == [[20, None]]
    assert result("in.tif", "--op avg --nodata 0").tolist() == [[20, 0]]
    assert "mask" in lost("pool in.tif out.tif --nodata none")


def test_a_mask_that_leaves_no_value_free_is_refused_only_where_one_is_needed(rasterio):
    with created(rasterio, np.uint8([[[10, 20, 0, 255], [30, 200, 5, 5]]])) as raster:
        raster.write_mask(np.array([[0, 1, 1, 1], [1, 0, 1, 1]], bool))
    for op, expected in {"max": [30, 255], "min": [20, 0], "sum": [50, 265]}.items():
        assert result("in.tif", f"--op {op}").tolist() == [expected]
    assert lost("pool in.tif out.tif") == {"mask"}
    assert "no value is free" in fails("pool in.tif mean.tif --op avg")


def test_a_palette_that_was_added_after_the_cells_is_a_palette(rasterio):
    with created(rasterio, np.uint8([[[1, 1], [1, 3]]])) as raster:
        raster.write_colormap(1, {1: (10, 20, 30, 255), 3: (50, 60, 70, 255)})
    assert result("in.tif", "--op avg").tolist() == [[[20, 30, 40]]]
    assert lost("pool in.tif out.tif --op mode") == set()
    with rasterio.open("out.tif") as out:
        assert out.colormap(1)[out.read().item()] == (10, 20, 30, 255)


def test_one_bit_can_be_no_data(rasterio):
    x = np.array([[0, 0, 0, 0], [0, 1, 0, 0]], bool)
    tifffile.imwrite("in.tif", x, photometric="minisblack", extratags=[(42113, "s", 0, "0")])
    succeeds("pool in.tif out.tif --op mode")
    with rasterio.open("out.tif") as out:
        assert out.read(1, masked=True).tolist() == [[255, None]]


def test_rasterio_is_needed_only_to_carry_a_place_or_to_unpack_values(rasterio, monkeypatch):
    with created(rasterio) as raster:
        raster.scales = (-1, -1)
    Path("in.tif").rename("packed.tif")
    created(rasterio).close()
    monkeypatch.setitem(sys.modules, "rasterio", None)
    for line in ("pool in.tif out.tif", "pyramid in.tif out.zarr", "pool packed.tif out.npy"):
        assert 'pip install ".[geo]"' in run(line)[0]
    assert lost("pool in.tif out.npy") == {"georeferencing"}
    assert_same(np.load("out.npy"), pooled(BANDS, (1, 2, 2)).transpose(1, 2, 0))
