"""The GPU's pooling kernels and their gradients, against the reference and the CPU's bits."""

import math
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise._codegen.cuda import patch_sizing as patches
from lanewise._ops.pool import borders
from lanewise._ops.pool.cuda import stages
from lanewise._ops.pool_grad.cuda import sizing as spreading
from tests.helpers import reference, reference_indices, reference_order, reference_quantized
from tests.helpers.checks import (
    FLOATS,
    INTEGERS,
    ORDERED,
    assert_matches_reference,
    assert_same,
    assert_same_bits,
    assert_within,
    blank_like,
    random_array,
    tied_array,
)
from tests.helpers.geometries import pick, shuffled
from tests.helpers.gpus import DEPTH, call
from tests.helpers.reference_statistics import assert_matches
from tests.helpers.samples import parts
from tests.helpers.statistic_calls import random_geometry, with_gaps

STEM = {"size": 3, "stride": 2, "padding": 1}


@pytest.fixture(autouse=True)
def small_gpu():
    """Small arrays are then shared out as large ones are."""
    with (
        mock.patch.object(stages, "BUSY_THREADS", 512),
        mock.patch.object(patches, "BUSY_THREADS", 64),
        mock.patch.object(spreading, "BUSY_THREADS", 16),
    ):
        yield


def random_windows(rng, widest=(3, 3, 5, 12, 70)):
    """A shape, and windows that fit it. Lengths are often whole vectors."""
    while True:
        rank = pick(rng, [1, 2, 2, 3])
        lengths = [*rng.integers(1, 30 // rank**2 + 6, rank - 1).tolist()]
        lengths.append(int(rng.integers(1, 40 // rank)) * pick(rng, [1, 1, 4, 8]))
        shape = (pick(rng, [1, 2, 5]), *lengths, pick(rng, [1, 1, 1, 3, 8, 16, 19]))
        sizes = [*rng.integers(1, 6 if rank < 3 else 4, rank - 1).tolist()]
        sizes.append(int(rng.integers(1, pick(rng, widest) + 1)))
        geometry = {
            "axes": tuple(range(1, rank + 1)),
            "size": sizes,
            "stride": [pick(rng, [1, 1, 2, 2, 3, k]) for k in sizes],
            "dilation": [pick(rng, [1] * 7 + [2, 3]) for _ in sizes],
            "padding": pick(rng, [0, "same", [rng.integers(0, k, 2).tolist() for k in sizes]]),
            "ceil_mode": pick(rng, [False, True, "keep"]),
        }
        try:
            reference.sliding_windows(shape, **geometry)
        except ValueError:
            continue
        if math.prod(shape) <= 8000:
            return shape, geometry


def random_call(rng, ops):
    (shape, keywords), op = random_windows(rng), pick(rng, ops)
    family = pick(rng, ["", "", "", "adaptive_", "global_"]) if op in ("max", "avg") else ""
    if family:
        keywords = {"axes": keywords["axes"]}
    if family == "adaptive_":
        keywords["output_size"] = [int(rng.integers(1, min(n, 12) + 3)) for n in shape[1:-1]]
    if op == "avg":
        keywords["rounding"] = pick(rng, ["half_even", "half_away", "trunc"])
        if not family:
            keywords["divisor"] = pick(rng, ["valid", "valid", "padded", "size", 7])
    return f"{family}{op}_pool", shape, keywords


def assert_a_region_has_the_bits_of_one_run(gpu, rng, name, x, result, **keywords):
    source, wholes = gpu.put(x), parts(result)
    plan = lw.plan(name, lw.TensorSpec.of(source), **keywords)
    edges = (sorted(rng.choice(n + 1, 2, replace=False).tolist()) for n in wholes[0].shape)
    region = tuple(slice(*pair) for pair in edges)
    outs = [gpu.put(blank_like(whole)) for whole in wholes]
    plan.run(source, out=outs if len(outs) > 1 else outs[0], region=region)
    for out, whole in zip(outs, wholes, strict=True):
        expected = blank_like(whole)
        expected[region] = whole[region]
        assert_same(gpu.get(out), expected)


def check_values(gpu, name, x, **keywords):
    result = call(gpu, getattr(lw, name), x, **keywords)
    assert_matches_reference(name, x, result, **keywords)
    return result


def check_indices(gpu, name, x, **keywords):
    result = call(gpu, getattr(lw, name), x, **keywords, return_indices=True)
    for part, expected in zip(result, reference_indices.pool(name, x, **keywords), strict=True):
        assert_same(part, expected)
    return result


@pytest.mark.parametrize("seed", range(14 * DEPTH))
def test_random_poolings(gpu, seed):
    rng = np.random.default_rng([1, seed])
    name, shape, keywords = random_call(rng, ["max", "min", "avg", "avg", "avg", "sum", "lp"])
    dtype = pick(rng, [FLOATS[2], pick(rng, FLOATS), pick(rng, INTEGERS)])
    if name == "lp_pool":
        keywords["p"] = pick(rng, [1, 2, 2, 3, 1.5, math.inf])
    else:
        keywords["nan_policy"] = pick(rng, ["propagate", "propagate", "omit"])
    if ("avg" in name or "sum" in name) and rng.random() < 0.25:
        keywords["dtype"] = pick(rng, FLOATS if dtype in FLOATS else FLOATS + INTEGERS)
    x = shuffled(rng, random_array(rng, shape, dtype, rng.random() < 0.4))
    result = check_values(gpu, name, x, **keywords)
    if seed % 4 == 0:
        assert_a_region_has_the_bits_of_one_run(gpu, rng, name, x, result, **keywords)


@pytest.mark.parametrize("seed", range(7 * DEPTH))
def test_random_poolings_with_indices(gpu, seed):
    rng = np.random.default_rng([2, seed])
    name, shape, keywords = random_call(rng, ["max", "max", "min"])
    keywords["nan_policy"] = pick(rng, ["propagate", "propagate", "omit"])
    keywords["index_dtype"] = pick(rng, ["int64", "int32"])
    keywords["index_space"] = pick(rng, ["plane", "plane", "plane", "sample", "tensor"])
    dtype = pick(rng, [pick(rng, FLOATS), pick(rng, ORDERED)])
    x = shuffled(rng, tied_array(rng, shape, dtype, rng.random() < 0.6))
    result = check_indices(gpu, name, x, **keywords)
    if seed % 4 == 0:
        keywords["return_indices"] = True
        assert_a_region_has_the_bits_of_one_run(gpu, rng, name, x, result, **keywords)


@pytest.mark.parametrize("seed", range(3 * DEPTH))
def test_random_quantized_poolings(gpu, seed):
    rng = np.random.default_rng([3, seed])
    name, shape, keywords = random_call(rng, ["avg", "avg", "avg", "max", "min"])
    x = random_array(rng, shape, pick(rng, ["int8", "uint8"]))
    if "avg" not in name and keywords.get("ceil_mode") == "keep":
        keywords["ceil_mode"] = True
    for argument in ("quant", "out_quant")[: rng.integers(1, 3)]:
        keywords[argument] = (pick(rng, [0.1, 0.25, 0.3, 0.5]), int(rng.choice(x.ravel())))
    expected = reference_quantized.pool(name, x, **keywords)
    assert_same(call(gpu, getattr(lw, name), x, **keywords), expected)


@pytest.mark.parametrize("seed", range(4 * DEPTH))
def test_random_modes(gpu, seed):
    rng = np.random.default_rng([4, seed])
    shape, geometry = random_windows(rng, widest=(2, 3, 9))
    x = shuffled(rng, tied_array(rng, shape, pick(rng, ORDERED), rng.random() < 0.5))
    result = call(gpu, lw.mode_pool, x, **geometry)
    assert_same(result, reference.mode_pool(x, **geometry))
    if seed % 4 == 0:
        assert_a_region_has_the_bits_of_one_run(gpu, rng, "mode_pool", x, result, **geometry)


@pytest.mark.parametrize("seed", range(12 * DEPTH))
def test_random_medians_and_modes_with_gaps(gpu, seed):
    rng, name = np.random.default_rng([9, seed]), "median_pool" if seed % 3 else "mode_pool"
    shape, geometry = random_windows(rng, widest=(2, 3, 9))
    x, gaps = reference_order.random_cells(rng, shape, pick(rng, [*FLOATS, *INTEGERS]))
    result = call(gpu, getattr(lw, name), shuffled(rng, x), **geometry, **gaps)
    assert_same(result, reference_order.pool(name, x, **geometry, **gaps))
    if seed % 4 == 1:
        assert_a_region_has_the_bits_of_one_run(gpu, rng, name, x, result, **geometry, **gaps)


@pytest.mark.parametrize("seed", range(6 * DEPTH))
def test_random_gradients_of_averages(gpu, seed):
    rng = np.random.default_rng([5, seed])
    name, shape, keywords = random_call(rng, ["avg"])
    del keywords["rounding"]
    geometry = {key: value for key, value in keywords.items() if key != "divisor"}
    dy_shape = reference_indices.pooled_shape(shape, reference.windows_of(name, shape, **geometry))
    dy = shuffled(rng, random_array(rng, dy_shape, pick(rng, FLOATS), rng.random() < 0.3))
    keywords.pop("output_size", None)
    name = "avg_pool_grad" if name == "avg_pool" else "adaptive_avg_pool_grad"
    result = call(gpu, getattr(lw, name), dy, shape=shape, **keywords)
    exact = getattr(reference_indices, name)(dy, shape, **keywords)
    assert_within(result, exact, 1 if dy.itemsize == 2 else 16)
    if seed % 4 == 0:
        assert_a_region_has_the_bits_of_one_run(gpu, rng, name, dy, result, shape=shape, **keywords)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "keywords"),
    [
        ("max_pool", (2, 3, 16, 32), "float16", STEM | {"axes": (2, 3)}),
        ("min_pool", (2, 16, 9, 16), FLOATS[1], STEM | {"axes": (1, 2), "nan_policy": "omit"}),
        ("global_avg_pool", (3, 200, 200), "float32", {"axes": (1, 2)}),
        ("global_avg_pool", (3, 7, 7, 64), "float16", {"axes": (1, 2)}),
        ("avg_pool", (2, 300), "float32", {"size": 101, "stride": 1, "padding": 50, "axes": 1}),
    ],
    ids=["vectors of cells", "vectors of channels", "split", "teams of channels", "blocks"],
)
def test_each_way_of_sharing_out_a_window(gpu, name, shape, dtype, keywords):
    x = random_array(np.random.default_rng(0), shape, dtype, special="avg" not in name)
    check_values(gpu, name, x, **keywords)


def sharing_of(name, x, **keywords):
    """How the first launch shares out its work."""
    plan = lw.plan(name, lw.TensorSpec(x.shape, x.dtype, x.strides, "cuda"), **keywords)
    return plan._bound.program.steps[0].launch.outline.tree.sharing


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "keywords"),
    [
        ("global_avg_pool", (301, 7, 7), "float32", {}),
        ("global_max_pool", (90, 13, 13), "float16", {}),
        ("adaptive_avg_pool", (23, 17, 19), "float32", {"output_size": (4, 5)}),
        ("adaptive_max_pool", (70, 9, 11), "uint8", {"output_size": (2, 3)}),
    ],
)
def test_small_planes_are_read_together_from_any_address(gpu, name, shape, dtype, keywords):
    rng, keywords = np.random.default_rng(0), keywords | {"axes": (1, 2)}
    x = random_array(rng, math.prod(shape) + 1, dtype, "max" in name)[1:].reshape(shape)
    assert sharing_of(name, x, **keywords).copy and not sharing_of(name, x[::-1], **keywords).copy
    result = check_values(gpu, name, x, **keywords)
    assert_same(call(gpu, getattr(lw, name), x[::-1], **keywords), result[::-1])
    assert_a_region_has_the_bits_of_one_run(gpu, rng, name, x, result, **keywords)
    if "max" in name:
        check_indices(gpu, name, x, **keywords)


@pytest.mark.parametrize("name", ["avg_pool", "max_pool"])
def test_a_long_run_steps_back_at_the_end_and_takes_its_channels_in_bands(gpu, name):
    x = random_array(np.random.default_rng(0), (1, 23, 5, 128), "float32", "max" in name)
    keywords = {"size": 3, "stride": 1, "padding": ((2, 1), (1, 1)), "ceil_mode": True}
    keywords |= {"axes": (1, 2)} if "avg" in name else {"axes": (1, 2), "dilation": (2, 1)}
    patches = sharing_of(name, x, **keywords)
    assert patches.band and patches.sides[0].periods > 4 and patches.sides[0].last
    (check_values if "avg" in name else check_indices)(gpu, name, x, **keywords)


@pytest.mark.parametrize("cells", [[math.nan, 1, math.nan], [-math.inf] * 3, [-0.0, 0.0, -1]])
def test_ties_and_nans_are_settled_alike_by_a_thread_and_by_several_blocks(gpu, cells):
    check_indices(gpu, "max_pool", np.tile(np.float32(cells), (2, 16)), **STEM, axes=1)
    check_indices(gpu, "global_max_pool", np.tile(np.float32(cells), (2, 20_000)), axes=1)


@pytest.mark.parametrize(
    ("shape", "dtype", "geometry"),
    [
        ((11, 7, 9), "float32", {"size": 3, "stride": 1, "padding": 1, "axes": (1, 2)}),
        ((5, 6, 8), "float16", {"size": 2, "axes": 1}),
        ((3, 11, 12), "float16", {"size": 3, "ceil_mode": True, "axes": (1, 2)}),
        ((2, 21, 16), "float32", {"size": 5, "stride": 1, "padding": 2, "axes": (1, 2)}),
        ((43, 11, 12), "float32", {"size": 6, "stride": 5, "padding": 1, "axes": (1, 2)}),
        ((3, 2100), "float64", {"size": 1001, "stride": 1, "axes": 1}),
    ],
    ids=["edges", "channels", "threes", "25 terms", "planes left over", "a long sum"],
)
def test_each_way_of_sharing_out_a_gradient(gpu, shape, dtype, geometry):
    pooled = reference_indices.pooled_shape(shape, reference.sliding_windows(shape, **geometry))
    # Terms of one sign and nearly one size make rounding errors add up.
    dy = np.broadcast_to(np.linspace(0.1, 0.7, shape[0]), pooled[::-1]).T.astype(dtype, order="C")
    result = call(gpu, lw.avg_pool_grad, dy, shape=shape, **geometry)
    exact = reference_indices.avg_pool_grad(dy, shape, **geometry)
    assert_within(result, exact, 1 if dy.itemsize == 2 else 16)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (6, 5)], ids=["unrolled", "searched"])
