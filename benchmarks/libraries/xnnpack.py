"""XNNPACK, as LiteRT's delegate on a one-operator model, timing `invoke` alone."""

import math
import struct
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from ..cases import (
    EXACT,
    SAME_PADDING,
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
)
from ..cases.indices import corners
from ..cases.softmax import PreluCase, SoftmaxCase
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()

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


def _model(
    inputs: Arrays,
    out_shapes: Sequence[Ints],
    op: int | str,
    options: Any,
    constant: np.ndarray | None,
) -> bytes:
    """`op` is a built-in operator, or the name of a custom one whose `options` are bytes."""
    graph, node, code = schema.SubGraphT(), schema.OperatorT(), schema.OperatorCodeT()
    model = schema.ModelT()
    model.version, model.buffers = 3, [schema.BufferT()]
    graph.tensors = [_tensor(x.shape, x.dtype) for x in inputs]
    graph.tensors += [_tensor(shape, inputs[0].dtype) for shape in out_shapes]
    graph.inputs = list(range(len(inputs)))
    graph.outputs = list(range(len(inputs), len(graph.tensors)))
    node.inputs, node.outputs = list(graph.inputs), graph.outputs
    if constant is not None:
        model.buffers.append(schema.BufferT())
        model.buffers[1].data = constant.reshape(-1).view(np.uint8)
        node.inputs.insert(0 if op == Op.SPLIT else 1, len(graph.tensors))
        graph.tensors.append(_tensor(constant.shape, constant.dtype, buffer=1))
    if isinstance(op, str):
        code.customCode, node.customOptions, op = op, np.frombuffer(options, np.uint8), Op.CUSTOM
    elif options is not None:
        node.builtinOptions = options
        node.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
    code.builtinCode, code.deprecatedBuiltinCode = op, min(op, 127)  # That one is a byte.
    graph.operators, model.operatorCodes, model.subgraphs = [node], [code], [graph]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _build(
    inputs: Arrays,
    out_shapes: Sequence[Ints],
    op: int | str,
    options: Any = None,
    constant: np.ndarray | None = None,
    *,
    read: Callable[..., np.ndarray | Arrays] = lambda *outputs: outputs,
    variant: str = EXACT,
) -> Call:
    interpreter = Interpreter(
        model_content=_model(inputs, out_shapes, op, options, constant),
        num_threads=_threads,
        experimental_default_delegate_latest_features=True,
    )
    interpreter.allocate_tensors()
    # LiteRT falls back on its own kernels without a word.
    if not any(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details()):
        raise NotImplementedError("the XNNPACK delegate did not take the node")
    for position, x in enumerate(inputs):
        interpreter.set_tensor(position, x)
    outputs = range(len(inputs), len(inputs) + len(out_shapes))
    return Call(interpreter.invoke, lambda _: read(*map(interpreter.get_tensor, outputs)), variant)


def _pool(case: PoolCase, form: PoolCase, x: np.ndarray) -> Call:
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
    return _build(
        [x],
        [(batch, *form.out_spatial, channels)],
        op,
        options,
        read=lambda y: y.reshape(case.out_shape),
        variant=SAME_PADDING if same else EXACT,
    )


def _reduce(case: PoolCase, x: np.ndarray, axes: Ints) -> Call:
    options = schema.ReducerOptionsT()
    options.keepDims = True
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    op = Op.REDUCE_MAX if case.reducer == "max" else Op.MEAN
    return _build(
        [x], [kept], op, options, np.int32(axes), read=lambda y: y.reshape(case.out_shape)
    )


@candidates.register
def pooling(case: PoolCase, x: np.ndarray) -> Candidates:
    if (window := case.as_window()) and case.rank < 3:
        yield "pool", partial(_pool, case, window.as_2d() if case.rank == 1 else window, x)
    if reduction := case.as_reduction():
        shape, axes = reduction
        # XNNPACK takes six axes at most, so leading ones that are kept become one.
        merged = x.reshape(-1, *shape[axes[0] :])
        yield "reduce", partial(_reduce, case, merged, tuple(a - axes[0] + 1 for a in axes))


def _as_images(pool: PoolCase, spatial: Ints) -> Ints:
    if pool.channels_last:
        return (pool.dims[0], *spatial, pool.dims[1])
    return (math.prod(pool.dims[:2]), *spatial, 1)


