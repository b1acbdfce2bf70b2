"""prelu and its gradient."""

import numpy as np
import pytest

import lanewise as lw
from lanewise._core.dtypes import F32
from lanewise._core.layout import dense
from lanewise._dispatch.binding import program_for
from lanewise._dispatch.operators import prepare
from tests.helpers.checks import assert_same_bits, random_array
from tests.helpers.reference_softmax import check_prelu


@pytest.mark.slow(but=2)
@pytest.mark.parametrize(
    ("shape", "slope_shape", "dtype", "slope_dtype"),
    [
        ((3, 5, 70, 150), (5, 1, 1), "float32", "float32"),
        ((3, 70, 150, 5), (5,), "float32", "float64"),
        ((200, 40, 30), (40, 30), "bfloat16", "bfloat16"),
        ((150_001,), (), "float64", "int64"),
        ((4, 5, 6, 7), (4, 1, 6, 1), "float16", "float32"),
        ((9, 37), (9, 37), "float32", "float16"),
        ((9, 37), (1,), "int16", "float32"),
        ((0, 3), (3,), "float32", "float32"),
        ((), (), "float32", "float32"),
    ],
    ids=str,
)
def test_any_broadcast_matches_the_formula(shape, slope_shape, dtype, slope_dtype):
    rng = np.random.default_rng(0)
    dy, x = (np.asarray(rng.standard_normal(shape) * 9).astype(dtype) for _ in range(2))
    slope = np.asarray(rng.uniform(-2, 2, slope_shape)).astype(slope_dtype)
    check_prelu("prelu", [lw.prelu(x, slope)], x, slope)
    lw.set_num_threads(1)
    results = lw.prelu_grad(dy, x, slope)
    check_prelu("prelu_grad", results, x, slope, dy)
    lw.set_num_threads(3)
    out = (dy if dy.dtype == results[0].dtype else results[0].copy(), np.ones_like(results[1]))
    for ours, expected in zip(lw.prelu_grad(dy, x, slope, out=out), results, strict=True):
        assert_same_bits(ours, expected)


@pytest.mark.slow
def test_special_values_are_those_of_leaky_relu_at_any_strides():
    rng = np.random.default_rng(0)
    dy, x = (random_array(rng, (40, 74), "float32", True)[::-1, ::2].T for _ in range(2))
    slope = np.resize(np.float32([0, -1, 0.25]), (37, 1))
    check_prelu("prelu", [lw.prelu(x, slope)], x, slope)
    check_prelu("prelu_grad", lw.prelu_grad(dy, x, slope), x, slope, dy)


@pytest.mark.parametrize("slope_shape", [(), (64, 1, 1), (64, 56, 56)], ids=str)
def test_the_gradient_has_no_temporary_near_the_size_of_x(slope_shape):
    x, slope = (dense(shape, F32, range(len(shape))) for shape in ((64, 64, 56, 56), slope_shape))
    program = program_for(prepare("prelu_grad", [x, x, slope], {}))
    needed = program.scratch_bytes + max(step.launch.scratch_bytes for step in program.steps)
    assert needed < x.nbytes / 16


@pytest.mark.parametrize(
    ("slope", "error", "message"),
    [
        (np.ones(3), ValueError, r"slope has shape \(3,\), which does not broadcast"),
        (np.ones((1, 3, 4)), ValueError, "slope has shape"),
        (np.ones(4, bool), TypeError, "slope has dtype bool"),
    ],
)
def test_a_bad_slope_is_named(slope, error, message):
    x = np.ones((3, 4))
    for function, arrays in ((lw.prelu, [x]), (lw.prelu_grad, [x, x])):
        with pytest.raises(error, match=message):
            function(*arrays, slope)
