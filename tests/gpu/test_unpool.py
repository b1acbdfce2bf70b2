"""The GPU's kernels that read indices, and those that concatenate and split."""

import math
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise._ops.unpool.cuda import sizing as indexed
from tests.helpers import reference_indices
from tests.helpers.checks import (
    COPYABLE,
    FLOATS,
    INTEGERS,
    ORDERED,
    assert_same,
    assert_same_bits,
    assert_within,
    blank_like,
    in_memory_order,
    random_array,
    random_bits,
)
from tests.helpers.geometries import GEOMETRIES, pick, scattered, shuffled
from tests.helpers.gpus import DEPTH, call


def random_indices(rng):
    """They repeat, and some are invalid."""
    shape, pooled, axes = pick(rng, [*GEOMETRIES, ((3, 8, 16, 32), (3, 4, 8, 32), (1, 2))])
    space = pick(rng, ["plane", "plane", "tensor", "sample" if 0 not in axes else "plane"])
    indices = np.ascontiguousarray(scattered(pooled, shape, axes, space))
    flat = indices.reshape(-1)
    flat[::5] += np.resize([-(2**32), 2**32, 2**62, -(2**63), 1, 259, -259], flat[::5].shape)
    indices = shuffled(rng, indices.astype(pick(rng, ["int64", "int64", "int32", *INTEGERS[2:]])))
    return indices, shape, {"axes": axes, "index_space": space}


def check_unpool(gpu, y, indices, shape, **keywords):
    result = call(gpu, lw.max_unpool, y, indices, shape=shape, **keywords, invalid="skip")
    assert_same_bits(result, reference_indices.max_unpool(y, indices, shape, **keywords))


def check_gradient(gpu, dy, indices, shape, **keywords):
    result = call(gpu, lw.max_pool_grad, dy, indices, shape=shape, **keywords, invalid="skip")
    assert_within(result, reference_indices.max_pool_grad(dy, indices, shape, **keywords), 1)
    return result


@pytest.mark.parametrize("seed", range(3 * DEPTH))
def test_random_unpoolings_and_their_gradients(gpu, seed):
    rng = np.random.default_rng([6, seed])
    (indices, shape, keywords), dtype = random_indices(rng), pick(rng, ORDERED)
    y, dy = (shuffled(rng, random_bits(rng, each, dtype)) for each in (indices.shape, shape))
    check_unpool(gpu, y, indices, shape, **keywords, fill=int(rng.integers(2)))
    result = call(gpu, lw.max_unpool_grad, dy, indices, **keywords, invalid="skip")
    assert_same_bits(result, reference_indices.max_unpool_grad(dy, indices, **keywords))


@pytest.mark.parametrize("seed", range(4 * DEPTH))
def test_random_gradients_of_maxima_are_the_same_in_any_order_of_threads(gpu, seed):
    rng = np.random.default_rng([7, seed])
    indices, shape, keywords = random_indices(rng)
    dy = shuffled(rng, random_array(rng, indices.shape, FLOATS[seed % 4], rng.random() < 0.6))
    assert_same_bits(*(check_gradient(gpu, dy, indices, shape, **keywords) for _ in range(2)))


def test_sums_of_gradients_reach_both_ends_of_float64(gpu):
    huge, tiny = np.finfo(float).max, np.finfo(float).smallest_subnormal
    terms = [[tiny, tiny, tiny], [huge, -huge, huge], [huge, huge, 1], [math.inf, -math.inf, 0]]
    indices = np.arange(4).repeat(3)
    result = call(gpu, lw.max_pool_grad, np.ravel(terms), indices, shape=(4,))
    assert_same(result, np.array([3 * tiny, huge, math.inf, math.nan]))


@pytest.mark.parametrize(
    ("shape", "axes", "check"),
    [((2, 130, 200), (1, 2), check_unpool), ((40, 50, 9), (0, 1), check_gradient)],
    ids=["planes", "channels"],
)
def test_a_plane_of_many_tiles_finds_indices_near_and_far(gpu, shape, axes, check):
    rng = np.random.default_rng(0)
    near = reference_indices.pool("max_pool", rng.random(shape), size=3, stride=2, axes=axes)[1]
    values = random_array(rng, near.shape, "float32")
    with mock.patch.object(indexed, "_FEW_READS", 0):
        for indices in (near, scattered(near.shape, shape, axes), np.full_like(near, -1)):
            check(gpu, values, np.ascontiguousarray(indices), shape, axes=axes)