def _pool_parameters(pool: PoolCase) -> bytes:
    """The C struct `TfLitePoolParams`, with VALID padding and no activation."""
    return struct.pack("10i", 2, *pool.stride[::-1], *pool.size[::-1], *[0] * 5)


# The delegate knows argmax pooling and unpooling as custom operators, for windows that tile the
# input. Their indices count down the window's columns, in the bits of a float32 tensor.
@candidates.register
def argmax(case: ArgmaxCase, x: np.ndarray) -> Candidates:
    pool = case.pool

    def read(y: np.ndarray, cells: np.ndarray) -> Arrays:
        column, row = np.divmod(cells.view(np.int32).reshape(pool.out_shape), pool.size[0])
        return [y.reshape(pool.out_shape), corners(pool) + row * pool.spatial[1] + column]

    if pool.as_reduction():
        inputs, shapes = (
            [x.reshape(_as_images(pool, pool.spatial))],
            [_as_images(pool, pool.out_spatial)] * 2,
        )
        yield (
            "argmax pool",
            partial(
                _build, inputs, shapes, "MaxPoolingWithArgmax2D", _pool_parameters(pool), read=read
            ),
        )


@candidates.register
def routing(case: RoutingCase, values: np.ndarray, indices: np.ndarray) -> Candidates:
    pool = case.pool
    if case.op == "max_unpool" and pool.as_reduction():
        row, column = np.divmod(indices - corners(pool), pool.spatial[1])
        cells = (column * pool.size[0] + row).astype(np.int32).view(np.float32)
        inputs = [a.reshape(_as_images(pool, pool.out_spatial)) for a in (values, cells)]
        build = partial(_build, inputs, [_as_images(pool, pool.spatial)], "MaxUnpooling2D")
        yield "unpool", partial(build, _pool_parameters(pool), read=lambda y: y.reshape(pool.shape))


@candidates.register
def copy(case: CopyCase, *arrays: np.ndarray) -> Candidates:
    # It has no 16-bit integers, but moves their bytes as well as any others.
    dtype = np.dtype(np.uint8) if case.dtype_name == "int16" else case.dtype
    shapes = [(*s[:-1], s[-1] * case.dtype.itemsize // dtype.itemsize) for s in case.out_shapes]
    build = partial(
        _build,
        [array.view(dtype) for array in arrays],
        shapes,
        read=lambda *outputs: [y.view(case.dtype) for y in outputs],
    )
    if case.op == "concat":
        options = schema.ConcatenationOptionsT()
        options.axis = case.axis
        yield "concatenation", partial(build, Op.CONCATENATION, options)
    else:
        options = schema.SplitOptionsT()
        options.numSplits = case.count
        yield "split", partial(build, Op.SPLIT, options, np.array(case.axis, np.int32))


@candidates.register
def activation(case: ActivationCase, x: np.ndarray) -> Candidates:
    options = None
    if case.function == "leaky_relu":
        options = schema.LeakyReluOptionsT()
        options.alpha = ALPHA
    elif case.function == "gelu_tanh":
        options = schema.GeluOptionsT()
        options.approximate = True
    # It has no clamp with free bounds, but RELU6 is that kernel, and no input here is above 6.
    renamed = {"brelu": "RELU6", "sigmoid": "LOGISTIC", "gelu_tanh": "GELU", "celu": "ELU"}
    name = renamed.get(case.function, case.function.upper())
    if hasattr(Op, name) and name != "POW":  # That takes two inputs, and is not delegated.
        yield name, partial(_build, [x], [x.shape], getattr(Op, name), options)


@candidates.register
def softmax(case: SoftmaxCase, x: np.ndarray, *_: np.ndarray) -> Candidates:
    """It has no other axis, and no logarithm."""
    if case.function == "softmax" and case.axis == x.ndim - 1:
        options = schema.SoftmaxOptionsT()
        options.beta = 1.0
        yield "SOFTMAX", partial(_build, [x], [x.shape], Op.SOFTMAX, options)


@candidates.register
def prelu(case: PreluCase, x: np.ndarray, *others: np.ndarray) -> Candidates:
    if case.function == "prelu":
        yield "PRELU", partial(_build, [x], [x.shape], Op.PRELU, None, others[0])
