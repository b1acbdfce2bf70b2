"""The ONNX adapter, judged by ONNX's own node tests and against ONNX Runtime."""

import importlib
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.backend.test.case.node as node_cases
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import lanewise as lw
from lanewise._dispatch.calls import clear as forget_calls
from lanewise._dispatch.executable import Executable
from lanewise.onnx import Backend, reference_ops

NAMES = {op.__name__ for op in reference_ops()}
LIGHT_MODELS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def generated_cases():
    """ONNX makes an operator's cases when its module is imported."""
    with np.errstate(all="ignore"):
        for name in sorted(NAMES):
            importlib.import_module(f"{node_cases.__name__}.{name.lower()}")
    return sorted(node_cases._NodeTestCases, key=lambda case: case.name)


CASES = generated_cases()
SINGLE = [case for case in CASES if "_expanded" not in case.name]
# LogSoftmax expands to the logarithm of a rounded sum, which loses what those cases look for.
EXPANDED = [c for c in CASES if "_expanded" in c.name and "small_log_probability" not in c.name]


@pytest.fixture
def calls(monkeypatch):
    """The names of the operations that reach a kernel."""
    seen, bind = [], Executable._bind

    def spy(self, *arguments):
        seen.append(self.operation.name)
        return bind(self, *arguments)

    forget_calls()
    monkeypatch.setattr(Executable, "_bind", spy)
    return seen


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check_case(case):
    for inputs, expected in case.data_sets:
        results = Backend.prepare(case.model).run(inputs)
        for result, wanted in zip(results, map(as_array, expected), strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(
                result.astype(np.float64), wanted.astype(np.float64), case.rtol, case.atol
            )


def typed(name, array):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim
    )


def model_of(nodes, inputs, outputs, opset=22, **options):
    graph = helper.make_graph(
        nodes, "test", *([typed(*item) for item in side.items()] for side in (inputs, outputs))
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **options)


def on_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def run(op, *inputs, outputs=1, opset=22, **attributes):
    names = [f"x{n}" if x is not None else "" for n, x in enumerate(inputs)]
    node = helper.make_node(op, names, [f"y{n}" for n in range(outputs)], **attributes)
    return Backend.run_node(node, [x for x in inputs if x is not None], opset_version=opset)


def floats(*values):
    return np.array(values, np.float32)


def sample(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_every_node_case_of_our_operators_is_run():
    assert len(SINGLE) == 232 or onnx.__version__ != "1.24.0"
    assert {node.op_type for case in SINGLE for node in case.model.graph.node} == NAMES


@pytest.mark.parametrize("case", SINGLE, ids=lambda case: case.name)
def test_a_node_case_passes_on_our_kernels(case, calls):
    check_case(case)
    assert calls


@pytest.mark.parametrize("case", EXPANDED, ids=lambda case: case.name)
def test_an_expanded_case_passes_with_the_reference_evaluator_s_help(case):
    check_case(case)


def with_random_weights(model):
    """The bundled models fill each weight with one number, which would hide any mix-up."""
    rng, graph = np.random.default_rng(0), model.graph
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]]
        weights = rng.standard_normal(shape, np.float32) * float(2 / np.prod(shape[1:])) ** 0.5
        graph.initializer.append(
            numpy_helper.from_array(weights if len(shape) > 1 else weights / 20, node.output[0])
        )
        graph.input.append(typed(node.output[0], weights))
        graph.node.remove(node)
    return model


def test_squeezenet_agrees_with_onnx_runtime(calls):
    model = with_random_weights(onnx.load(LIGHT_MODELS / "light_squeezenet.onnx"))
    image = sample(1, 3, 224, 224)
    (scores,) = Backend.prepare(model).run(image)
    (expected,) = on_runtime(model, {"data_0": image})
    assert expected.max() > 2 * expected.min()
    np.testing.assert_allclose(scores, expected, rtol=1e-3)
    assert set(calls) == {"relu", "max_pool", "concat", "global_avg_pool", "softmax"}


