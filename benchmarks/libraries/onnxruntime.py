"""ONNX Runtime: small graphs with all optimisations on, their input and output bound in advance."""

from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from ..case import Case
from ..memory import aligned_empty
from . import Call, Candidates

# An operator, its attributes, and its constant inputs.
Step = tuple[str, dict[str, Any], tuple[np.ndarray, ...]]

_options = ort.SessionOptions()


def setup(threads: int) -> str:
    _options.log_severity_level = 4
    # Candidates are alive together, so they share one pool: idle pools would spin against it.
    ort.set_global_thread_pool_sizes(threads, 1)
    _options.use_per_session_threads = False
    return ort.__version__


def _build(case: Case, x: np.ndarray, out_shape: tuple[int, ...], steps: list[Step]) -> Call:
    names = ["x", *(f"t{i}" for i in range(len(steps) - 1)), "y"]
    nodes, constants = [], []
    for i, (op, attributes, arrays) in enumerate(steps):
        extra = [numpy_helper.from_array(array, f"c{i}_{j}") for j, array in enumerate(arrays)]
        inputs = [names[i], *(tensor.name for tensor in extra)]
        nodes.append(helper.make_node(op, inputs, [names[i + 1]], **attributes))
        constants += extra
    code = helper.np_dtype_to_tensor_dtype(case.dtype)
    source = helper.make_tensor_value_info("x", code, x.shape)
    result = helper.make_tensor_value_info("y", code, out_shape)
    graph = helper.make_graph(nodes, "case", [source], [result], constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    session = ort.InferenceSession(model.SerializeToString(), _options, ["CPUExecutionProvider"])
    out = aligned_empty(out_shape, case.dtype)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, code, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, code, out_shape, out.ctypes.data)
    return Call(partial(session.run_with_iobinding, binding), lambda _: out.reshape(case.out_shape))


def _geometry(case: Case) -> dict[str, Any]:
    return {"kernel_shape": case.size, "strides": case.stride, "pads": case.padding * 2}


def _pooling(case: Case) -> list[Step]:
    op = "MaxPool" if case.reducer == "max" else "AveragePool"
    step = (op, _geometry(case), ()) if case.kind == "window" else (f"Global{op}", {}, ())
    if not case.channels_last:
        return [step]
    # The optimiser folds these into its own reordering where it can.
    before: Step = ("Transpose", {"perm": case.to_first}, ())
    return [before, step, ("Transpose", {"perm": case.from_first}, ())]


def _widened(case: Case, steps: list[Step]) -> list[Step]:
    """Go through float32 where the CPU provider has no kernel for the dtype."""
    if case.dtype.name.startswith("float") or (case.dtype_name, case.reducer) == ("uint8", "max"):
        return steps
    rounding: list[Step] = [("Round", {}, ())] if case.is_integer else []
    back: Step = ("Cast", {"to": helper.np_dtype_to_tensor_dtype(case.dtype)}, ())
    return [("Cast", {"to": TensorProto.FLOAT}, ()), *steps, *rounding, back]


def _quantized(case: Case) -> Step:
    domain = {"domain": "com.microsoft"}
    unit = (np.array(1, np.float32), np.array(0, np.uint8)) * 2
    options = {**domain, "channels_last": int(case.channels_last)}
    if case.kind == "global":
        return "QLinearGlobalAveragePool", options, unit
    return "QLinearAveragePool", {**options, **_geometry(case)}, unit


def candidates(case: Case, x: np.ndarray) -> Candidates:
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
