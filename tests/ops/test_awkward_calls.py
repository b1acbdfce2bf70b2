"""Unusual but valid calls finish with the right answer, and odd invalid ones are named."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from lanewise._core.geometry import sliding
from tests.helpers.checks import (
    assert_matches_reference,
    assert_same,
    in_memory_order,
    random_array,
)
from tests.helpers.harness import TARGETS, only


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_a_gradient_one_cell_long_in_any_memory_order(order):
    dy = in_memory_order(random_array(np.random.default_rng(0), (3, 4, 8), "float32"), order)
    result = lw.adaptive_avg_pool_grad(dy, (1, 1, 8), axes=(0, 1))
    np.testing.assert_allclose(result, dy.sum((0, 1), keepdims=True), atol=1e-4)
    plan = lw.plan(
        "avg_pool_grad",
        lw.TensorSpec.of(dy),
        shape=dy.shape,
        size=3,
        stride=1,
        padding=1,
        axes=(0, 1),
    )
    out = np.zeros_like(dy)
    for region in plan.regions(12):
        plan.run(dy, out=out, region=region)
    assert_same(out, plan.run(dy))


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_a_result_of_one_lane(target):
    x = random_array(np.random.default_rng(0), (30, 30, 4), "uint8")
    with only("pool_runs", target):
        _, indices = lw.global_max_pool(x, layout="HWC", return_indices=True, keepdims=False)
    assert_same(indices, x.reshape(-1, 4).argmax(0))


@pytest.mark.parametrize("gap", [1000, 100_000])
def test_a_gradient_with_far_apart_taps(gap):
    dy = np.arange(900_000, dtype=np.float32) % 1024
    result = lw.avg_pool_grad(dy, (dy.size + gap,), 2, 1, dilation=gap)
    assert_same(result, (np.pad(dy, (0, gap)) + np.pad(dy, (gap, 0))) / 2)


def test_the_first_empty_window_is_found_without_trying_them_all():
    for length, size, stride, dilation in itertools.product(
        range(1, 7), (2, 3), range(1, 12), range(1, 12)
    ):
        for before in range(0, dilation * (size - 1) + 2):
            windows = sliding(length, size, stride, dilation, (before, dilation * (size - 1)))
            assert windows.first_empty() == next(
                filter(windows.is_empty, range(windows.total)), None
            )
    spec = lw.TensorSpec((2**40,), "float32")
    status = lw.validate("max_pool", spec, size=2, stride=1, dilation=2**40 + 1, padding=2**40)
    assert "only padding" in status.message


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_padded_axes_of_one_cell_cost_no_loop(name):
    x = random_array(np.random.default_rng(0), (3, 3), "float32")
    tall, window = x.reshape((1,) * 31 + (3,) + (1,) * 31 + (3,)), {"stride": 1, "padding": 1}
    result = getattr(lw, name)(tall, (3,) * 64, **window)
    assert result.shape == tall.shape
    assert_matches_reference(name, x, result.reshape(3, 3), size=3, **window)
    plans = [lw.plan(name, lw.TensorSpec.of(a), size=(3,) * a.ndim, **window) for a in (x, tall)]
    assert (
        plans[0]._bound.program.steps[0].launch.recipe
        == plans[1]._bound.program.steps[0].launch.recipe
    )


def test_windows_along_too_many_axes_are_refused():
    def status(op, rank, **arguments):
        return lw.validate(op, lw.TensorSpec((3,) * rank, "int8"), axes=range(rank), **arguments)

    for op, arguments in [("max_pool", {"size": 2}), ("adaptive_avg_pool", {"output_size": 2})]:
        assert status(op, 16, **arguments)
        assert "17 axes, and the limit is 16" in status(op, 17, **arguments).message
    assert status("global_max_pool", 30) and status("max_pool", 30, size=3)


def test_thousands_of_interleaved_outputs():
    x = random_array(np.random.default_rng(0), (4, 5000), "int16")
    out = np.zeros_like(x)
    columns = [out[:, ::-1][:, i : i + 1] for i in range(5000)]
    lw.split(x, parts=5000, axis=1, out=columns)
    assert_same(out[:, ::-1], x)
    with pytest.raises(ValueError, match="overlap"):
        lw.split(x, parts=5000, axis=1, out=[*columns[:-1], columns[70]])


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("dtype", ["int16", "float32", "complex64", "complex128"])
def test_thousands_of_byte_swapped_pieces(dtype):
    x = (np.arange(60_000) * (1 + 2j if "complex" in dtype else 1)).astype(dtype).reshape(-1, 3)
    swapped = x.astype(x.dtype.newbyteorder())
    assert_same(lw.concat([x[0], *swapped[1:]]), x.ravel())
    assert_same(np.concatenate(lw.split(swapped, parts=len(x))), x)


def test_a_plan_keeps_its_kernel_for_any_out():
    x, out = np.ones((8, 32), np.float32), np.zeros((8, 16), np.float32)[::2]
    plan = lw.plan("max_pool", lw.TensorSpec.of(x), size=2)
    handle = lw.register_kernel("max_pool", lambda *_, **__: None, name="idle")
    try:
        assert plan.run(x, out=out).all()
    finally:
        handle.remove()


def test_a_cached_call_does_not_share_the_caller_s_list():
    seen, size = [], [2, 2]
    handle = lw.register_kernel("max_pool", lambda *_, size, **__: seen.append(size[0]), name="spy")
    try:
        lw.max_pool(np.ones((4, 4)), size)
        size[0] = 9
        lw.max_pool(np.ones((4, 4)), [2, 2])
    finally:
        handle.remove()
    assert seen == [2, 2]


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda: lw.split(np.ones(0), parts=10**30), "parts"),
        (lambda: lw.max_pool(np.ones(4), 2, axes=range(10**30)), "axes"),
        (lambda: lw.max_pool(np.ones(4), range(10**30)), "size"),
        (lambda: lw.unpool_shape(range(10**12), 2), "shape"),
        (lambda: lw.concat(range(10**12)), "arrays"),
        (lambda: lw.split(np.ones(4), [5, -1]), r"\[5, -1\]"),
        (lambda: lw.plan("split", lw.TensorSpec([4], "int8"), sizes=iter([2, 2])), "sizes"),
        (lambda: lw.avg_pool(np.ones((1, 1)), 2**47, 1, padding="same", divisor="size"), "size"),
        (lambda: lw.max_pool([np.ma.masked_equal([1, 2], 2)] * 2, 2), "filled"),
    ],
)
def test_an_odd_argument_is_named(call, match):
    with pytest.raises((TypeError, ValueError), match=match):
        call()
