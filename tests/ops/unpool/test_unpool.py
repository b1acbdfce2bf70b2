"""`max_unpool`, its gradient and `unpool_shape`."""

import itertools
import math

import numpy as np
import pytest

import lanewise as lw
from tests.helpers import reference_indices
from tests.helpers.checks import (
    INTEGERS,
    ORDERED,
    assert_same,
    assert_same_bits,
    in_memory_order,
    random_array,
    random_bits,
)
from tests.helpers.geometries import GEOMETRIES, scattered

pytestmark = pytest.mark.slow(but=1)


def check_both_ways(y, indices, shape, invalid="raise", **keywords):
    result = lw.max_unpool(y, indices, shape, invalid=invalid, **keywords)
    y = y.astype(y.dtype.newbyteorder("=")) if not y.dtype.isnative else y
    assert_same(result, reference_indices.max_unpool(y, indices, shape, **keywords))
    dy = np.empty_like(result)
    dy[...] = random_array(np.random.default_rng(2), shape, y.dtype)
    gathered = lw.max_unpool_grad(dy, indices, invalid=invalid, **keywords)
    assert_same(gathered, reference_indices.max_unpool_grad(dy, indices, **keywords))
    return result


def values(shape, dtype="float32"):
    return random_array(np.random.default_rng(0), shape, dtype, special=True)


@pytest.mark.parametrize(("shape", "pooled", "axes"), GEOMETRIES, ids=str)
def test_any_rank_and_axes(shape, pooled, axes):
    check_both_ways(values(pooled), scattered(pooled, shape, axes), shape, axes=axes)


@pytest.mark.parametrize("dtype", ORDERED, ids=str)
def test_every_dtype_keeps_its_bits(dtype):
    y = random_bits(np.random.default_rng(0), (3, 700), dtype)
    indices = np.tile(np.arange(700)[::-1] * 2, (3, 1))
    result = lw.max_unpool(y, indices, (3, 1401), axes=1)
    assert_same_bits(result[:, -3::-2], y)
    assert not any(result[:, 1::2].tobytes())
    assert_same_bits(lw.max_unpool_grad(result, indices, axes=1), y)


@pytest.mark.parametrize("index_dtype", [*INTEGERS, np.dtype(">i4")], ids=str)
def test_indices_of_any_integer_dtype(index_dtype):
    shape, pooled = (3, 10, 12), (3, 5, 7)
    indices = scattered(pooled, shape, (1, 2)).astype(index_dtype)
    check_both_ways(values(pooled), indices, shape, axes=(1, 2))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
@pytest.mark.parametrize("same_order", [True, False])
def test_the_last_duplicate_in_row_major_order_wins_in_any_memory_order(order, same_order):
    shape, pooled = (5, 3, 4), (5, 6, 7)
    indices = in_memory_order(
        scattered(pooled, shape, (1, 2)), order if same_order else order[::-1]
    )
    result = check_both_ways(in_memory_order(values(pooled), order), indices, shape, axes=(1, 2))
    assert result.transpose(order).flags.c_contiguous


def test_reversed_sliced_broadcast_and_big_endian_arrays():
    shape, pooled, axes = GEOMETRIES[2]
    y, indices = values(pooled), scattered(pooled, shape, axes)
    check_both_ways(y[..., ::-1], indices[:, :, ::-1], shape, axes=axes)
    check_both_ways(y[..., ::2], indices[..., ::2], shape, axes=axes)
    check_both_ways(y.astype(">f4"), np.broadcast_to(indices[0, 0], pooled), shape, axes=axes)


@pytest.mark.parametrize(
    ("space", "geometry"),
    [*itertools.product(["sample", "tensor"], GEOMETRIES[2:5]), ("tensor_colmajor", GEOMETRIES[2])],
    ids=str,
)
def test_index_spaces(space, geometry):
    shape, pooled, axes = geometry
    indices = scattered(pooled, shape, axes, space)
    check_both_ways(values(pooled), indices, shape, axes=axes, index_space=space)


