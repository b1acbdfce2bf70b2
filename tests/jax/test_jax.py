"""`lanewise.jax` gives the main functions' results under every transformation."""

import inspect
import operator
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lanewise as lw
import lanewise.jax as lj
from lanewise._dispatch.binding import program_for
from lanewise._dispatch.operators import OPERATORS
from lanewise._ops.elementwise.definition import definitions
from lanewise._runtime.threads import pool
from lanewise.jax import _primitive
from lanewise.jax._calls import StaticCall, described
from tests.helpers.processes import run

SHAPE = (2, 3, 7, 6)
NCHW = {"layout": "NCHW"}
KEEP = {"padding": [(0, 1), (0, 2)], "ceil_mode": "keep"}  # An empty window along both axes.


def sample(shape=SHAPE, dtype="float64", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def holed(m, x):
    return x + np.where(sample(seed=5) > 0.3, np.nan, 0)


def indices_of(m, x, **options):
    return m.max_pool(x, 3, 1, **NCHW, return_indices=True, **options)


def moved_indices(m, x, **options):
    """Values that differ even where their indices are equal."""
    return m.avg_pool(x, 3, 1, **NCHW), indices_of(m, x, **options)[1]


# Each takes the module, `lanewise` or `lanewise.jax`, and an array of SHAPE.
CALLS = {
    "max_pool": lambda m, x: m.max_pool(x, 3, 1, **NCHW),
    "min_pool": lambda m, x: m.min_pool(x, 2, axes=(2, 1)),
    "keep": lambda m, x: m.max_pool(x, 2, (4, 3), **NCHW, **KEEP).clip(-9, 9),
    "max_omit": lambda m, x: m.max_pool(holed(m, x), (7, 3), **NCHW, nan_policy="omit"),
    "adaptive_max_pool": lambda m, x: m.adaptive_max_pool(x, (3, None), **NCHW),
    "global_max_pool": lambda m, x: m.global_max_pool(x, **NCHW, keepdims=False),
    "avg_pool": lambda m, x: m.avg_pool(x, (3, 2), (2, 1), axes=(3, 2), padding=1, divisor="size"),
    "avg_keep": lambda m, x: m.avg_pool(x, 2, (4, 3), **NCHW, **KEEP),
    "avg_omit": lambda m, x: m.avg_pool(holed(m, x), (7, 3), **NCHW, nan_policy="omit"),
    "sum_pool": lambda m, x: m.sum_pool(x, 2, 1, axes=-1, dilation=2, padding="same"),
    "sum_omit": lambda m, x: m.sum_pool(holed(m, x), (7, 3), **NCHW, nan_policy="omit"),
    "adaptive_avg_pool": lambda m, x: m.adaptive_avg_pool(x, (4, 3), axes=(3, 2)),
    "global_avg_pool": lambda m, x: m.global_avg_pool(x, **NCHW, keepdims=False),
    **{
        f"lp_pool_{p}": lambda m, x, p=p: m.lp_pool(x, (3, 2), 2, p=p, axes=(3, 1), padding=1)
        for p in (1, 2, 3.5, np.inf)
    },
    "max_unpool": lambda m, x: m.max_unpool(*moved_indices(m, x), SHAPE, **NCHW, fill=2),
    "tensor_space": lambda m, x: m.max_unpool(
        *indices_of(m, x, index_space="tensor"), SHAPE, **NCHW, index_space="tensor"
    ),
    "max_pool_grad": lambda m, x: m.max_pool_grad(*moved_indices(m, x), SHAPE, **NCHW),
    "max_unpool_grad": lambda m, x: m.max_unpool_grad(x * x, indices_of(m, x)[1], **NCHW),
    "avg_pool_grad": lambda m, x: m.avg_pool_grad(x, (2, 3, 9, 8), 3, 1, **NCHW),
    "adaptive_avg_pool_grad": lambda m, x: m.adaptive_avg_pool_grad(x, (2, 3, 9, 8), **NCHW),
    "concat": lambda m, x: m.concat([x, np.ones((2, 3, 1, 6)), x * x], -2),
    "split": lambda m, x: m.split(x, [2, 0, -1], axis=2)[2],
    "softmax": lambda m, x: m.softmax(x, 1),
    "log_softmax": lambda m, x: m.log_softmax(x),
    "softmax_grad": lambda m, x: m.softmax_grad(x * x, x, 1),
    "log_softmax_grad": lambda m, x: m.log_softmax_grad(x * x, x),
    "prelu": lambda m, x: m.prelu(x, x[0, :, :1]),
    "prelu_grad": lambda m, x: operator.mul(*m.prelu_grad(x * x, x, x[0, 0])),
    "mish_grad": lambda m, x: m.mish_grad(x * x, x, threshold=0.5),
}
DOMAINS = {"acosh": (1.2, 3), "logit": (0.05, 0.95)}
DOMAINS |= dict.fromkeys(["log", "log2", "log10", "sqrt", "rsqrt", "reciprocal", "pow"], (0.3, 3))
STEPS = ("sign", "floor", "ceil", "round")
PARAMETERS = {
    "brelu": (-0.3, 0.4),
    "leaky_relu": (0.2,),
    "thresholded_relu": (0.1,),
    "logit": (0.2,),
    "clip": (-0.3, None),
    "gelu": ("tanh",),
    "pow": (1.7,),
    "softplus": (3, 2),
    **dict.fromkeys(["swish", "elu", "celu"], (0.7,)),
}


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


def assert_same(results, expected):
    for result, wanted in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        assert isinstance(result, jax.Array)
        np.testing.assert_array_equal(np.asarray(result), wanted, strict=True)


def check_derivatives(function, x):
    """Two orders in both modes, against differences of the main functions and of the gradient."""
    step, direction = 1e-6, sample(x.shape, seed=1)
    weights = sample(function(lw, x).shape, seed=2)

    def loss(m, x):
        y = function(m, x)
        return (y * y * weights).sum()

    gradient = jax.grad(lambda x: loss(lj, x))

    @jax.jit
    def everything(x):
        y, tangent = jax.jvp(lambda x: function(lj, x), [x], [direction])
        first, forwards = jax.jvp(gradient, [x], [direction])
        return y, tangent, first, forwards, jax.grad(lambda x: (gradient(x) * direction).sum())(x)

    def difference(f):
        return (np.asarray(f(x + step * direction)) - f(x - step * direction)) / (2 * step)

    y, tangent, first, forwards, backwards = map(np.asarray, everything(x))
    close = {"rtol": 1e-5, "atol": 1e-6, "equal_nan": False}
    np.testing.assert_array_equal(y, function(lw, x), strict=True)
    np.testing.assert_allclose(tangent, difference(lambda x: function(lw, x)), **close)
    np.testing.assert_allclose(
        (first * direction).sum(), difference(lambda x: loss(lw, x)), **close
    )
    second = difference(lambda x: np.asarray(everything(x)[2]))
    assert second.any()
    np.testing.assert_allclose(forwards, second, **close)
    np.testing.assert_allclose(backwards, second, **close)


def test_it_has_every_function_with_the_same_arguments_but_out():
    names = {*OPERATORS, "unpool_shape"}
    assert set(lj.__all__) == names - {"abs", "pow", "round"}  # `import *` hides no built-in.
    for name in names:
        ours, main = (inspect.signature(getattr(m, name)).parameters for m in (lj, lw))
        assert list(ours.values()) == [value for key, value in main.items() if key != "out"]


@pytest.mark.parametrize("name", CALLS)
def test_values_and_derivatives(name, x64):
    check_derivatives(CALLS[name], sample())


@pytest.mark.parametrize("name", [name for name in definitions() if name not in STEPS])
def test_an_activation_s_values_and_derivatives(name, x64):
    x = np.linspace(*DOMAINS.get(name, (-0.9, 0.93)), 14)
    check_derivatives(lambda m, x: getattr(m, name)(x, *PARAMETERS.get(name, ())), x)


@pytest.mark.parametrize("name", [name for name in CALLS if name[:7] != "lp_pool" or "2" in name])
def test_vmap_equals_a_loop(name, x64):
    examples = sample((2, *SHAPE))
    mapped = jax.jit(jax.vmap(lambda x: CALLS[name](lj, x), in_axes=2))(np.moveaxis(examples, 0, 2))
    np.testing.assert_allclose(mapped, [CALLS[name](lw, x) for x in examples], 1e-13, 1e-14)


def test_nested_vmap_is_one_launch_and_takes_unmapped_arrays():
    y, indices = sample((2, 3, 4), "float32"), np.array([6, 0, 3, 0], np.int32)
    mapped = jax.vmap(jax.vmap(lambda y: lj.max_unpool(y, indices, (8,))))
    assert_same(mapped(y), lw.max_unpool(y, np.broadcast_to(indices, y.shape), (2, 3, 8), axes=2))
    code = jax.jit(mapped).lower(y).as_text()
    assert code.count("custom_call") == 1 and "while" not in code


def test_jacobians_agree_in_both_modes():
    def function(x):
        return lj.avg_pool(lj.max_pool(x, 2, 1), 2)

    x, expected = jnp.array([3.0, 1, 2, 5, 4]), [[0.5, 0, 0.5, 0, 0], [0, 0, 0, 1, 0]]
    for jacobian in (jax.jacfwd, jax.jacrev):
        assert jax.jit(jacobian(function))(x).tolist() == expected


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_gradients_without_x64_are_those_of_the_kernels(dtype):
    x = sample(dtype=jnp.dtype(dtype))
    y, indices = indices_of(lw, x, index_dtype="int32")
    results, pull = jax.vjp(jax.jit(lambda x: indices_of(lj, x)), x)
    assert_same(results, (y, indices))
    no_cotangent = np.zeros(y.shape, jax.dtypes.float0)
    assert_same(pull((y, no_cotangent)), lw.max_pool_grad(y, indices, SHAPE, **NCHW))


def test_reverse_mode_runs_the_kernels_of_softmax_and_prelu():
    x, dy, slope = (sample(shape, "float32", n) for n, shape in enumerate((SHAPE, SHAPE, (6,))))
    for name in ("softmax", "log_softmax"):
        y, backward = jax.vjp(getattr(lj, name), x)
        assert_same(backward(dy), getattr(lw, f"{name}_grad")(dy, np.asarray(y)))
    assert_same(jax.vjp(lj.prelu, x, slope)[1](dy), lw.prelu_grad(dy, x, slope))
    assert_same(jax.vjp(lambda s: lj.prelu(x, s), slope)[1](dy), lw.prelu_grad(dy, x, slope)[1])
    per_example = jax.vmap(jax.grad(lambda s, x: lj.prelu(x, s).sum()), (None, 0))(slope, x)
    np.testing.assert_allclose(per_example, np.minimum(x, 0).sum((1, 2)), 1e-6)


@pytest.mark.parametrize("name", ["softmax_grad", "log_softmax_grad", "prelu_grad"])
def test_the_gradients_of_softmax_and_prelu_have_transposes(name, x64):
    known = [sample(seed=1), sample((6,))] if name == "prelu_grad" else [sample(seed=1)]
    dy = sample()

    def linear(dy):
        return getattr(lj, name)(dy, *known)

    weights, backward = jax.vjp(linear, dy)
    np.testing.assert_allclose(jax.linear_transpose(linear, dy)(weights), backward(weights), 1e-9)


def test_a_wider_sum_s_gradient_has_the_input_s_dtype():
    gradient = jax.grad(lambda x: lj.avg_pool(x, 2, dtype=jnp.float32).sum())
    assert_same(jax.jit(gradient)(jnp.ones(4, jnp.bfloat16)), np.full(4, 0.5, jnp.bfloat16))


@pytest.mark.parametrize(("p", "scale"), [(2, 1e-25), (2, 1e25), (9, 1e-25), (9, 1e25)])
def test_a_norm_s_gradient_survives_powers_that_floats_cannot_hold(p, scale):
    x = np.array([3, -4, 0, 0], np.float32)
    gradient = jax.jit(jax.grad(lambda x: lj.lp_pool(x, 2, p=p).sum()))(x * scale)
    expected = np.sign(x) * (abs(x) / np.linalg.norm(x, p)) ** (p - 1)
    np.testing.assert_allclose(gradient, expected, rtol=1e-5)


def test_python_numbers_can_be_differentiated():
    third = jax.grad(jax.grad(jax.grad(lj.mish)))
    expected = jax.grad(jax.grad(jax.grad(jax.nn.mish)))
    assert float(third(0.3)) == pytest.approx(float(jax.jit(expected)(0.3)), rel=1e-5)
    assert jax.jvp(lj.relu, [2.0], [3.0]) == (2, 3)
    assert jax.vjp(lj.relu, 2.0)[1](3.0) == (3,)
    assert jax.linear_transpose(lambda dy: lj.relu_grad(dy, 2.0), 1.0)(3.0) == (3,)
    assert jax.vmap(jax.grad(lj.relu_grad), (0, None))(jnp.ones(2), 2.0).tolist() == [1, 1]


@pytest.mark.parametrize("name", ["atan", "asinh", "softsign", "tanh", "mish", "logit"])
def test_a_second_derivative_has_its_limit_at_the_far_ends(name):
    def function(x):
        return getattr(lj, name)(x, *PARAMETERS.get(name, ()))

    x = np.float32([np.inf, -np.inf, 3e38, -3e38])
    assert jax.jit(jax.vmap(jax.grad(jax.grad(function))))(x).tolist() == [0] * 4


def test_derivatives_work_under_strict_promotion():
    def loss(x):
        return lj.avg_pool(lj.exp(x), 2, nan_policy="omit", dtype="float32").sum()

    with jax.numpy_dtype_promotion("strict"):
        hessian = jax.jit(jax.hessian(loss))(jnp.zeros(2, jnp.bfloat16))
    assert hessian.tolist() == [[0.5, 0], [0, 0.5]]


def test_a_mode_can_be_mapped_but_not_differentiated():
    labels = np.array([[1, 2, 2], [4, 3, 4]], np.float32)
    assert jax.vmap(lambda x: lj.mode_pool(x, 3))(labels).tolist() == [[2], [4]]
    with pytest.raises(TypeError, match=r"mode_pool has no derivative.*stop_gradient"):
        jax.grad(lambda x: lj.mode_pool(x, 2).sum())(labels)


def test_what_is_not_linear_has_no_transpose():
    for function in (lj.tanh, lambda x: lj.max_pool(x, 1), lambda x: lj.exp_grad(jnp.ones(2), x)):
        with pytest.raises(TypeError, match="not linear"):
            jax.linear_transpose(function, jnp.ones(2))(jnp.ones(2))


def test_nan_takes_the_exact_kernel_and_subnormals_are_kept():
    x = np.array([np.nan, 1, 2, np.nan, 1e-45, 0, 4, 3], np.float32)
    assert_same(lj.max_pool(x, 2), np.array([np.nan, np.nan, 1e-45, 4], np.float32))


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        ("float32", lambda m, x: indices_of(m, x, index_space="tensor_colmajor")),
        ("int8", lambda m, x: m.min_pool(x, 2, (4, 3), **NCHW, **KEEP, return_indices=True)),
        ("bool", lambda m, x: m.max_pool(x, 1, 9, axes=1, ceil_mode="keep")),
        ("int8", lambda m, x: m.tanh(x, quant=(0.1, 3), out_quant=(1 / 128, 0))),
        ("int8", lambda m, x: m.sum_pool(x, np.int64(2), axes=range(2, 4))),
        ("int8", lambda m, x: m.convert_indices(abs(x), SHAPE, **NCHW, target="sample")),
        ("complex64", lambda m, x: m.split(x, like=[x[:, :1], x[:, 1:]], axis=1)),
        ("float32", lambda m, x: m.max_pool(x[:0], 2, **NCHW)),
        ("float32", lambda m, x: m.relu(x[0, 0, 0, 0])),
    ],
)
def test_traced_and_plain_calls_agree(dtype, function):
    x = jnp.asarray((sample() * 3).astype(dtype))
    assert_same(jax.jit(lambda x: function(lj, x))(x), jax.tree.map(np.asarray, function(lw, x)))


