"""Inputs for the activations, and their errors against the formulas in a wider type."""

import functools
import os
import random

import ml_dtypes
import numpy as np

import lanewise as lw
from lanewise._dispatch.operators import OPERATORS
from lanewise._ops.elementwise.definition import definition_of
from tests.helpers.activation_formulas import REFERENCES

INF = np.inf
GRADIENT_ULPS = 4
HALF_ULPS = 0.51
# What to pass where a parameter has no default, or one with which the function does nothing.
ARGUMENTS = {
    "pow": {"exponent": 1.7},
    "clip": {"min": -1, "max": 2},
    "affine": {"scale": 1.5, "shift": -0.25},
}


def arguments(op):
    return ARGUMENTS.get(op.removesuffix("_grad"), {})


def function_of(op, module=lw):
    """An activation or a gradient as a function of its arrays alone."""
    return functools.partial(getattr(module, op), **arguments(op))


def drawn(cases, count):
    """A fixed draw of the cases, since each compiles kernels; or all, under ACTIVATION_DEPTH."""
    cases = list(cases)
    return (
        cases if os.environ.get("ACTIVATION_DEPTH") else random.Random(count).sample(cases, count)
    )


def as_computed(name, dtype, parameters):
    """All of a call's parameters, rounded as documented. A slope of 1/6 counts as exact."""
    given = OPERATORS[f"{name}_grad"].defaults | arguments(name) | parameters
    working = np.float64 if dtype == np.float64 else np.float32
    return {
        key: float(working(value)) if isinstance(value, float) and value != 1 / 6 else value
        for key, value in given.items()
    }


def widen(x):
    with np.errstate(invalid="ignore"):
        return x.astype(np.longdouble if x.dtype == np.float64 else np.float64)


@np.errstate(all="ignore")
def ulp_errors(result, exact, scale=None):
    """Errors in units of the spacing at the exact value, or at `scale` where that is larger.

    An infinity counts as the power of two after the largest float. A wrong NaN is infinitely wrong.
    """
    info, wide = ml_dtypes.finfo(result.dtype), exact.dtype.type
    top = np.ldexp(wide(1), info.maxexp)
    got, wanted = np.clip(result.astype(wide), -top, top), np.clip(exact, -top, top)
    size = abs(wanted) if scale is None else np.maximum(abs(wanted), scale)
    exponent = np.frexp(np.clip(size, wide(info.smallest_normal), wide(info.max)))[1]
    errors = np.ldexp(abs(got - wanted), info.nmant + 1 - exponent)
    errors[np.isnan(errors)] = INF
    errors[np.isnan(got) & np.isnan(wanted)] = 0
    return errors


@np.errstate(all="ignore")
def value_errors(name, x, result, **parameters):
    """A zero of the wrong sign is infinitely wrong too."""
    exact = REFERENCES[name].value(widen(x), **as_computed(name, x.dtype, parameters))
    errors = ulp_errors(result, exact)
    errors[(exact == 0) & (np.signbit(exact) != np.signbit(result))] = INF
    return errors


@np.errstate(all="ignore")
def gradient_errors(name, dy, x, result, **parameters):
    parameters = as_computed(name, x.dtype, parameters)
    dy, x, scale = widen(dy), widen(x), None
    if crossing := REFERENCES[name].crossing:
        z, (start, stop, least) = x * parameters.get("beta", 1), crossing
        scale = np.where((z > start) & (z < stop), abs(dy) * least, 0)
    return ulp_errors(result, dy * REFERENCES[name].slope(x, **parameters), scale)


def sample(name, dtype, count, rng):
    """Inputs of the domain: any bits, moderate magnitudes, the usual span, and its ends."""
    dtype, (low, high) = np.dtype(dtype), definition_of(name).domain
    part, digits = count // 6, ml_dtypes.finfo(dtype).nmant
    signs = rng.choice([-1.0, 1.0], part)
    with np.errstate(all="ignore"):
        kinds = [
            np.frombuffer(rng.bytes(part * dtype.itemsize), dtype),
            signs * 2 ** rng.uniform(-12, 11, part),
            signs * 2 ** rng.uniform(-3, 35 if high == INF else 0, part),
            rng.uniform(max(low, -6), min(high, 6), part),
            rng.uniform(max(low, -2), min(high, 2), part),
            rng.choice([0.5, 1.0], part) + signs * 2 ** rng.uniform(-digits - 1, 0, part),
        ]
        return np.concatenate([kind.astype(dtype) for kind in kinds])


def hard_cases(dtype):
    """Special values, and the neighbours of every seam, overflow and multiple of pi / 2."""
    info = np.finfo(dtype)
    tiny, huge = float(info.smallest_subnormal), float(info.max)
    limits = np.log([tiny, float(info.smallest_normal), huge])
    seams = [0, tiny, info.smallest_normal, 0.5, 1, 1.1924, 2, 20, 21, 24, 75, 85, 696, 706, 1600]
    seams += [
        1.6e6,
        2.0**14,
        2.0**30,
        2.0**60,
        huge,
        np.inf,
        np.nan,
        *limits,
        limits[2] + np.log(2),
    ]
    seams += [0.25, 0.75, 0.8, 0.9, 1.2, 1.5, 3, 6, 8.99, 9.25, 9.75, 11.99, 14, 26, 38, 2.0**-36]
    seams += [0.17687214121127182, 0.22342316659715053]  # Where tanh has least to spare.
    seams += [6381956970095103 * 2.0**797, 16367173 * 2.0**72]  # Nearest to multiples of pi / 2.
    steps = [np.arange(1100) * np.pi / 2, np.arange(300) * np.log(2) / 4]
    x = np.concatenate(
        [seams, *steps, np.arange(0, 110, 0.25), 2.0 ** np.arange(info.minexp, info.maxexp)]
    ).astype(dtype)
    x = np.concatenate([x, np.nextafter(x, dtype(np.inf)), np.nextafter(x, dtype(-np.inf))])
    return np.concatenate([x, -x])


def inputs(name, dtype, count=30_000):
    if dtype.itemsize == 2:
        return np.arange(1 << 16, dtype=np.uint16).view(dtype)
    spread = sample(name, dtype, count, np.random.default_rng(4))
    return np.concatenate([spread, hard_cases(dtype.type)])