@pytest.mark.parametrize("space", ["plane", "sample", "tensor"])
@pytest.mark.parametrize(("shape", "pooled", "axes"), GEOMETRIES[2:4], ids=str)
def test_invalid_indices_can_be_skipped(shape, pooled, axes, space):
    indices = scattered(pooled, shape, axes, space)
    flat = indices.flatten()
    flat[::3] += np.resize([-(2**32), 2**32, 2**62, -(2**63), 1, 259, -259, 35], flat[::3].shape)
    flat[1::7] = -1
    check_both_ways(
        values(pooled), flat.reshape(pooled), shape, "skip", axes=axes, index_space=space
    )


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("float32", -math.inf),
        ("float16", math.nan),
        ("float64", -0.0),
        ("int8", -3),
        ("uint64", 2**64 - 1),
        ("bool", True),
    ],
)
def test_fill(dtype, fill):
    expected = np.full(71, fill, dtype)
    expected[5] = 0
    assert_same_bits(lw.max_unpool(np.zeros(1, dtype), [5], (71,), fill=fill), expected)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("planes", [1, 6])
def test_the_last_duplicate_wins_on_any_thread_count(threads, planes):
    lw.set_num_threads(threads)
    y = np.tile(np.arange(400_000, dtype=np.float32), (planes, 1))
    result = lw.max_unpool(y, y.astype(np.int64) % 1000, (planes, 1000), axes=1)
    assert_same(result, y[:, -1000:])


def test_the_gradient_reaches_every_duplicate():
    assert lw.max_unpool_grad(np.float32([10, 20, 30, 40]), [1, 1]).tolist() == [20, 20]


def test_out_may_overlap_the_values_and_the_indices():
    memory = np.array([3, 0, 1, 9])
    lw.max_unpool(memory[:3], memory[:3], (4,), out=memory)
    assert memory.tolist() == [0, 1, 0, 3]
    memory = np.array([2, 0, 3, 1])
    lw.max_unpool_grad(memory, memory, out=memory)
    assert memory.tolist() == [3, 2, 1, 0]


def test_out_of_any_strides_is_filled_and_its_gaps_are_not():
    shape, pooled, axes = GEOMETRIES[2]
    y, indices = values(pooled), scattered(pooled, shape, axes)
    memory = np.full((*shape, 2), 77, np.float32)
    lw.max_unpool(y, indices, shape, axes=axes, out=memory[:, :, ::-1, :, 0])
    assert_same(
        memory[:, :, ::-1, :, 0], reference_indices.max_unpool(y, indices, shape, axes=axes)
    )
    assert (memory[..., 1] == 77).all()


def test_an_empty_batch():
    y, indices = np.ones((0, 3), "f4"), np.ones((0, 3), int)
    assert lw.max_unpool(y, indices, (0, 6), axes=1).shape == (0, 6)
    assert lw.max_unpool_grad(np.ones((0, 6), "f4"), indices, axes=1).shape == (0, 3)


@pytest.mark.parametrize(
    ("shape", "keywords", "expected"),
    [
        ((5,), {"size": 2}, (10,)),
        ((2, 3, 4, 5), {"size": 3, "stride": 2, "padding": 1, "layout": "NCHW"}, (2, 3, 7, 9)),
        ((2, 3, 4, 5), {"size": (2, 3), "layout": "NHWC"}, (2, 6, 12, 5)),
        ((2, 3, 4), {"size": (3, 2), "padding": [(1, 2), 0], "axes": (2, 0)}, (4, 3, 9)),
    ],
)
def test_unpool_shape_is_the_least_that_pools_to_the_shape(shape, keywords, expected):
    assert lw.unpool_shape(shape, **keywords) == expected
    assert lw.max_pool(np.ones(expected, "f4"), **keywords).shape == shape
