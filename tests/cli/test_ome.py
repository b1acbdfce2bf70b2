"""OME-Zarr of every version is read, and 0.4 and 0.5 are written ready for a viewer."""

import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
import xarray as xr
import zarr

from tests.helpers.command import assert_same, fails, levels_of, lost, noise, result, succeeds

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_a_folder")]
CELLS = noise((2, 9, 11), "uint16", 4000)
LABELS = noise((9, 11), below=3) * np.uint8(5)
COLOURS = [{"label-value": 5, "rgba": [255, 0, 0, 255]}]


def axes_called(names):
    return [{"name": n, "type": {"t": "time", "c": "channel"}.get(n, "space")} for n in names]


def image(path, x, names, scale=None, level="0", **notes):
    steps = [{"type": "scale", "scale": scale or [1] * x.ndim}]
    datasets = [{"path": level, "coordinateTransformations": steps}]
    notes |= {"version": "0.5", "multiscales": [{"axes": axes_called(names), "datasets": datasets}]}
    zarr.create_group(path, attributes={"ome": notes}).create_array(level, data=x)


def validated(path="out.zarr", version="0.5"):
    """The attributes, once the OME models accept them, and each image as ome-zarr reads it."""
    from ome_zarr.io import parse_url
    from ome_zarr.reader import Reader
    from ome_zarr_models import v04, v05

    group = zarr.open_group(path, mode="r")
    (v04 if version == "0.4" else v05).Image.from_zarr(group)
    nodes = [node for node in Reader(parse_url(path))() if node.data]
    return group.attrs.get("ome", group.attrs), nodes


def scales(notes):
    return [d["coordinateTransformations"][0]["scale"] for d in notes["multiscales"][0]["datasets"]]


@pytest.mark.parametrize("output", ["physical", {"name": "physical"}])
def test_the_axes_of_version_0_6_are_in_its_coordinate_systems(output):
    parts = [
        {"type": "scale", "scale": [1, 3, 3]},
        {"type": "translation", "translation": [0, 1, 1]},
    ]
    steps = [{"type": "sequence", "transformations": parts, "output": output}]
    systems = [
        {"name": "other", "axes": axes_called("zyx")},
        {"name": "physical", "axes": axes_called("cyx")},
    ]
    multiscale = {
        "coordinateSystems": systems,
        "datasets": [{"path": "0", "coordinateTransformations": steps}],
    }
    group = zarr.create_group("in.zarr", attributes={"ome": {"multiscales": [multiscale]}})
    group.create_array("0", data=np.uint8([10, 200])[:, None, None] * np.ones((2, 2), "uint8"))
    assert result("in.zarr", "--op avg").ravel().tolist() == [10, 200]
    succeeds("pyramid in.zarr out.zarr")
    assert scales(validated()[0]) == [[1, 3, 3], [1, 6, 6]]


def test_an_axis_of_one_cell_is_kept():
    image("in.zarr", CELLS[None, :, None], "tczyx")
    assert result("in.zarr").shape == (1, 2, 1, 4, 5)
    assert "has only 1" in fails("pool in.zarr a.npy --axes z,y,x")


@pytest.mark.parametrize("path", ["in.zarr", "in.zarr/scale0", "in.zarr/scale0/image"])
def test_a_level_at_a_nested_path_has_its_voxel_size(path):
    image("in.zarr", CELLS, "cyx", [1, 0.5, 0.5], "scale0/image")
    succeeds("pool {} out.ome.zarr", path)
    assert scales(validated("out.ome.zarr")[0]) == [[1, 1, 1]]


