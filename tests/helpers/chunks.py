"""Dask arrays that are cut awkwardly, and ways to watch what a graph does."""

import collections
import itertools
import math

import dask
import dask.array as da
import numpy as np
from dask.callbacks import Callback


def random_chunks(rng, shape, most_cuts=2):
    """Uneven lengths, with some of 1 and of 0."""
    chunks = []
    for length in shape:
        cuts = rng.integers(0, length, rng.integers(most_cuts, endpoint=True), endpoint=True)
        if len(cuts) and rng.random() < 0.5:
            cuts = [*cuts, min(cuts[0] + rng.integers(2), length)]
        chunks.append(tuple(np.diff([0, *sorted(cuts), length]).tolist()))
    return tuple(chunks)


def chunked(rng, x, most_cuts=2):
    return da.from_array(x, random_chunks(rng, x.shape, most_cuts))


def computed(result):
    """Also requires each chunk to be what its array declares, which `compute` does not."""
    if not isinstance(result, da.Array):
        return type(result)(map(computed, result))
    places = list(itertools.product(*map(range, result.numblocks)))
    blocks = dask.get(dict(result.dask), [(result.name, *place) for place in places])
    whole = np.empty(result.shape, result.dtype)
    for block, where in zip(blocks, da.core.slices_from_chunks(result.chunks), strict=True):
        assert (block.shape, block.dtype) == (whole[where].shape, result.dtype)
        whole[where] = block
    return whole


def chunks_under(result, source):
    """For each chunk of the result, how many of the source's it is made from."""
    return [
        sum(key[0] == source.name for key in result.dask.cull({chunk}))
        for chunk in dask.core.flatten(result.__dask_keys__())
    ]


def chunk_bytes(array):
    return math.prod(array.chunksize) * array.itemsize


class Stored:
    """An array that is read by slicing, as Zarr's are, and counts the reads of each cell."""

    def __init__(self, x, chunks):
        self.x, self.chunks, self.regions = x, chunks, collections.deque()
        self.shape, self.ndim, self.dtype = x.shape, x.ndim, x.dtype

    def __getitem__(self, region):
        self.regions.append(region)
        return self.x[region]

    def reads(self):
        counts = np.zeros(self.shape, int)
        for region in self.regions:
            counts[region] += 1
        return counts


class PeakBytes(Callback):
    """The most that a local scheduler holds at once, in arrays that tasks have returned."""

    def __init__(self):
        super().__init__()
        self.peak = 0

    def _posttask(self, key, result, graph, state, worker):
        held = (v if isinstance(v, tuple) else (v,) for v in state["cache"].values())
        sizes = (getattr(array, "nbytes", 0) for array in itertools.chain(*held))
        self.peak = max(self.peak, sum(sizes))
