"""Makes one call, and requires the reference's answer or a clear error."""

import functools
import inspect
import re
import traceback
from fractions import Fraction

import numpy as np

import lanewise as lw
from lanewise._dispatch.operators import OPERATORS
from lanewise._ops.elementwise.definition import definition_of
from tests.helpers import (
    activation_reference,
    reference,
    reference_indices,
    reference_order,
    reference_quantized,
)
from tests.helpers.activation_formulas import REFERENCES
from tests.helpers.checks import (
    assert_matches_reference,
    assert_same,
    assert_same_bits,
    assert_within,
)
from tests.helpers.reference_softmax import SOFTMAXES, check_prelu, check_softmax
from tests.helpers.reference_statistics import assert_matches
from tests.helpers.samples import parts

ARRAYS = ("x", "y", "dy", "indices", "slope")
REFUSALS = (ValueError, TypeError, IndexError)
_GAPS_AND_EDGES = {"nodata", "min_count", "padding_mode"}
_GEOMETRY = ("size", "stride", "padding", "dilation", "ceil_mode", "output_size")
_ULPS = 4  # The loosest bound of any target. The tight ones have tests of their own.


@functools.cache
def parameters(name):
    return list(inspect.signature(getattr(lw, name)).parameters)


def assert_clear(error, names):
    """It was raised on purpose, it is short, and it names one of the arguments."""
    where = traceback.extract_tb(error.__traceback__, limit=-1)[0]
    is_ours = where.filename.startswith(lw.__path__[0])
    assert is_ours and where.line.startswith("raise"), f"an accident: {error!r}"
    assert error.__suppress_context__ or not error.__context__, f"it carries {error.__context__!r}"
    assert len(str(error)) < 2000, f"a message of {len(str(error))} characters"
    pattern = rf"\b({'|'.join(names)}|the result)\b"
    assert re.search(pattern, str(error)), f"no argument is named: {error!r}"


def judge(name, arguments, is_sound=False):
    """Returns the result, or None if it was refused. A sound call is one that may not be."""
    function, out = getattr(lw, name), arguments.get("out")
    written = _arrays_in(out)
    before = [array.copy() for array in written]
    try:
        result = function(**arguments)
    except MemoryError:
        assert not is_sound
        return None
    except REFUSALS as error:
        assert not is_sound, f"a sound call was refused: {error!r}"
        assert_clear(error, parameters(name))
        for array, copy in zip(written, before, strict=True):
            assert array.tobytes() == copy.tobytes(), "a refused call wrote to out"
        return None
    assert out is None or result is out
    if np.ma.isMaskedArray(arguments.get("x")):
        assert np.ma.isMaskedArray(result[0] if isinstance(result, tuple) else result)
        return result
    if isinstance(out, list) and any(entry is None for entry in out):  # Skipped pieces.
        return result
    given = {key: _plain(key, value) for key, value in arguments.items() if key != "out"}
    native = result if name == "unpool_shape" else [_native(part) for part in parts(result)]
    _checker(name)(name, native, **given)
    return result


def judge_sample(sample):
    names = [name for name in parameters(sample.op) if name in ARRAYS]
    inputs = dict(zip(names, sample.inputs, strict=False)) or {"arrays": sample.inputs}
    judge(sample.op, inputs | sample.arguments, is_sound=True)


def _arrays_in(out):
    listed = out if isinstance(out, tuple | list) else [out]
    return [a for a in listed if isinstance(a, np.ndarray) and a.flags.writeable]


def _native(array):
    array = np.asarray(array)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _plain(key, value):
    """An accepted argument, in the types that the references take."""
    if key in ARRAYS:
        return _native(value)
    if key in ("arrays", "like", "dtype", "index_dtype"):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | list | range):
        return [_plain(key, entry) for entry in value]
    return float(value) if isinstance(value, Fraction) else value


def _checker(name):
    if name.removesuffix("_grad") in REFERENCES:
        return _activation
    if name in SOFTMAXES:
        return check_softmax
    if name.startswith("prelu"):
        return check_prelu
    if name.endswith("_pool"):
        return _pooling
    return {"concat": _concat, "split": _split, "unpool_shape": _shape}.get(name, _unpooling)


