"""`lanewise pyramid` writes OME-Zarr that others can read, in bounded memory, anywhere."""

import math
import os
import runpy
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

import distributed
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr

import lanewise.dask
from lanewise._files import passes, workers
from lanewise._files.formats import zarr as zarr_format
from lanewise._files.formats.raw import Raw
from lanewise._files.locations import Folder
from tests.helpers.command import assert_same, fails, levels_of, noise, run, succeeds

pytestmark = pytest.mark.slow
VOLUME = noise((13, 37, 43), "uint16")
DATA = Path(__file__).parents[1] / "data"


@pytest.fixture(autouse=True)
def small_blocks_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(passes, "BLOCK_BYTES", 4 << 10)
    monkeypatch.setattr(zarr_format, "CHUNK_BYTES", 4 << 10)


def check(expected, path="out.zarr"):
    """Validates the image, compares what ome-zarr reads, and returns the multiscale's notes."""
    from ome_zarr.io import parse_url
    from ome_zarr.reader import Reader
    from ome_zarr_models.v05.image import Image

    (image,) = Image.from_zarr(zarr.open_group(path, mode="r")).attributes.ome.multiscales
    node = next(Reader(parse_url(path))())
    assert [level.path for level in image.datasets] == [str(n) for n in range(len(expected))]
    for level, wanted in zip(node.data, expected, strict=True):
        assert_same(level, wanted)
    return image


def places(image):
    pairs = (level.coordinateTransformations for level in image.datasets)
    return [(scale.scale, shift.translation) for scale, shift in pairs]


def names(image):
    return [(axis.name, axis.type, axis.unit) for axis in image.axes]


@pytest.mark.parametrize(("method", "below"), [("avg", None), ("max", None), ("mode", 3)])
def test_the_levels_equal_numpys_and_the_librarys(method, below):
    x = noise(VOLUME.shape, "uint16", below)
    np.save("in.npy", np.asfortranarray(x.astype(">u2")))
    succeeds(f"pyramid in.npy out.zarr --factor 2 --levels 3 --method {method}")
    image = check(levels_of(x, (2, 2, 2), 3, method))
    check([level.compute() for level in lanewise.dask.pyramid(x, 2, 3, method)])
    assert names(image) == [(name, "space", None) for name in "zyx"]
    assert places(image) == [([n] * 3, [(n - 1) / 2] * 3) for n in (1, 2, 4)]


def test_by_default_it_ends_at_one_cell_and_spent_axes_keep_their_place():
    x = noise((2, 5, 7), "uint16")
    np.save("in.npy", x)
    succeeds("pyramid in.npy out.zarr --factor 2,1,3")
    assert len(lanewise.dask.pyramid(x, (2, 1, 3))) == 3
    assert places(check(levels_of(x, (2, 1, 3), 3)))[-1] == ([2, 1, 9], [0.5, 0, 4])


def test_one_level_is_a_copy():
    np.save("in.npy", VOLUME)
    succeeds("pyramid in.npy out.zarr --levels 1")
    check([VOLUME])


@pytest.mark.parametrize(
    ("chunks", "room"), [((1, 37, 43), 1 << 20), ((5, 11, 13), 1 << 20), ((5, 11, 13), 2000)]
)
def test_every_chunk_of_the_source_is_read_once(chunks, room, monkeypatch):
    zarr.create_array("in.zarr", data=VOLUME, chunks=chunks)
    fetched, get = [], Folder.get

    def counting(folder, keys):
        keys = list(keys)
        fetched.extend(key for key in keys if folder.name == "in.zarr" and key.startswith("c/"))
        return get(folder, keys)

    monkeypatch.setattr(Folder, "get", counting)
    monkeypatch.setattr(passes, "LARGEST_BLOCK_BYTES", room)
    monkeypatch.setattr(passes, "RUN_BYTES", 64)
    succeeds("pyramid in.zarr out.zarr --levels 3")
    assert len(fetched) == len(set(fetched)) == zarr.open_array("in.zarr").nchunks
    check(levels_of(VOLUME, (2, 2, 2), 3))


