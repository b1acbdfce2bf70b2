"""Times a pyramid from one Zarr to another, beside tensorstore's `downsample` and ngff-zarr.

    python -m benchmarks.pyramid_files [--shape 513,771,1025] [--chunk 128] [--levels 5]

Each writes every level, the first included, in the same chunks with zstd at level 1. The source is
smooth with some noise. In one row it is stored as the output is, which lets lanewise copy the first
level's chunks; in the others every chunk is encoded anew. A time is the least of several rounds, in
this process, with the source in the page cache. No one waits for the disk (`fsync`).

tensorstore is called in two ways, and the better counts: each level from the one just written, and
each from a view of the source. Its levels must equal ours. ngff-zarr drops partial windows and
rounds otherwise, so its second level must be within 1 of ours.
"""

import argparse
import math
import shutil
import tempfile
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import zarr
from zarr.codecs import BloscCodec, ZstdCodec

import lanewise as lw
from lanewise.dask import write_pyramid

from . import machine

CODEC = {"name": "zstd", "configuration": {"level": 1, "checksum": True}}
SOURCES = {
    "the same": (1, ZstdCodec(level=1, checksum=True)),
    "half the chunk": (2, ZstdCodec(level=1, checksum=True)),
    "Blosc LZ4": (1, BloscCodec(cname="lz4", shuffle="shuffle")),
}


def write_source(path, shape, chunk, codec):
    array = zarr.create_array(path, shape=shape, dtype="u2", chunks=(chunk,) * 3, compressors=codec)
    waves = [np.sin(np.arange(length, dtype="f4") / 40) for length in shape]
    plane, rng = 900 * np.outer(*waves[1:]), np.random.default_rng(0)
    for start in range(0, shape[0], chunk):
        slab = (1000 + waves[0][start : start + chunk, None, None] * plane).astype("u2")
        array[start : start + chunk] = slab + rng.integers(0, 32, slab.shape, "u2")


def by_lanewise(source, target, options):
    write_pyramid(source, target, 2, options.levels, chunks=options.chunk, codec="zstd:1")


def by_tensorstore(source, target, options, reads_back=True):
    import tensorstore as ts

    limit = {"limit": options.threads}
    context = ts.Context({"data_copy_concurrency": limit, "file_io_sync": False})

    def opened(path, **more):
        spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}
        return ts.open(spec | more, context=context).result()

    level, writes = opened(source), []
    for number in range(options.levels):
        level = ts.downsample(level, [2] * 3, "mean") if number else level
        chunk = [min(options.chunk, length) for length in level.shape]
        metadata = {
            "shape": level.shape,
            "data_type": "uint16",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, CODEC],
        }
        stored = opened(target / str(number), metadata=metadata, create=True)
        writes.append(stored.write(level))
        if reads_back and number:  # The first level is copied while the second is made.
            writes[-1].result()
            level = stored
    for write in writes:
        write.result()


def by_tensorstore_views(source, target, options):
    by_tensorstore(source, target, options, reads_back=False)


def by_ngff_zarr(source, target, options):
    import ngff_zarr as nz

    image = nz.to_ngff_image(da.from_zarr(str(source)), dims=["z", "y", "x"])
    factors = [2**number for number in range(1, options.levels)]
    method = nz.Methods.ITKWASM_BIN_SHRINK
    levels = nz.to_multiscales(image, factors, method, chunks=options.chunk, cache=False)
    codec = ZstdCodec(**CODEC["configuration"])
    nz.to_ngff_zarr(str(target), levels, version="0.5", compressors=[codec])


PEERS = {
    "tensorstore": by_tensorstore,
    "tensorstore, by views": by_tensorstore_views,
    "ngff-zarr": by_ngff_zarr,
}


def require_agreement(name, ours, theirs, count):
    is_exact = name != "ngff-zarr"
    for number in range(count) if is_exact else [1]:
        path = str(number) if is_exact else f"scale{number}/image"
        level, other = (zarr.open_array(p, mode="r") for p in (ours / str(number), theirs / path))
        part = (slice(max(other.shape[0] - 8, 0), other.shape[0]), *map(slice, other.shape[1:]))
        if np.abs(level[part].astype(int) - other[part]).max() > (not is_exact):
            raise SystemExit(f"level {number} differs from that of {name}")


def least_seconds(source, folder, builders, options):
    """The builders take turns. The first round's results are compared."""
    times = dict.fromkeys(builders, math.inf)
    for done in range(options.rounds):
        for number, (name, build) in enumerate(builders.items()):
            start = time.perf_counter()
            build(source, target := folder / f"{number}.zarr", options)
            times[name] = min(times[name], time.perf_counter() - start)
            if number and not done:
                require_agreement(name, folder / "0.zarr", target, options.levels)
        for number in range(len(builders)):
            shutil.rmtree(folder / f"{number}.zarr")
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", default="513,771,1025", help="three lengths")
    parser.add_argument("--chunk", type=int, default=128, help="the side of a chunk")
    parser.add_argument("--levels", type=int, default=5, help="the source is the first")
    parser.add_argument("--threads", type=int, default=machine.cpu_count())
    parser.add_argument("--rounds", type=int, default=3, help="the first also compiles")
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--folder", help="where the temporary data goes")
    options = parser.parse_args()
    shape = tuple(map(int, options.shape.split(",")))
    lw.set_num_threads(options.threads)
    dask.config.set(scheduler="threads", num_workers=options.threads)
    builders = {"lanewise": by_lanewise} | {name: PEERS[name] for name in options.peers}
    print(
        f"uint16 {shape} in chunks of {options.chunk}, {options.levels} levels,"
        f" {options.threads} threads, {machine.describe()['cpu']}\n"
    )
    print(f"| Source | {' | '.join(builders)} | Speed-up |\n|---|{'--:|' * (len(builders) + 1)}")
    for name in options.sources:
        divisor, codec = SOURCES[name]
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            write_source(
                source := Path(folder, "source.zarr"), shape, options.chunk // divisor, codec
            )
            ours, *theirs = least_seconds(source, Path(folder), builders, options).values()
        cells = " | ".join(f"{seconds:.2f} s" for seconds in (ours, *theirs))
        print(f"| {name} | {cells} | {min(theirs) / ours:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
