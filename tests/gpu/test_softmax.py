"""The softmaxes, prelu and quantized concat on a GPU."""

import numpy as np
import pytest

import lanewise as lw
from lanewise._ops.prelu import kernels as prelu_kernels
from tests.helpers.checks import assert_same_bits, random_array
from tests.helpers.gpus import call
from tests.helpers.reference_softmax import check_prelu
from tests.helpers.softmax_cases import check, inputs_for


@pytest.mark.parametrize(
    ("name", "shape", "axis", "dtype"),
    [
        ("softmax", (300, 3), 1, "float16"),
        ("softmax", (19, 301), 1, "float32"),
        ("softmax", (2, 40_001), 1, "float32"),
        ("log_softmax", (2, 21, 150), 1, "float64"),
        ("log_softmax", (1100, 40), 0, "float32"),
        ("softmax_grad", (3, 70, 37), 1, "bfloat16"),
        ("log_softmax_grad", (1, 32_768 + 16_384), 1, "float32"),
    ],
    ids=str,
)
def test_a_softmax_is_accurate_in_place(gpu, name, shape, axis, dtype):
    inputs = inputs_for(name, shape, axis, dtype)
    held = [gpu.put(x) for x in inputs]
    assert getattr(lw, name)(*held, axis, out=held[0]) is held[0]
    check(name, inputs, axis, gpu.get(held[0]))


def test_a_softmax_takes_any_strides(gpu):
    x = random_array(np.random.default_rng(0), (4, 6, 72), "int16")[::-1, 1::2, ::-3] // 999
    check("softmax", [x], 2, call(gpu, lw.softmax, x))


@pytest.mark.parametrize("slope_shape", [(5, 1), (5, 300)], ids=str)
def test_prelu_and_its_gradient_in_tiles(gpu, slope_shape, monkeypatch):
    monkeypatch.setitem(prelu_kernels._TILE_ELEMENTS, "cuda", 2000)
    rng = np.random.default_rng(0)
    dy, x = rng.standard_normal((2, 4, 5, 300), np.float32)
    slope = rng.standard_normal(slope_shape, np.float32)
    check_prelu("prelu", [call(gpu, lw.prelu, x, slope)], x, slope)
    check_prelu("prelu_grad", call(gpu, lw.prelu_grad, dy, x, slope), x, slope, dy)


@pytest.mark.parametrize(
    "quant", [None, [(0.5, 3), (0.3, 9), (0.5, 3)]], ids=["plain", "quantized"]
)
def test_concat_leaves_pieces_that_lie_in_their_places(gpu, quant):
    rng = np.random.default_rng(0)
    joined, last = (random_array(rng, (9, width), "uint8") for width in (40, 7))
    expected = lw.concat([joined[:, :20], joined[:, 20:33], last], 1, quant=quant)
    out = gpu.put(joined)
    pieces = [out[:, :20], out[:, 20:33], gpu.put(last)]
    specs = [lw.TensorSpec(x.shape, "uint8", x.strides, "cuda") for x in pieces]
    lw.plan("concat", specs, axis=1, quant=quant).run(pieces, out=out)
    assert_same_bits(gpu.get(out), expected)
