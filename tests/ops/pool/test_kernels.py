"""Every pooling kernel in the registry, at every lane width, against the reference.

Inputs, outputs and scratch lie against unmapped pages, so a stray access ends the process.
"""

import math
import os
from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given, reject, seed, settings, strategies as st

import lanewise as lw
from lanewise._dispatch import registry
from tests.helpers import reference, reference_indices, reference_quantized
from tests.helpers.checks import (
    FLOATS,
    INTEGERS,
    ORDERED,
    assert_matches_reference,
    assert_same,
    assert_same_bits,
    blank_like,
    random_array,
    tied_array,
)
from tests.helpers.harness import TARGETS, DoesNotFit, guarded, only
from tests.helpers.samples import parts

EXAMPLES = int(os.environ.get("KERNEL_EXAMPLES", "25"))
ROWS = {kernel.name for kernel in registry.rows("avg_pool") if kernel.device == "cpu"}
# These are in test_statistics.py and test_awkward_layouts.py.
KERNELS = sorted(ROWS - {"pool_extended", "pool_columns", "pool_scans", "pool_pieces"})
GENERAL = [name for name in KERNELS if name != "pool_pairs"]
FEW, MANY = [1, 1, 1, 2, 3, 4], [5, 8, 19, 64, 67, 150]
PAIRED = [dtype for dtype in (*INTEGERS, *FLOATS) if dtype.itemsize <= 2 and dtype != np.float16]
# Shapes that each kernel is for: pooled ranks, channels, planes, longest inner axis, widest window.
SUITED_SHAPES = {
    "pool_pixels": ([1, 2, 2, 3], MANY, [1, 2], 23, 5),
    "pool_pairs": ([1, 2, 2, 3], [1, 1, 2, 4], [1, 3], 300, 3),
    "pool_rows": ([1, 2, 2, 3], FEW, [1, 3], 300, 5),
    "pool_planes": ([1, 2, 2, 3], FEW, [64, 67], 19, 13),
    "pool_equal_runs": ([1], FEW, [1, 37, 70], 900, 130),
    "pool_runs": ([1], FEW, [1, 3, 37], 900, 300),
    "pool_lines": ([1, 2, 2, 3], FEW, [1, 2], 700, 70),
    "pool_channels": ([1, 2, 2, 3, 4], [1, 3, *MANY], [1, 2], 40, 13),
}


