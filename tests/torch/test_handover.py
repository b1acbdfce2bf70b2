"""Each function of `lanewise.torch` works wherever PyTorch's own does."""

import inspect
import io
import pickle

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

import lanewise.torch as lt
from tests.helpers.torch_checks import (
    FUNCTIONS,
    STOCK,
    assert_alike,
    call_of,
    input_of,
    kernels_run,
    one_thread as one_thread,
    untraced as untraced,
)

pytestmark = [
    pytest.mark.usefixtures("one_thread", "untraced"),
    pytest.mark.filterwarnings("ignore"),  # Most of these tools are deprecated or prototypes.
]


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def traced(function, x):
    """Saved and loaded, and run on a larger batch."""
    torch.jit.save(torch.jit.trace(function, x, check_trace=False), saved := io.BytesIO())
    loaded = torch.jit.load(io.BytesIO(saved.getvalue()))
    assert "lanewise::" not in str(loaded.graph)
    return loaded(torch.cat([x, x.flip(0)]))


def by_fx(function, x):
    return torch.fx.symbolic_trace(Calling(function))(x)


def masked(function, x):
    y = function(torch.masked.masked_tensor(x, x > x.median()))
    return y.to_tensor(0), y.get_mask()


def paired(function, x):
    y = function(TwoTensor(x, x.flip(0)))
    return y.a, y.b


def nested(function, x):
    return function(torch.nested.nested_tensor([x[0], x[1, :2]])).unbind()


def jagged(function, x):
    return function(torch.nested.nested_tensor([x[0], x[1, :2]], layout=torch.jagged)).unbind()


@pytest.mark.parametrize("use", [traced, by_fx, masked, paired, nested, jagged])
def test_tracers_and_subclasses_get_pytorch_s_results(use):
    working = 0
    for name in FUNCTIONS:
        x = input_of(name)
        try:
            expected = use(call_of(name, STOCK), x)
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError) as error:
            with pytest.raises(type(error)):
                use(call_of(name, lt), x)
        else:
            assert_alike(use(call_of(name, lt), x), expected, strides=False)
            working += 1
    assert working >= (len(FUNCTIONS) - 5 if use in (traced, by_fx, paired) else 5)


def test_a_traced_window_follows_the_input_s_size():
    mean = torch.jit.trace(lambda x: lt.avg_pool2d(x, x.size()[2:]), torch.ones(1, 1, 2, 2))
    assert mean(torch.arange(16.0).view(1, 1, 4, 4)).tolist() == [[[[7.5]]]]


class Everything(nn.Module):
    def __init__(self, functions, names):
        super().__init__()
        self.calls = [call_of(name, functions) for name in names]

    def forward(self, *inputs):
        return [call(x) for call, x in zip(self.calls, inputs, strict=True)]


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_graph_holds_only_pytorch_s_operators(strict):
    inputs = tuple(map(input_of, FUNCTIONS))
    exported = torch.export.export(Everything(lt, FUNCTIONS), inputs, strict=strict)
    assert "lanewise" not in exported.graph_module.code
    assert_alike(exported.module()(*inputs), Everything(STOCK, FUNCTIONS)(*inputs), strides=False)


def test_onnx_export_gives_the_same_model():
    def operators(functions, name):
        model, saved = Calling(call_of(name, functions)), io.BytesIO()
        try:
            torch.onnx.export(model, (input_of(name),), saved, dynamo=False)
        except (RuntimeError, TypeError):
            return None
        return [node.op_type for node in onnx.load_from_string(saved.getvalue()).graph.node]

    onnx = pytest.importorskip("onnx")
    expected = {name: operators(STOCK, name) for name in FUNCTIONS}
    assert expected["max_pool2d"] == ["MaxPool"] and expected["split"]
    assert {name: operators(lt, name) for name in FUNCTIONS} == expected


def test_scripts_call_pytorch_s_function():
    for name in FUNCTIONS:
        function = getattr(lt, name)
        needed = [
            p for p in inspect.signature(function).parameters.values() if p.default is p.empty
        ]
        given = {"tensors": "[x, x]", "indices": "torch.zeros_like(x).long()", "weight": "x[0, 0]"}
        others = "[2] * " + name[-2] if "pool" in name else "2" if name == "split" else "0.5"
        arguments = [
            given.get(p.name, others if number else "x") for number, p in enumerate(needed)
        ]
        source = (
            f"def f(x):\n    return function({', '.join(arguments + ['1'] * ('softmax' in name))})"
        )
        graphs = []
        for each in (function, getattr(STOCK, name)):
            unit = torch.jit.CompilationUnit()
            unit.define(source + "\n", {"function": each, "torch": torch}.get)
            graphs.append([node.kind() for node in unit.f.inlined_graph.nodes()])
        assert graphs[0] == graphs[1], name


def scriptable(x):
    y, indices = lt.max_pool2d(lt.mish(x), 2, return_indices=True)
    return lt.cat(lt.split(lt.exp(y) + indices, 2, 1), 1)


def test_a_script_gives_the_same_result():
    x = input_of("max_pool2d")
    assert_alike(torch.jit.script(scriptable)(x), scriptable(x))


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this build is not distributed")
def test_distributed_tensors():
    from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        x = input_of("exp")
        y = lt.exp(distribute_tensor(x, DeviceMesh("cpu", [0]), [Shard(0)]))
    finally:
        torch.distributed.destroy_process_group()
    assert y.placements == (Shard(0),) and torch.equal(y.to_local(), x.exp())


def test_pieces_that_pytorch_splits_are_still_copies():
    x = input_of("split")
    torch.jit.trace(lambda x: lt.split(x, 2, 1)[0].zero_(), x)(x)
    assert x.all()


def test_parameters_plain_subclasses_and_default_devices_keep_our_kernels():
    class Tagged(torch.Tensor):
        pass

    x = input_of("exp")
    with kernels_run() as runs, torch.device("cpu"):
        lt.exp(nn.Parameter(x))
        assert type(lt.exp(x.as_subclass(Tagged))) is Tagged
    assert runs == {"exp": 2}


def test_the_functions_can_be_pickled():
    functions = [getattr(lt, name) for name in FUNCTIONS]
    assert pickle.loads(pickle.dumps(functions)) == functions
