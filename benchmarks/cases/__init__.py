"""The problems that are timed, each described without reference to any library."""

from .activations import ActivationCase
from .averages import AverageGradientCase
from .base import EXACT, Arrays, Case, Ints
from .copies import CopyCase
from .indices import ArgmaxCase, RoutingCase
from .pooling import SAME_PADDING, PoolCase, Reducer

__all__ = [
    "EXACT",
    "SAME_PADDING",
    "ActivationCase",
    "ArgmaxCase",
    "Arrays",
    "AverageGradientCase",
    "Case",
    "CopyCase",
    "Ints",
    "PoolCase",
    "Reducer",
    "RoutingCase",
]
