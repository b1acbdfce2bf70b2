"""The activations and their gradients, in float32 or float64 and for any number of lanes.

The docstrings' errors are the worst measured with FMA; docs/accuracy.md says how.
"""

from collections.abc import Callable

from lanewise._math.activations import (
    exponential,
    inverse_trigonometric,
    logarithmic,
    mish,
    piecewise,
    trigonometric,
)
from lanewise._math.activations.cases import Cases, Formula, Halves, evaluate

_FAMILIES = (exponential, inverse_trigonometric, logarithmic, mish, piecewise, trigonometric)
__all__ = ["Cases", "Formula", "Halves", "evaluate", "formula"]


def formula(name: str) -> Callable[..., Formula]:
    """It has the public function's name, and takes its arrays and parameters in the same order."""
    (found,) = {getattr(family, name) for family in _FAMILIES if hasattr(family, name)}
    return found  # type: ignore[no-any-return]
