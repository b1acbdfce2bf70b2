"""Pyramids equal an independent computation, read their source once, and hold little."""

import math
import os
import pickle
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

from lanewise._chunked import graph, sources
from lanewise.dask import pyramid
from tests.helpers import reference
from tests.helpers.checks import assert_same, random_array, tied_array
from tests.helpers.chunks import PeakBytes, Stored, chunk_bytes, chunked, chunks_under, computed
from tests.helpers.processes import run

pytestmark = pytest.mark.slow(but=1)
VOLUME = random_array(np.random.default_rng(0), (9, 14, 21), "uint16")


def expected_levels(x, count, factor=2, method="avg", axes=(0, 1, 2)):
    levels = [x]
    while len(levels) < count:
        levels.append(reference.pool(method, levels[-1], factor, axes=axes, ceil_mode=True))
    return levels


def assert_levels(levels, expected):
    source = levels[0].compute()  # Which keeps its byte order.
    source = source.astype(source.dtype.newbyteorder("="))
    for ours, theirs in zip([source, *computed(levels[1:])], expected, strict=True):
        assert_same(ours, theirs)


@pytest.fixture
def small_chunks(monkeypatch):
    for name, size in {"CHUNK_BYTES": 1024, "_ROW_BYTES": 16, "_MAPPED_BYTES": 1500}.items():
        monkeypatch.setattr(sources, name, size)


@pytest.mark.parametrize("seed", range(4))
def test_levels_do_not_depend_on_chunks(seed):
    x = chunked(np.random.default_rng(seed), VOLUME, 3)
    levels = pyramid(x)
    assert levels[0] is x and levels[-1].shape == (1, 1, 1)
    assert_levels(levels, expected_levels(VOLUME, 6))


@pytest.mark.parametrize(
    ("arguments", "factor", "axes"),
    [
        ({"factor": (1, 2, 2)}, 2, (1, 2)),
        ({"factor": (3, 2), "axes": (-1, 0), "method": "max"}, (3, 2), (2, 0)),
        ({"layout": "HWC"}, 2, (0, 1)),
    ],
    ids=str,
)
def test_factors_and_axes(arguments, factor, axes):
    expected = expected_levels(VOLUME, 3, factor, arguments.get("method", "avg"), axes)
    assert_levels(pyramid(da.from_array(VOLUME, 8), levels=3, **arguments), expected)


def test_edges_are_not_darkened_and_halves_round_to_even():
    for level in computed(pyramid(np.full((5, 1, 7), 200, "uint8"), levels=6)):
        assert level.dtype == "uint8" and (level == 200).all() and level.shape[1] == 1
    halves = pyramid(np.array([0, 1, 1, 2, 2, 3, 255], "uint8"), levels=2)
    assert computed(halves[1]).tolist() == [0, 2, 2, 255]


def test_labels_take_the_most_frequent():
    labels = tied_array(np.random.default_rng(3), (5, 6, 7), "uint64")
    _, level = computed(pyramid(da.from_array(labels, 3), levels=2, method="mode"))
    assert (level.shape, level.dtype) == ((3, 3, 4), labels.dtype)
    for place in np.ndindex(level.shape):
        window = labels[tuple(slice(2 * at, 2 * at + 2) for at in place)]
        values, counts = np.unique(window, return_counts=True)
        assert level[place] == values[counts.argmax()]


@pytest.mark.parametrize(
    ("shape", "arguments", "count"),
    [
        ((8, 8), {}, 4),
        ((9, 2), {}, 5),
        ((1, 1, 1), {}, 1),
        ((100, 9), {"factor": (1, 3)}, 3),
        ((9, 9), {"factor": 1}, 1),
        ((0, 4, 4), {"layout": "NHW"}, 3),
        ((3, 5, 4, 4), {"factor": (1, 1, 2, 2)}, 3),
        ((8, 8), {"levels": 1}, 1),
        ((2, 2), {"levels": 5}, 5),
    ],
)
def test_the_number_of_levels(shape, arguments, count):
    assert len(pyramid(np.zeros(shape, "uint8"), **arguments)) == count


def saved(x, folder, mode="r"):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode=mode)


def changed_in_memory(folder):
    mapped = saved(np.zeros_like(VOLUME), folder, "c")
    mapped[...] = VOLUME
    return mapped


def unlinked(folder):
    mapped = saved(VOLUME, folder)
    (folder / "x.npy").unlink()
    return mapped


