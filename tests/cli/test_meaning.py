"""What a file declares is honoured, carried or named. Others' readers check each output."""

import os
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.PngImagePlugin
import pytest
import tifffile
import xarray as xr
import zarr

from tests.helpers.command import assert_same, fails, lost, noise, pooled, result, succeeds

pytestmark = [pytest.mark.slow(but=1), pytest.mark.usefixtures("in_a_folder")]
GREY, PHOTO = np.uint8([[10, 30], [50, 110]]), noise((6, 8, 3))


def with_nodata(path, x, text, **options):
    tifffile.imwrite(path, x, extratags=[("GDAL_NODATA", "s", 0, text)], **options)


def decoded(path):
    """As xarray reads an array, for which it needs a group around it."""
    zarr.create_group("group.zarr", overwrite=True)
    os.rename(path, "group.zarr/v")
    return xr.open_zarr("group.zarr", consolidated=False).v.load()


@pytest.mark.parametrize(
    ("op", "expected"),
    [("avg", 20), ("min", 10), ("sum", 60), ("median", 20), ("mode", 10), ("var", 200 / 3)],
)
def test_no_data_is_left_out_and_stays_declared(op, expected):
    with_nodata("in.tif", np.int16([[10, 20, -9999, -9999], [30, -9999, -9999, -9999]]), "-9999")
    assert lost(f"pool in.tif out.tif --op {op}") == set()
    with tifffile.TiffFile("out.tif") as file:
        nodata = float(file.pages[0].tags["GDAL_NODATA"].value)
        np.testing.assert_allclose(file.asarray(), [[expected, nodata]])
    assert np.isnan(nodata) if op == "var" else nodata == -9999
    assert lost(f"pool in.tif out.zarr --op {op}") == set()
    np.testing.assert_allclose(decoded("out.zarr"), [[expected, np.nan]])


def test_no_data_is_the_files_unless_an_option_says_otherwise():
    with_nodata("in.tif", np.int16([[10, 20], [30, -9999]]), "-9999")
    assert lost("pool in.tif out.npy") == {"no-data value"}
    assert result("in.tif", "--op avg --nodata none") == -2485
    assert result("in.tif", "--nodata 30") == 20
    assert "int16 cannot hold" in fails("pool in.tif a.npy --nodata 0.5")
    with_nodata("unsigned.tif", GREY, "-9999")  # No cell can equal it.
    assert result("unsigned.tif") == 110


@pytest.mark.parametrize("text", ["-3.4e38", "-3.4028234663852886e+38", "nan"])
def test_a_float_no_data_value_is_left_out_and_fills_empty_windows(text):
    x = np.full((2, 4), float(text), "float32")
    x[0, 3] = 7
    with_nodata("in.tif", x, text)
    assert_same(result("in.tif", "--op avg"), np.float32([[float(text), 7]]))
    succeeds("pyramid in.tif out.zarr --levels 2")
    np.testing.assert_array_equal(decoded("out.zarr/1"), [[np.nan, 7]])


def test_nan_spreads_unless_it_is_omitted():
    np.save("in.npy", np.float32([[1, np.nan], [3, 2]]))
    assert np.isnan(result("in.npy", "--op avg"))
    assert result("in.npy", "--op avg --nan-policy omit") == 2


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_fill_value_is_kept_and_is_an_ordinary_value(zarr_format):
    options = {"fill_value": -9, "zarr_format": zarr_format, "attributes": {"source": "survey"}}
    zarr.create_array("in.zarr", data=np.int16([[1, -9], [1, -9]]), **options)
    assert lost("pool in.zarr a.zarr --op avg") == lost("pyramid in.zarr b.zarr") == set()
    for out in map(zarr.open_array, ("a.zarr", "b.zarr/1")):
        assert (out.fill_value, out[0, 0], dict(out.attrs)) == (-9, -4, {"source": "survey"})
    assert lost("pool in.zarr out.npy") == {"attributes"}


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("scale", [0.01, -0.01])
@pytest.mark.parametrize(("op", "expected"), [("avg", 282), ("max", 284), ("sum", 846)])
def test_a_packed_array_gives_the_result_of_its_decoded_values(zarr_format, scale, op, expected):
    data = xr.Dataset({"t": (("y", "x"), [[280, 282], [284, np.nan]], {"units": "K"})})
    packing = {"dtype": "int16", "scale_factor": scale, "add_offset": 273.0, "_FillValue": -32767}
    data.to_zarr("in.zarr", encoding={"t": packing}, zarr_format=zarr_format, consolidated=False)
    assert lost(f"pool in.zarr out.zarr --op {op}") == set()
    out = decoded("out.zarr")
    assert (out.item(), out.units) == (pytest.approx(expected), "K")


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"missing_value": [-1, 100]}, 3),
        ({"valid_range": [0, 50]}, 3),
        ({"valid_min": 0, "_FillValue": 100}, 3),
        ({"_Unsigned": "true", "_FillValue": -1}, 35),
        ({"flag_values": [-1, 2, 4, 100]}, -1),
    ],
)
def test_the_other_attributes_of_cf_change_the_result(attributes, expected):
    zarr.create_array("in.zarr", data=np.int8([[2, 4], [-1, 100]]), attributes=attributes)
    succeeds("pyramid in.zarr out.zarr")
    assert zarr.open_array("out.zarr/1")[0, 0] == expected