@pytest.mark.parametrize("opset", [7, 11, 13, 15])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Softmax", {}),
        ("LogSoftmax", {"axis": 0}),
        ("Hardmax", {"axis": 2}),
        ("BatchNormalization", {"epsilon": 0.5}),
    ],
)
def test_what_the_evaluator_gets_wrong_in_old_opsets_is_mended(op, attributes, opset):
    feeds = {"x": sample(2, 3, 4, 5)}
    if op == "BatchNormalization":
        feeds |= zip(["scale", "bias", "mean", "variance"], abs(sample(4, 3)), strict=True)
    node = helper.make_node(op, feeds, ["y"], **attributes)
    model = model_of([node], feeds, {"y": feeds["x"]}, opset)
    (result,), (expected,) = Backend.run_model(model, feeds), on_runtime(model, feeds)
    np.testing.assert_allclose(result, expected, 1e-5, 1e-6, strict=True)


def test_prelu_keeps_integers_and_was_by_channel_before_opset_7():
    x, slope = sample(2, 3, 3), floats(0.5, 2, -1)
    for opset, factor in ((6, slope[:, None]), (16, slope)):
        expected = np.where(x < 0, x * factor, x)
        np.testing.assert_array_equal(run("PRelu", x, slope, opset=opset)[0], expected, strict=True)
    large = np.array([-(2**60) - 1, 5])
    assert run("PRelu", large, np.array([3]))[0].tolist() == [-3 * 2**60 - 3, 5]


def test_an_encoder_and_decoder_agree_with_onnx_runtime():
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], pads=[1, 1, 1, 1]),
        helper.make_node("Mish", ["a"], ["b"]),
        helper.make_node("MaxPool", ["b"], ["c", "where"], **window),
        helper.make_node("Split", ["c"], ["d", "e"], axis=1, num_outputs=2),
        helper.make_node("Concat", ["e", "d"], ["f"], axis=1),
        helper.make_node("Shape", ["b"], ["shape"]),
        helper.make_node("MaxUnpool", ["f", "where", "shape"], ["y"], **window),
    ]
    feeds = {"x": sample(2, 3, 9, 11), "w": sample(5, 3, 3, 3)}
    model = model_of(nodes, feeds, {"y": feeds["x"]})
    (expected,) = on_runtime(model, feeds)
    np.testing.assert_allclose(Backend.run_model(model, feeds)["y"], expected, 1e-4, 1e-5)
    (result,) = ReferenceEvaluator(model, new_ops=reference_ops()).run(None, feeds)
    np.testing.assert_allclose(result, expected, 1e-4, 1e-5)


def test_local_functions_and_subgraphs_reach_our_kernels(calls):
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    opsets = [helper.make_opsetid("", 22)]
    function = helper.make_function("local", "Leak", ["a"], ["b"], [leaky], opsets, ["alpha"])
    x = floats(-2, 3)
    branches = {
        f"{side}_branch": helper.make_graph(
            [helper.make_node(op, ["leaked"], [side])], side, [], [typed(side, x)]
        )
        for side, op in [("then", "Softsign"), ("else", "Relu")]
    }
    nodes = [
        helper.make_node("Leak", ["x"], ["leaked"], domain="local", alpha=0.5),
        helper.make_node("If", ["flag"], ["y"], **branches),
    ]
    feeds = {"x": x, "flag": np.array(True)}
    (y,) = Backend.run_model(model_of(nodes, feeds, {"y": x}, functions=[function]), feeds)
    assert y.tolist() == [-0.5, 0.75]
    assert calls == ["leaky_relu", "softsign"]


