"""The kernels for small windows and whole planes give the very bits of the general ones."""

import os

import numpy as np
import pytest

import lanewise as lw
from tests.helpers import reference, reference_indices
from tests.helpers.checks import (
    FLOATS,
    ORDERED,
    assert_same,
    assert_same_bits,
    blank_like,
    random_array,
)
from tests.helpers.harness import TARGETS, DoesNotFit, guarded, only, without_last_retry

pytestmark = pytest.mark.slow(but=1)
EXAMPLES = int(os.environ.get("KERNEL_EXAMPLES", 12))


def on(kernel, target, name, inputs, shape, at_end=True, **keywords):
    out = guarded(blank_like(np.empty(shape, inputs[0].dtype)), at_end)
    with only(kernel, target):
        return getattr(lw, name)(*(guarded(x, at_end) for x in inputs), shape, **keywords, out=out)


def random_shape(rng):
    rank, channels = int(rng.integers(1, 4)), int(rng.choice([1, 1, 2, 3, 4, 5, 19]))
    inner = int(rng.choice([rng.integers(4, 80), rng.integers(4, 80), 4200 // rank**4]))
    shape = (2, *rng.integers(4, 10, rank - 1).tolist(), inner, channels)
    return shape, tuple(range(1, rank + 1))


def pooled_shape(shape, geometry):
    """None if the reference refuses the windows."""
    try:
        return reference_indices.pooled_shape(shape, reference.sliding_windows(shape, **geometry))
    except ValueError:
        return None


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_the_gradient_of_small_averages(seed):
    rng, target = np.random.default_rng(seed), TARGETS[seed % 3]
    while True:
        shape, axes = random_shape(rng)
        strides = rng.integers(1, 4, len(axes))
        sizes = strides + rng.integers(0, 3, len(axes))
        geometry = {
            "axes": axes,
            "size": sizes.tolist(),
            "stride": strides.tolist(),
            "padding": [rng.integers(0, k, 2).tolist() for k in sizes],
            "ceil_mode": [False, True, "keep"][rng.integers(3)],
        }
        keywords = geometry | {"divisor": ["valid", "padded", "size", 2.5][rng.integers(4)]}
        if (pooled := pooled_shape(shape, geometry)) is None:
            continue
        dy = random_array(rng, pooled, FLOATS[rng.integers(4)], special=seed % 2)
        try:
            result = on(
                "spread_windows", target, "avg_pool_grad", [dy], shape, seed % 2, **keywords
            )
            break
        except DoesNotFit:
            continue
    general = on("spread_lines", target, "avg_pool_grad", [dy], shape, **keywords)
    assert_same(result, general)
    assert (np.signbit(result) == np.signbit(general))[result == 0].all()


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("shape", [(37, 7, 7, 1), (2, 1, 3, 1), (2, 1, 17000, 1), (2, 30, 31, 19)])
def test_the_gradient_of_a_global_average(shape, target):
    dy = random_array(np.random.default_rng(0), (shape[0], 1, 1, shape[3]), "float32")
    for at_end in (False, True):
        whole, general = (
            on(kernel, target, "adaptive_avg_pool_grad", [dy], shape, at_end, axes=(1, 2))
            for kernel in ("spread_whole", "spread_lines")
        )
        assert_same_bits(whole, general)


@pytest.mark.parametrize("seed", range(2 * EXAMPLES))
def test_the_gradient_of_wide_or_uneven_windows_on_small_planes(seed):
    rng, target, axes = np.random.default_rng(seed), TARGETS[seed % 3], (1, 2)
    while True:
        shape = (3, *rng.integers(1, rng.choice([12, 70]), 2).tolist())
        name, keywords = "adaptive_avg_pool_grad", {"axes": axes}
        if seed % 4:
            pooled = (3, *(int(rng.integers(1, n + 2)) for n in shape[1:]))
        else:
            name, sizes = "avg_pool_grad", rng.integers(1, 12, 2)
            keywords |= {"size": sizes.tolist(), "stride": rng.integers(1, 9, 2).tolist()}
            keywords |= {"padding": (sizes // 2).tolist(), "ceil_mode": "keep"}
            if (pooled := pooled_shape(shape, keywords)) is None:
                continue
            keywords["divisor"] = ["valid", "padded", "size", -0.3][rng.integers(4)]
        dy = random_array(rng, pooled, FLOATS[rng.integers(4)], special=seed % 2)
        try:
            result = on("spread_planes", target, name, [dy], shape, seed % 8 < 4, **keywords)
            break
        except DoesNotFit:
            continue
    general = on("spread_lines", target, name, [dy], shape, **keywords)
    assert_same(result, general)
    assert (np.signbit(result) == np.signbit(general))[result == 0].all()


GUESSED = [
    {"size": 2},
    {"size": 2, "ceil_mode": True},
    {"size": 3, "stride": 2, "padding": 1},
    {"size": 3, "stride": 2, "padding": "same"},
    {"size": 3},
]


@pytest.mark.parametrize("seed", range(2 * EXAMPLES))
def test_indices_of_common_windows_need_no_scatter(seed):
    rng, target, window = np.random.default_rng(seed), TARGETS[seed % 3], GUESSED[seed % 5]
    shape, axes = random_shape(rng)
    shape = tuple(n + 12 * (axis in axes) for axis, n in enumerate(shape))
    if window.get("padding") == "same":  # Whose padding must be alike along all axes.
        shape = tuple(n + n % 2 * (axis in axes) for axis, n in enumerate(shape))
    x = rng.random(shape, np.float32)
    indices = lw.max_pool(x, **window, axes=axes, return_indices=True)[1]
    indices = indices.astype(rng.choice(["int64", "int32", "uint32"]))
    name, dtypes, fill = [("max_unpool", ORDERED, {"fill": 1}), ("max_pool_grad", FLOATS, {})][
        seed % 2
    ]
    inputs = [random_array(rng, indices.shape, dtypes[rng.integers(len(dtypes))]), indices]
    general_name = "index_scatter" if fill else "index_scatter_add"
    general = on(general_name, target, name, inputs, shape, axes=axes, **fill)

    with without_last_retry():
        result = on("index_windows", target, name, inputs, shape, seed % 4 < 2, axes=axes, **fill)
    assert_same_bits(result, general)


@pytest.mark.parametrize(("shape", "axes"), [((2, 96, 130), (1, 2)), ((40, 46, 19), (0, 1))])
@pytest.mark.parametrize("window", [GUESSED[0], GUESSED[2]], ids=["k2", "k3"])
def test_one_index_outside_its_window_is_still_followed_or_refused(shape, axes, window):
    x = np.random.default_rng(0).random(shape, np.float32)
    y, indices = lw.max_pool(x, **window, axes=axes, return_indices=True)
    specs = map(lw.TensorSpec.of, (y, indices))
    assert lw.plan("max_unpool", *specs, shape=shape, axes=axes).name == "index_windows"
    width = shape[axes[1]]
    second_line = tuple(int(axis == axes[0]) for axis in range(3))
    # The second of these is where the padding of its window would be, were lines end to end.
    for place, index in [((-1, -1, -1), 0), (second_line, 2 * width - 1), ((0, 0, 0), 2 * width)]:
        moved = indices.copy()
        moved[place] = index
        expected = reference_indices.max_pool_grad(y, moved, shape, axes=axes).values
        np.testing.assert_allclose(lw.max_pool_grad(y, moved, shape, axes=axes), expected, 1e-6)
    for offset in (1 << 32, -(1 << 32), 1 << 31):
        moved = indices.copy()
        moved[-1, -1, -1] += offset
        with pytest.raises(IndexError):
            lw.max_unpool(y, moved, shape, axes=axes)