def test_every_byte_of_a_plain_file_is_read_once(monkeypatch):
    np.save("in.npy", VOLUME)
    regions, read = [], Raw.read
    monkeypatch.setattr(
        Raw, "read", lambda raw, region: regions.append(region) or read(raw, region)
    )
    succeeds("pyramid in.npy out.zarr --levels 3")
    assert len(regions) > 1 and sum(VOLUME[region].size for region in regions) == VOLUME.size


@pytest.mark.parametrize(
    ("shape", "options", "factors", "order", "axes"),
    [
        ((9, 11), "", (2, 2), (0, 1), "yx"),
        ((5, 9, 11), "--axes 2,1 --factor 3,2", (1, 2, 3), (0, 1, 2), "zyx"),
        ((9, 11, 3), "--layout HWC", (2, 2, 1), (2, 0, 1), "cyx"),
        ((5, 9, 11, 2), "--axes 0,1,2", (2, 2, 2, 1), (3, 0, 1, 2), "czyx"),
        ((2, 3, 9, 11), "--layout NCHW", (1, 1, 2, 2), (0, 1, 2, 3), "ncyx"),
        ((2, 2, 5, 9, 11), "--factor 1,1,1,2,2", (1, 1, 1, 2, 2), range(5), "tczyx"),
    ],
)
def test_axes_are_named_and_ordered_as_the_format_requires(shape, options, factors, order, axes):
    np.save("in.npy", x := noise(shape, "uint16"))
    succeeds(f"pyramid in.npy out.zarr --levels 2 {options}")
    image = check([level.transpose(order) for level in levels_of(x, factors, 2)])
    assert [axis.name for axis in image.axes] == list(axes)
    assert places(image)[1][0] == [factors[axis] for axis in order]


@pytest.mark.parametrize(
    ("dimensions", "factors", "kinds"),
    [
        (["wavelength", "y", "x"], (1, 2, 2), ["channel", "space", "space"]),
        (["member", "lat", "lon"], (1, 2, 2), ["channel", "space", "space"]),
        (["dim_0", "dim_1", "dim_2"], (2, 2, 2), ["space"] * 3),
    ],
)
def test_where_a_file_names_axes_of_space_no_other_is_pooled(dimensions, factors, kinds):
    zarr.create_array("in.zarr", data=VOLUME, dimension_names=dimensions)
    succeeds("pyramid in.zarr out.zarr --levels 2")
    image = check(levels_of(VOLUME, factors, 2))
    assert [(axis.name, axis.type) for axis in image.axes] == list(
        zip(dimensions, kinds, strict=True)
    )


def test_a_line_gets_the_second_axis_that_the_format_requires():
    np.save("in.npy", VOLUME[0, 0])
    succeeds("pyramid in.npy out.zarr --levels 2")
    check(levels_of(VOLUME[0, :1], (1, 2), 2))


def test_what_cannot_be_a_pyramid_is_refused():
    np.save("in.npy", np.ones((2, 2, 2, 2), "uint16"))
    assert "pass --axes" in fails("pyramid in.npy out.zarr")
    assert "each of 3 pooled axes" in fails("pyramid in.npy out.zarr --layout CDHW --factor 1,2")
    assert "a pyramid is OME-Zarr" in fails("pyramid in.npy out.tif")
    np.save("in.npy", np.ones((2,) * 6, "uint16"))
    assert "at most three axes of space" in fails("pyramid in.npy out.zarr --axes 4,5 --levels 1")
    assert os.listdir() == ["in.npy"]


def test_a_pictures_colours_come_first_and_a_stacks_pages_are_pooled():
    PIL.Image.fromarray(photo := noise((9, 11, 3))).save("in.png")
    succeeds("pyramid in.png out.zarr --levels 2")
    check(levels_of(photo.transpose(2, 0, 1), (1, 2, 2), 2))
    tifffile.imwrite("in.tif", VOLUME, metadata=None)
    succeeds("pyramid in.tif out.zarr --levels 2 --overwrite")
    check(levels_of(VOLUME, (2, 2, 2), 2))


