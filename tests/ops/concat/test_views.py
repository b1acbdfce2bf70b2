"""A copy between any two views moves the right bytes, and touches no others."""

import math
import os

import numpy as np
import pytest

import lanewise as lw
from tests.helpers.checks import assert_same_bits
from tests.helpers.harness import TARGETS, guarded_bytes, only


def guarded_view(shape, dtype, steps, order, at_end, gap=0):
    """A view of random bytes that ends or starts at an unmapped page, and those bytes."""
    dtype, strides = np.dtype(dtype), [0] * len(shape)
    stride = dtype.itemsize
    for axis in reversed(order):
        strides[axis] = stride * steps[axis]
        stride *= max(abs(steps[axis]), 1) * shape[axis] + (gap if axis == order[-1] else 0)
    spans = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    memory = guarded_bytes(dtype.itemsize + sum(map(abs, spans)), at_end)
    memory[:] = np.random.default_rng(memory.size).integers(0, 256, memory.size)
    return np.ndarray(shape, dtype, memory, -sum(min(s, 0) for s in spans), strides), memory


def check_copy(target, shape, source, result):
    for at_end in (False, True):
        x, _ = guarded_view(shape, *source[:3], at_end, *source[3:])
        out, memory = guarded_view(shape, *result[:3], at_end, *result[3:])
        expected = memory.copy()
        start = out.ctypes.data - memory.ctypes.data
        np.ndarray(shape, out.dtype, expected, start, out.strides)[...] = x
        with only("copy_strided", target):
            lw.concat([x], out=out)
        assert_same_bits(np.array(memory), expected)


C, F, PLANAR, ONES = (0, 1, 2), (2, 1, 0), (2, 0, 1), (1, 1, 1)
KINDS = {
    "colours reversed": ((5, 67, 3), ("u1", (1, 1, -1), C), ("u1", ONES, C)),
    "alpha dropped": ((5, 67, 3), ("u1", ONES, C, 1), ("u1", ONES, C)),
    "alpha kept": ((5, 67, 3), ("u1", ONES, C), ("u1", ONES, C, 1)),
    "mirrored": ((5, 67, 3), ("u2", (1, -1, 1), C), ("u2", ONES, C)),
    "stepped": ((2, 3, 4099), ("f4", (1, -1, 2), C), ("f4", ONES, C)),
    "broadcast": ((2, 3, 70), ("u2", (1, 1, 0), C), ("u2", ONES, C)),
    "swapped": ((2, 3, 70), (">c8", ONES, C), ("<c8", ONES, C)),
    "interleaved": ((5, 67, 3), ("u1", ONES, PLANAR), ("u1", ONES, C)),
    "separated": ((5, 67, 3), ("f4", ONES, C), ("f4", ONES, PLANAR)),
    "transposed bytes": ((300, 2, 70), ("u1", ONES, F), ("u1", ONES, C)),
    "rotated": ((70, 2, 37), (">f4", (-1, 1, 1), F), ("<f4", ONES, C)),
    "transposed doubles": ((3, 1, 37), ("f8", ONES, F), ("f8", (1, 1, -1), C)),
}


@pytest.mark.slow(but=8)
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_view(kind, target):
    check_copy(target, *KINDS[kind])


@pytest.mark.slow(but=4)
@pytest.mark.parametrize("seed", range(int(os.environ.get("KERNEL_EXAMPLES", "60"))))
def test_random_views(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 4, 7, 17, 40, 70], rng.integers(1, 5)).tolist())
    shape = shape[: 3 if math.prod(shape) > 100_000 else None]
    dtype = rng.choice(["u1", "u1", "i2", "f4", "f8", "c8", "c16"])

    def side(steps):
        order = rng.permutation(len(shape)) if rng.random() < 0.4 else range(len(shape))
        chosen = [int(rng.choice(steps)) if rng.random() < 0.3 else 1 for _ in shape]
        return rng.choice([*"<<>"]) + dtype, chosen, list(order), int(rng.random() < 0.2)

    check_copy(TARGETS[seed % 3], shape, side([-1, -1, 2, -3, 0, 9]), side([-1, -1, 2]))


@pytest.mark.parametrize("axis", [0, 2])
def test_large_pieces_each_have_their_own_strides(axis):
    x = np.arange(40 * 50 * 3, dtype=np.float32).reshape(40, 50, 3)
    pieces = [x[..., ::-1], np.delete(x, slice(None), axis), np.asfortranarray(x)]
    joined = lw.concat(pieces, axis)
    assert_same_bits(joined, np.concatenate(pieces, axis))
    out = [None, np.zeros_like(x, order="F")]
    lw.split(joined, parts=2, axis=axis, out=out)
    assert_same_bits(out[1], x)


def kernels_of(op, *inputs, **arguments):
    plan = lw.plan(op, *map(lw.TensorSpec.of, inputs), **arguments)
    steps = plan._executable.bind(plan._outputs).program.steps
    recipes = (recipe for step in steps for recipe in step.launch.recipes)
    return {recipe.generator.rpartition(".")[2] for recipe in recipes} - {"tile_loop"}


def test_strided_colours_are_copied_and_then_shuffled():
    rgb = np.random.default_rng(0).integers(0, 256, (500, 700, 3), np.uint8)[:, ::-1]
    planes = lw.split(rgb, parts=3, axis=2)
    assert_same_bits(np.concatenate(planes, 2), rgb)
    mirrored = [plane[:, ::-1] for plane in planes]
    assert_same_bits(lw.concat(mirrored, 2), rgb[:, ::-1])
    assert kernels_of("concat", *mirrored, axis=2) == {"copy_pixels", "copy_shuffled"}
    assert_same_bits(lw.brelu(rgb, 9, 99), rgb.clip(9, 99))
    assert kernels_of("relu", rgb.view(np.int8)) == {"copy_pixels", "elementwise"}


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_activation_of_two_memory_orders_is_transposed_by_tiles(order):
    x = np.random.default_rng(0).standard_normal((500, 500), np.float32)
    out = np.empty_like(x, order=order)
    assert_same_bits(lw.tanh_grad(x, x.T, out=out), lw.tanh_grad(x, x.T.copy()))
    assert kernels_of("tanh_grad", x, x.T) == {"copy_transposed", "elementwise"}
