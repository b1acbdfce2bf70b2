"""Test data, and the comparison of a result with the reference at the documented accuracy."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

from tests.helpers import reference

FLOATS = [np.dtype(t) for t in ("float16", ml_dtypes.bfloat16, "float32", "float64")]
INTEGERS = [np.dtype(f"{sign}int{bits}") for bits in (8, 16, 32, 64) for sign in ("", "u")]
NUMBERS = FLOATS + INTEGERS
ORDERED = [*NUMBERS, np.dtype(bool)]
COPYABLE = [*ORDERED, np.dtype("complex64"), np.dtype("complex128")]


def random_array(rng, shape, dtype, special=False):
    """Return full-range integers, or floats over a few decades.

    With `special`, floats also hold NaNs, infinities, zeros and subnormals of both signs. Their
    density varies from call to call, so that large windows are not always NaN.
    """
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < rng.choice([0.1, 0.5, 0.9])
    if reference.is_float(dtype):
        x = (rng.standard_normal(shape) * 10 ** rng.uniform(-1, 1, shape)).astype(dtype)
        if special:
            info = ml_dtypes.finfo(dtype)
            tiny = [float(info.smallest_subnormal), float(info.smallest_normal) / 2]
            values = [sign for v in (math.nan, math.inf, 0.0, *tiny) for sign in (v, -v)]
            _sprinkle(rng, x, np.array(values).astype(dtype), rng.choice([0.005, 0.05, 0.3]))
        return x
    info = np.iinfo(dtype)
    x = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    _sprinkle(rng, x, np.array([info.min, info.max, info.min + 1, info.max - 1, 0], dtype), 0.05)
    return x


def tied_array(rng, shape, dtype, special=False):
    """Like `random_array`, from so few values that most windows have several extremes."""
    palette = random_array(rng, (24,), dtype, special)
    return rng.choice(rng.choice(palette, rng.choice([2, 4, 24]), replace=False), shape)


def random_bits(rng, shape, dtype):
    """Any bit patterns, signalling NaNs included: only a plain copy keeps them all."""
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    return (
        rng.integers(0, 2 if dtype.kind == "b" else 256, size, np.uint8).view(dtype).reshape(shape)
    )


def blank_like(array):
    """An array in the same memory order whose bytes show whether anything wrote to it."""
    blank = np.empty_like(array)
    blank[...] = np.full(blank.itemsize, 1 if blank.dtype == bool else 0x5A, np.uint8).view(
        blank.dtype
    )[0]
    return blank


def _sprinkle(rng, x, values, share):
    count = max(int(x.size * share), min(len(values), x.size // 3))
    places = rng.choice(x.size, count, replace=False)
    x.reshape(-1)[places] = np.resize(rng.permutation(values), count)


def in_memory_order(x, order):
    """Copy `x` so that its axes lie in memory in `order`, outermost first."""
    return np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))


def assert_same(result, expected):
    """Require the same shape, dtype and values; all NaNs are alike, and so are both zeros."""
    assert result.shape == expected.shape, f"shape {result.shape}, expected {expected.shape}"
    assert result.dtype == expected.dtype, f"dtype {result.dtype}, expected {expected.dtype}"
    with np.errstate(invalid="ignore"):
        good = (result == expected) | ((result != result) & (expected != expected))
    _require(good, result, expected)


def assert_same_bits(result, expected):
    assert result.shape == expected.shape, f"shape {result.shape}, expected {expected.shape}"
    assert result.dtype == expected.dtype, f"dtype {result.dtype}, expected {expected.dtype}"
    ours, theirs = (
        np.frombuffer(a.tobytes(), np.uint8).reshape(*a.shape, a.itemsize)
        for a in (result, expected)
    )
    _require((ours == theirs).all(axis=-1), result, expected)


def assert_matches_reference(function_name, x, result, **keywords):
    """Check that `result` is what `function_name(x, **keywords)` must return."""
    x, result = np.asarray(x), np.asarray(result)
    *family, op, _ = function_name.split("_")
    keywords.pop("out", None)
    rounding = keywords.pop("rounding", "half_even")
    options = {k: keywords.pop(k) for k in ("nan_policy", "divisor", "dtype", "p") if k in keywords}
    axes, layout = keywords.pop("axes", None), keywords.pop("layout", None)
    if layout is not None:
        axes = [axis for axis, letter in enumerate(layout) if letter not in "NC"]
    elif axes is None:
        axes = range(x.ndim)

    keepdims = True
    if family == ["global"]:
        keepdims = keywords.pop("keepdims", True)
        windows = reference.adaptive_windows(x.shape, 1, axes=axes, **keywords)
    elif family == ["adaptive"]:
        windows = reference.adaptive_windows(x.shape, axes=axes, **keywords)
    else:
        windows = reference.sliding_windows(x.shape, axes=axes, **keywords)
    exact = reference.reduce(op, x, windows, **options)
    if not keepdims:
        exact = reference.Exact(*(a.squeeze(tuple(windows)) for a in exact[:2]), exact.dtype)

    shape = exact.values.shape
    assert result.shape == shape, f"shape {result.shape}, expected {shape}"
    assert result.dtype == exact.dtype, f"dtype {result.dtype}, expected {exact.dtype}"
    divisor = options.get("divisor", "valid")
    if op not in ("max", "min") and reference.is_float(exact.dtype):
        ulps = 1 if exact.dtype.itemsize == 2 else 2 if family == ["global"] else 16
        assert_within(result, exact, ulps)
    elif not isinstance(divisor, str) and divisor % 1:
        _assert_rounded_from_float64(result, exact, rounding)
    else:
        assert_same(result, reference.finish(op, exact, rounding))


@np.errstate(all="ignore")
def assert_within(result, exact, ulps):
    info = ml_dtypes.finfo(exact.dtype)
    got = result.astype(np.float64).astype(np.longdouble)
    expected = reference.as_long_double(exact.values)
    magnitude = np.maximum(reference.as_long_double(exact.magnitudes), float(info.smallest_normal))
    tolerance = np.ldexp(np.longdouble(ulps), np.frexp(magnitude)[1] - 1 - info.nmant)
    overflowed = np.isinf(got) & (np.sign(got) * expected + tolerance > float(info.max))
    close = (abs(got - expected) <= tolerance) | overflowed
    same = (got == expected) | (np.isnan(got) & np.isnan(expected))
    _require(np.where(np.isfinite(expected), close, same), result, expected, f" to {ulps} ULP")


def _assert_rounded_from_float64(result, exact, rounding):
    """An integer sum over a fractional divisor is only as exact as float64."""
    bounds = []
    for factor in (1 - Fraction(1, 2**50), 1 + Fraction(1, 2**50)):
        nudged = exact._replace(values=exact.values * factor)
        bounds.append(reference.finish("avg", nudged, rounding))
    good = (np.minimum(*bounds) <= result) & (result <= np.maximum(*bounds))
    _require(good, result, reference.finish("avg", exact, rounding))


def _require(good, result, expected, bound=""):
    if not np.all(good):
        wrong = np.argwhere(~good)
        first = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{len(wrong)} of {result.size} values are wrong; at {first} got {result[first]!r}, "
            f"expected {expected[first]!r}{bound}"
        )
