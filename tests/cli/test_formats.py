"""Files as people save them give the right result, and broken ones get one line."""

import os
import pickle
import struct
import zlib
from pathlib import Path

import imagecodecs
import numcodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile
import zarr

import lanewise as lw
from lanewise._files import passes
from tests.helpers.command import assert_same, contents, fails, noise, pooled, result, run, succeeds

pytestmark = pytest.mark.slow(but=1)
VOLUME = noise((7, 37, 43), "uint16")
PHOTO = noise((21, 27, 3))
LABELS = noise((21, 27), below=4)
PALETTE = np.uint8([[250, 0, 9], [3, 200, 0], [0, 7, 150], [90, 90, 0]])


@pytest.fixture(autouse=True)
def small_blocks_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(passes, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(passes, "SLOW_BLOCK_BYTES", 4096)


def palette_picture():
    picture = PIL.Image.fromarray(LABELS)
    picture.putpalette(PALETTE.tobytes())
    return picture


def write_png16(path, pixels):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = map(chunk, (b"IHDR" + header, b"IDAT" + rows, b"IEND"))
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


def page_by_page(path, x, **options):
    for page in x:
        tifffile.imwrite(path, page, append=True, **options)


def with_pillow(path, x, **options):
    first, *rest = map(PIL.Image.fromarray, x)
    first.save(path, save_all=True, append_images=rest, **options)


def as_zarr(path, x, **options):
    # zarr 3.1.0 loses chunks of a shard that is given as `data`.
    zarr.create_array(path, shape=x.shape, dtype=x.dtype, chunks=(3, 16, 20), **options)[:] = x


VOLUMES = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "big-endian.npy": lambda path, x: np.save(path, np.asfortranarray(x.astype(">u2"))),
    "plain.tif": tifffile.imwrite,
    "big-endian.TIFF": lambda path, x: tifffile.imwrite(path, x, byteorder=">", bigtiff=True),
    "strips.tif": lambda path, x: tifffile.imwrite(
        path, x, compression="lzw", predictor=True, rowsperstrip=5, byteorder=">"
    ),
    "tiles.tif": lambda path, x: tifffile.imwrite(path, x, compression="zstd", tile=(16, 32)),
    "cubes.tif": lambda path, x: tifffile.imwrite(path, x, tile=(4, 16, 16), volumetric=True),
    "imagej.tif": lambda path, x: tifffile.imwrite(path, x, imagej=True, metadata={"axes": "ZYX"}),
    "one header.tif": lambda path, x: tifffile.imwrite(path, x, imagej=True, truncate=True),
    "stack.ome.tif": lambda path, x: tifffile.imwrite(path, x, compression="zlib"),
    "appended.tif": page_by_page,
    "pillow.tif": with_pillow,
    "pillow deflate.tif": lambda path, x: with_pillow(path, x, compression="tiff_adobe_deflate"),
    "three.zarr": as_zarr,
    "SHARDED.ZARR": lambda path, x: as_zarr(path, x, shards=(6, 32, 40)),
    "blosc three.zarr": lambda path, x: as_zarr(path, x, compressors=zarr.codecs.BloscCodec()),
    "blosc.zarr": lambda path, x: as_zarr(path, x, zarr_format=2, compressors=numcodecs.Blosc()),
    "two": lambda path, x: as_zarr(
        path, x.astype(">u2"), zarr_format=2, order="F", compressors=None
    ),
}


@pytest.mark.parametrize("name", VOLUMES)
def test_a_volume_gives_the_same_however_it_was_saved_and_is_not_changed(name, tmp_path):
    VOLUMES[name](name, VOLUME)
    before = contents(tmp_path)
    assert_same(result(name, "--layout DHW"), pooled(VOLUME, (2, 2, 2)))
    assert before.items() < contents(tmp_path).items()


