"""`write_pyramid` gives the same levels however the source and the target are chunked."""

import doctest
import os
import time

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import lanewise as lw
from lanewise._files import passes
from lanewise._files.formats import codecs, zarr_chunks
from lanewise._files.locations import Folder
from lanewise.dask import write_pyramid
from tests.helpers.command import assert_same, contents, fails, levels_of, noise, succeeds

pytestmark = [pytest.mark.slow(but=1), pytest.mark.usefixtures("in_a_folder")]
VOLUME = noise((13, 37, 43), "uint16")
CODECS = ["zstd", "gzip:1", "blosc", "blosc-zstd", "none"]


def check(store, expected):
    for number, level in enumerate(expected):
        assert_same(zarr.open_array(store, path=str(number), mode="r"), level)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PYRAMID_EXAMPLES", 30))))
def test_any_chunks_shards_and_codec_give_the_same_levels(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    for name in ("BLOCK_BYTES", "SLOW_BLOCK_BYTES", "LARGEST_BLOCK_BYTES", "RUN_BYTES"):
        monkeypatch.setattr(passes, name, int(rng.choice([256, 4096, 1 << 20])))
    monkeypatch.setattr(passes, "TASKS_PER_THREAD", int(rng.integers(0, 3)))
    lw.set_num_threads(4)
    x = VOLUME.copy()
    x[:, :20] *= seed % 2  # Some chunks are not stored.
    grain, chunks = (tuple(rng.integers(4, 24, 3).tolist()) for _ in range(2))
    chunks = grain if seed % 3 == 0 else chunks
    shards = tuple((rng.integers(1, 4, 3) * chunks).tolist()) if rng.random() < 0.5 else None
    stored = {"shards": tuple(2 * side for side in grain)} if seed % 8 == 4 else {}
    if seed % 4 == 1:
        source = da.from_array(x, grain)
    else:
        source = zarr.create_array("in.zarr", shape=x.shape, dtype=x.dtype, chunks=grain, **stored)
        source[:] = x
    store = zarr.storage.MemoryStore() if seed % 7 == 2 else "out.zarr"
    factor = [(2, 2, 2), (1, 3, 2)][rng.integers(2)]
    version = "0.4" if not shards and rng.random() < 0.4 else "0.5"
    write_pyramid(
        source, store, factor, 4, "max", chunks=chunks, shards=shards, codec=CODECS[seed % 5],
        ome_version=version,
    )  # fmt: skip
    check(store, levels_of(x, factor, 4, "max"))
    first = zarr.open_array(store, path="0", mode="r")
    assert first.chunks == tuple(np.minimum(chunks, x.shape)) and bool(first.shards) == bool(shards)


@pytest.mark.slow
def test_overlapping_windows_are_right_through_a_temporary_file(monkeypatch):
    for name in ("SLOW_BLOCK_BYTES", "LARGEST_BLOCK_BYTES", "RUN_BYTES"):
        monkeypatch.setattr(passes, name, 256)
    zarr.create_array("in.zarr", data=VOLUME, chunks=(1, 37, 43))
    succeeds(
        "pool in.zarr out.zarr --size 3 --stride 2 --padding 1 --layout DHW --chunks 4 --shards 8"
    )
    assert_same(zarr.open_array("out.zarr"), lw.max_pool(VOLUME, 3, 2, padding=1, layout="DHW"))


@pytest.mark.parametrize(
    "codec", [zarr.codecs.ZstdCodec(checksum=True), zarr.codecs.GzipCodec(), None]
)
@pytest.mark.slow
def test_a_large_chunk_is_decoded_in_parts(codec, monkeypatch):
    monkeypatch.setattr(zarr_chunks, "STREAMED_BYTES", 8000)
    for name in ("BLOCK_BYTES", "LARGEST_BLOCK_BYTES"):
        monkeypatch.setattr(passes, name, 8000)
    x = VOLUME.copy()
    x[10:] = 7
    zarr.create_array("in.zarr", data=x, chunks=(10, 30, 50), compressors=codec, fill_value=7)
    decoded, sizes = codecs.decoded, []
    monkeypatch.setattr(codecs, "decoded", lambda *a: sizes.append(len(y := decoded(*a))) or y)
    write_pyramid("in.zarr", "out.zarr", levels=2, chunks=8)
    check("out.zarr", levels_of(x, (2, 2, 2), 2))
    assert max(sizes, default=0) < 8000
    os.truncate("in.zarr/c/0/0/0", os.path.getsize("in.zarr/c/0/0/0") - 20)
    assert "truncated" in fails("pyramid in.zarr cut.zarr --chunks 8")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_chunks_that_are_stored_as_asked_are_copied_and_get_a_checksum(zarr_format, monkeypatch):
    zarr.create_array("in.zarr", data=VOLUME, chunks=(8, 16, 16), zarr_format=zarr_format)
    chains, encoded = [], codecs.encoded
    monkeypatch.setattr(codecs, "encoded", lambda c, x: chains.append(c) or encoded(c, x))
    write_pyramid("in.zarr", "out.zarr", levels=1, chunks=(8, 16, 16))
    assert {codec.codec_id for chain in chains for codec in chain} == {"crc32c"}
    check("out.zarr", [VOLUME])


@pytest.mark.parametrize(
    ("shape", "grain", "options", "chunks"),
    [
        ((300, 700, 900), (1, 700, 900), {}, (64, 64, 64)),
        ((30, 2000, 3000), (1, 2000, 3000), {"factor": (1, 2, 2)}, (1, 512, 512)),
        ((300, 700, 900), (100, 100, 100), {}, (100, 100, 100)),
        ((3, 2000, 3000), (3, 16, 3000), {"layout": "CHW"}, (1, 512, 512)),
        ((300, 700, 900), (64, 64, 64), {"shards": 192}, (48, 48, 96)),
    ],
)
def test_default_chunks_suit_a_viewer(shape, grain, options, chunks, monkeypatch):
    monkeypatch.setattr(passes, "make", lambda *_: None)
    source = zarr.create_array("in.zarr", shape=shape, chunks=grain, dtype="uint16")
    write_pyramid(source, "out.zarr", levels=2, **options)
    assert zarr.open_array("out.zarr/0").chunks == chunks


@pytest.mark.slow
@pytest.mark.parametrize("method", ["min", "median"])
def test_the_levels_are_those_of_the_lazy_pyramid(method):
    options = {"factor": [(1, 2, 2), 2], "method": method, "nodata": 3}
    write_pyramid(x := VOLUME % 5, "out.zarr", **options)
    check("out.zarr", [level.compute() for level in lw.dask.pyramid(x, **options)])


def test_an_xarray_gives_its_names_coordinates_and_no_data():
    coords = {"lat": [10.0, 12], "lon": [0.0, 3], "band": ["a", "b"]}
    cells = np.int16([[[2, 1], [4, 1]], [[6, 1], [-1, 1]]])
    x = xr.DataArray(cells, coords, ("lat", "lon", "band"), attrs={"_FillValue": np.int16(-1)})
    with pytest.warns(UserWarning, match="cannot hold the input's band coordinates"):
        write_pyramid(
            x.chunk(1), "out.zarr", {"lat": 2, "lon": 2}, labels={"a": np.eye(2, dtype=int)}
        )
    assert zarr.open_array("out.zarr/1")[:].ravel().tolist() == [4, 1]
    (image,) = zarr.open_group("out.zarr").attrs["ome"]["multiscales"]
    assert [axis["name"] for axis in image["axes"]] == ["band", "lat", "lon"]
    assert image["datasets"][1]["coordinateTransformations"][0]["scale"] == [1, 4, 6]
    assert zarr.open_array("out.zarr/labels/a/1").shape == (1, 1)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({}, FileExistsError, "pass `overwrite`"),
        ({"chunks": 8, "shards": 12}, ValueError, "not whole chunks"),
        ({"chunks": (1, 2)}, ValueError, "3 axes"),
        ({"shards": 8, "ome_version": "0.4"}, ValueError, "no shards"),
        ({"codec": "jpeg"}, ValueError, "one of zstd"),
        ({"codec": "gzip:12"}, ValueError, "from 0 to 9"),
        ({"method": "sum"}, ValueError, "method"),
        ({"factor": 0}, ValueError, "factor"),
        ({"nodata": -1}, ValueError, "cannot hold"),
    ],
)
def test_a_bad_argument_leaves_the_old_pyramid(options, error, cause, tmp_path):
    write_pyramid(VOLUME, "out.zarr", levels=1)
    before = contents(tmp_path)
    with pytest.raises(error, match=cause):
        write_pyramid(VOLUME, "out.zarr", overwrite=bool(options), **options)
    assert contents(tmp_path) == before