def test_results_default_to_64_bits_with_x64(x64):
    x = np.array([1, 2], np.int8)
    assert lj.sum_pool(x, 2).dtype == lj.max_pool(x, 2, return_indices=True)[1].dtype == np.int64


@pytest.mark.parametrize("index", [4, -1])
def test_a_bad_index_raises_when_the_call_executes(index):
    y, indices = jnp.ones(2), jnp.array([1, index])
    with pytest.raises(IndexError, match=f"holds {index}, outside 0 to 3"):
        lj.max_unpool(y, indices, (4,))
    compiled = jax.jit(lambda y, i: lj.max_unpool(y, i, (4,))).lower(y, indices).compile()
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"outside its own plane.*skip"):
        compiled(y, indices).block_until_ready()
    assert compiled(y, jnp.array([1, 2])).tolist() == [0, 1, 1, 0]
    skipping = jax.grad(lambda y: lj.max_unpool(y, indices, (4,), invalid="skip").sum())
    assert jax.jit(skipping)(y).tolist() == [1, 0]


def test_a_large_scatter_takes_any_indices():
    """It starts with kernels that guess the windows, and has the general one to fall back on."""
    shape = (2, 128, 128)
    y, indices = lw.max_pool(sample(shape, "float32"), 2, axes=(1, 2), return_indices=True)
    indices = indices.astype(np.int32)
    unpool = jax.jit(lambda y, indices: lj.max_unpool(y, indices, shape, axes=(1, 2)))
    for given in (indices, indices[:, ::-1].copy()):
        assert_same(unpool(y, given), lw.max_unpool(y, given, shape, axes=(1, 2)))
    # Once a function has run, JAX's quick path reports a failure as a ValueError.
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="outside its own plane"):
        unpool(y, indices + 200).block_until_ready()
    call = StaticCall.of("max_unpool", {"shape": shape, "axes": (1, 2)}, has_64_bits=False)
    (step,) = program_for(call.operation(y, indices)).steps
    assert step.retries and step.fault