@pytest.mark.parametrize("name", ["a.NPY", "a b.Tif", "a.ome.tiff", "a.zarr", "a.ome.zarr"])
@pytest.mark.parametrize("source", ["fortran.npy", "tiles.tif"])
def test_overlapping_windows_cross_the_blocks_into_every_format(source, name):
    VOLUMES[source](source, VOLUME)
    succeeds(
        "pool {} {} --op avg --size 3 --stride 1,2,2 --padding 1,0:2,1 --layout DHW", source, name
    )
    expected = lw.avg_pool(VOLUME, 3, (1, 2, 2), padding=[1, (0, 2), 1], layout="DHW")
    if name.endswith("zarr"):
        assert_same(zarr.open_array(name, path="0" * ("ome" in name)), expected)
    else:
        assert_same((np.load if "NPY" in name else tifffile.imread)(name), expected)


def test_long_rows_of_a_plain_file_are_cut_too():
    x = noise((9, 4500), "uint16")
    np.save("wide.npy", x)
    assert_same(result("wide.npy"), pooled(x, (2, 2)))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_png_keeps_its_sixteen_bits(channels):
    x = noise((9, 11, channels), "uint16")
    write_png16("deep.PNG", x)
    succeeds("pool deep.PNG out.png")
    expected = pooled(x, (2, 2, 1))
    assert_same(result("out.png", "--size 1"), expected.squeeze())
    with PIL.Image.open("out.png") as picture:  # Of colours, Pillow keeps only the upper bytes.
        first = np.atleast_3d(picture)[..., 0]
    np.testing.assert_array_equal(first, expected[..., 0] >> 8 * (channels > 1))


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_the_colours_and_alpha_of_a_png_are_not_pooled_together(channels):
    x = noise((9, 11, channels))
    PIL.Image.fromarray(x).save("in.png", icc_profile=b"profile")
    succeeds("pool in.png out.png")
    with PIL.Image.open("out.png") as picture:
        assert_same(picture, pooled(x, (2, 2, 1)))
        assert picture.info["icc_profile"] == b"profile"


@pytest.mark.parametrize(
    ("name", "alpha"), [("a.png", None), ("a.tif", None), ("a.png", [255, 0, 128, 255])]
)
def test_a_palette_is_pooled_as_colours_but_its_mode_as_labels(name, alpha):
    palette_picture().save(name, **({"transparency": bytes(alpha)} if alpha else {}))
    table = np.column_stack([PALETTE, np.uint8(alpha)]) if alpha else PALETTE
    assert_same(result(name), pooled(table[LABELS], (2, 2, 1)))
    for output in ("labels.png", "labels.tif")[: 1 if alpha else 2]:
        succeeds("pool {} {} --op mode", name, output)
        with PIL.Image.open(output) as picture:
            assert_same(picture, labels := pooled(LABELS, (2, 2), "mode"))
            assert_same(picture.convert("RGBA" if alpha else "RGB"), table[labels])


def test_imagejs_display_colours_are_no_palette():
    green = np.uint16([[0], [257], [0]]) * np.arange(256, dtype="uint16")
    tifffile.imwrite("green.tif", PHOTO[..., 0], imagej=True, colormap=green)
    assert_same(result("green.tif"), pooled(PHOTO[..., 0], (2, 2)))


@pytest.mark.parametrize(("name", "options"), [("a.png", {}), ("a.tif", {"compression": "group4"})])
def test_one_bit_stays_one_bit_but_averages_to_grey(name, options):
    bits = LABELS == 0
    PIL.Image.fromarray(bits).save(name, **options)
    for output in ("out.png", "out.tif"):
        succeeds("pool {} {}", name, output)
        with PIL.Image.open(output) as picture:
            assert_same(picture, pooled(bits, (2, 2)))
    assert_same(result(name, "--op avg"), pooled(bits * np.uint8(255), (2, 2), "avg"))


