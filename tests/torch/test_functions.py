"""The functions of `lanewise.torch`: derivatives, autocast, memory formats and compiling."""

import inspect
from unittest import mock

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.utils._pytree import tree_map_only

import lanewise as lw
import lanewise.torch as lt
from lanewise.torch import _operators, _routes
from lanewise.torch._activation_operators import Activation
from tests.helpers.gpu_stand_in import stand_in
from tests.helpers.processes import run
from tests.helpers.torch_checks import (
    FUNCTIONS,
    PARAMETERS,
    STEPS,
    STOCK,
    accelerate_everything,
    assert_alike,
    call_of,
    channels_last,
    input_of,
    kernels_run,
    one_thread as one_thread,
    randn,
    stock,
    untraced as untraced,
    value_and_gradient,
)

pytestmark = pytest.mark.usefixtures("one_thread", "untraced")
each_function = pytest.mark.parametrize("name", FUNCTIONS)
POOLS = [name for name in FUNCTIONS if "pool" in name]


def test_a_missing_pytorch_gets_the_install_command():
    code = """
    import sys
    assert "torch" not in sys.modules
    sys.modules["torch"] = None
    try:
        import lanewise.torch
    except ImportError as error:
        print(error)
    """
    assert 'pip install ".[torch]"' in run(code)


@pytest.mark.parametrize("name", [n for n in FUNCTIONS if inspect.isfunction(stock(n))])
def test_the_signatures_are_pytorch_s(name):
    theirs = getattr(torch.nn.functional, f"{name}_with_indices", stock(name))
    listed = [
        [(p.name, p.default, p.kind) for p in inspect.signature(function).parameters.values()]
        for function in (getattr(lt, name), theirs)
    ]
    assert listed[0] == listed[1]


@each_function
def test_derivatives_match_finite_differences(name):
    function, x = call_of(name, lt), input_of(name, torch.float64).requires_grad_()
    options = {"fast_mode": True, "check_batched_grad": True}
    with torch.random.fork_rng(), kernels_run() as runs:
        torch.manual_seed(0)
        assert torch.autograd.gradcheck(function, x, check_forward_ad=True, **options)
        forwards = name != "hardsigmoid"  # Dual tensors get PyTorch's, which has no such rule.
        assert torch.autograd.gradgradcheck(function, x, check_fwd_over_rev=forwards, **options)
    assert len(runs) == 2 or name == "cat"  # The forward and the backward.


def transforms(function, x):
    def total(x):
        return function(x).square().sum()

    def push(function):
        return lambda x: torch.func.jvp(function, (x,), (x.cos(),))[1]

    with torch.no_grad(), forward_ad.dual_level():
        dual = forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos())))
    return (
        *dual,
        push(function)(x),
        push(push(total))(x),
        push(torch.func.grad(total))(x),
        torch.func.vmap(torch.func.grad(total))(torch.stack([x, x.flip(0)])),
    )


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "hardsigmoid"])
def test_transforms_give_pytorch_s_derivatives(name):
    x = input_of(name, torch.float64)
    expected = transforms(call_of(name, STOCK), x)
    assert name in (*STEPS, "sqrt") or all(derivative.any() for derivative in expected)
    assert_alike(transforms(call_of(name, lt), x), expected, strides=False)
    with accelerate_everything():
        assert_alike(transforms(call_of(name, STOCK), x), expected)


@each_function
def test_memory_formats_are_pytorch_s(name):
    x = input_of(name, channels=6)
    for variant in (channels_last(x), channels_last(x)[:, :3], x[:, 1:4], x.mT.contiguous().mT):
        expected = value_and_gradient(call_of(name, STOCK), variant)
        with kernels_run() as runs:
            actual = value_and_gradient(call_of(name, lt), variant)
        assert runs
        assert_alike(actual[0], expected[0], strides=name not in ("split", "max_unpool1d"))
        assert_alike(actual[1], expected[1], strides=False)
        with accelerate_everything():
            accelerated = value_and_gradient(call_of(name, STOCK), variant)
        assert_alike(accelerated[0], expected[0])
        assert_alike(accelerated[1], expected[1], strides="pool" in name)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", [name for name in POOLS if name.endswith("2d")])