def test_a_sparse_gradient_is_added_again_if_its_values_meet():
    dy = np.array([1, 2**-24, 2**-24], np.float32)
    gradient = jax.jit(lambda indices: lj.max_pool_grad(dy, indices, (40,)))
    for places, cells in [([7, 39, 0], dy), ([7, 7, 7], 1 + 2**-23)]:
        expected = np.zeros(40, np.float32)
        expected[places] = cells
        assert_same(gradient(np.array(places, np.int32)), expected)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="outside its own plane"):
        gradient(np.array([7, 7, 40], np.int32)).block_until_ready()


def test_an_index_is_not_narrowed_into_range():
    for indices in ([1, 2**32 + 2], np.array([1, 2**32 + 2], np.uint64)):
        with pytest.raises(ValueError, match=r"indices holds 4294967298.*jax_enable_x64"):
            lj.max_unpool(jnp.ones(2), indices, (4,))
    assert lj.max_unpool(jnp.ones(2), [1, 2], (4,)).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: lj.max_pool(x, 9), ValueError, "size=9"),
        (lambda x: lj.max_pool(x, 2.0), TypeError, "size=2.0"),
        (lambda x: lj.max_pool(x, object()), TypeError, "size=<object"),
        (lambda x: lj.max_pool(x), TypeError, "max_pool: missing .* 'size'"),
        (lambda x: lj.leaky_relu(x, x[0]), TypeError, "alpha is being traced.*static_argnames"),
        (lambda x: lj.relu(x, out=x), TypeError, "out cannot be used"),
        (lambda x: lj.relu(x.astype(jnp.float8_e5m2)), TypeError, "x has dtype float8_e5m2"),
        (lambda x: lj.relu(np.ma.ones(2)), TypeError, "masked"),
        (lambda x: lj.sum_pool(x, 2, dtype="float64"), TypeError, "jax_enable_x64"),
        (lambda x: lj.concat([]), ValueError, "arrays is empty"),
    ],
)
def test_bad_arguments_are_refused_when_traced(function, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(function, np.ones(4, np.float32))


def test_a_compiled_call_runs_no_python():
    def python_calls(function):
        x, frames = jnp.ones(4), []
        function(x).block_until_ready()
        sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
        try:
            function(x).block_until_ready()
        finally:
            sys.setprofile(None)
        return len(frames)

    # A call this small runs on the calling thread, where the profiler does see a callback.
    def with_callback(x):
        return jax.pure_callback(np.asarray, x, lj.max_pool(x, 1))

    assert python_calls(jax.jit(with_callback))
    assert not python_calls(jax.jit(jax.grad(lambda x: lj.max_pool(x, 2).sum())))


def test_threads_share_the_pool():
    lw.set_num_threads(3)
    inputs = [sample((8, 3, 128, 128), "float32", seed) for seed in range(4)]
    inputs[0][-1, -1, -1, -1] = np.nan
    function = jax.jit(lambda x: indices_of(lj, x))

    def compare(x):
        for _ in range(5):
            assert_same(function(x), indices_of(lw, x, index_dtype="int32"))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(compare, inputs))