def test_even_coordinates_are_carried_and_others_named():
    coords = {"time": [0, 1, 5], "y": [10.0, 12, 14, 16], "x": ("x", [5, 8], {"units": "m"})}
    data = xr.Dataset({"rain": (("time", "y", "x"), noise((3, 4, 2)))}, coords)
    data.to_zarr("in.zarr", consolidated=False)
    assert lost("pool in.zarr out.ome.zarr") == {"time coordinates"}
    (image,) = zarr.open_group("out.ome.zarr").attrs["ome"]["multiscales"]
    scale, shift = image["datasets"][0]["coordinateTransformations"]
    assert (scale["scale"], shift["translation"]) == ([1, 4, 6], [0, 11, 6.5])
    assert image["axes"][2]["unit"] == "meter"


def test_few_bits_are_scaled_where_a_viewer_expects_white():
    tags = {"shape": (2, 4), "dtype": "uint8", "bitspersample": 8, "metadata": None}
    tifffile.imwrite("in.tif", np.uint8([[0, 255, 0, 0], [0, 255, 0, 0]]).reshape(2, 4), **tags)
    with tifffile.TiffFile("in.tif", mode="r+") as file:  # Each row is now 0, 0, 15, 15, 0...
        file.pages[0].tags["BitsPerSample"].overwrite(4)
        file.pages[0].tags["ImageWidth"].overwrite(8)
    for output in ("out.png", "out.tif"):
        assert lost("pool in.tif {}", output) == set()
        assert_same(PIL.Image.open(output), np.uint8([[0, 255, 0, 0]]))
    assert lost("pool in.tif out.npy") == {"bit depth"}
    assert np.load("out.npy").max() == 15
    assert lost("pyramid in.tif out.zarr") == set()
    assert zarr.open_group("out.zarr").attrs["ome"]["omero"]["channels"][0]["window"]["end"] == 15


@pytest.mark.parametrize("table", [np.arange(256)[::-1], noise(256)], ids=["inverted", "coloured"])
def test_a_lookup_table_of_imagej_only_displays_the_cells(table):
    colormap = np.uint16([table, table, table]) * np.uint16(257)
    tifffile.imwrite("in.tif", GREY, imagej=True, colormap=colormap)
    assert lost("pool in.tif out.npy") == {"lookup table"} and np.load("out.npy") == 110
    assert lost("pool in.tif out.tif") == set()
    with tifffile.TiffFile("out.tif") as file:
        assert_same(file.pages[0].colormap, colormap)
    assert result("out.tif", "--size 1 --op avg") == 110


def test_the_calibration_of_imagej_is_honoured_or_named():
    notes = {"cf": 0, "c0": -32768, "c1": 1}
    tifffile.imwrite("in.tif", GREY + np.uint16(32700), imagej=True, metadata=notes)
    assert result("in.tif", "--op sum") == 200 - 4 * 68
    tifffile.imwrite("curved.tif", GREY, imagej=True, metadata=notes | {"cf": 4})
    assert lost("pool curved.tif out.zarr") == {"calibration curve"}


@pytest.mark.parametrize(("op", "expected"), [("avg", [150, 0, -3]), ("max", [200, 1, 2])])
def test_the_chroma_of_cielab_is_signed(op, expected):
    x = np.array([[[100, 1, -8], [200, -1, 2]]] * 2).astype("uint8")
    tifffile.imwrite("in.tif", x, photometric="cielab")
    assert lost(f"pool in.tif out.tif --op {op}") == set()
    assert PIL.Image.open("out.tif").mode == "LAB"
    assert_same(tifffile.imread("out.tif"), np.array([[expected]]).astype("uint8"))
    assert "colour model" in fails("pool in.tif out.png")
    assert lost("pyramid in.tif out.zarr") == {"colour model"}