def test_16_bit_pools_round_once(name, dtype):
    x = input_of(name, dtype)
    with kernels_run() as runs:
        actual = call_of(name, lt)(x)
    assert runs
    assert_alike(actual, call_of(name, STOCK)(x.float()).to(dtype))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64], ids=str)
def test_integers_pool_as_in_pytorch(dtype):
    x = (input_of("max_pool2d") * 50 + 50).to(dtype)
    assert_alike(*(f.max_pool2d(x, 2, return_indices=True) for f in (lt, STOCK)))
    assert_alike(*(f.avg_pool2d(x.long(), 2) for f in (lt, STOCK)))


@each_function
def test_autocast_gives_pytorch_s_dtypes(name):
    x = input_of(name, torch.bfloat16)
    with torch.autocast("cpu"):
        actual, expected = (call_of(name, functions)(x) for functions in (lt, STOCK))
    assert_alike(actual, expected, rtol=0.02, atol=0.01)


@pytest.mark.parametrize(
    "name", ["relu", "relu6", "hardtanh", "leaky_relu", "threshold", "mish", "silu", "celu", "selu"]
)
def test_in_place(name):
    parameters = (0.25, 0) if name == "threshold" else ()

    def layer(functions):
        return lambda x: getattr(functions, name)(x * 8, *parameters, inplace=True)

    x = input_of(name)
    assert_alike(value_and_gradient(layer(lt), x), value_and_gradient(layer(STOCK), x))
    for view in (lambda y: y, lambda y: y[:, 1]):
        ours, theirs = x * 8, x * 8
        assert getattr(lt, name)(part := view(ours), *parameters, inplace=True) is part
        stock(name)(view(theirs), *parameters, inplace=True)
        assert_alike(ours, theirs)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        getattr(lt, name)(x.clone().requires_grad_(), *parameters, inplace=True)


def test_a_write_in_place_is_noticed_by_a_graph_that_saved_the_tensor():
    x = input_of("relu")
    product = x * torch.ones_like(x, requires_grad=True)
    lt.relu(x, inplace=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_an_inference_tensor_is_written_only_in_inference_mode():
    with torch.inference_mode(), kernels_run() as runs:
        x = lt.relu(input_of("relu"), inplace=True)
    assert runs
    with pytest.raises(RuntimeError, match="outside InferenceMode"):
        lt.relu(x, inplace=True)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    ("dtype", "eps", "x", "expected"),
    [
        (torch.float32, 1e-8, 1.0, 0.0),
        (torch.float32, 0.1, torch.nan, torch.nan),
        (torch.float32, None, -0.0, torch.inf),
        (torch.float64, 0.1, 0.9, 0.0),
        (torch.bfloat16, 1e-6, 1.0, 0.0),
        (torch.bfloat16, 0.2501, 0.25, 0.0),
    ],
    ids=str,
)
def test_logit_s_gradient_at_the_edges_is_the_same_in_a_graph(
    dtype, eps, x, expected, create_graph
):
    x = torch.tensor([x, 0.5], dtype=dtype, requires_grad=True)
    (dx,) = torch.autograd.grad(lt.logit(x, eps).sum(), x, create_graph=create_graph)
    assert_alike(dx[0], torch.tensor(expected, dtype=dtype))


def test_out_and_what_only_pytorch_has_kernels_for():
    x, out = input_of("cos"), torch.empty(0)
    assert lt.cos(x, out=out) is out and torch.equal(out, x.cos())
    assert_alike(lt.cat([x, x.double()]), torch.cat([x, x.double()]))
    assert_alike(lt.sin(x._neg_view()), torch.sin(-x))
    assert_alike(lt.sin(x.to_sparse()).to_dense(), x.sin())
    assert lt.max_pool2d(x.to("meta"), 2).shape == (2, 3, 1, 1)
    quantized = torch.quantize_per_tensor(x, 0.01, 128, torch.quint8)
    assert_alike(*(f.max_pool2d(quantized, 2).int_repr() for f in (lt, STOCK)))


