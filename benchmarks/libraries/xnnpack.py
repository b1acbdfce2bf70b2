"""XNNPACK, as LiteRT's delegate on a one-operator model, timing `invoke` alone."""

import math
from functools import partial
from importlib.metadata import version
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from ..case import Case, Ints
from . import Call, Candidates

Op = schema.BuiltinOperator

_threads = 1


def setup(threads: int) -> str:
    global _threads
    _threads = threads
    return f"ai-edge-litert {version('ai-edge-litert')}"


def _tensor(shape: Ints, dtype: np.dtype, buffer: int = 0) -> schema.TensorT:
    tensor = schema.TensorT()
    tensor.shape, tensor.buffer = list(shape), buffer
    tensor.type = getattr(schema.TensorType, dtype.name.upper())
    if dtype == np.uint8:
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale, tensor.quantization.zeroPoint = [1.0], [0]
    return tensor


def _model(x: np.ndarray, out_shape: Ints, op: int, options: Any, axes: Ints) -> bytes:
    graph, node, code = schema.SubGraphT(), schema.OperatorT(), schema.OperatorCodeT()
    model = schema.ModelT()
    model.version, model.buffers = 3, [schema.BufferT()]
    graph.tensors = [_tensor(x.shape, x.dtype), _tensor(out_shape, x.dtype)]
    node.inputs, node.outputs = [0], [1]
    if axes:
        model.buffers.append(schema.BufferT())
        model.buffers[1].data = np.array(axes, np.int32).view(np.uint8)
        graph.tensors.append(_tensor((len(axes),), np.dtype(np.int32), buffer=1))
        node.inputs.append(2)
    node.builtinOptions = options
    node.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
    code.builtinCode = code.deprecatedBuiltinCode = op
    graph.inputs, graph.outputs, graph.operators = [0], [1], [node]
    model.operatorCodes, model.subgraphs = [code], [graph]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _build(case: Case, x: np.ndarray, model: bytes, same: bool) -> Call:
    interpreter = Interpreter(
        model_content=model,
        num_threads=_threads,
        experimental_default_delegate_latest_features=True,
    )
    interpreter.allocate_tensors()
    # LiteRT falls back on its own kernels without a word.
    if not any(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details()):
        raise NotImplementedError("the XNNPACK delegate did not take the node")
    interpreter.set_tensor(0, x)
    return Call(
        interpreter.invoke, lambda _: interpreter.get_tensor(1).reshape(case.out_shape), same
    )


def _pool(case: Case, form: Case, x: np.ndarray) -> Call:
    same = any(form.padding)
    lengths = tuple(-(-n // s) for n, s in zip(form.spatial, form.stride, strict=True))
    if same and lengths != form.out_spatial:
        raise NotImplementedError("SAME padding gives another output size")
    options = schema.Pool2DOptionsT()
    options.padding = schema.Padding.SAME if same else schema.Padding.VALID
    options.filterHeight, options.filterWidth = form.size
    options.strideH, options.strideW = form.stride
    # It pools only channels-last, so channels-first planes go in as images of one channel.
    batch, channels = form.dims[:2] if form.channels_last else (math.prod(form.dims[:2]), 1)
    x = x.reshape(batch, *form.spatial, channels)
    op = Op.MAX_POOL_2D if case.reducer == "max" else Op.AVERAGE_POOL_2D
    return _build(case, x, _model(x, (batch, *form.out_spatial, channels), op, options, ()), same)


def _reduce(case: Case, x: np.ndarray, axes: Ints) -> Call:
    options = schema.ReducerOptionsT()
    options.keepDims = True
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    op = Op.REDUCE_MAX if case.reducer == "max" else Op.MEAN
    return _build(case, x, _model(x, kept, op, options, axes), same=False)


def candidates(case: Case, x: np.ndarray) -> Candidates:
    if (window := case.as_window()) and case.rank < 3:
        yield "pool", partial(_pool, case, window.as_2d() if case.rank == 1 else window, x)
    if reduction := case.as_reduction():
        shape, axes = reduction
        # XNNPACK takes six axes at most, so leading ones that are kept become one.
        merged = x.reshape(-1, *shape[axes[0] :])
        yield "reduce", partial(_reduce, case, merged, tuple(a - axes[0] + 1 for a in axes))
