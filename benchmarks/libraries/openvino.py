"""OpenVINO's CPU plugin, tuned for latency, reading the input in place."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from ..case import Case
from . import Call, Candidates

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


def _build(case: Case, x: np.ndarray, graph: Graph) -> Call:
    if case.dtype_name == "bfloat16":
        tensor = ov.Tensor(x.view(np.float16), ov.Shape(x.shape), ov.Type.bf16)
    else:
        tensor = ov.Tensor(x, shared_memory=True)
    source = ops.parameter(x.shape, tensor.element_type)
    request = (
        _core().compile_model(ov.Model([graph(source)], [source]), "CPU").create_infer_request()
    )
    request.set_input_tensor(tensor)
    # The base class's method skips the wrapper's dispatch on the kind of input.
    run = partial(ov._pyopenvino.InferRequest.infer, request, {}, True, False)
    return Call(
        run, lambda _: request.get_output_tensor().data.view(case.dtype).reshape(case.out_shape)
    )


def _pool(case: Case, node: ov.Node) -> ov.Node:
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


def _in_float(case: Case, graph: Graph, node: ov.Node) -> ov.Node:
    return ops.convert(ops.round(graph(ops.convert(node, np.float32))), case.dtype)


def candidates(case: Case, x: np.ndarray) -> Candidates:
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