def test_split_gives_contiguous_copies():
    x = input_of("split")
    first, _ = lt.split(x, 2, 1)
    assert first.is_contiguous() and not first.zero_().any() and x.all()


def test_errors_are_pytorch_s():
    x = input_of("max_pool2d")
    y, indices = lt.max_pool2d(x, 2, return_indices=True)
    for index in (-1, 15):
        with pytest.raises(RuntimeError, match=f"invalid max index: {index}"):
            lt.max_unpool2d(y, torch.full_like(indices, index), 2)
    with pytest.raises(ValueError, match="invalid output_size"):
        lt.max_unpool2d(y, indices, 2, output_size=(9, 9))
    with pytest.raises(TypeError, match="kernel_size"):
        lt.max_pool2d(x, 2.5)
    with pytest.raises(TypeError, match="must be Tensor"):
        lt.exp(x.numpy())
    with pytest.raises(RuntimeError, match="sum exactly to 3"):
        lt.split(x, [1, 1], 1)


@pytest.mark.parametrize("box", [np.int64, np.uint8, torch.tensor])
def test_numbers_may_be_numpy_scalars_or_tensors(box):
    if box is torch.tensor and torch.__version__ < "2.13":
        pytest.skip("PyTorch 2.9's own max_pool2d refuses a tensor for its size")
    x, one, two = input_of("max_pool2d"), box(1), box(2)
    calls = [
        lambda f: f.max_pool2d(x, two, (one, two), one),
        lambda f: f.max_pool1d(x[0], two),
        lambda f: f.avg_pool2d(x, [two, two], two, divisor_override=two),
        lambda f: f.adaptive_avg_pool2d(x, (two, two)),
        lambda f: f.max_unpool2d(*f.max_pool2d(x, 2, return_indices=True), [two] * 2, 2, 0, (3, 5)),
        lambda f: f.cat([x, x], one),
        lambda f: f.split(x, [one, two], one),
        lambda f: f.leaky_relu(x, two),
        lambda f: f.leaky_relu(x.clone(), np.float32(0.5), inplace=True),
    ]
    for call in calls:
        with kernels_run() as runs:
            assert_alike(call(lt), call(STOCK), strides=False)
        assert runs


def test_cat_takes_axis_for_dim():
    pieces = [randn(2, 3), randn(2, 3)]
    for keywords in ({}, {"axis": 0}, {"axis": -1}):
        expected = torch.cat(pieces, **keywords)
        with kernels_run() as runs:
            assert_alike(lt.cat(pieces, **keywords), expected)
        assert runs
        assert_alike(lt.cat(pieces, **keywords, out=torch.empty_like(expected)), expected)
    for functions in (torch, lt):
        with pytest.raises(TypeError, match="axis"):
            functions.cat(pieces, 0, axis=1)


def test_a_parameter_that_wants_a_gradient_is_refused():
    with pytest.raises(TypeError, match="negative_slope"):
        lt.leaky_relu(input_of("relu"), torch.tensor(0.5, requires_grad=True))


def test_a_bad_index_on_a_gpu_never_reaches_pytorch():
    y, indices = lt.max_pool2d(input_of("max_pool2d"), 2, return_indices=True)
    with (
        mock.patch.object(torch.Tensor, "is_cpu", False),
        mock.patch.object(_routes.AtenCall, "_run_on_device", _routes.AtenCall._run_on_cpu),
        pytest.raises(IndexError, match="99"),
    ):
        lt.max_unpool2d(y, torch.full_like(indices, 99), 2)