def test_labels_are_pooled_by_mode_and_keep_their_colours():
    image("in.zarr", np.uint8([[2, 2], [2, 10]]), "yx", **{"image-label": {"colors": COLOURS}})
    assert lost("pyramid in.zarr out.zarr") == set()
    notes, (node,) = validated()
    assert (node.data[1].compute(), notes["image-label"]["colors"]) == (2, COLOURS)
    assert result("in.zarr") == 2
    assert lost("pyramid in.zarr mean.zarr --method avg") == {"marking as labels"}
    assert "image-label" not in validated("mean.zarr")[0]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_an_images_labels_get_pyramids_too(version):
    image("in.zarr", CELLS, "cyx", [1, 2, 2])
    zarr.create_group("in.zarr/labels", attributes={"ome": {"labels": ["cells"]}})
    image("in.zarr/labels/cells", LABELS, "yx", [2, 2], **{"image-label": {"colors": COLOURS}})
    np.save("nuclei.npy", LABELS > 0)
    line = f"pyramid in.zarr out.zarr --levels 3 --labels nuclei=nuclei.npy --ome-version {version}"
    assert lost(f"{line} --chunks 1,8,8") == set()
    main, cells, nuclei = validated(version=version)[1]
    for node, expected in [
        (main, levels_of(CELLS, (1, 2, 2), 3)),
        (cells, levels_of(LABELS, (2, 2), 3, "mode")),
        (nuclei, levels_of((LABELS > 0).astype("uint8"), (2, 2), 3, "mode")),
    ]:
        for level, wanted in zip(node.data, expected, strict=True):
            assert_same(level, wanted)
    assert list(cells.metadata["color"]) == [5]
    assert scales(validated("out.zarr/labels/nuclei", version)[0])[2] == [8, 8]
    succeeds("pool out.zarr small.ome.zarr --padding same")
    assert_same(validated("small.ome.zarr")[1][1].data[0], cells.data[1].compute())
    assert "label images" in lost("pool in.zarr out.npy")


@pytest.mark.parametrize(
    ("labels", "name", "cause"),
    [
        (LABELS[1:], "a", "shape is (8, 11)"),
        (LABELS / 2, "a", "an integer"),
        (LABELS, "../a", "name"),
    ],
)
def test_labels_that_do_not_suit_the_image_are_refused(labels, name, cause):
    image("in.zarr", CELLS, "cyx")
    np.save("labels.npy", labels)
    assert cause in fails(f"pyramid in.zarr out.zarr --labels {name}=labels.npy")


def test_a_palette_gives_labels_their_colours():
    picture = PIL.Image.fromarray(LABELS // 5)
    picture.putpalette([0, 0, 0, 9, 8, 7, 1, 2, 3])
    picture.save("in.png")
    assert lost("pyramid in.png out.zarr --method mode") == set()
    assert validated()[0]["image-label"]["colors"][1] == {"label-value": 1, "rgba": [9, 8, 7, 255]}


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_the_channels_of_an_ome_tiff_reach_omero_and_come_back(version):
    channels = {"Name": ["DAPI", "GFP"], "Color": [65535, -16711681], "Fluor": ["a", "b"]}
    tifffile.imwrite("in.ome.tif", CELLS, metadata={"axes": "CYX", "Channel": channels})
    assert lost(f"pyramid in.ome.tif out.zarr --ome-version {version}") == set()
    notes, (node,) = validated(version=version)
    assert node.metadata["channel_names"] == ["DAPI", "GFP"]
    assert node.metadata["contrast_limits"] == [[c.min(), c.max()] for c in CELLS]
    assert [channel["color"] for channel in notes["omero"]["channels"]] == ["0000FF", "FF00FF"]
    assert lost("pool out.zarr back.tif") == {"display ranges"}
    with tifffile.TiffFile("back.tif") as file:
        back = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]["Channel"]
    assert {key: [channel[key] for channel in back] for key in channels} == channels
    assert lost("pool in.ome.tif a.npy") == {
        "channel names",
        "channel colours",
        "channel wavelengths",
    }


def test_the_colours_and_ranges_of_imagej_reach_omero():
    tables = [np.outer(tint, np.arange(256)).astype("uint8") for tint in ([0, 1, 0], [1, 0, 1])]
    notes = {"axes": "CYX", "LUTs": tables, "Ranges": (5.0, 900.0, 0.0, 70.0), "Labels": ["a", "b"]}
    tifffile.imwrite("in.tif", CELLS, imagej=True, metadata=notes)
    assert lost("pyramid in.tif out.zarr") == set()
    shown = validated()[0]["omero"]["channels"]
    assert [(c["label"], c["color"], c["window"]["start"], c["window"]["end"]) for c in shown] == [
        ("a", "00FF00", 5, 900),
        ("b", "FF00FF", 0, 70),
    ]


def test_a_picture_is_shown_in_its_colours_and_can_become_one_again():
    PIL.Image.fromarray(photo := noise((9, 11, 4))).save("in.png")
    assert lost("pyramid in.png out.zarr") == lost("pool out.zarr back.png --size 1") == set()
    shown = [(c["color"], c["active"]) for c in validated()[0]["omero"]["channels"]]
    assert shown[:3] == [("FF0000", True), ("00FF00", True), ("0000FF", True)] and not shown[3][1]
    assert_same(PIL.Image.open("back.png"), photo)