def replace(folder):
    np.save(folder / "new.npy", ~VOLUME)
    (folder / "new.npy").replace(folder / "x.npy")


on_posix = pytest.mark.skipif(os.name == "nt", reason="Windows keeps a mapped file in place")


@on_posix
@pytest.mark.parametrize("change", [replace, lambda folder: (folder / "x.npy").unlink()])
@pytest.mark.parametrize("when", ["before the call", "before computing"])
def test_a_map_keeps_its_cells_when_its_file_goes(tmp_path, change, when):
    mapped = saved(VOLUME, tmp_path)
    if when == "before the call":
        change(tmp_path)
    levels = pyramid(mapped, levels=2)
    if when == "before computing":
        change(tmp_path)
    for level, expected in zip(levels, pyramid(VOLUME, levels=2), strict=True):
        np.testing.assert_array_equal(level.compute(), expected.compute())


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the cells travel, or the file stays")
def test_a_worker_refuses_a_file_that_was_replaced(tmp_path):
    sent = pickle.loads(pickle.dumps(pyramid(saved(VOLUME, tmp_path))[0]))
    np.testing.assert_array_equal(sent.compute(), VOLUME)
    replace(tmp_path)
    os.utime(tmp_path / "x.npy", (0, 0))
    with pytest.raises(FileNotFoundError, match="has been replaced"):
        sent.compute()


SOURCES = {
    "array": lambda _: VOLUME,
    "Fortran array": lambda _: np.asfortranarray(VOLUME),
    "big-endian array": lambda _: VOLUME.astype(">u2"),
    "map": lambda folder: saved(VOLUME, folder),
    "Fortran big-endian map": lambda folder: saved(np.asfortranarray(VOLUME, ">u2"), folder),
    "view of a map": lambda folder: np.asarray(
        saved(np.stack([~VOLUME.T[::-1], VOLUME.T[::-1]]), folder)[1, ::-1].T
    ),
    "copy of a map": lambda folder: ~saved(~VOLUME, folder),
    "copy-on-write map": changed_in_memory,
    "unlinked map": unlinked,
    "Zarr 2": lambda folder: zarr.create_array(
        folder, data=VOLUME, chunks=(3, 7, 7), zarr_format=2
    ),
    "sharded Zarr 3": lambda folder: zarr.create_array(
        folder, data=VOLUME, chunks=(4, 4, 8), shards=(8, 8, 16)
    ),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_every_kind_of_source(source, tmp_path, small_chunks):
    levels = pyramid(source(tmp_path), levels=3)
    assert levels[0].npartitions > 1
    assert_levels(pickle.loads(pickle.dumps(levels)), expected_levels(VOLUME, 3))


def test_a_map_is_named_by_its_file_and_not_carried_in_the_graph(tmp_path):
    x = saved(np.zeros((2, 512, 512), "uint16"), tmp_path)
    first, again, other = (pyramid(plane)[1] for plane in (x[0], x[0], x[1]))
    assert first.name == again.name != other.name
    assert len(pickle.dumps(first)) < x.nbytes / 100


def test_a_large_array_is_neither_hashed_nor_copied(small_chunks, monkeypatch):
    monkeypatch.delattr(sources, "tokenize")
    x = np.zeros_like(VOLUME)
    levels = pyramid(x, levels=2)
    x[...] = VOLUME
    assert_levels(levels, expected_levels(VOLUME, 2))
    assert levels[1].name != pyramid(x, levels=2)[1].name


def test_a_data_array_gives_data_arrays():
    x = xr.DataArray(VOLUME, {"y": np.arange(14.0)}, ("z", "y", "x"), "cells", {"units": "counts"})
    levels = pyramid(x, {"y": 2, "x": 2}, 3)
    assert_levels([level.data for level in levels], expected_levels(VOLUME, 3, axes=(1, 2)))
    assert {(v.dims, v.name, v.units) for v in levels} == {(x.dims, "cells", "counts")}
    assert levels[2].y.values.tolist() == [1.5, 5.5, 9.5, 12.5]


@pytest.mark.parametrize("chunks", [(1, 14, 21), (3, 5, 7), (4, 4, 4)])
@pytest.mark.parametrize("is_dask", [False, True])
def test_the_source_is_read_once(chunks, is_dask, small_chunks):
    source = Stored(VOLUME, chunks)
    x = da.from_array(source, chunks, meta=VOLUME) if is_dask else source
    levels = pyramid(x)
    assert not source.reads().any()
    dask.compute(*levels)
    assert (source.reads() == 1).all()
    targets = [np.empty(level.shape, level.dtype) for level in levels]
    da.store(levels, targets, lock=False)
    assert (source.reads() == 2).all()
    assert_same(targets[2], expected_levels(VOLUME, 3)[2])


@pytest.mark.parametrize("chunks", [(64, 64, 64), (1, 1001, 1003), (101, 101, 101), (16, 256, 256)])
def test_chunks_keep_their_size_and_are_regular(chunks):
    source, *levels = pyramid(da.zeros((999, 1001, 1003), chunks=chunks, dtype="uint16"))
    for level in levels:
        assert min(level.nbytes, chunk_bytes(source) / 2) <= chunk_bytes(level)
        assert chunk_bytes(level) <= chunk_bytes(source)
        assert level.chunks == da.core.normalize_chunks(level.chunksize, level.shape)


@pytest.mark.parametrize("chunks", [(8, 8, 8), (7, 7, 7), (1, 41, 43)])
def test_each_chunk_feeds_one_chunk_of_the_next_level(chunks):
    x = da.zeros((39, 41, 43), chunks=chunks, dtype="uint16")
    assert sum(chunks_under(pyramid(x, levels=2)[1], x)) == x.npartitions


@pytest.mark.slow
def test_the_graph_grows_only_with_the_chunks():
    x = da.zeros((2049, 2049, 2049), chunks=64, dtype="uint16")
    assert x.npartitions > 35_000 and len(pyramid(x)[-1].dask) < 2.5 * x.npartitions


class Discard:
    def __setitem__(self, region, values):
        pass


@pytest.mark.parametrize(("side", "per_level"), [(16, 2), (15, 8)])
def test_what_is_held_grows_only_with_the_levels(side, per_level, monkeypatch):
    """Windows straddle chunks of odd length, so the eight under a coarser one wait together."""
    monkeypatch.setattr(graph, "_CUT_FROM_BYTES", 0)  # As for chunks of a usual size.

    def peak(chunks_a_side):
        x = da.ones((chunks_a_side * side - 1,) * 3, chunks=side, dtype="uint16")
        levels = pyramid(x)
        with PeakBytes() as held:
            da.store(levels, [Discard() for _ in levels], lock=False, scheduler="sync")
        return held.peak / chunk_bytes(x)

    assert peak(8) <= peak(4) + per_level <= 12 + per_level


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs sparse files, and /proc")
def test_a_mapped_file_does_not_stay_in_memory(tmp_path):
    shape = (1001, 701, 769)
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "uint16", shape)
    code = """
        import re
        from lanewise.dask import pyramid
        pyramid(np.load("x.npy", mmap_mode="r"))[-1].compute(num_workers=2)
        print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
    """
    assert int(run(code, cwd=tmp_path)) << 10 < 2 * math.prod(shape) * 0.4