@pytest.mark.parametrize(
    ("capability", "hip", "is_ours"),
    [((8, 0), None, True), ((7, 5), None, False), ((9, 0), "6", False)],
)
def test_a_gpu_that_we_have_no_kernels_for_is_left_to_pytorch(capability, hip, is_ours):
    x, as_on_a_gpu = input_of("exp"), torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    _operators.has_kernels.cache_clear()
    with (
        mock.patch.object(torch.cuda, "get_device_capability", return_value=capability),
        mock.patch.object(torch.version, "hip", hip),
        kernels_run() as runs,
    ):
        y = torch.ops.lanewise.exp.default.redispatch(as_on_a_gpu, x)
    assert bool(runs) == is_ours
    assert_alike(y, x.exp())


def test_the_route_of_gpu_tensors_through_the_main_functions():
    def model(functions):
        return lambda x: functions.cat([functions.mish(functions.max_pool2d(x, 2))] * 2)

    x = channels_last(input_of("max_pool2d"))
    with mock.patch.object(_routes.AtenCall, "_run_on_cpu", _routes.AtenCall._run_on_device):
        actual = value_and_gradient(model(lt), x)
    assert_alike(actual, value_and_gradient(model(STOCK), x))


def test_a_registered_kernel_is_used_until_it_is_removed():
    x = input_of("exp")
    expected = lt.exp(x)
    handle = lw.register_kernel("exp", lambda _, ys, region, **__: ys[0].fill(7), name="sevens")
    try:
        assert lt.exp(x).eq(7).all()
    finally:
        handle.remove()
    assert_alike(lt.exp(x), expected)


def calls_of_operators():
    """One call of each operator, recorded from the public functions' forwards and backwards."""
    seen = {}

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments, keywords=None):
            if operator.namespace == "lanewise":
                seen[operator.__name__.removesuffix(".default")] = arguments
            return operator(*arguments, **(keywords or {}))

    for name in FUNCTIONS:
        x = channels_last(input_of(name, channels=6))
        with Recorder():
            call_of(name, lt)(x)
            value_and_gradient(call_of(name, lt), x)
            if "inplace" in inspect.signature(getattr(lt, name)).parameters:
                getattr(lt, name)(x, *PARAMETERS.get(name, ()), inplace=True)
    return seen


def test_a_parameter_that_cannot_be_passed_on_is_an_error():
    with pytest.raises(TypeError, match="needs `keywords`"):
        Activation("softplus")


def test_opcheck():
    calls = calls_of_operators()
    names = torch._C._dispatch_get_all_op_names()
    assert {f"lanewise::{name}" for name in calls} == {n for n in names if "lanewise::" in n}
    for name, arguments in calls.items():
        is_in_place = name.endswith("_")
        checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
        # No graph holds a call in place, and a gradient is traced by its forward's check.
        if not name.endswith(("_", "_grad", "_backward")):
            checks.append("test_aot_dispatch_dynamic")
        if not is_in_place:
            arguments = tree_map_only(torch.Tensor, as_leaf, arguments)
        operator = getattr(torch.ops.lanewise, name).default
        outcomes = torch.library.opcheck(operator, arguments, test_utils=checks)
        assert outcomes == dict.fromkeys(checks, "SUCCESS"), name


def can_be_captured(name, arguments):
    """Whether the call of ours that the operator makes goes into a graph, on the stand-in."""
    with (
        mock.patch.object(
            _routes.AtenCall, "run", autospec=True, side_effect=_routes.AtenCall.run
        ) as spy,
        torch.no_grad(),
    ):
        getattr(torch.ops.lanewise, name).default(*arguments)
    plan, tensors = spy.call_args.args
    function, keywords, _, reads, _ = plan.translation
    with stand_in(assembles=False) as gpu:
        gpu.driver.thread.streams[0], gpu.driver.capturing = 64, {64}
        arrays = [gpu.put(tensors[number].detach().numpy()) for number in reads]
        try:
            getattr(lw, function)(*[arrays] if function == "concat" else arrays, **keywords)
        except ValueError as error:
            assert "CUDA graph" in str(error)
            return False
    return True