@pytest.mark.parametrize(
    ("source", "target"), [("plane", "tensor_colmajor"), ("tensor_colmajor", "sample")]
)
def test_conversions_keep_minus_one(gpu, source, target):
    shape, pooled, axes = GEOMETRIES[2]
    indices, spaces = scattered(pooled, shape, axes, source), {"source": source, "target": target}
    indices[..., 3] = -1
    result = call(gpu, lw.convert_indices, indices, shape=shape, axes=axes, **spaces)
    assert_same(result, reference_indices.convert(indices, shape, axes=axes, **spaces))


@pytest.mark.parametrize("bad", [-2, 40, 2**32 + 1, -(2**63)])
@pytest.mark.parametrize(
    "name", ["max_unpool", "max_pool_grad", "max_unpool_grad", "convert_indices"]
)
def test_a_bad_index_is_the_cpus_error_and_leaves_out_alone(gpu, name, bad):
    indices = np.arange(40)
    indices[37] = bad
    arrays = [indices] if name == "convert_indices" else [np.ones(40, "f4"), indices]
    keywords = {} if name == "max_unpool_grad" else {"shape": (40,)}
    function, blank = getattr(lw, name), blank_like(arrays[0])
    with pytest.raises(IndexError) as expected:
        function(*arrays, **keywords)
    for out in (None, gpu.put(blank)):
        with pytest.raises(IndexError) as raised:
            call(gpu, function, *arrays, **keywords, out=out)
        assert str(raised.value) == str(expected.value)
    assert_same_bits(gpu.get(out), blank)


def check_pieces(gpu, whole, sizes, axis, arrange=np.ascontiguousarray):
    pieces = np.split(whole, np.cumsum(sizes)[:-1], axis)
    joined = lw.concat([gpu.put(arrange(piece)) for piece in pieces], axis)
    assert_same_bits(gpu.get(joined), whole)
    for ours, piece in zip(call(gpu, lw.split, whole, sizes=sizes, axis=axis), pieces, strict=True):
        assert_same_bits(ours, piece)


@pytest.mark.parametrize("seed", range(4 * DEPTH))
def test_random_pieces(gpu, seed):
    rng = np.random.default_rng([8, seed])
    shape = [pick(rng, [1, 3, 4, 16]) for _ in range(rng.integers(1, 5))]
    axis, sizes = int(rng.integers(len(shape))), rng.integers(0, 6, rng.integers(1, 9))
    sizes = (sizes * pick(rng, [1, 1, 4, 16]) + (np.arange(len(sizes)) == 0)).tolist()
    shape[axis] = sum(sizes)
    whole = shuffled(rng, random_bits(rng, shape, pick(rng, COPYABLE)))
    check_pieces(gpu, whole, sizes, axis, lambda piece: shuffled(rng, piece.copy(order="K")))


@pytest.mark.parametrize(("dtype", "sizes"), [("uint8", [1, 1, 1]), ("float32", [3, 1])])
def test_narrow_pieces_with_any_number_of_rows_left_over(gpu, dtype, sizes):
    for rows in (2, 16, 4096 + 15):
        whole = random_bits(np.random.default_rng(rows), (rows, sum(sizes)), dtype)
        check_pieces(gpu, whole, sizes, 1)


def test_more_pieces_than_a_kernels_arguments_hold(gpu):
    whole = random_bits(np.random.default_rng(0), (3, 1200), "float32")
    check_pieces(gpu, whole, [4, 0, 8] * 100, 1)


def test_split_skips_pieces_and_writes_at_any_strides(gpu):
    whole = random_bits(np.random.default_rng(0), (6, 12), "int16")
    out = [None, gpu.put(in_memory_order(blank_like(whole[:, :4]), (1, 0))), None]
    lw.split(gpu.put(whole), parts=3, axis=1, out=out)
    assert_same_bits(gpu.get(out[1]), whole[:, 4:8])
