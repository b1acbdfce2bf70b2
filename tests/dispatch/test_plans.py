"""Specs, validation, regions, pickles and assembly."""

import inspect
import math
import pickle
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import lanewise as lw
from lanewise._dispatch import calls
from lanewise._runtime import launcher
from tests.helpers.checks import assert_same, assert_same_bits
from tests.helpers.samples import SAMPLES, parts

X = np.arange(2 * 6 * 8, dtype=np.float32).reshape(2, 6, 8)
SPEC = lw.TensorSpec.of(X)
ODD_VALUES = [
    None,
    -1,
    0,
    1,
    2,
    3,
    1.5,
    math.nan,
    True,
    "same",
    "keep",
    "skip",
    "tensor",
    "NCHW",
    "int32",
]
ODD_VALUES += [(), (1, 2), (2, 3), [2, -1], (0.5, 1), (2, 3, 10, 37), 2**70, SPEC]


def halving(**extra):
    return lw.plan("max_pool", SPEC, size=2, axes=(1, 2), **extra)


def test_every_operator_with_axes_has_a_sample():
    def has_axes(op):
        return {"axes", "axis"} & set(inspect.signature(getattr(lw, op)).parameters)

    operators = {kernel.op for kernel in lw.kernels() if has_axes(kernel.op)}
    assert operators == {sample.op for sample in SAMPLES.values()}


def test_a_spec_is_a_value_with_strides_in_bytes():
    assert (
        SPEC == lw.TensorSpec([2, 6, 8], "float32") == lw.TensorSpec(X.shape, X.dtype, (192, 32, 4))
    )
    assert lw.TensorSpec.of(X.T[::-1]).strides == (-4, 32, 192)
    assert len({SPEC, lw.TensorSpec.of(X.copy()), lw.TensorSpec.of(X.astype(">f4"))}) == 2


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        (((-1,), "f4"), "shape"),
        (((2.0,), "f4"), "shape"),
        (((2,), "U3"), "dtype"),
        (((2,), "f4", (4, 4)), "strides"),
    ],
)
def test_bad_specs(arguments, match):
    with pytest.raises((ValueError, TypeError), match=match):
        lw.TensorSpec(*arguments)


