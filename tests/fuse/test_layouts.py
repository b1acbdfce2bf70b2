"""Fused loops over short runs, transposed operands and other memory orders."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import lanewise as lw
from tests.helpers import harness

RNG = np.random.default_rng(0)
each_target = pytest.mark.parametrize("target", harness.TARGETS[::-1], ids=lambda each: each.name)


def runs_on_guard_pages(count, length, step, run_step, dtype, at_end):
    """A view whose lowest and highest elements are the ends of its memory."""
    reaches = (count - 1) * run_step, (length - 1) * step
    cells = RNG.integers(0, 100, sum(map(abs, reaches)) + 1).astype(dtype)
    first = harness.guarded(cells, at_end)[-sum(min(reach, 0) for reach in reaches) :]
    return as_strided(first, (count, length), (run_step * cells.itemsize, step * cells.itemsize))


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "f8"])
@each_target
def test_short_runs_at_any_steps(dtype, target):
    patterns = [(3, 1, 4), (3, -1, 3), (3, 0, 1), (4, 1, 1), (2, -1, 4), (3, 1, -3), (2, 0, -1)]
    others = [(5, 0, 1), (17, 0, 9), (3, 1, 85), (10, 1, -16), (64, 1, 65), (3, 2, 7)]
    function = lw.fuse(lambda x, y: x + y)
    with harness.only(None, target):
        for steps, count, at_end in itertools.product(patterns + others, (2, 17, 3001), (0, 1)):
            x = runs_on_guard_pages(count, *steps, dtype, at_end)
            y = RNG.integers(0, 100, x.shape).astype(x.dtype.newbyteorder("="))
            out = harness.guarded(np.zeros_like(y), at_end)
            assert np.array_equal(function(x, y, out=out), x + y), (steps, count)


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("other", ["u1", "i2", "f4", "f8"])
@each_target
def test_bytes_at_a_small_step(other, target):
    with harness.only(None, target):
        for step, length in itertools.product((2, 3, 4), range(1024, 1280, 3)):
            x = runs_on_guard_pages(1, length, step, 0, "u1", at_end=True)[0]
            y = np.arange(length).astype(other)
            assert np.array_equal(lw.fuse(np.add)(x, y), x + y), (step, length)


@pytest.mark.parametrize("view", [np.s_[..., ::-1], np.s_[..., :3], np.s_[..., 1:3]])
def test_some_colours_of_an_image_are_read_by_vectors(view):
    image = RNG.integers(0, 256, (30, 40, 4), np.uint8)
    plan = lw.plan(lw.fuse(lambda x: 255 - x[view]), lw.TensorSpec.of(image))
    (step,) = plan._bound.program.steps
    assert step.launch.recipe.spec.spec.arrays[0].pattern
    assert np.array_equal(plan.run(image), 255 - image[view])


@pytest.mark.slow(but=1)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: ((x - np.arange(3, dtype="f4")) * 2).transpose(2, 0, 1).copy(),
        lambda x: (x * 2).transpose(1, 0, 2).copy(),
        lambda x: x[..., 0].T.copy(),
        lambda x: (-x).copy("F"),
        lambda x: np.copy((-x).T),
        lambda x: np.stack([x[..., 2] + 1, x[..., 0] * 2]),
    ],
)
def test_a_copy_has_numpys_memory_order(function):
    x = RNG.standard_normal((70, 90, 3), np.float32)
    result, expected = lw.fuse(function)(x), function(x)
    assert np.array_equal(result, expected) and result.strides == expected.strides


def test_the_pieces_of_a_stack_are_written_in_place():
    spec = lw.TensorSpec((64, 64), "float32")
    assert "concat" not in lw.fuse(lambda x: np.stack([x + 1, x * 2])).explain(spec)


def test_a_transposed_operand_is_turned_a_tile_at_a_time():
    function, x = lw.fuse(lambda x, y: x + y.T), RNG.standard_normal((700, 500), np.float32)
    y = RNG.standard_normal((500, 700), np.float32)
    text = function.explain(x, y)
    assert "concat" in text and "temporary" not in text and "tiles: 1 of" not in text
    assert np.array_equal(function(x, y), x + y.T)
    stack = RNG.standard_normal((2, 700, 500), np.float32)
    assert np.array_equal(function(stack, y), stack + y.T)


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i2", "?"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_deviation_over_outer_axes_reads_its_array_once(dtype):
    x = (RNG.standard_normal((40, 9, 20)) * 3 + (dtype != "?") * 100).astype(dtype)
    x[..., 0] = 0
    for axes, ddof in [(0, 0), ((0, 1), 1), (1, 9)]:
        function = lw.fuse(lambda x, axes=axes, ddof=ddof: x.std(axes, ddof=ddof))
        result, exact = function(x), x.astype(float).std(axes, ddof=ddof)
        assert result.dtype == x.std(axes).dtype and function.explain(x).count("_pool") == 1
        np.testing.assert_allclose(result, exact, 1e-3 if dtype == "f2" else 1e-6)
