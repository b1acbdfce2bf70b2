"""The GPU's activations have the CPU's bits, whose accuracy is tested on its own."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from lanewise._runtime.host import current_target
from tests.helpers.activation_formulas import REFERENCES
from tests.helpers.activation_reference import arguments, drawn, inputs
from tests.helpers.checks import FLOATS, assert_same_bits, random_array
from tests.helpers.gpus import DEPTH, call

FUNCTIONS = [*REFERENCES, *(f"{name}_grad" for name in REFERENCES)]
# Many in float32; and in the other types one for each core of the maths, and each way to narrow.
OTHERS = {
    "float32": ["tanh", "gelu", "pow", "log", *drawn(FUNCTIONS, 40)],
    "float16": ["tanh", "leaky_relu_grad"],
    "bfloat16": ["mish", "brelu"],
    "float64": ["sin", "asin", "logit", "mish_grad", "erf"],
}
CASES = [
    pytest.param(name, dtype, id=f"{name}-{dtype}")
    for name, dtype in itertools.product(FUNCTIONS, FLOATS)
    if DEPTH > 1 or name in OTHERS[dtype.name]
]


@np.errstate(all="ignore")
def check(gpu, name, *arrays, **keywords):
    if not current_target().has_fma:
        pytest.skip("only a CPU with FMA has these bits")
    function = getattr(lw, name)
    pair = call(gpu, function, *arrays, **keywords), function(*arrays, **keywords)
    assert_same_bits(*(np.where(y != y, np.array(np.nan).astype(y.dtype), y) for y in pair))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_the_bits_are_the_cpus(gpu, name, dtype):
    x = inputs(name.removesuffix("_grad"), dtype)
    x = np.resize(x, x.size + -x.size % 8)
    dy = random_array(np.random.default_rng(0), x.shape, dtype, special=True)
    check(gpu, name, *[dy] * name.endswith("_grad"), x, **arguments(name))


@pytest.mark.parametrize(
    ("name", "dtype", "keywords"),
    [
        ("brelu", "int8", {"t_min": -3, "t_max": 1000}),
        ("relu", "int64", {}),
        ("softsign", "uint16", {}),
        ("logit", "float32", {"eps": 0.1}),
        ("tanh", "int8", {"quant": (0.05, -3), "out_quant": (0.01, 7)}),
    ],
)
def test_parameters_integers_and_tables(gpu, name, dtype, keywords):
    check(gpu, name, random_array(np.random.default_rng(0), 4099, dtype), **keywords)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[1, 2, 3, ...],
        lambda a: a[:0],
        lambda a: a[1:, :, :7].transpose(2, 0, 1),
        lambda a: a[::-1, 1::2, ::-3],
        lambda a: np.broadcast_to(a[0], (3, 6, 72)),
        lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1),
    ],
    ids=["0-d", "empty", "cropped", "reversed", "broadcast", "unaligned"],
)
def test_any_strides(gpu, view):
    check(gpu, "leaky_relu", view(random_array(np.random.default_rng(0), (4, 6, 72), "float32")))


def test_every_tail_in_place(gpu):
    for length in (1, 2, 3, 5, 1023, 1025, 2047, 2049):
        x = random_array(np.random.default_rng(length), length, "float32")
        held = gpu.put(x)
        assert lw.leaky_relu(held, out=held) is held
        assert_same_bits(gpu.get(held), lw.leaky_relu(x))