def test_only_straight_alpha_becomes_the_alpha_of_a_png():
    x = np.full((2, 2, 4), [40, 20, 0, 51], "uint8")
    tifffile.imwrite("premultiplied.tif", x, photometric="rgb", extrasamples=[1])
    assert lost("pool premultiplied.tif out.png") == set()
    assert PIL.Image.open("out.png").getpixel((0, 0)) == (200, 100, 0, 51)
    assert lost("pool premultiplied.tif out.npy") == {"premultiplied alpha"}
    tifffile.imwrite("infrared.tif", x, photometric="rgb", extrasamples=[0])
    assert "for alpha" in fails("pool infrared.tif a.png")


def test_an_unknown_kind_of_extra_sample_is_a_plain_band():
    tifffile.imwrite("in.tif", x := noise((4, 4, 4)), photometric="rgb", extrasamples=[0])
    with tifffile.TiffFile("in.tif", mode="r+") as file:
        file.pages[0].tags["ExtraSamples"].overwrite(999)
    succeeds("pool in.tif out.tif")
    assert_same(tifffile.imread("out.tif"), pooled(x, (2, 2, 1)))


def test_colours_are_weighted_by_alpha_on_request():
    x = np.uint8([[[200, 0, 0, 255], [0, 90, 0, 0]], [[100, 0, 0, 85], [0, 90, 0, 0]]])
    PIL.Image.fromarray(np.hstack([x, x * np.uint8([1, 1, 1, 0])])).save("in.png")
    expected = np.uint8([[[175, 0, 0, 85], [0, 0, 0, 0]]])
    assert_same(result("in.png", "--op avg --weight-by-alpha"), expected)
    succeeds("pyramid in.png out.zarr --weight-by-alpha --chunks 1")
    assert_same(zarr.open_array("out.zarr/1"), expected.transpose(2, 0, 1))
    assert "is for averages" in fails("pool in.png a.png --weight-by-alpha")
    PIL.Image.fromarray(PHOTO).save("opaque.png")
    assert "no alpha" in fails("pool opaque.png a.png --op avg --weight-by-alpha")


@pytest.mark.parametrize("op", ["avg", "mode"])
def test_a_palette_with_alpha_gives_its_colours(op):
    picture = PIL.Image.fromarray(np.uint8([[[1, 200], [1, 200]], [[1, 200], [0, 100]]]))
    picture.putpalette([0, 0, 0, 40, 80, 120])
    picture.save("in.tif")
    succeeds(f"pool in.tif out.png --op {op}")
    expected = (30, 60, 90, 175) if op == "avg" else (40, 80, 120, 200)
    assert PIL.Image.open("out.png").getpixel((0, 0)) == expected


def test_the_no_data_entry_of_a_palette_is_no_colour():
    colormap = np.zeros((3, 256), "uint16")
    colormap[:, 1:4] = 257 * np.array([[0, 40, 255], [80, 0, 255], [10, 30, 255]])
    with_nodata("in.tif", np.uint8([[1, 2], [3, 3]]), "3", colormap=colormap)
    assert_same(result("in.tif", "--op avg"), np.uint8([[[20, 40, 20]]]))
    assert result("in.tif", "--op mode") == 1


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_tiff_is_turned_upright_for_what_has_no_orientation(orientation):
    tifffile.imwrite("in.tif", PHOTO, extratags=[("Orientation", "H", 1, orientation)])
    (stored := PIL.Image.fromarray(PHOTO)).getexif()[274] = orientation
    shown = np.asarray(PIL.ImageOps.exif_transpose(stored))
    assert lost("pool in.tif out.png") == lost("pyramid in.tif out.zarr --chunks 2") == set()
    assert_same(PIL.Image.open("out.png"), pooled(shown, (2, 2, 1)))
    assert_same(zarr.open_array("out.zarr/0"), shown.transpose(2, 0, 1))
    assert lost("pool in.tif out.npy") == {"orientation"}


@pytest.mark.parametrize("source", ["in.png", "in.jpg", "in.tif"])
@pytest.mark.parametrize("output", ["out.png", "out.jpg", "out.tif"])
def test_a_profile_is_kept_and_a_resolution_scaled(source, output):
    PIL.Image.fromarray(PHOTO).save(source, icc_profile=b"profile", dpi=(300, 600))
    assert lost("pool {} {} --size 3,2", source, output) == set()
    info = PIL.Image.open(output).info
    assert info["icc_profile"] == b"profile"
    assert tuple(map(float, info["dpi"])) == pytest.approx((150, 200), rel=1e-3)
    assert lost("pool {} out.ome.zarr", source) == {"ICC profile"}
    level = zarr.open_group("out.ome.zarr").attrs["ome"]["multiscales"][0]["datasets"][0]
    micrometres = level["coordinateTransformations"][0]["scale"]
    assert micrometres == pytest.approx([1, 25400 / 300, 25400 / 150], rel=1e-3)