def test_an_ome_tiffs_axes_and_voxel_sizes_are_carried_over():
    x = noise((5, 2, 9, 11), "uint16")
    sizes = {
        "PhysicalSizeZ": 2,
        "PhysicalSizeY": 50,
        "PhysicalSizeYUnit": "nm",
        "PhysicalSizeX": 0.5,
    }
    tifffile.imwrite("in.ome.tif", x, metadata={"axes": "ZCYX", **sizes})
    succeeds("pyramid in.ome.tif out.zarr --levels 2 --factor 1,2,2")
    image = check(levels_of(x.swapaxes(0, 1), (1, 1, 2, 2), 2))
    assert [axis.unit for axis in image.axes] == [None, "micrometer", "nanometer", "micrometer"]
    assert places(image)[1] == ([1, 2, 100, 1], [0, 0, 25, 0.25])


@pytest.mark.parametrize(("version", "path"), [(2, "in.zarr"), (3, "in.zarr"), (2, "in.zarr/s0")])
def test_an_ome_zarrs_axes_units_and_place_are_carried_over(version, path):
    axes = [("t", "time", "second"), ("row", "space", "meter"), ("column", "space", "meter")]
    steps = [
        {"type": "scale", "scale": [1, 0.5, 2]},
        {"type": "translation", "translation": [0, 10, -4]},
    ]
    multiscale = {
        "axes": [dict(zip(("name", "type", "unit"), axis, strict=True)) for axis in axes],
        "datasets": [{"path": "s0", "coordinateTransformations": steps}],
        "coordinateTransformations": [{"type": "scale", "scale": [60, 2, 1]}],
    }
    notes = {"multiscales": [multiscale]}
    notes = notes if version == 2 else {"ome": notes | {"version": "0.5"}}
    group = zarr.create_group("in.zarr", zarr_format=version, attributes=notes)
    group.create_array("s0", data=VOLUME)
    succeeds("pyramid {} out.zarr --levels 2", path)
    image = check(levels_of(VOLUME, (1, 2, 2), 2))
    assert names(image) == axes
    assert places(image) == [([60, 1, 2], [0, 20, -4]), ([60, 2, 4], [0, 20.5, -3])]
    succeeds("pool {} padded.ome.zarr --size 3 --stride 2 --padding 1", path)
    expected = lanewise.max_pool(VOLUME, 3, 2, padding=1, axes=(1, 2))
    assert places(check([expected], "padded.ome.zarr")) == [([60, 2, 4], [0, 20, -4])]


@pytest.mark.parametrize("scale", [[2, 3], [1], [1, math.nan], [1, "2"], [None, 1]])
def test_metadata_that_was_edited_by_hand_is_read_or_explained(scale):
    axes = [{"name": "y", "type": "Space "}, {"name": "x", "type": "space"}]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    notes = {"multiscales": [{"axes": axes, "datasets": [level]}]}
    zarr.create_group("in.zarr", zarr_format=2, attributes=notes).create_array("0", data=VOLUME[0])
    line = "pyramid in.zarr out.zarr --levels 2"
    if scale == [2, 3]:
        succeeds(line)
        assert places(check(levels_of(VOLUME[0], (2, 2), 2)))[1][0] == [4, 6]
    else:
        assert "must be 2 finite numbers" in fails(line)


def test_a_pyramid_from_the_first_release_still_opens():
    shutil.unpack_archive(DATA / "pyramid_ome_0.5.zip", "old.zarr")
    expected = levels_of(np.arange(105, dtype="uint16").reshape(3, 5, 7), (2, 2, 2), 3)
    check(expected[:2], "old.zarr")
    succeeds("pyramid old.zarr/1 out.zarr --levels 2")
    assert places(check(expected[1:]))[1] == ([4] * 3, [1.5] * 3)


class Quitter(distributed.WorkerPlugin):
    """The first worker to start a second task dies on the spot."""

    def __init__(self, mark):
        self.mark, self.started = mark, 0

    def transition(self, key, start, finish, **details):
        self.started += finish == "executing"
        if self.started == 2 and not self.mark.exists():
            self.mark.mkdir()
            os._exit(1)


