"""Measures the peak memory of `lanewise pyramid` on a large uint16 volume of odd sizes.

    python -m benchmarks.volume_memory [--shape 1001,1201,1251] [--threads 64] [--shards 512]

The figure is the command's peak resident set, which counts mapped pages. The folder needs room
for a little over twice the volume, and is left as it was found.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
import zarr

SLAB = 16
# Linux gives a child its parent's peak to start from, so a small go-between starts the command.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
# Zarr and asyncio size their own pools of threads by the number of cores.
COMMAND = """
import os
if threads := os.environ.get("LANEWISE_NUM_THREADS"):
    os.cpu_count = os.process_cpu_count = lambda: int(threads)
from lanewise._cli import main
main()
"""


def planes(shape, start, stop):
    """Some of the volume: noise, since what compresses badly needs the most memory."""
    seeds = (np.random.default_rng(z) for z in range(start, min(stop, shape[0])))
    return np.stack([seed.integers(0, 1 << 16, shape[1:], np.uint16) for seed in seeds])


def write_npy(path, shape):
    with open(path, "wb") as file:
        header = {"descr": np.dtype("u2").str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, shape[0], SLAB):
            planes(shape, start, start + SLAB).tofile(file)


def write_zarr(path, shape, chunks=(64, 128, 128), shards=None):
    array = zarr.create_array(path, shape=shape, dtype="u2", chunks=chunks, shards=shards)
    step = (shards or chunks)[0]
    for start in range(0, shape[0], step):
        array[start : start + step] = planes(shape, start, start + step)


def write_tiff(path, shape):
    pages = (planes(shape, z, z + 1)[0] for z in range(shape[0]))
    tifffile.imwrite(path, pages, shape=shape, dtype="u2", compression="zstd", bigtiff=True)


WRITERS = {
    "npy": write_npy,
    "zarr": write_zarr,
    "planes.zarr": lambda path, shape: write_zarr(path, shape, (1, *shape[1:])),
    "large.zarr": lambda path, shape: write_zarr(path, shape, (500, 500, 500)),
    "sharded.zarr": lambda path, shape: write_zarr(path, shape, (64, 64, 64), (256, 512, 512)),
    "tif": write_tiff,
}


def peak_bytes(*arguments, threads=None):
    """With `threads`, the command acts as on a machine of so many cores, its allocator too."""
    claimed = {"LANEWISE_NUM_THREADS": str(threads), "MALLOC_ARENA_MAX": str(8 * (threads or 1))}
    environment = os.environ | (claimed if threads else {})
    command = [sys.executable, "-c", METER, sys.executable, "-c", COMMAND, *map(str, arguments)]
    printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return int(printed) * (1 if sys.platform == "darwin" else 1024)


def check(pyramid, shape):
    """Compares the first and last planes of two levels with NumPy's."""
    group = zarr.open_group(pyramid, mode="r")
    for z in (0, (shape[0] - 1) // 2):
        source = planes(shape, 2 * z, 2 * z + 2)
        np.testing.assert_array_equal(group["0"][2 * z : 2 * z + 2], source)
        overhang = [(0, length % 2) for length in source.shape]
        padded = np.pad(source.astype(float), overhang, constant_values=np.nan)
        windows = padded.reshape(2, -1, 2, padded.shape[2] // 2, 2)
        np.testing.assert_array_equal(group["1"][z], np.rint(np.nanmean(windows, (0, 2, 4))))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", default="1001,1201,1251")
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=["zarr", "npy"])
    parser.add_argument("--threads", nargs="+", type=int, default=[None], help="cores to claim")
    parser.add_argument("--shards", help="of the output")
    parser.add_argument("--folder", help="where the temporary data goes")
    options = parser.parse_args()
    shape = tuple(map(int, options.shape.split(",")))
    print(f"uint16 {shape}: {2 * math.prod(shape) / 1e9:.2f} GB")
    for suffix in options.formats:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            source, pyramid = Path(folder, f"volume.{suffix}"), Path(folder, "pyramid.zarr")
            WRITERS[suffix](source, shape)
            for threads in options.threads:
                flags = ["--levels", 5, *["--shards", options.shards] * bool(options.shards)]
                peak = peak_bytes("pyramid", source, pyramid, *flags, threads=threads)
                check(pyramid, shape)
                shutil.rmtree(pyramid)
                print(f".{suffix:13} threads: {threads or 'all':<4} peak: {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