def test_just_the_operators_that_a_cuda_graph_cannot_capture_are_tagged():
    many = {"cat": ([randn(2)] * 500, 0), "split_with_sizes_copy": (randn(1000), [2] * 500, 0)}
    for name, arguments in (calls_of_operators() | many).items():
        is_tagged = torch.Tag.cudagraph_unsafe in getattr(torch.ops.lanewise, name).default.tags
        assert is_tagged != can_be_captured(name, arguments), name


def test_unpooling_keeps_channels_last_only_on_the_cpu():
    y, indices = STOCK.max_pool2d(channels_last(randn(2, 3, 2, 4)), 2, return_indices=True)
    unpool = torch.ops.lanewise.max_unpool2d.default
    on_cpu = unpool(y, indices, (2, 4))
    with (
        mock.patch.object(torch.Tensor, "is_cpu", False),
        mock.patch.object(_routes.AtenCall, "_run_on_device", _routes.AtenCall._run_on_cpu),
        kernels_run() as runs,
    ):
        on_gpu = unpool(y, indices, (2, 4))
    assert runs and not on_cpu.is_contiguous()
    assert_alike(on_gpu, on_cpu.contiguous())
    with FakeTensorMode():
        for device in ("cpu", "cuda"):
            fakes = [
                torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)
                for x in (y, indices)
            ]
            assert unpool(*fakes, (2, 4)).is_contiguous() == (device == "cuda")


def as_leaf(x):
    return x.detach().requires_grad_(x.is_floating_point())


def every_function(functions, signal, image, volume):
    inputs = {"1d": signal, "3d": volume}
    results = []
    for name in FUNCTIONS:
        x = inputs.get(name[-2:], image)
        results.append(call_of(name, functions)(x + 2 if name == "acosh" else x))
    return (*results, functions.relu(image * 2, inplace=True))


def test_every_function_compiles_to_one_graph_that_runs_our_kernels():
    inputs = [input_of(f"max_pool{rank}d").requires_grad_() for rank in (1, 2, 3)]

    def outcome(results):
        return *results, *torch.autograd.grad(sum(y.sum() for y in results), inputs)

    with kernels_run() as eager:
        expected = outcome(every_function(lt, *inputs))
    compiled = torch.compile(every_function, fullgraph=True, backend="aot_eager")
    with kernels_run() as runs:
        assert_alike(outcome(compiled(lt, *inputs)), expected)
    assert runs == eager


def small_network(x):
    y, indices = lt.max_pool2d(lt.mish(x * 2), 2, return_indices=True)
    return lt.avg_pool2d(lt.max_unpool2d(y + 1, indices, 2), 2) * 3


def test_compiled_shapes_may_vary():
    compiled = torch.compile(small_network, fullgraph=True, backend="aot_eager", dynamic=True)
    compiled(randn(2, 3, 8, 10))
    with torch.compiler.set_stance("fail_on_recompile"):
        x = randn(4, 5, 12, 14)
        assert_alike(compiled(x), small_network(x))


def test_a_compiled_jvp_is_not_zero():
    def push(x):
        return torch.func.jvp(small_network, (x,), (x.cos(),))[1]

    x = randn(2, 3, 8, 10)
    expected = push(x)
    assert expected.any()
    assert_alike(torch.compile(push, fullgraph=True, backend="aot_eager")(x), expected)


def test_inductor_accepts_our_strides():
    def network(x):
        return lt.avg_pool2d(lt.mish(lt.max_pool2d(x, 2)), 2)

    x = channels_last(randn(2, 6, 8, 12))
    # Without the option, it compiles a probe of each instruction set.
    compiled = torch.compile(network, fullgraph=True)
    with kernels_run() as runs, torch._inductor.config.patch({"cpp.vec_isa_ok": True}):
        actual = value_and_gradient(compiled, x)
    assert len(runs) == 6
    assert_alike(actual, value_and_gradient(network, x))