def _axes(ndim, axes=None, layout=None, **others):
    if layout is not None:
        axes = [axis for axis, letter in enumerate(layout) if letter not in "NC"]
    return reference.axis_list(range(ndim) if axes is None else axes, ndim), others


def _pooling(name, results, x, **arguments):
    axes, options = _axes(x.ndim, **arguments)
    options = {k: v for k, v in options.items() if v is not None or k == "output_size"}
    if "size" in options:
        # The reference lists every tap. Past the whole axis, only the size's parity matters.
        sizes = reference.per_axis(options["size"], len(axes))
        options["size"] = [min(size, 200 + size % 2) for size in sizes]
    if name in ("median_pool", "mode_pool"):
        assert_same(results[0], reference_order.pool(name, x, axes=axes, **options))
        return
    omits = name == "lp_pool" and options.get("nan_policy") == "omit"
    if omits or name in ("var_pool", "std_pool") or options.keys() & _GAPS_AND_EDGES:
        _statistic(name, results[0], x, axes, options)
        return
    if name == "lp_pool":
        options.pop("nan_policy", None)
    numbering = {key: options.pop(key) for key in ("index_dtype", "index_space") if key in options}
    if "index_dtype" in numbering:
        numbering["index_dtype"] = np.dtype(numbering["index_dtype"])
    if "dtype" in options:
        options["dtype"] = np.dtype(options["dtype"]).newbyteorder("=")
    if not options.pop("keepdims", True):
        results = [np.expand_dims(result, axes) for result in results]
    if options.pop("return_indices", False):
        plain = {key: value for key, value in options.items() if "quant" not in key}
        assert_same(results[1], reference_indices.pool(name, x, axes=axes, **plain, **numbering)[1])
    divisor = options.get("divisor", 1)
    if "quant" in options and not (isinstance(divisor, str) or 1e-9 < abs(divisor) < 1e18):
        assert results[0].dtype == x.dtype  # The reference's arithmetic would overflow.
    elif "quant" in options:
        options.pop("nan_policy", None)
        assert_same(results[0], reference_quantized.pool(name, x, axes=axes, **options))
    else:
        assert_matches_reference(name, x, results[0], axes=axes, **options)


def _statistic(name, result, x, axes, options):
    """The reference knows only the usual divisor, rounding and norm. Others' gaps are checked."""
    if not options.pop("keepdims", True):
        result = np.expand_dims(result, axes)
    usual = {"divisor": "valid", "rounding": "half_even", "p": 2, "quant": None}
    only_gaps = any(options.get(key, value) != value for key, value in usual.items())
    geometry = {key: value for key, value in options.items() if key in _GEOMETRY}
    if "padding_mode" not in options:
        options["by_axis"] = reference.windows_of(name, x.shape, axes=axes, **geometry)
    options |= {"axes": axes, "return_indices": False}
    assert_matches(result, name, x, only_gaps, **options)


def _unpooling(name, results, invalid="raise", **arguments):
    (result,), first = results, next(arguments[key] for key in ARRAYS if key in arguments)
    axes, options = _axes(first.ndim, **arguments)
    if "shape" in options:
        options["shape"] = tuple(np.atleast_1d(options["shape"]).tolist())
    if name == "convert_indices":
        if options.get("source", "plane") == options.get("target", "plane"):
            assert_same(result, first)  # The shape may be too large for the reference to list.
            return
        assert_same(result, reference_indices.convert(axes=axes, **options).astype(first.dtype))
        return
    if "indices" in options and invalid == "raise":
        shape, space = options.get("shape", first.shape), options.get("index_space", "plane")
        cells = reference_indices.convert(options["indices"], shape, axes=axes, source=space)
        assert (cells >= 0).all(), "a bad index went unnoticed"
    expected = getattr(reference_indices, name)(axes=axes, **options)
    if isinstance(expected, reference.Exact):
        assert (result.shape, result.dtype) == (expected.values.shape, expected.dtype)
        assert_within(result, expected, 16)
    else:
        assert_same(result, expected)