def test_a_cluster_gives_the_same_pyramid_even_if_it_loses_a_worker(tmp_path, monkeypatch):
    tifffile.imwrite("in.tif", VOLUME, compression="zlib", tile=(16, 16))
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", silence_logs=50, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.register_plugin(Quitter(tmp_path / "died"))
        line = f"pyramid {{}} out.zarr --levels 3 --scheduler {cluster.scheduler_address}"
        with monkeypatch.context() as here:
            here.delattr(workers, "_on_threads")
            succeeds(line, "in.tif")
        assert (tmp_path / "died").exists()
        check(levels_of(VOLUME, (2, 2, 2), 3))

        zarr.create_array("in.zarr", data=VOLUME, chunks=(4, 16, 16))
        os.truncate("in.zarr/c/1/1/1", 100)
        assert "cannot read in.zarr: a chunk is truncated" in fails(
            f"{line} --overwrite", "in.zarr"
        )
    check(levels_of(VOLUME, (2, 2, 2), 3))
    assert not list(tmp_path.glob("*partial*"))


def test_a_scheduler_that_does_not_answer_is_one_line(monkeypatch):
    np.save("in.npy", VOLUME)
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert address in fails(f"pyramid in.npy out.zarr --scheduler {address}")
    assert "missing port" in fails("pyramid in.npy out.zarr --scheduler 127.0.0.1")
    assert "unknown address scheme" in fails("pyramid in.npy out.zarr --scheduler nonsense://")
    assert os.listdir() == ["in.npy"]


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is measured as Linux counts it")
@pytest.mark.parametrize("suffix", ["npy", "zarr"])
def test_memory_does_not_grow_with_the_volume(suffix):
    """Sparse volumes cost no disk, and little time, but are as large in memory as any."""
    peak_bytes = runpy.run_path(DATA.parents[1] / "benchmarks/volume_memory.py")["peak_bytes"]
    peaks, shapes = [], [(129, 511, 513), (385, 769, 1023)]
    for number, shape in enumerate(shapes):
        source = f"{number}.{suffix}"
        if suffix == "npy":
            x = np.lib.format.open_memmap(source, "w+", "uint16", shape)
        else:
            x = zarr.create_array(source, shape=shape, dtype="uint16", chunks=(64, 128, 128))
        x[-1, -1, -1] = 200
        del x
        peaks.append(peak_bytes("pyramid", source, f"out{number}.zarr", "--levels", 3, threads=2))
    assert zarr.open_array("out1.zarr/1")[-1, -1, -1] == 200
    assert peaks[1] - peaks[0] < 2 * math.prod(shapes[1]) / 5
    assert peaks[1] < 2 * math.prod(shapes[1]) * 0.6


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is measured as Linux counts it")
def test_tiny_chunks_take_little_memory():
    peak_bytes = runpy.run_path(DATA.parents[1] / "benchmarks/volume_memory.py")["peak_bytes"]
    zarr.create_array("in.zarr", shape=(4096, 4096), dtype="uint8", chunks=(8, 8))[-1, -1] = 200
    assert peak_bytes("pyramid", "in.zarr", "out.zarr", "--levels", 2, threads=2) < 300e6
    assert zarr.open_array("out.zarr/1")[-1, -1] == 50


@pytest.mark.skipif(sys.platform == "win32", reason="there SIGTERM cannot be caught")
def test_a_signal_stops_a_run_within_a_block_of_tiny_chunks(monkeypatch):
    zarr.create_array("in.zarr", shape=(4096, 4096), dtype="uint8", chunks=(8, 8))
    real, fetched = Folder.get, []

    def get(folder, keys):
        for content in real(folder, keys):
            fetched.append(content)
            if len(fetched) == 100:
                os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.001)
            yield content

    monkeypatch.setattr(Folder, "get", get)
    monkeypatch.setattr(passes, "BLOCK_BYTES", 16 << 20)
    assert run("pyramid in.zarr out.zarr --levels 1")[0] == 143
    assert len(fetched) < 512 * 512 / 16 and os.listdir() == ["in.zarr"]


def test_many_cores_share_one_allowance_of_memory(monkeypatch):
    np.save("in.npy", VOLUME)
    pools, executor = [], workers.ThreadPoolExecutor
    monkeypatch.setattr(
        workers, "ThreadPoolExecutor", lambda n, **k: pools.append(n) or executor(n, **k)
    )
    monkeypatch.setattr(workers, "MEMORY_BYTES", 200 << 10)
    lanewise.set_num_threads(200)
    succeeds("pyramid in.npy out.zarr --levels 2")
    assert len(pools) == 1 and 1 < pools[0] < 10