def test_a_tiff_whose_zero_is_white_still_looks_the_same():
    tifffile.imwrite("a.tif", PHOTO[..., 0], photometric="miniswhite")
    for output in ("out.png", "out.tif"):
        succeeds("pool a.tif {}", output)
        with PIL.Image.open(output) as picture:
            assert_same(picture, 255 - pooled(PHOTO[..., 0], (2, 2)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_upright_first(orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    for name in ("photo.JPG", "photo.png"):
        PIL.Image.fromarray(PHOTO).save(name, exif=exif)
        with PIL.Image.open(name) as picture:
            shown = np.asarray(PIL.ImageOps.exif_transpose(picture))
        assert_same(result(name), pooled(shown, (2, 2, 1)))


def test_cmyk_is_never_taken_for_rgba():
    PIL.Image.new("CMYK", (16, 16), (200, 0, 100, 30)).save("inks.jpeg", quality=100)
    for output, mode in (("a.jpg", "CMYK"), ("a.tif", "CMYK"), ("a.png", "RGB")):
        succeeds("pool inks.jpeg {}", output)
        with PIL.Image.open(output) as picture, PIL.Image.open("inks.jpeg") as source:
            assert (picture.mode, picture.size) == (mode, (8, 8))
            np.testing.assert_allclose(picture, np.asarray(source.convert(mode))[:8, :8], atol=1)


def test_a_file_is_known_by_its_content_and_not_its_name():
    PIL.Image.fromarray(PHOTO).save("download.jpg", "PNG")
    assert_same(result("download.jpg"), pooled(PHOTO, (2, 2, 1)))


@pytest.mark.parametrize("compression", [None, "packbits"])
def test_a_planar_tiff_stays_planar_or_becomes_a_picture(compression):
    planes = PHOTO.transpose(2, 0, 1)
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": compression}
    tifffile.imwrite("planar.tif", planes, **options)
    for output in ("out.tif", "out.png"):
        succeeds("pool planar.tif {}", output)
        with PIL.Image.open(output) as picture:
            assert_same(picture, pooled(PHOTO, (2, 2, 1)))
    assert_same(tifffile.imread("out.tif"), pooled(planes, (1, 2, 2)))


def test_a_slide_is_read_at_full_size_without_its_previews():
    with tifffile.TiffWriter("slide.tif") as file:
        file.write(PHOTO, compression="jpeg", tile=(16, 16), subifds=1, metadata=None)
        file.write(PHOTO[::2, ::2], subfiletype=1, metadata=None)
        file.write(PHOTO[:5, :9], subfiletype=1, metadata=None)
    succeeds("pool slide.tif out.png")
    with PIL.Image.open("out.png") as picture:
        assert_same(picture, pooled(tifffile.imread("slide.tif"), (2, 2, 1)))


def test_a_tiff_of_several_images_needs_a_choice():
    page_by_page("two.tif", [VOLUME[0], VOLUME[1, :30]])
    assert "2 images (0: (37, 43), 1: (30, 43)); choose" in fails("pool two.tif out.npy")
    assert "below 2" in fails("pool two.tif out.npy --series 2")
    assert_same(result("two.tif", "--series 1"), pooled(VOLUME[1, :30], (2, 2)))


def test_a_hyperstack_keeps_its_axes_and_gets_larger_voxels():
    x = noise((2, 5, 3, 9, 11), "uint16")
    notes = {"axes": "TZCYX", "spacing": 3.0, "unit": "micron", "finterval": 0.5}
    tifffile.imwrite("in.tif", x, imagej=True, resolution=(4, 2), metadata=notes)
    succeeds("pool in.tif out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert file.series[0].axes == "TZCYX"
        assert_same(file.asarray(), pooled(x, (1, 2, 1, 2, 2)))
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [pixels[f"PhysicalSize{letter}"] for letter in "ZYX"] == [6, 1, 0.5]
    assert (pixels["PhysicalSizeXUnit"], pixels["TimeIncrement"]) == ("µm", 0.5)
    assert_same(result("in.tif", "--axes y,x"), pooled(x, (1, 1, 1, 2, 2)))
    assert "no axis is called 'q'" in fails("pool in.tif out.npy --axes q")


def test_axes_that_nothing_names_are_not_guessed():
    np.save("photo.npy", PHOTO)
    assert "pass --axes" in fails("pool photo.npy out.png")
    for output, options in (
        ("a.png", "--axes 0,1"),
        ("b.png", "--layout hwc"),
        ("c.tif", "--axes 0,1"),
    ):
        succeeds(f"pool photo.npy {output} {options}")
        with PIL.Image.open(output) as picture:
            assert_same(picture, pooled(PHOTO, (2, 2, 1)))
    assert_same(result("photo.npy", "--size 2,2,1"), pooled(PHOTO, (2, 2, 1)))


def test_a_zarrs_dimension_names_are_used_and_kept():
    group = zarr.create_group("group.zarr")
    group.create_array("rain", data=VOLUME, dimension_names=["time", "lat", "lon"])
    succeeds("pool group.zarr out.zarr")
    assert_same(out := zarr.open_array("out.zarr"), pooled(VOLUME, (1, 2, 2)))
    assert out.metadata.dimension_names == ("time", "lat", "lon")
    group.create_array("snow", data=VOLUME)
    assert "holds rain, snow; give the path" in fails("pool group.zarr other.zarr")


@pytest.mark.parametrize(
    ("x", "output", "options", "cause"),
    [
        (np.ones((4, 4), "float32"), "a.png", "", "not float32"),
        (np.ones((4, 4), "uint8"), "a.png", "--op sum", "not uint64"),
        (np.ones((4, 4), "uint16"), "a.jpg", "", "not uint16"),
        (np.ones((4, 4, 4), "uint8"), "a.jpg", "--layout HWC", "shape (2, 2, 4)"),
        (np.ones((8, 8, 8), "uint8"), "a.png", "--axes 0,1,2", "shape (4, 4, 4)"),
        (np.ones(8, "uint8"), "a.tif", "", "shape (4,)"),
        (np.ones((4, 4), "uint8"), "a.ome.tif", "--op sum", "cannot hold uint64"),
        (np.ones((4, 4), "uint8"), "a.gif", "", "must end in"),
    ],
)
def test_a_result_that_the_format_cannot_hold_is_refused(x, output, options, cause):
    np.save("in.npy", x)
    message = fails(f"pool in.npy {output} {options}")
    assert output in message and cause in message
    assert os.listdir() == ["in.npy"]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda file: np.save(file, np.array([Trap()])), "pickled"),
        (lambda file: pickle.dump(Trap(), file), "pickle"),
        (lambda file: np.save(file, np.zeros(4, [("a", "u1"), ("b", "f4")])), "structured"),
        (lambda file: np.save(file, np.array(["a", "b"])), "dtype is <U1"),
        (lambda file: np.save(file, np.ones(4, complex)), "dtype is complex128"),
        (lambda file: np.save(file, 3), "single number"),
        (lambda file: np.savez(file, VOLUME), "zip archive"),
        (lambda file: None, "empty"),
        (lambda file: PIL.Image.fromarray(PHOTO).save(file, "BMP"), "not supported"),
        (lambda file: with_pillow(file, [LABELS, ~LABELS], format="PNG"), "animation"),
    ],
)
def test_an_unsupported_file_is_named_with_the_cause(save, cause):
    with open("my data.npy", "wb") as file:
        save(file)
    message = fails("pool 'my data.npy' out.npy")
    assert "my data.npy" in message and cause in message
    assert os.listdir() == ["my data.npy"]


PICTURES = {
    name: lambda path, x: PIL.Image.fromarray(PHOTO).save(path) for name in ("a.png", "a.jpg")
}


@pytest.mark.parametrize("name", [*PICTURES, *(n for n in VOLUMES if n[-3:] in ("npy", "tif"))])
def test_a_file_cut_anywhere_is_refused_unless_no_cell_is_lost(name):
    (VOLUMES | PICTURES)[name](name, VOLUME)
    options = "" if name in PICTURES else "--layout DHW"
    expected, size = result(name, options), os.path.getsize(name)
    for length in (size - 1, size - 90, *range(size * 9 // 10, 0, -size // 7), 60, 9, 3):
        os.truncate(name, length)
        status, _, errors = run(f"pool {{}} result.npy --overwrite {options}", name)
        if status:
            assert errors.count("\n") == 1 and name in errors and "truncated" in errors.lower()
        assert status or length > 0.9 * size
        assert_same(np.load("result.npy"), expected)


@pytest.mark.parametrize("name", [n for n in VOLUMES if n[-3:].lower() in ("arr", "two")])
def test_a_truncated_chunk_or_header_of_a_zarr_is_refused(name):
    VOLUMES[name](name, VOLUME)
    files = [path for path in Path(name).rglob("*") if path.is_file()]
    chunk = max(files, key=os.path.getsize)
    header = next(path for path in files if path.name in ("zarr.json", ".zarray"))
    for path, part in ((chunk, 0.99), (chunk, 0.5), (chunk, 0), (header, 0.5)):
        os.truncate(path, int(path.stat().st_size * part))
        message = fails("pyramid {} out.zarr", name)
        assert name in message and "truncated" in message
        assert os.listdir() == [name]


def test_an_ome_tiff_in_two_files_is_read_whole_and_neither_is_overwritten():
    names = ["a.ome.tif", "b.ome.tif"]
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="{name}">{z}</UUID></TiffData>'
        for z, name in enumerate(names)
    )
    sizes = 'SizeX="43" SizeY="37" SizeZ="2" SizeC="1" SizeT="1" DimensionOrder="XYZCT"'
    for z, name in enumerate(names):
        xml = f'<OME UUID="{z}"><Image><Pixels {sizes}>{planes}</Pixels></Image></OME>'
        tifffile.imwrite(name, VOLUME[z], description=xml, metadata=None)
    assert_same(result("a.ome.tif"), pooled(VOLUME[:2], (2, 2, 2)))
    assert "it is the input" in fails("pool a.ome.tif b.ome.tif --overwrite")
    os.remove("b.ome.tif")
    assert "planes that it lists are missing" in fails("pool a.ome.tif out.npy")


def test_a_transparent_colour_of_a_png_becomes_alpha():
    PIL.Image.fromarray(LABELS).save("keyed.png", transparency=0)
    expected = np.dstack([LABELS, np.uint8(255) * (LABELS != 0)])
    assert_same(result("keyed.png", "--op avg"), pooled(expected, (2, 2, 1), "avg"))
    assert "leave out --series" in fails("pool keyed.png out.npy --series 0")


@pytest.mark.parametrize(
    ("photometric", "extras"),
    [("minisblack", [2]), ("minisblack", [0, 0, 0]), ("rgb", [0]), ("rgb", [1]), ("rgb", [2])],
)
def test_a_tiff_keeps_the_meaning_of_its_bands_and_its_orientation(photometric, extras):
    x = noise((9, 11, len(extras) + (3 if photometric == "rgb" else 1)))
    tags = {"photometric": photometric, "extrasamples": extras, "planarconfig": "contig"}
    tifffile.imwrite("in.tif", x, extratags=[("Orientation", "H", 1, 4)], **tags)
    succeeds("pool in.tif out.tif")
    with tifffile.TiffFile("out.tif") as file:
        page = file.pages[0]
        assert_same(page.asarray(), pooled(x, (2, 2, 1)))
        assert (page.photometric.name.lower(), list(page.extrasamples)) == (photometric, extras)
        assert page.tags.valueof("Orientation") == 4


@pytest.mark.parametrize("mode", ["LA", "RGBA"])
def test_the_alpha_of_a_png_is_alpha_in_a_tiff(mode):
    PIL.Image.fromarray(noise((9, 11, len(mode)))).save("in.png")
    succeeds("pool in.png out.tif")
    with PIL.Image.open("out.tif") as picture:
        assert picture.mode == mode


def test_colours_are_mixed_only_on_request():
    PIL.Image.fromarray(PHOTO).save("in.png")
    assert "holds channels" in fails("pyramid in.png out.zarr --factor 1,2,2")
    assert_same(result("in.png", "--size 2,2,1"), pooled(PHOTO, (2, 2, 1)))
    assert_same(result("in.png", "--size 3 --axes c"), PHOTO.max(2, keepdims=True))


def test_the_separate_bands_of_a_raster_stay_in_one_page():
    tifffile.imwrite("in.tif", VOLUME, photometric="minisblack", planarconfig="separate")
    succeeds("pool in.tif out.tif")
    with tifffile.TiffFile("out.tif") as file:
        (page,) = file.pages
        assert_same(page.asarray(), pooled(VOLUME, (1, 2, 2)))


@pytest.mark.parametrize(
    ("dtype", "text"),
    [("float32", "-3.4028234663852886e+38"), ("int16", "32767"), ("int16", "-9999")],
)
def test_a_tile_that_is_not_stored_has_the_no_data_value(dtype, text):
    x = noise((16, 32), dtype)
    x[:, 16:] = float(text)
    tags = {"tile": (16, 16), "extratags": [("GDAL_NODATA", "s", 0, text)]}
    tifffile.imwrite("in.tif", iter([x[:, :16], None]), shape=x.shape, dtype=dtype, **tags)
    assert_same(result("in.tif", "--size 1"), x)


@pytest.mark.parametrize("gaps", ["none", "one band", "shared", "by band"])
def test_the_masks_of_lerc_are_nan(gaps):
    x = noise((5, 7) if gaps == "one band" else (5, 7, 3), "float32")
    if gaps != "none":
        x[(1, 2, 0) if gaps == "by band" else (1, 2)] = np.nan
    stored = np.moveaxis(x, -1, 0).copy() if gaps == "by band" else x
    masks = ~np.isnan(stored[..., 0] if gaps in ("none", "shared") else stored)
    strip = imagecodecs.lerc_encode(np.nan_to_num(stored), masks=masks, planar=gaps == "by band")
    tags = {"compression": "lerc", "photometric": "rgb" if x.ndim == 3 else None}
    tifffile.imwrite("in.tif", iter([strip]), shape=x.shape, dtype=x.dtype, **tags)
    assert_same(result("in.tif", "--size 1"), x)


def test_pages_are_never_given_each_others_palette():
    first, other = palette_picture(), palette_picture()
    first.save("alike.tif", save_all=True, append_images=[other])
    assert_same(result("alike.tif", "--axes 1,2")[1], pooled(PALETTE[LABELS], (2, 2, 1)))
    other.putpalette(PALETTE[::-1].tobytes())
    first.save("in.tif", save_all=True, append_images=[other])
    assert "different palettes" in fails("pool in.tif out.npy --axes 1,2")


def test_the_display_colours_of_an_ome_tiff_are_no_palette():
    green = np.outer([0, 257, 0], np.arange(256)).astype("uint16")
    x = noise((2, 9, 11))
    tifffile.imwrite("in.ome.tif", x, colormap=green, metadata={"axes": "CYX"})
    assert_same(result("in.ome.tif"), pooled(x, (1, 2, 2)))


def test_time_is_never_written_as_the_columns_of_an_ome_tiff():
    zarr.create_array("in.zarr", data=VOLUME, dimension_names=["y", "x", "time"])
    assert "rows and columns last, not y, x, time" in fails("pool in.zarr out.ome.tif")


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["x", "y", "z"], "XYZ"),
        (["depth", "lon", "lat"], "ZXY"),
        (["y", "x", "time"], "YXT"),
        (["y", "x", "wavelength"], "YXQ"),
        (["y", "band", "x"], "YCX"),
        (["x", "y", "band"], "XYS"),
    ],
)
def test_a_tiff_labels_its_axes_by_their_names_and_not_their_places(names, labels):
    zarr.create_array("in.zarr", data=VOLUME, dimension_names=names)
    succeeds("pool in.zarr out.tif")
    expected = pooled(VOLUME, [2 if label in "XYZ" else 1 for label in labels])
    with tifffile.TiffFile("out.tif") as file:
        assert file.series[0].axes == labels
        assert_same(file.asarray(), expected)
    along_x = pooled(expected, [2 if label == "X" else 1 for label in labels])
    assert_same(result("out.tif", "--axes x"), along_x)
    assert f"rows and columns last, not {', '.join(names)}" in fails("pool in.zarr out.ome.tif")