def test_a_compiled_call_follows_the_thread_count():
    x = jnp.asarray(sample((8, 3, 128, 127), "float32"))
    function = jax.jit(lambda x: indices_of(lj, x))
    for count in (2, 3, 1):
        lw.set_num_threads(count)
        pool.shared.unclaimed = 0
        jax.block_until_ready(function(x))
        # A job on the pool leaves its thread count in the word that its chunks were claimed from.
        assert (pool.shared.unclaimed >> 32 or 1) == count


def test_kernels_that_are_registered_from_python_are_passed_over():
    registration = lw.register_kernel("relu", lambda *_, **__: None, name="idle")
    try:
        assert lj.relu(jnp.array([-1.0, 2, 3])).tolist() == [0, 2, 3]
    finally:
        registration.remove()


def test_other_platforms_go_through_the_host():
    x = np.array([1, 5, 3, 2], np.float32)
    traced = jax.jit(lambda x: lj.max_pool(x, 2)).trace(x)
    assert "callback" not in traced.lower().as_text()
    # JAX cannot lower a callback for a platform that is absent, so the rule is run on the CPU.
    call = StaticCall.of("max_pool", {"size": 2, "return_indices": True}, has_64_bits=False)
    with pytest.warns(UserWarning, match="copies its arrays to the host"):
        results = jax.jit(lambda x: _primitive.through_host(x, call=call))(x)
    assert_same(results, lw.max_pool(x, 2, return_indices=True, index_dtype="int32"))


