"""Variances, gaps and padding modes on every pooling kernel, at every lane width."""

import itertools
import os
import zlib
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise._core.dtypes import F32
from lanewise._core.layout import dense
from lanewise._dispatch.binding import program_for
from lanewise._dispatch.operators import prepare
from lanewise._ops.pool import borders
from lanewise._ops.pool.cpu.runs import sizing as runs
from lanewise._ops.pool.cpu.scans import sizing as scans
from tests.helpers.checks import assert_same_bits, blank_like, random_array
from tests.helpers.geometries import pick, shuffled
from tests.helpers.harness import TARGETS, DoesNotFit, guarded, only
from tests.helpers.hostile_judge import judge
from tests.helpers.reference_statistics import assert_matches
from tests.helpers.samples import mapped, parts
from tests.helpers.statistic_calls import MODES, random_geometry, with_gaps

EXAMPLES = int(os.environ.get("KERNEL_EXAMPLES", "5"))
FEW, MANY = [1, 1, 1, 2, 3, 4], [5, 8, 19, 67]
# Shapes that each kernel is for: pooled ranks, channels, planes, longest inner axis, widest window.
SUITED_SHAPES = {
    "pool_pixels": ([1, 2, 2, 3], MANY, [1, 2], 23, 4),
    "pool_pairs": ([1, 2], [1, 1, 2, 4], [1, 3], 300, 2),
    "pool_rows": ([1, 2, 2, 3], FEW, [1, 3], 200, 4),
    "pool_planes": ([1, 2], FEW, [64, 67], 12, 9),
    "pool_equal_runs": ([1], [1, 2], [1, 3], 3000, 130),
    "pool_runs": ([1], FEW, [1, 3], 900, 300),
    "pool_lines": ([1, 2, 2], FEW, [1, 2], 300, 40),
    "pool_channels": ([1, 2, 2, 3], [1, 3, *MANY], [1, 2], 30, 13),
}


def seeded(*names):
    return np.random.default_rng(zlib.crc32(repr(names).encode()))


def assert_right_in_regions(rng, op, x, keywords):
    """The whole result matches the reference, and regions of it have the same bits."""
    plan = lw.plan(op, lw.TensorSpec.of(x), **keywords)
    result = plan.run(x)
    assert_matches(result, op, x, **keywords)
    out = mapped(lambda y: guarded(blank_like(y), rng.random() < 0.5), result)
    cuts = [sorted({0, int(rng.integers(n + 1)), n}) for n in parts(result)[0].shape[:-1]]
    for sides in itertools.product(*map(itertools.pairwise, cuts)):
        plan.run(x, out=out, region=tuple(itertools.starmap(slice, sides)))
    for ours, whole in zip(parts(out), parts(result), strict=True):
        assert_same_bits(ours, whole)


