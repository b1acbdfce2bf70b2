"""OpenVINO's CPU plugin, tuned for latency, reading the input in place."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from ..cases import (
    ActivationCase,
    ArgmaxCase,
    Arrays,
    CopyCase,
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
from ..cases.indices import flat_offsets
from ..cases.softmax import PreluCase, SoftmaxCase
from ..memory import aligned_copy
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()

Graph = Callable[[ov.Node], ov.Node]

_core = cache(ov.Core)


def setup(threads: int) -> str:
    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        # Some CPUs would otherwise compute float32 cases in 16 bits.
        "EXECUTION_MODE_HINT": "ACCURACY",
    }
    _core().set_property("CPU", properties)
    return ov.__version__


def _tensor(x: np.ndarray) -> ov.Tensor:
    if x.dtype.name == "bfloat16":
        return ov.Tensor(x.view(np.float16), ov.Shape(x.shape), ov.Type.bf16)
    return ov.Tensor(x, shared_memory=True)


def _compile(
    graph: Callable[..., list[ov.Node]],
    *inputs: np.ndarray,
    read: Callable[..., np.ndarray | Arrays] = lambda *outputs: outputs,
) -> Call:
    tensors = [_tensor(x) for x in inputs]
    sources = [ops.parameter(tensor.shape, tensor.element_type) for tensor in tensors]
    model = ov.Model(graph(*sources), sources)
    request = _core().compile_model(model, "CPU").create_infer_request()
    for position, tensor in enumerate(tensors):
        request.set_input_tensor(position, tensor)
    # The base class's method skips the wrapper's dispatch on the kind of input.
    run = partial(ov._pyopenvino.InferRequest.infer, request, {}, True, False)
    run.inputs = inputs  # the request may hold only their addresses
    return Call(run, lambda _: read(*(tensor.data for tensor in request.output_tensors)))


def _build(case: PoolCase, x: np.ndarray, graph: Graph) -> Call:
    return _compile(
        lambda node: [graph(node)], x, read=lambda y: y.view(case.dtype).reshape(case.out_shape)
    )


def _pool(case: PoolCase, node: ov.Node) -> ov.Node:
    if case.channels_last:
        node = ops.transpose(node, np.array(case.to_first))
    pads = list(case.padding)
    if case.kind != "window":
        adaptive = ops.adaptive_max_pool if case.reducer == "max" else ops.adaptive_avg_pool
        node = adaptive(node, np.array(case.out_spatial, np.int32))
    elif case.reducer == "max":
        # The first opset's MaxPool has no index output, which the fast kernels lack too.
        node = ov.opset1.max_pool(node, list(case.stride), pads, pads, list(case.size))
    else:
        node = ops.avg_pool(node, list(case.stride), pads, pads, list(case.size), True)
    result = node.output(0)
    return ops.transpose(result, np.array(case.from_first)) if case.channels_last else result


def _in_float(case: PoolCase, graph: Graph, node: ov.Node) -> ov.Node:
    return ops.convert(ops.round(graph(ops.convert(node, np.float32))), case.dtype)


@candidates.register
def pooling(case: PoolCase, x: np.ndarray) -> Candidates:
    forms = {} if case.kind == "window" else {"adaptive": case}
    if window := case.as_window():
        forms["pool"] = window
        if case.channels_last and case.rank < 3:
            forms["pool, channels as an axis"] = window.as_planes()
    graphs = {name: (form.shape, partial(_pool, form)) for name, form in forms.items()}
    if reduction := case.as_reduction():
        shape, axes = reduction
        reduce = ops.reduce_max if case.reducer == "max" else ops.reduce_mean
        graphs["reduce"] = (shape, lambda node: reduce(node, np.array(axes), True))
    for name, (shape, graph) in graphs.items():
        build = partial(_build, case, x.reshape(shape))
        yield name, partial(build, graph)
        if case.is_integer and case.reducer == "avg":
            yield f"{name} in float32", partial(build, partial(_in_float, case, graph))


@candidates.register
def argmax(case: ArgmaxCase, x: np.ndarray) -> Candidates:
    pool, pads = case.pool, list(case.pool.padding)

    def graph(node: ov.Node) -> list[ov.Node]:
        if pool.channels_last:
            node = ops.transpose(node, np.array(pool.to_first))
        geometry = (list(pool.stride), [1] * pool.rank, pads, pads, list(pool.size))
        y, indices = ops.max_pool(node, *geometry, index_element_type="i32", axis=2).outputs()
        if pool.channels_last:
            y = ops.transpose(y, np.array(pool.from_first)).output(0)
        return [y, indices]

    yield "pool", partial(_compile, graph, x, read=lambda y, i: [y, i.transpose(pool.from_first)])


@candidates.register
def routing(case: RoutingCase, values: np.ndarray, indices: np.ndarray) -> Candidates:
    def graph(source: ov.Node, flat: ov.Node) -> list[ov.Node]:
        if case.gathers:
            return [ops.gather(source, flat, np.int32(0))]
        zeros = ops.constant(np.zeros(math.prod(case.out_shape), values.dtype))
        reduction = "none" if case.op == "max_unpool" else "sum"
        return [ops.scatter_elements_update(zeros, flat, source, np.int32(0), reduction)]

    flat = aligned_copy(flat_offsets(case.pool, indices).astype(np.int32).ravel())
    name = "gather" if case.gathers else "scatter"
    yield (
        name,
        partial(_compile, graph, values.ravel(), flat, read=lambda y: y.reshape(case.out_shape)),
    )


@candidates.register
def copy(case: CopyCase, *arrays: np.ndarray) -> Candidates:
    def graph(*nodes: ov.Node) -> list[ov.Node]:
        if case.op == "concat":
            return [ops.concat(list(nodes), case.axis)]
        return ops.split(nodes[0], np.int32(case.axis), case.count).outputs()

    yield case.op, partial(_compile, graph, *arrays)


def _times(x: ov.Node, factor: float) -> ov.Node:
    return ops.multiply(x, np.float32(factor))


ACTIVATIONS: dict[str, Graph] = {
    "expm1": lambda x: ops.subtract(ops.exp(x), np.float32(1)),
    "brelu": lambda x: ops.clamp(x, 0.0, T_MAX),
    "leaky_relu": lambda x: ops.prelu(x, np.float32([ALPHA])),
    "thresholded_relu": lambda x: ops.select(
        ops.greater(x, np.float32(THRESHOLD)), x, np.float32(0)
    ),
    "logit": lambda x: ops.log(ops.divide(x, ops.subtract(np.float32(1), x))),
    "silu": ops.swish,
    "gelu": lambda x: ops.gelu(x, "erf"),
    "gelu_tanh": lambda x: ops.gelu(x, "tanh"),
    **dict.fromkeys(["elu", "celu"], lambda x: ops.elu(x, 1.0)),
    "selu": lambda x: ops.selu(x, np.float32([1.67326324]), np.float32([1.05070099])),
    "log_sigmoid": lambda x: ops.negative(ops.softplus(ops.negative(x))),
    "stanh": lambda x: _times(ops.tanh(_times(x, SCALE_A)), SCALE_B),
    "tanh_shrink": lambda x: x - ops.tanh(x),
    "hard_sigmoid": ops.hsigmoid,
    "hard_swish": ops.hswish,
    "hard_shrink": lambda x: ops.select(
        ops.greater(ops.abs(x), np.float32(SHRINK)), x, np.float32(0)
    ),
    "soft_shrink": lambda x: x - ops.clamp(x, -SHRINK, SHRINK),
    "relu6": lambda x: ops.clamp(x, 0.0, 6.0),
    "clip": lambda x: ops.clamp(x, LOW, HIGH),
    "affine": lambda x: ops.add(_times(x, SCALE), np.float32(SHIFT)),
    "log1p": lambda x: ops.log(ops.add(x, np.float32(1))),
    "log2": lambda x: _times(ops.log(x), 1 / np.log(2)),
    "log10": lambda x: _times(ops.log(x), 1 / np.log(10)),
    "rsqrt": lambda x: ops.divide(np.float32(1), ops.sqrt(x)),
    "reciprocal": lambda x: ops.divide(np.float32(1), x),
    "square": lambda x: x * x,
    "pow": lambda x: ops.power(x, np.float32(EXPONENT)),
    "erfc": lambda x: ops.subtract(np.float32(1), ops.erf(x)),
    "ceil": ops.ceiling,
}


@candidates.register
def activation(case: ActivationCase, x: np.ndarray) -> Candidates:
    graph = ACTIVATIONS.get(case.function) or getattr(ops, case.function)
    yield case.function, partial(_compile, lambda node: [graph(node)], x)


@candidates.register
def softmax(case: SoftmaxCase, x: np.ndarray, *_: np.ndarray) -> Candidates:
    if function := getattr(ops, case.function, None):
        yield case.function, partial(_compile, lambda node: [function(node, case.axis)], x)


@candidates.register
def prelu(case: PreluCase, x: np.ndarray, *others: np.ndarray) -> Candidates:
    if case.function == "prelu":
        yield "prelu", partial(_compile, lambda node: [ops.prelu(node, others[0].ravel())], x)
