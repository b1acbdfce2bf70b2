"""Any nonzero byte of a bool array is true, as in NumPy. Pillow's masks hold 255."""

import numpy as np
import pytest

import lanewise as lw
from tests.helpers.checks import assert_same
from tests.helpers.gpus import call
from tests.helpers.samples import parts

INDEXED = {"return_indices": True}
POOLS = [
    ("max_pool", {"size": 3, "padding": 1}),
    ("min_pool", {"size": 2}),
    ("max_pool", {"size": 3, "padding": 1} | INDEXED),
    ("min_pool", {"size": 2} | INDEXED),
    ("min_pool", {"size": (1, 40)} | INDEXED),
    ("adaptive_max_pool", {"output_size": (2, 5)} | INDEXED),
    ("global_max_pool", {}),
    ("global_max_pool", INDEXED),
    ("mode_pool", {"size": 2, "ceil_mode": True}),
    ("mode_pool", {"size": 7}),
]
BYTES = np.random.default_rng(0).choice(np.array([0, 0, 1, 2, 128, 255], np.uint8), (2, 9, 150))
BYTES[1] |= 2  # Windows that are all true, whose cells differ only in their bytes.
RAW, CLEAN = BYTES.view(bool), BYTES != 0


def assert_same_bytes(result, expected):
    for ours, theirs in zip(parts(result), parts(expected), strict=True):
        assert ours.tobytes() == theirs.tobytes()


def test_true_bytes_are_one_label():
    assert lw.mode_pool(np.array([255, 255, 1, 0, 0], np.uint8).view(bool), 5).tolist() == [True]


@pytest.mark.slow(but=2)
@pytest.mark.parametrize(("op", "arguments"), POOLS)
def test_pooling_compares_truth_and_gives_zeros_and_ones(op, arguments):
    pool = getattr(lw, op)
    assert_same_bytes(pool(RAW, axes=(1, 2), **arguments), pool(CLEAN, axes=(1, 2), **arguments))


@pytest.mark.slow(but=2)
@pytest.mark.parametrize(("op", "arguments"), POOLS)
def test_so_does_the_gpu(gpu, op, arguments):
    pool = getattr(lw, op)
    result = call(gpu, pool, RAW, axes=(1, 2), **arguments)
    assert_same_bytes(result, pool(CLEAN, axes=(1, 2), **arguments))


def test_operators_that_only_move_cells_keep_their_truth():
    indices = np.broadcast_to(np.arange(0, 300, 2), BYTES.shape)
    for move in (
        lambda x: lw.max_unpool(x, indices, shape=(2, 9, 300), axes=(2,)),
        lambda x: lw.max_unpool_grad(x, indices // 4, axes=(2,)),
        lambda x: lw.concat([x, x], axis=2),
        lambda x: lw.split(x, parts=3, axis=2)[1],
    ):
        assert_same(move(RAW).view(np.uint8) != 0, move(CLEAN))