@pytest.mark.slow(but=3)
@pytest.mark.parametrize("example", range(EXAMPLES))
@pytest.mark.parametrize("kernel", SUITED_SHAPES)
def test_a_kernel_leaves_gaps_out(kernel, example):
    rng = seeded(kernel, example)
    choices = (["avg", "sum"], ["u1", "i1", "u2", "i2"]) if kernel == "pool_pairs" else ()
    for _ in range(1000):
        shape, geometry = random_geometry(rng, *SUITED_SHAPES[kernel])
        op, x, keywords = with_gaps(rng, shape, geometry, *choices)
        with only(kernel, TARGETS[example % len(TARGETS)]):
            try:
                lw.plan(op, lw.TensorSpec.of(x), **keywords)
            except DoesNotFit:
                continue
            return assert_right_in_regions(rng, op, guarded(x, rng.random() < 0.5), keywords)
    pytest.fail(f"no call fits {kernel}")


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("example", range(3 * EXAMPLES))
def test_scans_of_series_and_images(example):
    rng = seeded("scans", example)
    lengths = [
        int(rng.integers(8, n)) for n in pick(rng, [[2500], [900], [150], [70, 150], [20, 400]])
    ]
    sizes = [int(rng.integers(5, max(n // pick(rng, [1, 3, 10]), 6))) for n in lengths]
    sizes = [min(size, 300 if len(sizes) == 1 else 22) for size in sizes]
    padding = pick(rng, [0, "same", "causal", [rng.integers(0, k, 2).tolist() for k in sizes]])
    geometry = {"axes": [1, 2][: len(sizes)], "size": sizes, "stride": 1, "padding": padding}
    shape = (pick(rng, [1, 2]), *lengths, pick(rng, [1, 1, 1, 1, 2, 3]))
    op, x, keywords = with_gaps(rng, shape, geometry, ["avg", "avg", "sum", "var", "std"])
    keywords = geometry if example % 2 else keywords
    small_tasks = {"_TASK_CELLS": 1, "_TILE_COLUMNS": 1, "_TILE_WINDOWS": 2, "_TILE_ROWS": 9}
    with only("pool_scans", pick(rng, TARGETS)), mock.patch.multiple(scans, **small_tasks):
        assert_right_in_regions(rng, op, guarded(x, rng.random() < 0.5), keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float64", {"nan_policy": "omit"}),
        ("float16", {"divisor": "padded"}),
        ("uint64", {"divisor": -3}),
        ("int8", {"divisor": "size", "quant": (0.5, 9), "out_quant": (0.7, 3)}),
    ],
)
def test_scans_take_every_option_of_an_average(dtype, options):
    rng = seeded(dtype)
    shape = pick(rng, [(700,), (19, 45)])
    x = random_array(rng, shape, dtype, True)
    window = {"size": 11, "stride": 1, "padding": 4, "axes": list(range(x.ndim))}
    with only("pool_scans", pick(rng, TARGETS)):
        judge("avg_pool", {"x": guarded(x, True), **window, **options}, is_sound=True)


@pytest.mark.slow
@pytest.mark.parametrize("example", range(EXAMPLES))
def test_a_whole_plane_is_reduced_in_pieces(example):
    rng = seeded("pieces", example)
    channels = pick(rng, FEW if example % 4 < 2 else [5, 19, 64, 67])
    shape = (pick(rng, [1, 3]), int(rng.integers(2, 3000 if channels < 5 else 300)), channels)
    geometry = {"axes": [1], "size": [shape[1]]}
    op, x, keywords = with_gaps(rng, shape, geometry)
    keywords = geometry if example % 2 else keywords
    keywords.pop("return_indices", None)
    small_pieces = mock.patch.multiple(runs, _PIECE_BYTES=1024, _PIECE_PIXELS=29, _MOST_PIECES=8)
    with only("pool_pieces", pick(rng, TARGETS)), small_pieces:
        assert_right_in_regions(rng, op, guarded(x, True), keywords)


@pytest.fixture
def small_tiles():
    """Small arrays then have an interior, and borders of many tiles."""
    with mock.patch.multiple(
        borders,
        _TILE_BYTES={"cpu": 2000},
        _LEAST_INTERIOR_BYTES=1,
        _LEAST_INTERIOR_WINDOWS=1,
        _LEAST_BORDER=2,
    ):
        yield


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("example", range(2 * EXAMPLES))
def test_padding_holds_what_numpy_pads_with(example, small_tiles):
    rng = seeded("modes", example)
    habitat = [1, 2, 2], [1, 1, 3, 8], [1, 3], pick(rng, [3, 60, 60]), 5
    op, x, keywords = with_gaps(rng, *random_geometry(rng, *habitat, modes=True))
    with only(None, TARGETS[example % len(TARGETS)]):
        x = pick(rng, [guarded(x, True), guarded(x, False)[:, ::-1], shuffled(rng, x)])
        assert_right_in_regions(rng, op, x, keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "shape", "size"),
    [("std_pool", (1, 200, 400, 1), [3, 3]), ("avg_pool", (1, 70000, 1), [7])],
)
def test_small_windows_whose_padding_is_split_off(op, shape, size):
    rng, keywords = seeded(op), {"size": size, "stride": 1, "padding": "causal"}
    x, keywords["axes"] = rng.normal(size=shape), [1, 2][: len(size)]
    with only(None, TARGETS[1]):
        assert lw.plan(op, lw.TensorSpec.of(x), **keywords).name == "pool_extended"
        assert_right_in_regions(rng, op, x, keywords)


@pytest.mark.parametrize("mode", MODES)
def test_a_restricted_plan_reads_only_its_region_and_pads_as_the_whole_does(mode):
    for length, padding in itertools.product([1, 2, 9], [(2, 0), (1, 3), (20, 13)]):
        x = np.arange(length) ** 2 + 1
        expected = np.convolve(np.pad(x, padding, mode), [1, 1, 1], "valid")
        window = {"size": 3, "stride": 1, "padding": [padding], "padding_mode": mode}
        plan = lw.plan("sum_pool", lw.TensorSpec.of(x), **window)
        for start in range(0, len(expected), 4):
            region = slice(start, start + 2)
            (read,) = plan.input_regions(region)
            assert plan.restrict(region).run(x[read]).tolist() == expected[region].tolist()
            assert mode == "wrap" or read[0].stop - read[0].start <= 4


@pytest.mark.slow
@pytest.mark.parametrize("op", ["median_pool", "mode_pool"])
def test_medians_and_modes_take_padding_modes_and_masks(op, small_tiles):
    x = seeded(op).integers(0, 5, (40, 70), np.uint8)
    pool, padded = getattr(lw, op), np.pad(x, 1, "reflect")
    assert_same_bits(pool(x, 3, 1, padding=1, padding_mode="reflect"), pool(padded, 3, 1))
    assert_same_bits(pool(np.ma.masked_equal(x, 4), 2).filled(4), pool(x, 2, nodata=4))


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("size", [3, 100, 5000, 60_000, 300_000])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_variance_keeps_its_bound_on_a_plateau_and_around_a_spike(dtype, size):
    x = (1e6 + seeded(size).normal(size=3 * size + 700)).astype(dtype)
    x[size + 100], x[-size - 20 :] = 1e18, 123456.7
    y = lw.var_pool(x, size, 1)
    step = size // 4 + 1
    assert_matches(y[::step], "var_pool", x, size=size, stride=step)
    assert (y[-20:] == 0).all()
    x[size + 100] = np.nan
    other, is_apart = lw.var_pool(x, size, 1), abs(np.arange(len(y)) - 100.5 - size / 2) > size / 2
    assert_same_bits(other[is_apart], y[is_apart])
    assert np.isnan(other[~is_apart]).all()


@pytest.mark.slow
def test_a_variance_keeps_its_bound_at_the_end_of_100_million_cells():
    x, out = np.zeros(10**8), np.zeros(10**8 - 99)  # Only the pages of the region are touched.
    x[-3000:] = seeded("end").normal(1e6, 1, 3000)
    plan = lw.plan("var_pool", lw.TensorSpec.of(x), size=100, stride=1)
    plan.run(x, out=out, region=slice(-2901, None))
    assert_matches(out[-2901:], "var_pool", x[-3000:], size=100, stride=1)


@pytest.mark.parametrize("padding_mode", [None, "wrap"])
@pytest.mark.parametrize(("shape", "size"), [((10**7,), 10**5), ((4000, 4000), 31)])
def test_scratch_does_not_grow_with_the_array(shape, size, padding_mode):
    window = {"size": size, "stride": 1, "padding": "same", "padding_mode": padding_mode}
    for times in (1, 10):
        x = dense((times * shape[0], *shape[1:]), F32, range(len(shape)))
        program = program_for(prepare("std_pool", [x], window))
        most = program.scratch_bytes + max(step.launch.scratch_bytes for step in program.steps)
        assert most < 4 << 20


@pytest.mark.parametrize("channels", [1, 3, 64])
@pytest.mark.parametrize("length", [1 << 28, 1 << 36])
def test_nor_do_the_partial_sums_of_one_plane(length, channels):
    x = dense((length, channels), F32, range(2))
    assert 0 < program_for(prepare("global_avg_pool", [x], {"axes": [0]})).scratch_bytes < 1 << 20


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("channels", [1, 8])
@pytest.mark.parametrize(("size", "stride"), [(1000, 1000), (100, 1), (4, 4)])
def test_a_deviation_that_overflows_is_never_a_wrong_number(size, stride, channels):
    signs = np.tile([[1.0], [-1.0]], (1000, channels))
    for scale in np.geomspace(1e149, 1e156, 57):
        result = lw.std_pool(signs * scale, size, stride, axes=0)
        is_finite = np.isfinite(result)
        assert is_finite.all() or size * 2 * scale > 1e153
        np.testing.assert_allclose(result[is_finite], scale, rtol=1e-9)


def test_sums_and_averages_of_bool_count_the_true_cells():
    x = np.uint8([0, 2, 255, 1, 0, 0]).view(bool)
    total, mean = lw.sum_pool(x, 2), lw.avg_pool(x, 2)
    assert (total.dtype, total.tolist()) == (np.int64, [1, 2, 0])
    assert (mean.dtype, mean.tolist()) == (np.float64, [0.5, 1, 0])


@pytest.mark.slow
def test_an_empty_window_and_whole_planes_give_gaps():
    x = np.int16([[-9, -9, 4, 1, 7], [-9] * 5])
    kept = lw.avg_pool(x[0], 2, 3, padding=[(0, 1)], ceil_mode="keep", nodata=-9)
    assert kept.tolist() == [-9, 4, -9]
    values, indices = lw.global_min_pool(x, axes=1, nodata=-9, return_indices=True)
    assert (values.tolist(), indices.tolist()) == ([[1], [-9]], [[3], [-1]])
    spaced = lw.max_pool(x, 2, axes=1, nodata=-9, return_indices=True, index_space="tensor")[1]
    assert spaced.tolist() == [[-1, 2], [-1, -1]]
    assert lw.adaptive_min_pool(x, 2, axes=1, nodata=-9).tolist() == [[4, 1], [-9, -9]]
    assert lw.global_avg_pool(x, nodata=-9, min_count=4).item() == -9


@pytest.mark.slow(but=1)
@pytest.mark.parametrize(
    ("op", "dtype"), [("avg", "u1"), ("max", "i1"), ("min", "f4"), ("sum", "i2"), ("var", "f8")]
)
def test_masked_cells_are_left_out_whatever_values_the_others_take(op, dtype):
    rng = seeded(op, dtype)
    x = np.ma.masked_array(rng.permutation(2000).astype(dtype), rng.random(2000) < 0.4)
    x[:2] = (np.iinfo(dtype).min, np.iinfo(dtype).max) if x.dtype.kind != "f" else (-np.inf, np.inf)
    y = getattr(lw, f"{op}_pool")(x, 4, min_count=2)
    cells = x.astype(float).reshape(-1, 4)
    assert (y.mask == (cells.count(1) < 2)).all() and y.mask.any()
    expected = getattr(cells[1:], op.replace("avg", "mean"))(1)[~y.mask[1:]]
    np.testing.assert_allclose(y[1:].compressed(), expected.round() if op == "avg" else expected)
    out = np.ma.zeros(y.shape, y.dtype)
    assert getattr(lw, f"{op}_pool")(x, 4, min_count=2, out=out) is out
    assert (out.mask == y.mask).all() and (out[1:] == y[1:]).all()
    with pytest.raises(TypeError, match="out must be masked"):
        lw.max_pool(x, 4, out=np.empty(500, dtype))


@pytest.mark.slow(but=1)
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_masked_result_keeps_a_chosen_fill_value_and_needs_none(dtype):
    x = np.ma.masked_array(np.array([1, 9, 3, 4], dtype), [0, 1, 1, 1])
    y = lw.max_pool(x, 2)
    assert y.data[0] == 1 and y.mask.tolist() == [False, True]
    chosen = np.ma.masked_array(x.data, x.mask, fill_value=dtype(7))
    assert lw.max_pool(chosen, 2).filled().tolist() == [1, 7]


@pytest.mark.parametrize(
    ("op", "dtype", "keywords", "message"),
    [
        ("avg_pool", "uint8", {"nodata": -1}, "from 0 to 255"),
        ("avg_pool", "int16", {"nodata": 0.5}, "whole number"),
        ("max_pool", "int16", {"nodata": np.nan}, "whole number"),
        ("max_pool", "float16", {"nodata": 1e9}, "float16"),
        ("max_pool", "float32", {"nodata": "none"}, "real number"),
        ("avg_pool", "int16", {"nodata": -9, "dtype": "uint8"}, "dtype that holds it"),
        ("max_pool", "int16", {"min_count": 2}, "pass nodata"),
        ("max_pool", "int8", {"nodata": 0, "return_indices": True, "index_dtype": "u4"}, "int32"),
        ("max_pool", "float32", {"min_count": 0}, "at least 1"),
        ("var_pool", "float32", {"ddof": -1}, "at least 0"),
        ("var_pool", "int16", {"dtype": "int32"}, "float64"),
        ("max_pool", "float32", {"padding_mode": "mirror"}, "reflect"),
        ("max_pool", "float32", {"padding_mode": ["edge"] * 2}, "one for each"),
        ("max_pool", "float32", {"padding_mode": "edge", "return_indices": True}, "drop one"),
    ],
)
def test_a_bad_option_is_refused_with_its_fix(op, dtype, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(lw, op)(np.ones(4, dtype), 2, **keywords)
