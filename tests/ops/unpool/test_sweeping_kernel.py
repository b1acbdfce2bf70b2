"""The ring of sums gives the very bits of the general kernel, wherever the indices lead."""

import os

import numpy as np
import pytest

import lanewise as lw
from lanewise._ops.unpool import kernels
from lanewise._ops.unpool.cpu.max_grad_ring import sizing as ring_sizing
from lanewise._ops.unpool.cpu.scatter_gather import sizing
from lanewise._runtime.program import Step
from tests.helpers import reference_indices
from tests.helpers.checks import FLOATS, INTEGERS, assert_same_bits, blank_like
from tests.helpers.harness import TARGETS, guarded, only, without_last_retry

pytestmark = pytest.mark.slow(but=1)
EXAMPLES = int(os.environ.get("KERNEL_EXAMPLES", 12))
NARROW_FLOATS = [dtype for dtype in FLOATS if np.dtype(dtype).itemsize < 8]


def gradient(kernel, target, dy, indices, shape, at_end=True, **keywords):
    out = guarded(blank_like(np.empty(shape, dy.dtype)), at_end)
    inputs = guarded(dy, at_end), guarded(indices, at_end)
    with only(kernel, target):
        return lw.max_pool_grad(*inputs, shape, axes=range(1, len(shape) - 1), out=out, **keywords)


def check(monkeypatch, target, dy, indices, shape, at_end=True):
    """Also that no other kernel had to take over."""
    general = gradient("index_scatter_add", target, dy, indices, shape)
    with monkeypatch.context() as patch, without_last_retry():
        patch.setattr(sizing, "is_sparse_sum", lambda *_: False)
        assert_same_bits(gradient("index_sweep", target, dy, indices, shape, at_end), general)


def cancelling(rng, shape, dtype):
    """Values whose sums depend on their order and width, and are often zero on the way."""
    large = 2.0**15 if dtype == np.float16 else 2.0**60
    return rng.choice([large, -large, 1, -1, 0.3, 2.0**-24, -0.0], shape).astype(dtype)


