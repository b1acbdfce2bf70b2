"""Each kernel of `median_pool` and `mode_pool`, against a sort of every window."""

import os

import numpy as np
import pytest

import lanewise as lw
from lanewise._core.dtypes import BY_NAME
from lanewise._core.layout import dense
from lanewise._dispatch.binding import program_for
from lanewise._dispatch.operators import prepare
from tests.helpers import reference, reference_order
from tests.helpers.checks import (
    ORDERED,
    assert_same,
    assert_same_bits,
    blank_like,
    in_memory_order,
)
from tests.helpers.harness import TARGETS, DoesNotFit, guarded, only

NUMBERS = [dtype for dtype in map(np.dtype, ORDERED) if dtype.kind != "b"]
KERNELS = {
    "median_network": NUMBERS,
    "median_histograms": ["uint8", "int8"],
    "median_ranks": NUMBERS,
    "mode_pairs": ORDERED,
    "mode_histograms": ["uint8", "int8", "bool"],
    "mode_ranks": ORDERED,
    "mode_counts": ORDERED,
}
EXAMPLES = int(os.environ.get("KERNEL_EXAMPLES", "12"))


def check(kernel, target, x, **keywords):
    name = f"{kernel.split('_')[0]}_pool"
    expected = in_memory_order(reference_order.pool(name, x, **keywords), order_of(x))
    for at_end in (False, True):
        out = guarded(blank_like(expected), at_end)
        with only(kernel, target):
            assert_same(getattr(lw, name)(guarded(x, at_end), **keywords, out=out), expected)


def order_of(x):
    return np.argsort([-stride for stride in x.strides], kind="stable")


def random_geometry(rng, widest):
    while True:
        sides = [int(rng.integers(1, top)) for top in (5, 14, 200)]
        shape = [*sides[rng.integers(3) :], *[int(rng.choice([2, 3, 5, 37]))] * rng.integers(2)]
        axes = rng.permutation(len(shape))[: rng.integers(1, 4)].tolist()
        geometry = {
            "axes": axes,
            "size": rng.integers(1, widest + 1, len(axes)).tolist(),
            "stride": rng.choice([1, 1, 1, 1, 2, 2, 3, 5, 11], len(axes)).tolist(),
            "dilation": rng.choice([1, 1, 1, 2, 3], len(axes)).tolist(),
            "padding": [0, "same", "causal", 1][rng.integers(4)],
            "ceil_mode": [False, True, "keep"][rng.integers(3)],
        }
        try:
            reference.sliding_windows(shape, **geometry)
        except ValueError:
            continue
        if np.prod(shape) * np.prod(geometry["size"]) < 2e6:
            return tuple(shape), geometry


@pytest.mark.slow(but=6)
@pytest.mark.parametrize("seed", range(EXAMPLES))
@pytest.mark.parametrize("kernel", KERNELS)
def test_random_calls(kernel, seed):
    rng = np.random.default_rng([list(KERNELS).index(kernel), seed])
    dtype = KERNELS[kernel][seed % len(KERNELS[kernel])]
    while True:
        shape, geometry = random_geometry(rng, 4 if kernel.endswith(("network", "pairs")) else 12)
        x, gaps = reference_order.random_cells(rng, shape, dtype)
        try:
            return check(kernel, TARGETS[rng.integers(3)], x, **geometry, **gaps)
        except DoesNotFit:
            continue


