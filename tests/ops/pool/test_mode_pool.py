"""`mode_pool`, against a count of each window's cells."""

import numpy as np
import pytest

import lanewise as lw
from tests.helpers import reference
from tests.helpers.checks import (
    FLOATS,
    ORDERED,
    assert_same,
    blank_like,
    in_memory_order,
    tied_array,
)
from tests.helpers.harness import TARGETS, guarded, only

pytestmark = pytest.mark.slow(but=1)


def check(x, kernel=None, target=None, **geometry):
    expected = reference.mode_pool(x, **geometry)
    if target is None:
        assert_same(lw.mode_pool(x, **geometry), expected)
    for at_end in (False, True) if target else ():
        out = guarded(blank_like(expected), at_end)
        with only(kernel, target):
            assert_same(lw.mode_pool(guarded(x, at_end), **geometry, out=out), expected)


@pytest.mark.parametrize("dtype", ORDERED, ids=str)
def test_every_dtype_halves_a_volume_with_odd_sides(dtype):
    x = tied_array(np.random.default_rng(0), (3, 5, 141), dtype, special=True)
    check(x, size=2, axes=(0, 1, 2), ceil_mode=True)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("kernel", ["mode_pairs", "mode_counts"])
@pytest.mark.parametrize(
    ("shape", "dtype", "geometry"),
    [
        ((5, 271), "uint8", {"size": 2, "axes": (0, 1), "ceil_mode": True}),
        ((4, 61), "int64", {"size": 3, "stride": 2, "padding": 1, "axes": (0, 1)}),
        ((4, 5, 37), "uint16", {"size": 2, "stride": 1, "dilation": 2, "axes": (0, 1)}),
    ],
)
def test_both_kernels_stay_inside_their_arrays(shape, dtype, geometry, kernel, target):
    check(tied_array(np.random.default_rng(1), shape, dtype), kernel, target, **geometry)


@pytest.mark.parametrize("seed", range(16))
def test_random_geometries_in_any_memory_order(seed):
    rng = np.random.default_rng(seed)
    while True:
        shape = tuple(rng.permutation([2, 7, int(rng.integers(1, 70))]).tolist())
        axes = rng.permutation(3)[: rng.integers(1, 4)].tolist()
        geometry = {
            "axes": axes,
            "size": rng.integers(1, 6, len(axes)).tolist(),
            "stride": rng.integers(1, 6, len(axes)).tolist(),
            "dilation": rng.choice([1, 1, 2], len(axes)).tolist(),
            "padding": [0, "same", "causal", 1][rng.integers(4)],
            "ceil_mode": [False, True, "keep"][rng.integers(3)],
        }
        try:
            reference.sliding_windows(shape, **geometry)
            break
        except ValueError:
            continue
    x = in_memory_order(tied_array(rng, shape, "uint32"), rng.permutation(3))
    same = [x, x[::-1, :, ::-1].copy("K")[::-1, :, ::-1], x.astype(">u4")][seed % 3]
    assert_same(lw.mode_pool(same, **geometry), reference.mode_pool(x, **geometry))


def test_labels_above_two_to_the_53_are_exact():
    labels = np.uint64([2**63 + 1, 2**63 + 2, 2**63 + 2, 2**53 + 1, 2**64 - 1, 2**53 + 1] * 20)
    assert lw.mode_pool(labels, 3).tolist() == [2**63 + 2, 2**53 + 1] * 20


def test_the_smallest_wins_a_tie_and_padding_is_not_counted():
    assert lw.mode_pool(np.int8([5, -3, 7, 7, 9]), 2, ceil_mode=True).tolist() == [-3, 7, 9]
    assert lw.mode_pool(np.uint8([4, 6]), 4, 1, padding=[(3, 0)]).tolist() == [4, 4]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_both_zeros_are_one_label(dtype):
    assert lw.mode_pool(np.array([-1, 0.0, -0.0], dtype), 3).tolist() == [0]


def test_a_window_of_many_labels():
    x = np.random.default_rng(0).integers(0, 3000, (60, 70))
    check(x, size=(60, 35), axes=(0, 1))


def test_complex_numbers_are_refused():
    with pytest.raises(TypeError, match="complex64"):
        lw.mode_pool(np.zeros(4, np.complex64), 2)


@pytest.mark.parametrize("labels", [8192, 8193, 65_537, 70_000])
def test_a_table_of_counts_that_fills_is_replaced_by_a_larger_one(labels):
    x = np.zeros((2, 70_001), np.int32)
    x[1] = np.minimum(np.arange(70_001), labels - 1)
    with only("mode_counts", TARGETS[0]):
        assert lw.mode_pool(x, 70_001, axes=(1,)).tolist() == [[0], [labels - 1]]