@st.composite
def spoilt_calls(draw):
    """A valid call with up to two changes, some of them harmless."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def pick(options):
        return options[rng.integers(len(options))]

    op, inputs, arguments = pick(list(SAMPLES.values()))
    inputs, arguments = list(inputs), dict(arguments)
    names = list(inspect.signature(getattr(lw, op)).parameters)[
        1 if op == "concat" else len(inputs) :
    ]
    for _ in range(rng.integers(3)):
        if rng.random() < 0.3:
            i = rng.integers(len(inputs))
            x = inputs[i]
            inputs[i] = pick(
                [x[:0], x[..., :1], x.T, x[None], x[..., ::-1], np.zeros(x.shape, pick("?bdF"))]
            )
        else:
            arguments[pick([name for name in names if name != "out"] + ["unknown"])] = pick(
                ODD_VALUES
            )
    return op, inputs, arguments


@settings(max_examples=500)
@given(spoilt_calls())
def test_validate_plan_and_the_function_accept_the_same_calls(call):
    op, inputs, arguments = call
    specs = [lw.TensorSpec.of(x) for x in inputs]

    def function():
        return getattr(lw, op)(*([inputs] if op == "concat" else inputs), **arguments)

    # Nothing is compiled or run, so that hundreds of calls are quick.
    with mock.patch.object(launcher, "load_launch", return_value=lambda *arrays: 0) as load:
        try:
            status = lw.validate(op, *specs, **arguments)
            load.assert_not_called()
            if status:
                outputs = lw.plan(op, *specs, **arguments).outputs
                assert [(s.shape, s.dtype) for s in outputs] == [
                    (a.shape, a.dtype) for a in parts(function())
                ]
            else:
                with pytest.raises(
                    (ValueError, TypeError, IndexError), match=re.escape(status.message)
                ):
                    lw.plan(op, *specs, **arguments)
                with pytest.raises((ValueError, TypeError, IndexError)):
                    function()
        finally:
            calls.clear()


@pytest.mark.parametrize(
    ("op", "specs", "extra", "match"),
    [
        ("max_poll", [SPEC], {}, "max_poll"),
        (None, [SPEC], {}, "op"),
        ("max_pool", [], {}, "'x'"),
        ("max_pool", [X], {}, "TensorSpec"),
        ("max_pool", [lw.TensorSpec(X.shape, "f4", device="tpu")], {}, "tpu"),
        ("max_pool", [lw.TensorSpec((2**40,) * 3, "f4")], {}, "too large"),
        ("max_pool", [SPEC], {"out": SPEC}, "out"),
    ],
)
def test_validate_reports_and_does_not_raise(op, specs, extra, match):
    status = lw.validate(op, *specs, size=2, axes=(1, 2), **extra)
    assert not status and match in status.message


@pytest.mark.parametrize(
    ("x", "error"),
    [
        (X[:1], ValueError),
        (X.astype("f8"), TypeError),
        (np.asfortranarray(X), ValueError),
        (X[::-1], ValueError),
        (X.astype(">f4"), (ValueError, TypeError)),
    ],
    ids=["shape", "dtype", "order", "reversed", "byte order"],
)
def test_a_plan_refuses_another_input(x, error):
    out = np.zeros((2, 3, 4), "f4")
    with pytest.raises(error, match="plan"):
        halving().run(x, out=out)
    assert not out.any()


def test_out_has_any_strides_unless_the_plan_names_them():
    fortran = np.zeros((2, 3, 4), "f4", order="F")
    assert_same(halving().run(X, out=fortran), X[:, 1::2, 1::2])
    plan = halving(out=lw.TensorSpec.of(fortran))
    assert plan.outputs == (lw.TensorSpec.of(fortran),)
    assert_same(plan.run(X, out=np.zeros_like(fortran)), fortran)
    with pytest.raises(ValueError, match="out"):
        plan.run(X, out=np.zeros((2, 3, 4), "f4"))


def test_a_plan_refuses_an_out_that_overlaps_its_input():
    x = X.copy()
    with pytest.raises(ValueError, match="overlap"):
        halving().run(x, out=x[:, :3, :4])
    assert_same(x, X)


def test_a_plan_checks_indices_before_it_writes():
    sample = SAMPLES["unpool, NCHW"]
    y, indices = sample.inputs
    out = np.zeros(sample.arguments["shape"], "f4")
    for region in (None, (slice(1, 2),)):
        with pytest.raises(IndexError):
            sample.plan().run(y, indices + 1000, out=out, region=region)
        assert not out.any()


def test_a_plan_keeps_its_own_copy_of_the_arguments():
    size = [2, 2]
    plan = lw.plan("max_pool", SPEC, size=size, axes=(1, 2))
    size[0] = 3
    assert pickle.loads(pickle.dumps(plan)).outputs[0].shape == (2, 3, 4)
    with pytest.raises(AttributeError):
        plan.name = "another"


def test_running_into_out_allocates_no_array():
    x, out = np.ones((2000, 2000), "f4"), np.empty((1000, 1000), "f4")
    plan = lw.plan("max_pool", lw.TensorSpec.of(x), size=2)
    tracemalloc.start()
    try:
        plan.run(x, out=out)
        assert tracemalloc.get_traced_memory()[1] < out.nbytes / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["avg, NHWC", "max grad, NCHW", "concat, NCHW"])
def test_threads_share_a_plan(name):
    sample = SAMPLES[name]
    plan, expected = sample.plan(), sample.call()
    out = np.zeros_like(expected)
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda region: plan.run(*sample.inputs, out=out, region=region),
                plan.regions(6) * 20,
            )
        )
    assert_same_bits(out, expected)


def test_regions_are_as_many_as_asked_or_as_there_can_be():
    assert [len(halving().regions(n)) for n in (1, 2, 5, 24, 1000)] == [1, 2, 5, 24, 24]
    assert len(SAMPLES["unpool, NCHW"].plan().regions(1000)) == 6
    with pytest.raises(ValueError, match="n=0"):
        halving().regions(0)


@pytest.mark.parametrize(
    "region", [np.s_[1:,], np.s_[:, -2:, :99], np.s_[:, 2:1], np.s_[5:9, :, :]], ids=str
)
def test_regions_clamp_as_numpy_slices_do(region):
    out, expected = np.zeros((2, 2, 3, 4), "f4")
    expected[region] = X[:, 1::2, 1::2][region]
    assert_same(halving().run(X, out=out, region=region), expected)


@pytest.mark.parametrize(
    "region", [np.s_[::2,], np.s_[0, :], np.s_[:, :, :, :], np.s_[0.5:,], "all"], ids=str
)
def test_bad_regions(region):
    with pytest.raises((ValueError, TypeError), match="region"):
        halving().run(X, out=np.zeros((2, 3, 4), "f4"), region=region)


@pytest.mark.parametrize("name", ["unpool, NCHW", "unpool grad, NCHW", "max grad, NCHW"])
def test_no_region_cuts_a_plane_that_indices_point_into(name):
    with pytest.raises(ValueError, match="region"):
        SAMPLES[name].plan().restrict(np.s_[:, :, :2])


def test_input_regions_are_no_larger_than_the_windows():
    plan = lw.plan("avg_pool", SPEC, size=3, stride=2, padding=1, axes=(1, 2))
    assert plan.input_regions(np.s_[1:, :1, 1:3]) == (np.s_[1:2, 0:2, 1:6],)
    plan = lw.plan("concat", SPEC, SPEC, axis=2)
    assert plan.input_regions(np.s_[:1, :, 6:11]) == (np.s_[0:1, 0:6, 6:8], np.s_[0:1, 0:6, 0:3])


def test_a_restricted_plan_can_be_restricted_again():
    inner = halving(return_indices=True).restrict(np.s_[:, 1:, 1:]).restrict(np.s_[1:, 1:, 2:])
    values, indices = inner.run(X[1:, 4:, 6:])
    assert (values.tolist(), indices.tolist()) == ([[[95]]], [[[47]]])


def test_a_pickle_of_format_1_still_opens():
    """It holds `plan("avg_pool", SPEC, size=2, axes=(1, 2)).restrict(np.s_[1:, :2])`."""
    plan = pickle.loads((Path(__file__).parents[1] / "data" / "plan_format_1.pickle").read_bytes())
    assert_same(plan.run(X[1:, :4]), X[1:, :4:2, ::2] + 4.5)


def test_a_pickle_from_a_later_version_says_so():
    load, (version, description) = halving().__reduce__()
    with pytest.raises(ValueError, match="upgrade"):
        load(version + 1, description)


@pytest.mark.slow(but=2)
@pytest.mark.parametrize(
    ("target", "has", "lacks"),
    [
        ("avx2", r"ymm\d", r"zmm\d"),
        ("avx512", r"[yz]mm\d", r"\bv\d+\.\d+"),
        ("neon", r"\b(v\d+\.\d+|q\d+)", r"[xyz]mm\d"),
    ],
)
@pytest.mark.parametrize(
    "name",
    [
        "max indices, NCHW",
        "avg quantized, NHWC",
        "unpool, NCHW",
        "avg grad, NHWC",
        "split narrow, NCHW",
    ],
)
def test_assembly_for_any_target_uses_its_vectors(name, target, has, lacks):
    text = SAMPLES[name].plan().assembly(target)
    assert re.search(has, text) and not re.search(lacks, text)


def test_assembly_for_an_unknown_target():
    with pytest.raises(ValueError, match="avx2"):
        halving().assembly("z80")


@pytest.mark.parametrize("is_planned", [False, True], ids=["function", "plan"])
def test_a_repeated_call_still_checks_its_out(is_planned):
    memory = np.arange(-8, 8, dtype=np.float32)
    x, expected = memory[:8], np.zeros(8, np.float32)
    relu = lw.plan("relu", lw.TensorSpec.of(x)).run if is_planned else lw.relu
    for out in (np.ones(8, "f4"), np.ones(8, "f4"), np.ones(16, "f4")[::2], np.ones(8, ">f4")):
        assert relu(x, out=out) is out and np.array_equal(out, expected)
    with pytest.raises(ValueError, match="read-only"):
        relu(x, out=np.frombuffer(bytes(32), "f4"))
    with pytest.raises(ValueError, match="shape"):
        relu(x, out=np.ones(7, "f4"))
    with pytest.raises(TypeError, match="dtype"):
        relu(x, out=np.ones(8, "i4"))
    x[...] = expected = np.arange(1, 9)
    if is_planned:
        with pytest.raises(ValueError, match="overlaps"):
            relu(x, out=memory[1:9])
    else:
        assert np.array_equal(relu(x, out=memory[1:9]), expected)
    x[0] = -1
    assert relu(x, out=x) is x and x[0] == 0


def test_a_repeated_conversion_leaves_out_alone_at_a_bad_index():
    good, bad, out = np.arange(4), np.array([3, 2, 1, 9]), np.zeros(4, np.int64)
    plan = lw.plan("convert_indices", lw.TensorSpec.of(good), shape=(4,))
    for convert in (plan.run, lambda indices, out: lw.convert_indices(indices, (4,), out=out)):
        convert(good, out=out)
        with pytest.raises(IndexError):
            convert(bad, out=out)
        assert np.array_equal(out, good)
