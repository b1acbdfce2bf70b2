"""The gradients of max, average and adaptive average pooling."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from tests.helpers import reference, reference_indices
from tests.helpers.checks import (
    FLOATS,
    assert_same_bits,
    assert_within,
    in_memory_order,
    random_array,
)

pytestmark = pytest.mark.slow(but=1)
LAYOUTS = [((2, 3, 9, 37), (2, 3)), ((2, 9, 7, 19), (1, 2))]
OVERLAPPING = {"size": 3, "stride": 2, "padding": 1}


def check(name, dy, *arguments, invalid=None, **keywords):
    skipping = {"invalid": invalid} if invalid else {}
    result = getattr(lw, name)(dy, *arguments, **keywords, **skipping)
    exact = getattr(reference_indices, name)(dy, *arguments, **keywords)
    assert (result.shape, result.dtype) == (exact.values.shape, dy.dtype)
    assert_within(result, exact, 1 if dy.itemsize == 2 else 16)
    return result


def upstream(shape, dtype="float32", special=False, **geometry):
    pooled = reference_indices.pooled_shape(shape, reference.sliding_windows(shape, **geometry))
    return random_array(np.random.default_rng(0), pooled, dtype, special)


def winners(shape, **keywords):
    return reference_indices.pool("max_pool", np.random.default_rng(1).random(shape), **keywords)[1]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("shape", "axes"), LAYOUTS, ids=str)
def test_every_float_in_both_layouts(shape, axes, dtype):
    dy = upstream(shape, dtype, **OVERLAPPING, axes=axes)
    check("max_pool_grad", dy, winners(shape, **OVERLAPPING, axes=axes), shape, axes=axes)
    check("avg_pool_grad", dy, shape, **OVERLAPPING, axes=axes)
    check("adaptive_avg_pool_grad", dy, shape, axes=axes)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_any_memory_order_with_nan_and_infinity_kept_to_their_own_windows(order):
    shape, geometry = (9, 5, 11), {"size": (3, 2), "stride": (2, 1), "axes": (2, 0)}
    dy = in_memory_order(upstream(shape, special=True, **geometry), order)
    for result in (
        check("max_pool_grad", dy, winners(shape, **geometry), shape, axes=(2, 0)),
        check("avg_pool_grad", dy, shape, **geometry),
        check("adaptive_avg_pool_grad", dy, shape, axes=(2, 0)),
    ):
        assert result.transpose(order).flags.c_contiguous


def random_geometry(rng):
    while True:
        rank = int(rng.integers(1, 4))
        shape = (2, *rng.integers(1, 90 // rank**2, rank).tolist(), int(rng.choice([1, 1, 3, 19])))
        sizes = rng.integers(1, 6, rank).tolist()
        geometry = {
            "axes": tuple(range(1, rank + 1)),
            "size": sizes,
            "stride": rng.integers(1, 5, rank).tolist(),
            "dilation": rng.choice([1, 1, 1, 2], rank).tolist(),
            "padding": [0, "same", "causal", [rng.integers(0, k, 2).tolist() for k in sizes]][
                rng.integers(4)
            ],
            "ceil_mode": [False, True, "keep"][rng.integers(3)],
        }
        try:
            reference.sliding_windows(shape, **geometry)
        except ValueError:
            continue
        return shape, geometry


@pytest.mark.parametrize("seed", range(25))
def test_random_geometries(seed):
    shape, geometry = random_geometry(np.random.default_rng(seed))
    dy, axes = upstream(shape, **geometry), geometry["axes"]
    check(
        "avg_pool_grad",
        dy,
        shape,
        **geometry,
        divisor=["valid", "padded", "size", -3, 2.5][seed % 5],
    )
    space = ["plane", "sample", "tensor"][seed % 3]
    indices = winners(shape, **geometry, index_space=space)
    check("max_pool_grad", dy, indices, shape, axes=axes, index_space=space, invalid="skip")


@pytest.mark.parametrize(
    ("shape", "dtype", "geometry"),
    [
        ((300,), "float32", {"size": 101, "stride": 1, "padding": "same", "axes": 0}),
        ((2, 301), "float16", {"size": 100, "stride": 3, "axes": 1, "ceil_mode": True}),
        ((150, 19), "float64", {"size": 70, "stride": 2, "axes": 0, "padding": "causal"}),
        ((90, 7, 3), "bfloat16", {"size": (40, 2), "stride": (1, 2), "axes": (0, 1)}),
        (
            (4, 80),
            "float32",
            {"size": (2, 40), "stride": (2, 1), "ceil_mode": "keep", "padding": 1, "axes": (0, 1)},
        ),
    ],
    ids=str,
)
def test_long_windows_are_summed_as_a_pooling(shape, dtype, geometry):
    dy = upstream(shape, dtype, **geometry)
    plan = lw.plan("avg_pool_grad", lw.TensorSpec.of(dy), shape=shape, **geometry)
    assert plan.name == "spread_sums"
    for divisor in ("valid", "padded", -2.5):
        check("avg_pool_grad", dy, shape, **geometry, divisor=divisor)


def test_a_huge_gradient_leaves_no_trace_outside_its_long_window():
    length, size = 300_000, 1001
    dy = np.full(length - size + 1, size, np.float32)
    dy[[100_000, 100_001, 200_000]] = 3e38, 3e38, np.nan
    plan = lw.plan("avg_pool_grad", lw.TensorSpec.of(dy), shape=(length,), size=size, stride=1)
    dx = plan.run(dy)
    assert np.isfinite(dx[:200_000]).all() and np.isnan(dx).sum() == size
    assert (dx[101_002:200_000] == size).all() and (dx[201_001:-size] == size).all()
    assert (dx[:size] == np.arange(1, size + 1)).all()
    in_regions = np.zeros_like(dx)
    for region in plan.regions(7):
        plan.run(dy, out=in_regions, region=region)
    assert_same_bits(in_regions, dx)


@pytest.mark.parametrize("bins", [(1, 1), (3, 37), (4, 5), (13, 80)], ids=str)
def test_adaptive_bins_may_be_whole_uneven_or_more_than_the_cells(bins):
    dy = random_array(np.random.default_rng(0), (2, *bins), "float32")
    check("adaptive_avg_pool_grad", dy, (2, 9, 37), axes=(1, 2))


@pytest.mark.parametrize(("dtype", "count"), [(ml_dtypes.bfloat16, 300), (np.float16, 3000)])
def test_half_precision_gradients_do_not_stall(dtype, count):
    dy = np.ones(count, dtype)
    assert lw.max_pool_grad(dy, np.ones(count, int), (2,)).tolist() == [0, count]
    assert lw.adaptive_avg_pool_grad(dy, (1,)).tolist() == [count]
    assert lw.avg_pool_grad(dy, (1,), count, 1, padding=count - 1).tolist() == [count]


def test_a_kept_empty_window_needs_skip_and_has_no_gradient():
    dy, window = np.float32([5, math.nan]), {"size": 1, "stride": 2, "ceil_mode": "keep"}
    _, indices = lw.max_pool(np.float32([1, 2]), **window, return_indices=True)
    with pytest.raises(IndexError):
        lw.max_pool_grad(dy, indices, (2,))
    assert lw.max_pool_grad(dy, indices, (2,), invalid="skip").tolist() == [5, 0]
    assert lw.avg_pool_grad(dy, (2,), **window).tolist() == [5, 0]


@pytest.mark.parametrize(
    ("shape", "axes"), [((3, 5, 200, 210), (2, 3)), ((2, 120, 130, 35), (1, 2))], ids=str
)
def test_the_thread_count_changes_no_bit(shape, axes):
    dy = upstream(shape, **OVERLAPPING, axes=axes)
    indices = np.random.default_rng(0).integers(0, 500, dy.shape)

    def gradients(threads):
        lw.set_num_threads(threads)
        return (
            lw.max_pool_grad(dy, indices, shape, axes=axes),
            lw.avg_pool_grad(dy, shape, **OVERLAPPING, axes=axes),
            lw.adaptive_avg_pool_grad(dy, shape, axes=axes),
        )

    for alone, together in zip(gradients(1), gradients(5), strict=True):
        assert_same_bits(together, alone)


def test_out_may_overlap_dy():
    for gradient, expected in [
        (lambda dy, out: lw.max_pool_grad(dy, [1, 3], (4,), out=out), [0, 2, 0, 6]),
        (lambda dy, out: lw.avg_pool_grad(dy, (4,), 2, out=out), [1, 1, 3, 3]),
        (lambda dy, out: lw.adaptive_avg_pool_grad(dy, (4,), out=out), [1, 1, 3, 3]),
    ]:
        memory = np.float32([2, 6, 9, 9])
        gradient(memory[:2], memory)
        assert memory.tolist() == expected


def test_an_empty_batch():
    dy = np.ones((0, 3), "f4")
    assert lw.max_pool_grad(dy, dy.astype(int), (0, 6), axes=1).shape == (0, 6)
    assert lw.avg_pool_grad(dy, (0, 6), 2, axes=1).shape == (0, 6)
    assert lw.adaptive_avg_pool_grad(dy, (0, 6), axes=1).shape == (0, 6)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("axes", [(1, 2), (0, 1)])
def test_a_few_values_in_large_planes_are_added_widely_if_they_meet(dtype, axes):
    def arranged(planes):
        return np.ascontiguousarray(np.moveaxis(planes, (1, 2), axes))

    tiny = np.finfo(dtype).eps / 2
    dy = np.tile(np.array([1, tiny, tiny, -0.0], dtype), (3, 1, 1))
    for places, cells in [([5, 9, 70, 3], [1, tiny, tiny]), ([5, 5, 5, 3], [1 + 2 * tiny] * 3)]:
        expected = np.zeros((3, 8, 9), dtype)
        expected.reshape(3, -1)[:, places[:3]] = cells
        indices, expected = arranged(np.tile(places, (3, 1, 1))), arranged(expected)
        dx = lw.max_pool_grad(arranged(dy), indices, expected.shape, axes=axes)
        assert dx.tobytes() == expected.tobytes()
    with pytest.raises(IndexError, match="outside"):
        lw.max_pool_grad(arranged(dy), indices + 70, expected.shape, axes=axes)


def test_the_assembly_is_that_of_the_kernel_that_runs_first():
    def widens(length):
        specs = lw.TensorSpec((8,), "float32"), lw.TensorSpec((8,), "int64")
        return "cvtss2sd" in lw.plan("max_pool_grad", *specs, shape=(length,)).assembly("avx2")

    assert widens(16) and not widens(800)