@pytest.mark.parametrize("seed", range(3 * EXAMPLES))
def test_the_indices_of_any_windows(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    channels = [1, 1, 3, 20, 96, 128][seed // 3 % 6]
    rank = int(rng.integers(1, 4))
    longest = int((rng.choice([300, 200_000]) / channels**0.8) ** (1 / rank)) + 3
    lengths = rng.integers(longest // 2 + 1, longest + 1, rank).tolist()
    shape = (int(rng.choice([1, 2, 5, 1 + 200 // longest**rank])), *lengths, channels)
    size, stride = [(3, 1), (5, 2), (13, 1), (9, 4), (17, 8), (2, 9)][rng.integers(6)]
    x, axes = rng.random(shape, np.float32), range(1, rank + 1)
    _, indices = lw.max_pool(x, size, stride, padding="same", axes=axes, return_indices=True)
    roomy = [dtype for dtype in INTEGERS if np.iinfo(dtype).max >= np.prod(lengths)]
    indices = indices.astype(roomy[rng.integers(len(roomy))])
    dy = cancelling(rng, indices.shape, NARROW_FLOATS[rng.integers(3)])
    check(monkeypatch, TARGETS[seed % 3], dy, indices, shape, seed % 2)


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_a_large_plane_is_shared_in_sections(seed, monkeypatch):
    monkeypatch.setattr(ring_sizing, "_SHORTEST_SECTION", 1 << 10)
    rng, target = np.random.default_rng(seed), TARGETS[seed % 3]
    size, stride = [(3, 1), (5, 2), (9, 4)][rng.integers(3)]
    shape = (rng.integers(1, 3), rng.integers(900, 2000), rng.integers(9, 70), rng.choice([1, 3]))
    x = rng.random(shape, np.float32)
    _, indices = lw.max_pool(x, size, stride, padding="same", axes=(1, 2), return_indices=True)
    dy = cancelling(rng, indices.shape, FLOATS[seed % 4])
    general = gradient("index_scatter_add", target, dy, indices, x.shape)
    tasks = []

    def with_no_retry(launch, slots, retries=(), fault=None):
        tasks.append(launch.tasks)
        return Step(launch, slots, (), fault)

    with monkeypatch.context() as patch:
        patch.setattr(kernels, "Step", with_no_retry)
        assert_same_bits(gradient("index_sweep", target, dy, indices, x.shape), general)
    assert tasks[0] > len(x)
    # An index that leaves its section is left to the next attempt.
    indices[0, rng.integers(9)], indices[-1, -1] = indices[0, -1].copy(), indices[-1, 0].copy()
    general = gradient("index_scatter_add", target, dy, indices, x.shape)
    assert_same_bits(gradient("index_sweep", target, dy, indices, x.shape), general)


@pytest.mark.parametrize("windows", [(60, 70), (9, 11)], ids=["dense", "sparse"])
@pytest.mark.parametrize("channels", [1, 5, 64])
def test_the_ring_grows_for_indices_that_come_late(windows, channels, monkeypatch):
    rng, shape = np.random.default_rng(0), (3, 90, 101, channels)
    x = rng.random(shape, np.float32)
    _, indices = lw.adaptive_max_pool(x, windows, axes=(1, 2), return_indices=True)
    dy = cancelling(rng, indices.shape, np.float32)
    indices[1, -1, -1], indices[2, 5] = indices[1, 0, 0], indices[2, 0]
    check(monkeypatch, TARGETS[1], dy, indices, shape)
    check(monkeypatch, TARGETS[1], dy, rng.integers(0, 90 * 101, indices.shape), shape)


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
@pytest.mark.parametrize("cells", [4, 4000], ids=["dense", "sparse"])
def test_sums_may_overflow_or_be_the_least_number_on_the_way(dtype, cells, monkeypatch):
    infinity = np.array(np.inf, dtype).view(f"u{np.dtype(dtype).itemsize}")
    least, most = np.array([1, infinity - 1], infinity.dtype).view(dtype)
    terms = [least, least, -least, least] + [most, most, -most, 0] * (dtype != "bfloat16")
    dy = np.array(terms, dtype).reshape(1, -1, 1)
    indices = (np.arange(dy.size) // 4).reshape(dy.shape)
    check(monkeypatch, TARGETS[0], dy, indices, (1, cells, 1))


def test_indices_that_outrun_the_longest_ring_are_still_followed():
    rng, shape = np.random.default_rng(0), (4, 200, 200, 40)
    indices = rng.integers(0, 200 * 200, (4, 90, 90, 40))
    dy = cancelling(rng, indices.shape, np.float32)
    swept, general = (
        gradient(kernel, TARGETS[1], dy, indices, shape)
        for kernel in ("index_sweep", "index_scatter_add")
    )
    assert_same_bits(swept, general)


@pytest.mark.parametrize("place", [3, -1], ids=["in a vector", "in the tail"])
@pytest.mark.parametrize("bad", [-1, 75 * 75, 1 << 31, 1 << 32, -(1 << 32), -(1 << 63)])
def test_a_bad_index_is_refused_or_skipped(bad, place):
    x = np.random.default_rng(0).random((75, 75), np.float32)
    dy, indices = lw.max_pool(x, 3, 1, padding=1, return_indices=True)
    specs = map(lw.TensorSpec.of, (dy, indices))
    assert lw.plan("max_pool_grad", *specs, shape=x.shape).name == "index_sweep"
    indices[-1, place] = bad
    with pytest.raises(IndexError):
        lw.max_pool_grad(dy, indices, x.shape)
    expected = reference_indices.max_pool_grad(dy, indices, x.shape, axes=(0, 1)).values
    np.testing.assert_allclose(
        lw.max_pool_grad(dy, indices, x.shape, invalid="skip"), expected, 1e-6
    )
