"""Runs the `lanewise` command in this process, and pools with NumPy to check it."""

import contextlib
import io
import itertools
import re
import shlex

import numpy as np

from lanewise._cli import main


def run(line, *paths):
    """Each `{}` is the next path. Returns the exit status, and what went to stdout and stderr."""
    remaining, output, errors = iter(paths), io.StringIO(), io.StringIO()
    arguments = [str(next(remaining)) if word == "{}" else word for word in shlex.split(line)]
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        try:
            main(arguments)
        except SystemExit as end:
            return end.code, output.getvalue(), errors.getvalue()


def succeeds(line, *paths):
    """A notice is allowed; `lost` checks those."""
    status, output, errors = run(line, *paths)
    assert status == 0 and re.fullmatch(r"(Note: .*\n)?", errors), errors
    return output


def lost(line, *paths):
    """What the notice of a run that succeeds names."""
    status, output, errors = run(line, *paths)
    notice = re.fullmatch(r"(?:Note: \S+ cannot hold the input's (.*)\n)?", errors)
    assert (status, output) == (0, "") and notice, errors
    return set(notice[1].split(", ")) if notice[1] else set()


def fails(line, *paths):
    status, output, errors = run(line, *paths)
    assert (status, output, errors.count("\n")) == (1, "", 1), errors
    return errors


def result(source, options=""):
    succeeds(f"pool {{}} result.npy --overwrite {options}", source)
    return np.load("result.npy")


def noise(shape, dtype="uint8", below=None):
    below = below or (np.iinfo(dtype).max if np.dtype(dtype).kind in "iu" else 1000)
    return np.random.default_rng(0).integers(0, below, shape).astype(dtype)


def pooled(x, factors, op="max", partial=False):
    """Windows that do not overlap, with one factor for each axis. Exact below 2^53."""
    sides = list(zip(x.shape, factors, strict=True))
    lengths = [-(-n // k) if partial else n // k for n, k in sides]
    padded = np.pad(x.astype(float), [(0, k) for k in factors], constant_values=np.nan)
    taps = np.stack(
        [
            padded[tuple(slice(i, i + k * m, k) for i, k, m in zip(tap, factors, lengths))]  # noqa: B905
            for tap in itertools.product(*map(range, factors))
        ]
    )
    if op == "mode":
        taps = np.sort(taps, 0)
        votes = (taps[:, None] == taps[None]).sum(0)
        result = np.take_along_axis(taps, votes.argmax(0)[None], 0)[0]
    else:
        result = {"max": np.nanmax, "min": np.nanmin, "avg": np.nanmean}[op](taps, 0)
    return (result if x.dtype.kind == "f" else np.rint(result)).astype(x.dtype.newbyteorder("="))


def levels_of(x, factors, count, op="avg"):
    levels = [x]
    while len(levels) < count:
        levels.append(pooled(levels[-1], factors, op, partial=True))
    return levels


def assert_same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