def test_factor_auto_halves_the_finest_axes_until_voxels_are_even():
    sizes = {
        "PhysicalSizeZ": 2,
        "PhysicalSizeX": 0.5,
        "PhysicalSizeY": 500,
        "PhysicalSizeYUnit": "nm",
    }
    tifffile.imwrite("in.ome.tif", noise((5, 9, 11)), metadata={"axes": "ZYX", **sizes})
    succeeds("pyramid in.ome.tif out.zarr --factor auto")
    assert scales(validated()[0]) == [
        [2, 500, 0.5], [2, 1000, 1], [2, 2000, 2], [4, 4000, 4], [8, 8000, 8], [16, 8000, 8],
    ]  # fmt: skip


@pytest.mark.parametrize("given", ["flat.zip", "folder.zip", "folder.zip/in.zarr/0"])
def test_a_zipped_image_is_read(given):
    image("in.zarr", CELLS, "cyx", [1, 3, 3])
    shutil.make_archive("flat", "zip", "in.zarr")
    shutil.make_archive("folder", "zip", ".", "in.zarr")
    succeeds("pyramid {} out.zarr --levels 2", given)
    notes, (node,) = validated()
    assert scales(notes)[1] == [1, 6, 6]
    assert_same(node.data[1], levels_of(CELLS, (1, 2, 2), 2)[1])
    Path("cut.zip").write_bytes(Path("flat.zip").read_bytes()[:-30])
    assert "truncated" in fails("pool cut.zip a.npy")


@pytest.mark.parametrize("paths", [["A/1/0", "B/2/0"], ["0", "1"]])
def test_the_root_of_several_images_lists_them(paths):
    zarr.create_group("in.zarr").create_group("OME")
    for path in paths:
        image(f"in.zarr/{path}", CELLS, "cyx")
    assert f"holds {', '.join(paths)}; give the path" in fails("pyramid in.zarr out.zarr")


def test_falling_coordinates_give_a_valid_pyramid():
    coords = {"lat": 50.0 - np.arange(9), "lon": np.arange(11.0)}
    xr.Dataset({"rain": (("lat", "lon"), CELLS[0])}, coords).to_zarr("in.zarr", consolidated=False)
    assert lost("pyramid in.zarr out.zarr --levels 2") == {"sign of lat coordinates"}
    scale, shift = validated()[0]["multiscales"][0]["datasets"][1]["coordinateTransformations"]
    assert (scale["scale"], shift["translation"]) == ([2, 2], [-49.5, 0.5])


def labels_in_omero():
    return [channel["label"] for channel in validated()[0]["omero"]["channels"]]


def test_channel_names_that_look_like_numbers_stay_as_they_are():
    notes = {"axes": "CYX", "Channel": {"Name": ["001", "1e3"]}, "SignificantBits": 12}
    tifffile.imwrite("in.ome.tif", CELLS, metadata=notes)
    assert lost("pyramid in.ome.tif out.zarr --levels 1") == {"significant bits"}
    assert labels_in_omero() == ["001", "1e3"]


def test_a_colour_slide_with_one_named_channel_is_shown_in_colour():
    tifffile.imwrite("in.ome.tif", noise((9, 11, 3)), metadata={"Channel": {"Name": ["H&E"]}})
    assert lost("pyramid in.ome.tif out.zarr --levels 1") == {"channel names"}
    assert labels_in_omero() == ["red", "green", "blue"]


def test_a_second_channel_is_alpha_only_if_it_was_before():
    image("in.zarr", CELLS, "cyx")
    assert "for alpha" in fails("pool in.zarr out.png")
    PIL.Image.fromarray(pixels := noise((9, 11, 2))).save("in.png")
    succeeds("pool in.png out.ome.zarr --size 1")
    assert lost("pool out.ome.zarr out.png --size 1") == set()
    with PIL.Image.open("out.png") as picture:
        assert_same(picture, pixels)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_a_tiff_of_64_bit_integers_gives_its_levels(dtype):
    x = np.iinfo(dtype).max - noise((2, 2), dtype, 100)
    tifffile.imwrite("in.tif", x)
    succeeds("pyramid in.tif out.zarr --method max")
    finest, coarsest = validated()[1][0].data
    assert_same(finest, x)
    assert_same(coarsest, x.max(keepdims=True))
