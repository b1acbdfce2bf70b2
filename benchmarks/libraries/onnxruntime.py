"""ONNX Runtime: small graphs with all optimisations on, their input and output bound in advance."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..cases import (
    ActivationCase,
    ArgmaxCase,
    Arrays,
    CopyCase,
    Ints,
    PoolCase,
    RoutingCase,
)
from ..cases.activations import (
    ALPHA,
    EXPONENT,
    HIGH,
    LOW,
    SCALE,
    SCALE_A,
    SCALE_B,
    SHIFT,
    SHRINK,
    T_MAX,
    THRESHOLD,
)
from ..cases.indices import flat_offsets, plane_offsets
from ..cases.softmax import PreluCase, QuantizedConcatCase, SoftmaxCase
from ..memory import aligned_copy, aligned_empty
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()

# An operator, its attributes, and its constant inputs.
Step = tuple[str, dict[str, Any], tuple[np.ndarray, ...]]

_options = ort.SessionOptions()


def setup(threads: int) -> str:
    _options.log_severity_level = 4
    # Candidates are alive together, so they share one pool: idle pools would spin against it.
    ort.set_global_thread_pool_sizes(threads, 1)
    _options.use_per_session_threads = False
    return ort.__version__


def _session(
    nodes: list[NodeProto],
    inputs: dict[str, np.ndarray],
    outputs: dict[str, np.ndarray],
    constants: dict[str, np.ndarray],
    read: Callable[..., np.ndarray | Arrays] = lambda *outputs: outputs,
) -> Call:
    def code(array: np.ndarray) -> int:
        return helper.np_dtype_to_tensor_dtype(array.dtype)

    ends = (
        [helper.make_tensor_value_info(name, code(a), a.shape) for name, a in arrays.items()]
        for arrays in (inputs, outputs)
    )
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "case", *ends, tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    session = ort.InferenceSession(model.SerializeToString(), _options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, array in arrays.items():
            bind(name, "cpu", 0, code(array), array.shape, array.ctypes.data)
    run = partial(session.run_with_iobinding, binding)
    run.arrays = (inputs, outputs)  # the binding holds only their addresses
    return Call(run, lambda _: read(*outputs.values()))


def _chain(steps: list[Step]) -> tuple[list[NodeProto], dict[str, np.ndarray]]:
    """Nodes from "x" to "y", and their constants."""
    names = ["x", *(f"t{i}" for i in range(len(steps) - 1)), "y"]
    nodes, constants = [], {}
    for i, (op, attributes, arrays) in enumerate(steps):
        extra = {f"c{i}_{j}": array for j, array in enumerate(arrays)}
        nodes.append(helper.make_node(op, [names[i], *extra], [names[i + 1]], **attributes))
        constants |= extra
    return nodes, constants


def _build(case: PoolCase, x: np.ndarray, out_shape: Ints, steps: list[Step]) -> Call:
    nodes, constants = _chain(steps)
    out = aligned_empty(out_shape, case.dtype)
    return _session(nodes, {"x": x}, {"y": out}, constants, lambda y: y.reshape(case.out_shape))


def _geometry(case: PoolCase) -> dict[str, Any]:
    return {"kernel_shape": case.size, "strides": case.stride, "pads": case.padding * 2}


def _pooling(case: PoolCase) -> list[Step]:
    op = "MaxPool" if case.reducer == "max" else "AveragePool"
    step = (op, _geometry(case), ()) if case.kind == "window" else (f"Global{op}", {}, ())
    if not case.channels_last:
        return [step]
    # The optimiser folds these into its own reordering where it can.
    before: Step = ("Transpose", {"perm": case.to_first}, ())
    return [before, step, ("Transpose", {"perm": case.from_first}, ())]


def _widened(case: PoolCase, steps: list[Step]) -> list[Step]:
    """Go through float32 where the CPU provider has no kernel for the dtype."""
    if case.dtype.name.startswith("float") or (case.dtype_name, case.reducer) == ("uint8", "max"):
        return steps
    rounding: list[Step] = [("Round", {}, ())] if case.is_integer else []
    back: Step = ("Cast", {"to": helper.np_dtype_to_tensor_dtype(case.dtype)}, ())
    return [("Cast", {"to": TensorProto.FLOAT}, ()), *steps, *rounding, back]


def _quantized(case: PoolCase) -> Step:
    domain = {"domain": "com.microsoft"}
    unit = (np.array(1, np.float32), np.array(0, np.uint8)) * 2
    options = {**domain, "channels_last": int(case.channels_last)}
    if case.kind == "global":
        return "QLinearGlobalAveragePool", options, unit
    return "QLinearAveragePool", {**options, **_geometry(case)}, unit


@candidates.register
def pooling(case: PoolCase, x: np.ndarray) -> Candidates:
    forms = {"global": case} if case.kind == "global" else {}
    if window := case.as_window():
        forms["pool"] = window
        if case.rank == 1:
            forms["pool 2-D"] = window.as_2d()
        if case.channels_last and case.rank < 3:
            forms["pool, channels as an axis"] = window.as_planes()
    for name, form in forms.items():
        build = partial(_build, case, x.reshape(form.shape), form.out_shape)
        yield name, partial(build, _widened(case, _pooling(form)))
        if case.dtype_name == "uint8" and case.reducer == "avg":
            yield f"{name} quantized", partial(build, [_quantized(form)])
    if reduction := case.as_reduction():
        shape, axes = reduction
        op = "ReduceMax" if case.reducer == "max" else "ReduceMean"
        steps = _widened(case, [(op, {}, (np.array(axes, np.int64),))])
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
        yield "reduce", partial(_build, case, x.reshape(shape), kept, steps)


def _argmax(pool: PoolCase, form: PoolCase, x: np.ndarray) -> Call:
    """Its indices count cells of the whole tensor that `MaxPool` is given."""
    first = replace(form, channels_last=False)
    nodes, _ = _chain(_pooling(form))
    next(node for node in nodes if node.op_type == "MaxPool").output.append("i")
    outputs = {
        "y": aligned_empty(form.out_shape, x.dtype),
        "i": aligned_empty(first.out_shape, np.dtype(np.int64)),
    }

    def read(y: np.ndarray, flat: np.ndarray) -> Arrays:
        indices = plane_offsets(first if form is pool else pool, flat).transpose(form.from_first)
        return [y.reshape(pool.out_shape), indices.reshape(pool.out_shape)]

    return _session(nodes, {"x": x.reshape(form.shape)}, outputs, {}, read)


@candidates.register
def argmax(case: ArgmaxCase, x: np.ndarray) -> Candidates:
    yield "pool", partial(_argmax, case.pool, case.pool, x)
    if case.pool.channels_last:
        yield "pool, channels as an axis", partial(_argmax, case.pool, case.pool.as_planes(), x)


@candidates.register
def routing(case: RoutingCase, values: np.ndarray, indices: np.ndarray) -> Candidates:
    flat, cells = aligned_copy(flat_offsets(case.pool, indices)), math.prod(case.pool.shape)

    def build(
        node: NodeProto, x: np.ndarray, i: np.ndarray, shape: Ints, **constants: np.ndarray
    ) -> Call:
        outputs = {"y": aligned_empty(shape, x.dtype)}
        return _session(
            [node], {"x": x, "i": i}, outputs, constants, lambda y: y.reshape(case.out_shape)
        )

    vectors = (values.ravel(), flat.ravel())
    if case.gathers:
        for op in ("Gather", "GatherElements"):
            yield (
                op,
                partial(build, helper.make_node(op, ["x", "i"], ["y"]), *vectors, (flat.size,)),
            )
        return
    reduction = "none" if case.op == "max_unpool" else "add"
    node = helper.make_node("ScatterElements", ["zeros", "i", "x"], ["y"], reduction=reduction)
    yield (
        "ScatterElements",
        partial(build, node, *vectors, (cells,), zeros=np.zeros(cells, values.dtype)),
    )
    if case.op == "max_unpool":
        form = case.pool.as_planes() if case.pool.channels_last else case.pool
        node = helper.make_node("MaxUnpool", ["x", "i"], ["y"], **_geometry(form))
        yield (
            "MaxUnpool",
            partial(build, node, *(a.reshape(form.out_shape) for a in vectors), form.shape),
        )


@candidates.register
def copy(case: CopyCase, *arrays: np.ndarray) -> Candidates:
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    outputs = {f"y{i}": aligned_empty(shape, case.dtype) for i, shape in enumerate(case.out_shapes)}
    count = {"num_outputs": case.count} if case.op == "split" else {}
    node = helper.make_node(case.op.title(), list(inputs), list(outputs), axis=case.axis, **count)
    yield node.op_type, partial(_session, [node], inputs, outputs, {})


def _activation_steps(dtype: np.dtype) -> dict[str, list[Step]]:
    """Those that are not one node of the same name."""

    def node(op: str, *numbers: float, **attributes: Any) -> Step:
        return op, attributes, tuple(np.array(number, dtype) for number in numbers)

    return {
        "expm1": [node("Exp"), node("Sub", 1)],
        "brelu": [node("Clip", 0, T_MAX)],
        "relu6": [node("Clip", 0, 6)],
        "clip": [node("Clip", LOW, HIGH)],
        "leaky_relu": [node("LeakyRelu", alpha=ALPHA)],
        "thresholded_relu": [node("ThresholdedRelu", alpha=THRESHOLD)],
        "gelu_tanh": [node("Gelu", approximate="tanh")],
        "log_sigmoid": [node("Neg"), node("Softplus"), node("Neg")],
        "stanh": [node("Mul", SCALE_A), node("Tanh"), node("Mul", SCALE_B)],
        "hard_sigmoid": [node("HardSigmoid", alpha=1 / 6)],
        "hard_swish": [node("HardSwish")],
        "hard_shrink": [node("Shrink", lambd=SHRINK)],
        "soft_shrink": [node("Shrink", lambd=SHRINK, bias=SHRINK)],
        "affine": [node("Mul", SCALE), node("Add", SHIFT)],
        "log1p": [node("Add", 1), node("Log")],
        "log2": [node("Log"), node("Mul", 1 / np.log(2))],
        "log10": [node("Log"), node("Mul", 1 / np.log(10))],
        "rsqrt": [node("Sqrt"), node("Reciprocal")],
        "square": [node("Pow", 2)],
        "pow": [node("Pow", EXPONENT)],
        "erfc": [node("Erf"), node("Neg"), node("Add", 1)],
    }


# These read x twice, so they are no chains. ONNX Runtime fuses the gated ones itself.
_WIRINGS = {
    "logit": [
        ("Sub", ["one", "x"], "rest"),
        ("Div", ["x", "rest"], "odds"),
        ("Log", ["odds"], "y"),
    ],
    **dict.fromkeys(["silu", "swish"], (("Sigmoid", ["x"], "gate"), ("Mul", ["x", "gate"], "y"))),
    "tanh_shrink": [("Tanh", ["x"], "tanh"), ("Sub", ["x", "tanh"], "y")],
}


def _activation(case: ActivationCase, x: np.ndarray) -> Call:
    name = case.function
    if wiring := _WIRINGS.get(name):
        nodes = [helper.make_node(op, sources, [result]) for op, sources, result in wiring]
        constants = {"one": np.ones((), case.dtype)} if name == "logit" else {}
    else:
        nodes, constants = _chain(_activation_steps(case.dtype).get(name, [(name.title(), {}, ())]))
    return _session(nodes, {"x": x}, {"y": aligned_empty(x.shape, x.dtype)}, constants)


@candidates.register
def activation(case: ActivationCase, x: np.ndarray) -> Candidates:
    yield case.function, partial(_activation, case, x)


def _one_step(x: np.ndarray, step: Step) -> Call:
    nodes, constants = _chain([step])
    return _session(nodes, {"x": x}, {"y": aligned_empty(x.shape, x.dtype)}, constants)


@candidates.register
def softmax(case: SoftmaxCase, x: np.ndarray, *_: np.ndarray) -> Candidates:
    if op := {"softmax": "Softmax", "log_softmax": "LogSoftmax"}.get(case.function):
        yield op, partial(_one_step, x, (op, {"axis": case.axis}, ()))


@candidates.register
def prelu(case: PreluCase, x: np.ndarray, *others: np.ndarray) -> Candidates:
    if case.function == "prelu":
        yield "PRelu", partial(_one_step, x, ("PRelu", {}, others))


@candidates.register
def quantized_concat(case: QuantizedConcatCase, *arrays: np.ndarray) -> Candidates:
    names, constants = ["scale0", "zero0"], {}
    for n, (scale, zero) in enumerate(case.quant):
        names += [f"x{n}", f"scale{n}", f"zero{n}"]
        constants |= {f"scale{n}": np.array(scale, "f4"), f"zero{n}": np.array(zero, "u1")}
    node = helper.make_node("QLinearConcat", names, ["y"], domain="com.microsoft", axis=1)
    inputs = {f"x{n}": x for n, x in enumerate(arrays)}
    out = aligned_copy(np.concatenate(arrays, 1))
    yield "QLinearConcat", partial(_session, [node], inputs, {"y": out}, constants)
