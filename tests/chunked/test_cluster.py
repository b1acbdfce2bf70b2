"""Two worker processes on loopback give what memory does, even if one dies midway."""

import collections
import contextlib
import logging
import os

import dask.array as da
import distributed
import numpy as np
import pytest
import xarray as xr

import lanewise as lw
from lanewise._chunked import graph, partials
from lanewise.dask import pyramid
from tests.helpers.checks import assert_same, random_array, tied_array

pytestmark = pytest.mark.slow
VOLUME = random_array(np.random.default_rng(0), (21, 30, 37), "uint16")
CHUNKS = (7, 8, 13)
SECONDS = 120


@pytest.fixture(scope="module")
def cluster():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False, timeout=SECONDS) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=SECONDS)  # One that died is replaced.
    return cluster


def assert_results(client, lazy, expected):
    for future, theirs in zip(client.compute(list(lazy)), expected, strict=True):
        assert_same(np.asarray(future.result(SECONDS)), np.asarray(theirs))


def levels_in_memory(pool, x, count):
    levels = [x]
    while len(levels) < count:
        levels.append(pool(levels[-1], (2, 2, 2), ceil_mode=True))
    return levels


def watched(x, folder, dies_at=None):
    """Each read leaves a file. The first worker to begin read number `dies_at` dies in it."""

    def read(chunk, block_id):
        (folder / "-".join(map(str, ("read", os.getpid(), *block_id)))).touch()
        if len(list(folder.glob(f"read-{os.getpid()}-*"))) == dies_at:
            with contextlib.suppress(FileExistsError):
                (folder / "died").mkdir()
                os._exit(1)
        return chunk

    return da.from_array(x, CHUNKS).map_blocks(read, meta=x, name=f"watched-{folder.name}")


def readers(folder):
    """For each chunk, the processes that read it."""
    found = collections.defaultdict(set)
    for path in folder.glob("read-*"):
        _, process, chunk = path.name.split("-", 2)
        found[chunk].add(int(process))
    return list(found.values())


def test_every_kind_of_task(client, monkeypatch):
    monkeypatch.setattr(graph, "_CUT_FROM_BYTES", 0)
    monkeypatch.setattr(partials, "GATHERED_BYTES", 0)

    def results(x):
        values, indices = lw.max_pool(x, 3, 2, padding=1, axes=(1, 2), return_indices=True)
        return [
            values,
            indices,
            lw.max_unpool(values, indices, x.shape, axes=(1, 2)),
            lw.global_avg_pool(x, axes=(1, 2)),
            lw.tanh(x.astype("float32") / 2**14),
            lw.concat(lw.split(x, [10, -1], axis=1)[::-1], axis=1),
            lw.avg_pool(xr.DataArray(x, dims=("z", "y", "x")), {"y": 2, "x": 2}),
        ]

    slab = VOLUME[:3, :23, :25]
    assert_results(client, results(da.from_array(slab, CHUNKS)), results(slab))


def test_workers_share_a_pyramid_and_read_each_chunk_once(client, tmp_path):
    x = watched(VOLUME, tmp_path)
    assert_results(client, pyramid(x), levels_in_memory(lw.avg_pool, VOLUME, 7))
    reads = readers(tmp_path)
    assert list(map(len, reads)) == [1] * x.npartitions
    assert set.union(*reads) == set(client.run(os.getpid).values())


def test_workers_map_a_file_of_labels_themselves(client, tmp_path):
    labels = tied_array(np.random.default_rng(1), VOLUME.shape, "uint64")
    np.save(tmp_path / "labels.npy", labels)
    levels = pyramid(np.load(tmp_path / "labels.npy", mmap_mode="r"), levels=2, method="mode")
    assert_results(client, levels, levels_in_memory(lw.mode_pool, labels, 2))


def test_a_bad_index_reaches_the_caller(client):
    unpooled = lw.max_unpool(da.ones((2, 2)), np.array([[0, 1], [2, 16]]), (4, 4))
    with pytest.raises(IndexError, match="holds 16"):
        client.compute(unpooled).result(SECONDS)


def test_a_worker_is_lost_midway(client, tmp_path):
    x = watched(VOLUME, tmp_path, dies_at=12)
    assert_results(client, pyramid(x), levels_in_memory(lw.avg_pool, VOLUME, 7))
    assert (tmp_path / "died").exists()
    # Besides the chunk that it was reading, it took finished ones with it.
    assert sum(len(processes) > 1 for processes in readers(tmp_path)) > 1