def test_a_stored_array_is_never_overwritten_by_its_own_pyramid():
    for store in ("out.zarr", zarr.storage.MemoryStore()):
        write_pyramid(VOLUME, store, levels=1)
        with pytest.raises(ValueError, match="the input"):
            write_pyramid(zarr.open_array(store, path="0", mode="r"), store, overwrite=True)


def test_the_options_of_a_zarr_are_refused_for_other_formats():
    np.save("in.npy", VOLUME[0])
    assert "that is a Zarr" in fails("pool in.npy out.tif --codec gzip")
    assert ".ome.zarr" in fails("pool in.npy out.zarr --ome-version 0.4")


def test_a_failure_stops_the_other_threads_within_their_tasks(monkeypatch):
    zarr.create_array("in.zarr", shape=(2, 512, 512), chunks=(1, 8, 8), dtype="uint8")
    fetched = []

    def get(folder, keys):
        for key in keys:
            if key.startswith("c/1"):
                raise OSError(5, "Input/output error")
            fetched.append(time.sleep(0.002))
            yield None

    source = zarr.open_array("in.zarr")
    real = Folder.get
    monkeypatch.setattr(
        Folder, "get", lambda f, keys: (real if isinstance(keys, list) else get)(f, keys)
    )
    monkeypatch.setattr(passes, "BLOCK_BYTES", 1)
    lw.set_num_threads(2)
    with pytest.raises(OSError, match="Input/output"):
        write_pyramid(source, "out.zarr", levels=1, layout="CHW")
    assert len(fetched) < 64 * 64


def test_its_example_is_true():
    names = {"write_pyramid": write_pyramid, "np": np}
    example = doctest.DocTestParser().get_doctest(write_pyramid.__doc__, names, "", None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 3)
