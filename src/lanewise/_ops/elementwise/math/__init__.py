"""The definitions of the activations. Formulas take float32 or float64, in any number of lanes.

benchmarks/errors.md has their measured errors.
"""

from lanewise._ops.elementwise.math import (  # noqa: F401
    elu,
    exponential,
    gaussian,
    inverse_hyperbolic,
    inverse_trigonometric,
    log,
    logistic,
    mish,
    piecewise,
    power,
    roots,
    rounding,
    tanh,
    trigonometric,
)