@pytest.mark.parametrize(
    ("x", "arguments", "error", "message"),
    [
        (VOLUME, {"factor": 0}, ValueError, "factor=0 must be at least 1"),
        (VOLUME, {"factor": 1.5}, TypeError, "factor=1.5"),
        (VOLUME, {"factor": (2, 2)}, ValueError, "factor=.*each of 3 pooled axes"),
        (VOLUME, {"levels": 0}, ValueError, "levels=0"),
        (VOLUME, {"levels": 2.0}, TypeError, "levels=2.0"),
        (VOLUME, {"method": "sum"}, ValueError, "method='sum' must be one of"),
        (VOLUME[None], {}, ValueError, "say which are pooled"),
        (VOLUME > 9, {}, TypeError, "x has dtype bool"),
        (VOLUME.astype(str), {}, TypeError, "x has dtype <U5"),
        (VOLUME[:0], {}, ValueError, "axis 0 .* is empty"),
        (np.float32(1), {}, ValueError, "x has no axes"),
        (np.ma.masked_less(VOLUME, 9), {}, TypeError, "masked"),
        (da.ones(4)[da.ones(4) > 0], {}, ValueError, "compute_chunk_sizes"),
        ("x.zarr", {}, TypeError, "x='x.zarr' is a path"),
        (zarr.group(), {}, TypeError, "x is a Group; pass one of its arrays"),
        (xr.Dataset(), {}, TypeError, "one of its variables"),
    ],
)
def test_bad_calls_are_refused(x, arguments, error, message):
    with pytest.raises(error, match=message):
        pyramid(x, **arguments)