def test_a_stored_call_is_refused_if_it_no_longer_means_the_same():
    call = StaticCall.of("max_pool", {"size": 2}, has_64_bits=False)
    description = call.description(np.ones(8, np.float32))
    assert described(description).shape == (4,)
    with pytest.raises(ValueError, match="no longer gives"):
        described(description.replace("[4]", "[3]"))
    attribute = "0" * 16 + description.replace("[1,", "[99,", 1)
    stored = jax.ffi.ffi_call(_primitive.TARGET, jax.ShapeDtypeStruct((4,), np.float32))
    with pytest.raises(jax.errors.JaxRuntimeError, match="format 99; upgrade lanewise"):
        stored(jnp.ones(8), call=attribute).block_until_ready()


PRELUDE = """
import pathlib, pickle
import jax, jax.numpy as jnp, numpy as np
from jax.experimental import serialize_executable
import lanewise.jax as lj
x = np.array([1, 5, 3, 2], np.float32)
pool, stored = jax.jit(lambda x: lj.max_pool(x, 2)), pathlib.Path("executable")
"""


def test_executables_run_in_another_process(tmp_path):
    options = {
        "prelude": PRELUDE,
        "cwd": tmp_path,
        "JAX_COMPILATION_CACHE_DIR": tmp_path / "cache",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    write = """
        pool(x)
        compiled = jax.jit(lambda x: lj.max_pool(x, 2, 1)).lower(x).compile()
        stored.write_bytes(pickle.dumps(serialize_executable.serialize(compiled)))
    """
    read = """
        loaded = serialize_executable.deserialize_and_load(*pickle.loads(stored.read_bytes()))
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        print(loaded(x), pool(x), "/jax/compilation_cache/cache_hits" in events)
    """
    run(write, **options)
    assert run(read, **options) == "[5. 5. 3.] [5. 3.] True"


def test_sharded_arrays():
    code = """
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        x = np.array([[1, 5, 3, 2], [9, 0, 1, 4]], np.float32)
        def pool(x):
            return lj.max_pool(lj.concat([jnp.full((len(x), 2), 7.0), x], 1), 2, axes=1)
        def check(function, x):
            y, pull = jax.vjp(jax.jit(function), x)
            assert y.tolist() == [[7, 5, 3], [7, 9, 4]]
            assert pull(y)[0].tolist() == [[0, 5, 3, 0], [9, 0, 0, 4]]
        for kind in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((2,), ("batch",), (kind,))
            with jax.set_mesh(mesh):
                sharded = jax.device_put(x, NamedSharding(mesh, P("batch")))
                check(pool, sharded)
                check(jax.shard_map(pool, in_specs=P("batch"), out_specs=P("batch")), sharded)
    """
    run(code, prelude=PRELUDE, JAX_NUM_CPU_DEVICES=2)


def test_explicit_sharding_is_kept():
    code = """
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        mesh = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Explicit,) * 2)
        values = np.arange(-12, 12, dtype=np.float32).reshape(4, 6)
        x = jax.device_put(values, NamedSharding(mesh, P("a", "b")))
        def looped(x):
            return jax.lax.scan(lambda carry, _: (lj.relu(carry), None), x, length=2)[0]
        assert lj.relu(x).sharding == x.sharding
        with jax.set_mesh(mesh):
            assert np.array_equal(looped(x), np.maximum(values, 0))
            assert np.array_equal(jax.grad(lambda x: looped(x).sum())(x), values > 0)
            for function, spec in [
                (looped, ("a", "b")),
                (jax.vmap(lj.softmax), ("a", "b")),
                (lambda x: lj.max_pool(x, 2, return_indices=True)[1], ("a", None)),
                (lambda x: lj.global_avg_pool(x, axes=0, keepdims=False), ("b",)),
                (lambda x: lj.concat([values, x], 0), ("a", "b")),
            ]:
                assert tuple(jax.eval_shape(function, x).sharding.spec) == spec
    """
    run(code, prelude=PRELUDE, JAX_NUM_CPU_DEVICES=4)


def test_derivatives_and_vmap_of_a_sharded_batch():
    code = """
        from jax.sharding import AxisType, PartitionSpec as P
        values = np.sin(np.arange(64, dtype=np.float32)).reshape(4, 4, 4)
        window = dict(size=3, stride=1, padding="same", axes=(-2, -1))
        functions = [lj.relu, lj.softmax, lj.log_softmax, lambda x: lj.prelu(x, np.float32([2]))]
        functions += [
            lambda x, pool=pool, mode=mode: pool(x, **window, padding_mode=mode)
            for pool, mode in zip(
                (lj.max_pool, lj.std_pool, lj.median_pool, lj.avg_pool, lj.std_pool),
                ("edge", "reflect", "wrap", "symmetric", None),
            )
        ]
        for function in functions + list(map(jax.vmap, functions)):
            gradient = jax.jit(jax.grad(lambda x: (function(x) * x).sum()))
            expected = gradient(values)
            with jax.set_mesh(jax.make_mesh((2,), ("d",), (AxisType.Explicit,))):
                x = jax.device_put(values, P("d"))
                assert jax.typeof(function(x)) == jax.typeof(gradient(x)) == jax.typeof(x)
                np.testing.assert_allclose(gradient(x), expected, atol=1e-5)
    """
    run(code, prelude=PRELUDE, JAX_NUM_CPU_DEVICES=2)


@pytest.mark.parametrize("length", [3, 1 << 20], ids=["alone", "with workers"])
def test_a_jitted_call_may_be_the_process_s_first(length):
    code = f"""
    import jax, lanewise.jax as lj
    print(int(jax.jit(lj.relu)(np.ones({length}, np.float32)).sum()))
    """
    assert run(code, LANEWISE_NUM_THREADS=2, JAX_PLATFORMS="cpu") == str(length)