def test_a_gradient_overflows_no_sooner_than_its_result(gpu, size, stride):
    geometry = {"shape": (size + 3 * stride,) * 2, "size": size, "stride": stride, "axes": (0, 1)}
    dy = np.full((4, 4), 2e38, np.float32)
    result = call(gpu, lw.avg_pool_grad, dy, **geometry)
    assert_within(result, reference_indices.avg_pool_grad(dy, **geometry), 16)


def test_a_region_of_one_line_adds_a_transposed_gradient_in_the_same_order(gpu):
    dy = gpu.put(random_array(np.random.default_rng(0), (12, 12), "float64").T)
    keywords = {"shape": (12, 12), "size": 3, "stride": 1, "padding": 1}
    whole = gpu.get(lw.avg_pool_grad(dy, **keywords))
    out, region = gpu.put(blank_like(whole)), (slice(4, 5), slice(0, 12))
    lw.plan("avg_pool_grad", lw.TensorSpec.of(dy), **keywords).run(dy, out=out, region=region)
    assert_same_bits(gpu.get(out)[region], whole[region])


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "geometry"),
    [
        ("avg_pool", (1, 40, 9, 16), "uint8", {"size": 5, "dilation": 2}),
        ("avg_pool", (1, 40, 30, 8), "float16", {"size": 4, "dilation": 6}),
        ("avg_pool_grad", (2, 100, 64), "float16", {"size": 12, "dilation": 6}),
        ("avg_pool_grad", (1, 24, 9, 32), "float16", {"size": 5}),
        ("avg_pool_grad", (1, 28, 28, 8), "float16", {"size": 20, "stride": 4, "dilation": 7}),
    ],
)
def test_long_or_dilated_windows_on_many_channels_fit_the_registers(
    gpu, name, shape, dtype, geometry
):
    """The stand-in refuses a kernel that spills."""
    rng = np.random.default_rng(0)
    keywords = {"stride": 1, "padding": "same", "axes": range(1, len(shape) - 1)} | geometry
    if name == "avg_pool":
        check_values(gpu, name, random_array(rng, shape, dtype), **keywords)
        return
    pooled = reference_indices.pooled_shape(shape, reference.sliding_windows(shape, **keywords))
    dy = random_array(rng, pooled, dtype)
    result = call(gpu, lw.avg_pool_grad, dy, shape=shape, **keywords)
    assert_within(result, reference_indices.avg_pool_grad(dy, shape, **keywords), 1)


def test_alignment_changes_no_bit_of_a_sum(gpu):
    memory = random_array(np.random.default_rng(0), 4 * 512 + 1, "float32")
    x = memory[1:].reshape(4, 512)
    aligned, shifted = (call(gpu, lw.global_avg_pool, each, axes=1) for each in (x.copy(), x))
    assert_same_bits(shifted, aligned)


def test_a_window_too_large_for_a_mode_is_refused(gpu):
    with pytest.raises(ValueError, match=r"4225 cells.*CPU"):
        call(gpu, lw.mode_pool, np.zeros((65, 65), np.uint8), size=65)


@pytest.mark.parametrize("seed", range(8 * DEPTH))
def test_variances_gaps_and_padding_modes(gpu, seed):
    rng = np.random.default_rng(seed)
    habitat = [1, 2], [1, 1, 3, 8], [2], 90, pick(rng, [3, 4, 70])
    op, x, keywords = with_gaps(rng, *random_geometry(rng, *habitat, modes=seed % 3 == 0))
    with mock.patch.object(borders, "_LEAST_INTERIOR_BYTES", 1):
        assert_matches(call(gpu, getattr(lw, op), x, **keywords), op, x, **keywords)