@pytest.mark.parametrize("storage_order", [0, 1])
def test_indices_count_over_the_whole_tensor(storage_order):
    x = sample(2, 3, 5, 6)
    window = {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 0, 0, 2]}
    node = helper.make_node("MaxPool", ["x"], ["y", "i"], storage_order=storage_order, **window)
    model = model_of([node], {"x": x}, {"y": x, "i": x.astype(np.int64)})
    for ours, theirs in zip(Backend.run_model(model, x), on_runtime(model, {"x": x}), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_unpooling_lets_an_index_point_into_another_plane():
    y, indices = floats(1, 2).reshape(1, 2, 1), np.array([3, 0]).reshape(1, 2, 1)
    assert run("MaxUnpool", y, indices, kernel_shape=[2])[0].tolist() == [[[2, 0], [0, 1]]]
    with pytest.raises(IndexError, match="holds 4, outside 0 to 3") as caught:
        run("MaxUnpool", y, indices + 1, kernel_shape=[2])
    assert caught.value.__notes__ == ["in the MaxUnpool node 'y0'"]


@pytest.mark.parametrize(
    ("op", "inputs", "options", "expected"),
    [
        ("ThresholdedRelu", [floats(np.nan, 1, 2)], {}, [[0, 0, 2]]),
        ("Clip", [floats(-3, 0, 3)], {"opset": 6, "min": -1.0}, [[-1, 0, 3]]),
        ("Clip", [np.array([2**62 + 3]), None, np.array(2**62 + 1)], {}, [[2**62 + 1]]),
        ("Relu", [floats(-1, 1)], {"opset": 1, "consumed_inputs": [0]}, [[0, 1]]),
        ("Split", [floats(1, 2, 3)], {"opset": 11, "outputs": 2, "split": [1, 2]}, [[1], [2, 3]]),
        ("Split", [floats(1, 2)], {"outputs": 3, "num_outputs": 3}, [[1], [2], []]),
        ("Concat", [np.array(["a"], object)] * 2, {"axis": 0}, [["a", "a"]]),
        ("Split", [np.array(["a", "b"], object)], {"outputs": 2, "opset": 13}, [["a"], ["b"]]),
        (
            "MaxPool",
            [floats([[1, 2, 3]])],
            {"kernel_shape": [2], "strides": [2], "auto_pad": "VALID", "ceil_mode": 1},
            [[[[2]]]],
        ),
    ],
)
def test_onnx_s_habits_are_kept(op, inputs, options, expected):
    assert [y.tolist() for y in run(op, *inputs, **options)] == expected


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("MaxPool", [sample(2, 2)], {"kernel_shape": [2]}, "N, C and more"),
        ("MaxPool", [sample(1, 1, 4)], {"kernel_shape": [2], "pads": [1]}, "pads="),
        ("MaxPool", [sample(1, 1, 4)], {"kernel_shape": [2], "auto_pad": "SAME"}, "auto_pad="),
        ("Clip", [sample(4), floats(0, 1)], {}, r"min has shape \(2,\)"),
        ("Split", [sample(4), np.array([-1, 2])], {"outputs": 2}, "0 or more"),
        ("Split", [sample(4), np.array([2, 2])], {"outputs": 3}, "3 outputs"),
        ("Split", [sample(7)], {"outputs": 3, "opset": 13}, "must divide 7"),
    ],
)
def test_a_bad_node_is_refused(op, inputs, options, message):
    with pytest.raises(ValueError, match=message):
        run(op, *inputs, **options)


def test_inputs_are_checked_against_the_model():
    x = floats(-1, 2)
    model = model_of([helper.make_node("Relu", ["x"], ["y"])], {"x": x}, {"y": x})
    prepared = Backend.prepare(model)
    for inputs in (x, [x], {"x": x}, torch.from_numpy(x)):
        assert prepared.run(inputs).y.tolist() == [0, 2]
    for inputs in ([], [x, x], {}, {"x": x, "z": x}):
        with pytest.raises(ValueError, match=r"the model takes \['x'\]"):
            prepared.run(inputs)
    with pytest.raises(TypeError, match="x has dtype float64; the model takes float32"):
        prepared.run(x.astype(np.float64))
    with pytest.raises(TypeError, match=r"see onnx\.load"):
        Backend.prepare("model.onnx")
    with pytest.raises(ValueError, match="device='CUDA'"):
        Backend.prepare(model, "CUDA")
    assert Backend.is_compatible(model) and not Backend.is_compatible(model, "CUDA")
    model.graph.node[0].domain = "local"
    assert not Backend.is_compatible(model)


def test_bfloat16_reaches_the_kernel_where_it_lies():
    x, seen = sample(1, 2, 4).astype(ml_dtypes.bfloat16), []

    def kernel(inputs, outputs, region, **arguments):
        seen.extend([*inputs, *outputs])

    registration = lw.register_kernel("max_pool", kernel, name="spy")
    try:
        (y,) = run("MaxPool", x, kernel_shape=[2])
    finally:
        registration.remove()
    assert y.dtype == x.dtype
    assert np.shares_memory(seen[0], x) and np.shares_memory(seen[1], y)