def _shape(name, result, shape, size, stride=None, padding=0, **arguments):
    shape = np.atleast_1d(np.array(shape, object)).tolist()
    axes, _ = _axes(len(shape), **arguments)
    columns = (reference.per_axis(v, len(axes)) for v in (size, stride or size, padding))
    for axis, k, s, pads in zip(axes, *columns, strict=True):
        pads = {"valid": 0, "causal": (k - 1, 0)}[pads] if isinstance(pads, str) else pads
        shape[axis] = (shape[axis] - 1) * s + k - sum(reference.per_axis(pads, 2))
    assert result == tuple(shape)


@np.errstate(all="ignore")
def _activation(name, results, x, dy=None, quant=None, out_quant=None, **parameters):
    (result,), name = results, name.removesuffix("_grad")
    assert result.shape == x.shape
    result, x = result.reshape(-1), x.reshape(-1)
    definition = REFERENCES[name]
    if quant:
        (scale, zero), (out_scale, out_zero), info = quant, out_quant or quant, np.iinfo(x.dtype)
        real = definition.value((x.astype(float) - zero) * scale, **parameters)
        codes = np.clip(real / out_scale + out_zero, info.min, info.max)
        assert result.dtype == x.dtype and not (abs(result - codes) > 0.501).any()
        return
    keeps_integers = definition_of(name).keeps_integers and (dy is None or dy.dtype == x.dtype)
    assert result.dtype == (x.dtype if reference.is_float(x.dtype) or keeps_integers else "float64")
    if not reference.is_float(result.dtype):
        info, wide = np.iinfo(x.dtype), x.astype(np.longdouble)
        given = {key: value for key, value in parameters.items() if value is not None}
        bounds = {key: min(max(value, info.min), info.max) for key, value in given.items()}
        if name == "square":  # It wraps.
            assert (result == x * (x if dy is None else dy.reshape(-1) * 2)).all()
            return
        exact = (definition.value if dy is None else definition.slope)(wide, **bounds)
        exact = exact.astype(x.dtype) if dy is None else exact.astype(int).astype(x.dtype)
        assert (result == exact * (1 if dy is None else dy.reshape(-1))).all()
        return
    working = np.float64 if result.dtype == np.float64 else np.float32
    is_element = name not in ("soft_shrink", "softplus")
    elements = ("t_min", "t_max", "min", "max", "value", "threshold") * is_element
    parameters = {
        key: value
        if isinstance(value, str) or value == 1 / 6
        else float(np.array(float(value)).astype(result.dtype if key in elements else working))
        for key, value in (OPERATORS[f"{name}_grad"].defaults | parameters).items()
        if value is not None
    }
    x = x.astype(result.dtype)
    if dy is None:
        exact = definition.value(activation_reference.widen(x), **parameters)
        errors = activation_reference.ulp_errors(result, exact)
    else:
        dy = dy.reshape(-1).astype(result.dtype)
        errors = activation_reference.gradient_errors(name, dy, x, result, **parameters)
    assert (errors <= 2 * _ULPS if dy is not None else errors <= _ULPS).all(), errors.max()


def _concat(name, results, arrays, axis=0, quant=None, out_quant=None):
    pieces = list(map(_native, arrays))
    if quant is not None:
        scales = [(pair, out_quant or quant[0], "half_even", pieces[0].dtype) for pair in quant]
        tables = [
            [
                reference_quantized.requantize(int(code), *each)
                for code in np.arange(256).astype(each[-1])
            ]
            for each in scales
        ]
        pieces = [
            np.array(table, x.dtype)[x.view(np.uint8)]
            for table, x in zip(tables, pieces, strict=True)
        ]
    assert_same_bits(results[0], np.concatenate(pieces, axis))


def _split(name, results, x, sizes=None, parts=None, like=None, axis=0):
    assert_same_bits(np.concatenate(results, axis), x)
    lengths = [result.shape[axis] for result in results]
    if like is not None:
        sizes = [(piece if type(piece) is tuple else np.shape(piece))[axis] for piece in like]
    wanted = [x.shape[axis] // parts] * parts if parts else sizes
    assert all(size in (length, -1) for length, size in zip(lengths, wanted, strict=True))