@pytest.mark.slow(but=2)
@pytest.mark.parametrize(
    ("kernel", "target", "dtype", "shape", "geometry"),
    [
        *(("median_network", n, "uint8", (19, 300), {"size": 3, "stride": 1}) for n in range(3)),
        ("median_network", 1, "float32", (13, 50), {"size": 5, "stride": 1}),
        ("median_network", 1, "uint16", (13, 70), {"size": 7, "stride": 1}),
        ("median_network", 0, "int16", (19, 70), {"size": 3, "stride": 2}),
        ("median_network", 1, "uint8", (9, 70, 3), {"size": 3, "stride": 1}),
        ("median_network", 1, "uint8", (9, 71, 3), {"size": 2}),
        ("median_network", 2, "uint16", (5, 7, 141), {"size": 2, "axes": (0, 1, 2)}),
        ("median_network", 1, "float64", (20_000,), {"size": 15, "stride": 1}),
        ("median_histograms", 1, "uint8", (300, 8), {"size": (9, 4), "stride": 1}),
        ("median_histograms", 1, "uint8", (6, 600, 3), {"size": (4, 31), "stride": 1}),
        ("median_histograms", 0, "int8", (200, 200), {"size": 190, "stride": 40}),
        ("median_ranks", 1, "uint16", (70, 90), {"size": 9, "stride": 1}),
        ("median_ranks", 1, "float64", (5000,), {"size": 100, "stride": 1, "dilation": 2}),
        ("mode_histograms", 1, "uint8", (6, 600), {"size": (4, 31), "stride": 1}),
        ("mode_histograms", 2, "int8", (90, 90), {"size": 50, "stride": 9}),
        ("mode_ranks", 1, "int32", (70, 90), {"size": 9, "stride": 1}),
    ],
    ids=str,
)
def test_common_windows_over_several_tiles(kernel, target, dtype, shape, geometry):
    rng = np.random.default_rng(0)
    geometry = {"axes": (0, 1)[: len(shape)], "padding": "same", **geometry}
    x = (rng.random(shape) * 255).astype("uint8" if "int" in dtype else dtype).astype(dtype)
    x[tuple(slice(n // 4, n * 7 // 8) for n in shape[:2])] = 7
    check(kernel, TARGETS[target], x, **geometry, nodata=7)


def hard_series(rng, length):
    """Each defeats a shortcut: sorting by leading bits, or moving a cursor word by word."""
    noise, steps = rng.standard_normal(length), np.arange(length)
    yield np.where(steps % 1000 == 5, 1e300, 1e9 + noise)
    yield np.where(steps % 1000 == 5, -np.inf, 1 + rng.integers(0, 3, length) * 2.0**-52)
    yield steps % 2.0
    yield np.where(steps % 2, steps, -steps) / 1.0
    yield noise


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("size", [101, 6000, 6001])
def test_long_windows_on_hard_series(size):
    rng = np.random.default_rng(size)
    for x in hard_series(rng, 50_000):
        windows = np.lib.stride_tricks.sliding_window_view(x, size)
        some = rng.integers(0, len(windows), 60)
        assert_same(lw.median_pool(x, size, 1)[some], np.median(windows[some], axis=1))


@pytest.mark.parametrize("kernel", ["median_network", "median_ranks"])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (np.int64([2**63 - 1, 2**63 - 2, -(2**63), 2**63 - 1, -2, -1]), [2**63 - 2, 0, -2]),
        (np.float32([3e38, 3e38, 1e-45, 1e-45, -0.0, -0.0]), [3e38, 1e-45, 0.0]),
    ],
    ids=["int64", "float32"],
)
@pytest.mark.slow(but=1)
def test_the_mean_of_the_middle_two_is_rounded_once(kernel, cells, expected):
    with only(kernel, TARGETS[1]):
        result = lw.median_pool(np.tile(cells, 9), 2)
    assert_same_bits(result, np.tile(np.array(expected, cells.dtype), 9))


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("name", ["median_pool", "mode_pool"])
@pytest.mark.parametrize(("size", "mode"), [(3, "edge"), (9, "wrap")])
def test_padding_that_holds_cells(name, size, mode):
    x = np.random.default_rng(0).integers(0, 9, (30, 90), np.uint8)
    geometry = {"size": size, "stride": 1, "axes": (0, 1), "nodata": 4}
    expected = reference_order.pool(name, np.pad(x, size // 2, mode), **geometry)
    assert_same(getattr(lw, name)(x, **geometry, padding="same", padding_mode=mode), expected)


@pytest.mark.parametrize("name", ["median_pool", "mode_pool"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_scratch_follows_the_window_and_not_the_array(name, dtype):
    def scratch(side):
        operation = prepare(name, [dense((side, side), BY_NAME[dtype], (0, 1))], keywords)
        (step,) = program_for(operation).steps
        return step.launch.scratch_bytes

    keywords = {"size": 31, "stride": 1}
    assert max(scratch(1000), scratch(100_000)) < 300 << 10


def test_a_window_too_large_to_sort_is_refused():
    with pytest.raises(ValueError, match=r"4294967296 cells.*smaller size"):
        lw.median_pool(np.broadcast_to(np.float32(1), 1 << 32), 1 << 32)


@pytest.mark.slow(but=1)
@pytest.mark.parametrize(("size", "kernel"), [(3, "median_network"), (9, "median_histograms")])
def test_any_strides_and_byte_order(size, kernel):
    x = np.random.default_rng(0).integers(0, 256, (40, 90), np.uint8)
    geometry = {"size": size, "stride": 1, "axes": (0, 1)}
    assert lw.plan("median_pool", lw.TensorSpec.of(x[::-1, ::2]), **geometry).name == kernel
    for view in (x[::-1, ::2], x.T, np.broadcast_to(x[0], x.shape), x.astype(">u2")):
        expected = reference_order.pool("median_pool", view, **geometry)
        assert_same(lw.median_pool(view, **geometry), expected)