@st.composite
def calls(draw, kernel, ops=("max", "min", "avg", "avg", "avg", "sum", "lp")):
    ranks, channels, planes, longest, widest = SUITED_SHAPES[kernel]
    # NumPy draws the details: Hypothesis would keep most of them at their minimum.
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def pick(options):
        return options[rng.integers(len(options))]

    rank = pick(ranks)
    lengths = [int(rng.integers(1, 30 // rank**2 + 6)) for _ in range(rank - 1)]
    lengths.append(int(rng.integers(1, pick([longest, longest, longest // 4]) + 1)))
    carries = kernel == "pool_rows" and rng.random() < 0.25
    shape = (pick(planes), *lengths, 1 if carries else pick(channels))
    keywords = {"axes": tuple(range(1, rank + 1))}
    halves = kernel == "pool_pairs"
    op = pick(["avg", "avg", "avg", "sum"] if halves else ops)
    has_families = op in ("max", "avg") and not halves
    family = pick(["", "", "", "adaptive_", "global_"]) if has_families else ""
    if family == "adaptive_":
        keywords["output_size"] = [int(rng.integers(1, min(n, 40) + 3)) for n in lengths]
    elif not family:
        sizes = [int(rng.integers(1, min(widest, 9 if rank < 3 else 3) + 1)) for _ in lengths]
        sizes[-1] = int(rng.integers(1, widest + 1))
        keywords |= {
            "size": sizes,
            "stride": [pick([1, 1, 1, 2, 2, 3, 4, k]) for k in sizes],
            "dilation": [pick([1] * 7 + [2, 3]) for _ in sizes],
            "padding": pick([0, "same", [rng.integers(0, k, 2).tolist() for k in sizes]]),
            "ceil_mode": pick([False, True, "keep"]),
        }
        if halves or carries:
            keywords["size"][-1] = 2 + carries
            keywords["stride"][-1], keywords["dilation"][-1] = 2, 1
        if halves:
            keywords |= {"padding": 0, "ceil_mode": False}
        try:
            reference.sliding_windows(shape, **keywords)
        except ValueError:
            reject()
    dtype = pick(PAIRED if halves else [FLOATS[2], pick(FLOATS), pick(INTEGERS)])
    if op == "lp":
        keywords["p"] = pick([1, 2, 2, 3, 1.5, math.inf])
    else:
        keywords["nan_policy"] = pick(["propagate", "propagate", "omit"])
    if op == "avg":
        keywords["rounding"] = pick(["half_even", "half_away", "trunc"])
        if not family:
            keywords["divisor"] = pick(["valid", "valid", "padded", "size", -3, 2.5])
    if op in ("avg", "sum") and rng.random() < 0.25:
        keywords["dtype"] = pick(FLOATS if dtype in FLOATS else FLOATS + INTEGERS)
    assume(math.prod(shape) <= 60_000)
    return f"{family}{op}_pool", random_array(rng, shape, dtype, rng.random() < 0.4), keywords


@st.composite
def index_calls(draw, kernel):
    name, x, keywords = draw(calls(kernel, ("max", "max", "min")))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype = FLOATS[2] if rng.random() < 0.3 else ORDERED[rng.integers(len(ORDERED))]
    index_dtypes = ["int64", "int32"] + ["uint32"] * (keywords.get("ceil_mode") != "keep")
    keywords["index_dtype"] = str(rng.choice(index_dtypes))
    keywords["index_space"] = str(rng.choice(["plane", "plane", "sample", "tensor"]))
    return name, tied_array(rng, x.shape, dtype, rng.random() < 0.6), keywords


@st.composite
def quantized_calls(draw, kernel):
    name, x, keywords = draw(calls(kernel, ("avg", "avg", "avg", "max", "min")))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    x = random_array(rng, x.shape, rng.choice(["int8", "uint8"]))
    del keywords["nan_policy"]
    keywords.pop("dtype", None)
    if not isinstance(keywords.get("divisor", ""), str):
        keywords["divisor"] = 7
    if "avg" not in name and keywords.get("ceil_mode") == "keep":
        keywords["ceil_mode"] = True
    for argument in ("quant", "out_quant")[: rng.integers(1, 3)]:
        keywords[argument] = (float(rng.choice([0.1, 0.25, 0.3, 0.5])), int(rng.choice(x.ravel())))
    return name, x, keywords


def check_kernel(kernel, target, strategy, examples, compare, **fixed):
    @seed(f"{kernel} {target.vector_bits}")
    @settings(max_examples=max(examples, 1))
    @given(strategy)
    def check(call):
        name, x, keywords = call
        function = partial(getattr(lw, name), **keywords, **fixed)
        with only(kernel, target):
            try:
                result = function(guarded(x, at_end=False))
            except DoesNotFit:
                reject()
            compare(name, x, result, **keywords)
            is_pair = isinstance(result, tuple)
            results = result if is_pair else (result,)
            for at_end in (False, True):
                outs = tuple(guarded(blank_like(part), at_end) for part in results)
                function(guarded(x, at_end), out=outs if is_pair else outs[0])
                for out, part in zip(outs, results, strict=True):
                    assert_same_bits(out, part)

    check()


each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)


def test_every_kernel_has_shapes_that_suit_it():
    assert sorted(SUITED_SHAPES) == KERNELS


@pytest.mark.slow
@each_target
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_matches_the_reference_and_stays_inside_its_arrays(kernel, target):
    check_kernel(kernel, target, calls(kernel), EXAMPLES, assert_matches_reference)


@pytest.mark.slow
@each_target
@pytest.mark.parametrize("kernel", [name for name in GENERAL if name != "pool_equal_runs"])
def test_a_kernel_finds_the_indices_of_the_reference(kernel, target):
    def compare(name, x, result, **keywords):
        for part, expected in zip(result, reference_indices.pool(name, x, **keywords), strict=True):
            assert_same(part, expected)

    examples = EXAMPLES // 4
    check_kernel(kernel, target, index_calls(kernel), examples, compare, return_indices=True)


@pytest.mark.slow
@each_target
@pytest.mark.parametrize("kernel", GENERAL)
def test_a_kernel_requantizes_as_the_reference_does(kernel, target):
    def compare(name, x, result, **keywords):
        assert_same(result, reference_quantized.pool(name, x, **keywords))

    check_kernel(kernel, target, quantized_calls(kernel), EXAMPLES // 8, compare)


def random_regions(rng, shape):
    for _ in range(6):
        edges = (sorted(rng.choice(n + 1, 2, replace=False).tolist()) for n in shape)
        yield tuple(slice(*pair) if rng.random() < 0.6 else slice(None) for pair in edges)


def assert_regions_have_the_bits_of_one_run(plan, x, rng):
    whole = parts(plan.run(x))
    for region in random_regions(rng, whole[0].shape):
        outs = [blank_like(part) for part in whole]
        plan.run(x, out=outs if len(outs) > 1 else outs[0], region=region)
        for out, part in zip(outs, whole, strict=True):
            expected = blank_like(part)
            expected[region] = part[region]
            assert_same_bits(*(np.where(a != a, np.zeros_like(a), a) for a in (out, expected)))
        restricted = plan.restrict(region).run(x[plan.input_regions(region)[0]])
        for ours, part in zip(parts(restricted), whole, strict=True):
            if plan.name != "spread_lines" and x.dtype in FLOATS and len(whole) == 1:
                assert ours.shape == part[region].shape  # Its sums may be rounded otherwise.
            elif ours.dtype not in FLOATS or ours.dtype == x.dtype:
                assert_same(ours, part[region])


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_region_has_the_bits_of_one_run(kernel):
    @seed(kernel)
    @settings(max_examples=max(EXAMPLES // 6, 1))
    @given(calls(kernel) | index_calls(kernel) if kernel in GENERAL else calls(kernel))
    def check(call):
        (name, x, keywords), rng = call, np.random.default_rng(0)
        indices = {"return_indices": True} if "index_dtype" in keywords else {}
        plan = lw.plan(name, lw.TensorSpec.of(x), **keywords, **indices)
        assert_regions_have_the_bits_of_one_run(plan, x, rng)
        if name.endswith("avg_pool") and x.dtype in FLOATS:
            dy = random_array(rng, plan.outputs[0].shape, x.dtype)
            options = {"output_size", "nan_policy", "rounding", "dtype"}
            geometry = {key: keywords[key] for key in keywords.keys() - options}
            op = "avg_pool_grad" if name == "avg_pool" else "adaptive_avg_pool_grad"
            plan = lw.plan(op, lw.TensorSpec.of(dy), shape=x.shape, **geometry)
            assert_regions_have_the_bits_of_one_run(plan, dy, rng)

    check()


@pytest.mark.slow
@each_target
@pytest.mark.parametrize(
    ("kernel", "shape", "stride"),
    [
        ("pool_rows", (2, 9, 45, 1), 1),
        ("pool_rows", (1, 6, 70, 3), 1),
        ("pool_pixels", (1, 9, 8, 37), 2),
    ],
)
def test_bfloat16_sums_that_keep_even_and_odd_lanes_apart(kernel, shape, stride, target):
    x = random_array(np.random.default_rng(0), shape, FLOATS[1], special=True)
    x.reshape(-1).view("u2")[[40, 201]] = 0xFFFF, 0x7FFF  # NaNs that rounding could carry out of.
    keywords = {"size": 3, "stride": stride, "padding": 1, "axes": (1, 2)}
    with only(kernel, target):
        result = lw.avg_pool(guarded(x, at_end=True), **keywords)
    assert_matches_reference("avg_pool", x, result, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize("padding", [0, 1])
def test_a_carried_column_hides_no_nan_at_the_ends_of_a_line_or_of_its_segments(padding):
    x = np.random.default_rng(0).random((3, 8400), np.float32)
    window = {"size": 3, "stride": 2, "padding": [0, padding]}
    with only("pool_rows", TARGETS[1]):
        for column in (*range(40), *range(4170, 4250), *range(8360, 8400)):
            holed = x.copy()
            holed[column % 3, column] = np.nan
            line = np.pad(holed.max(axis=0), padding)
            expected = np.lib.stride_tricks.sliding_window_view(line, 3)[::2].max(axis=1)
            assert_same(lw.max_pool(holed, **window)[0], expected)