def test_a_default_resolution_is_no_voxel_size():
    tifffile.imwrite("in.tif", noise((5, 6, 8)), resolution=(72, 72), metadata=None)
    assert lost("pyramid in.tif out.zarr --levels 1") == {"resolution"}
    (level,) = zarr.open_group("out.zarr").attrs["ome"]["multiscales"][0]["datasets"]
    assert level["coordinateTransformations"][0]["scale"] == [1, 1, 1]


def test_a_sixteen_bit_png_keeps_its_profile_and_gamma():
    chunks = PIL.PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 50000))
    PIL.Image.fromarray(x := noise((4, 6), "uint16")).save(
        "in.png", icc_profile=b"profile", pnginfo=chunks
    )
    assert lost("pool in.png out.png") == set()
    assert PIL.Image.open("out.png").info == {"icc_profile": b"profile", "gamma": 0.5}
    assert_same(imagecodecs.imread("out.png"), pooled(x, (2, 2)))
    assert lost("pool in.png out.tif") == {"gamma and primaries"}


def test_a_photographs_exif_is_kept_without_its_orientation():
    exif = PIL.Image.Exif()
    exif[274], exif[0x8825] = 6, {1: "N"}
    PIL.Image.fromarray(PHOTO).save("in.jpg", exif=exif)
    assert lost("pool in.jpg out.jpg") == set()
    kept = PIL.Image.open("out.jpg").getexif()
    assert 274 not in kept and kept.get_ifd(0x8825) == {1: "N"}
    assert lost("pool in.jpg out.tif") == {"GPS position"}


def test_a_slide_keeps_its_microns_per_pixel():
    notes = "Aperio Image Library v12\n8x6 [0,0 8x6] (16x16) RGB|AppMag = 40|MPP = 0.25"
    tifffile.imwrite("in.svs", PHOTO, description=notes, tile=(16, 16), metadata=None)
    assert lost("pool in.svs out.tif") == set()
    with tifffile.TiffFile("out.tif") as file:
        assert (
            tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]["PhysicalSizeX"] == 0.5
        )
        assert file.pages[0].get_resolution("micrometer") == pytest.approx((2, 2))
    assert lost("pool in.svs out.png") == {"voxel size"}


@pytest.mark.parametrize("mode", ["L", "P", "1", "RGB"])
def test_a_png_that_lacks_rows_is_refused(mode):
    PIL.Image.new(mode, (20, 10)).save("in.png")
    content = bytearray(Path("in.png").read_bytes())
    content[20:24] = struct.pack(">I", 100)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("in.png").write_bytes(content)
    assert "truncated" in fails("pool in.png out.png")


def test_a_sensors_mosaic_is_refused():
    tifffile.imwrite("in.tif", GREY, photometric="cfa")
    assert "demosaic" in fails("pool in.tif out.tif")


@pytest.mark.parametrize("given", ["0.ome.tif", "1.ome.tif", "set.companion.ome"])
def test_an_ome_tiff_with_a_companion_is_read_whole(given):
    x, start = noise((2, 4, 6)), '<?xml version="1.0"?><OME xmlns="http://example.org/OME" '
    planes = "".join(
        f'<TiffData FirstC="{c}" PlaneCount="1"><UUID FileName="{c}.ome.tif">{c}</UUID></TiffData>'
        for c in range(2)
    )
    sizes = 'SizeX="6" SizeY="4" SizeZ="1" SizeC="2" SizeT="1" DimensionOrder="XYZCT" Type="uint8"'
    xml = f'{start}UUID="set"><Image><Pixels {sizes}>{planes}</Pixels></Image></OME>'
    Path("set.companion.ome").write_text(xml)
    for c in range(2):
        stub = f'{start}UUID="{c}"><BinaryOnly MetadataFile="set.companion.ome" UUID="set"/></OME>'
        tifffile.imwrite(f"{c}.ome.tif", x[c], description=stub, metadata=None)
    assert_same(result(given), pooled(x, (1, 2, 2)))
    os.remove("set.companion.ome")
    assert "set.companion.ome is missing" in fails("pool 0.ome.tif a.npy")
