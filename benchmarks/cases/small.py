"""An activation of so few elements that its time is that of making the call."""

import numpy as np

from .activations import ActivationCase
from .base import Arrays

COUNT = 64


class SmallActivationCase(ActivationCase):
    @property
    def name(self) -> str:
        return f"{self.function} {COUNT} {self.dtype_name}"

    @property
    def result_bytes(self) -> int:
        return COUNT * self.dtype.itemsize

    def inputs(self) -> Arrays:
        return [np.linspace(-3, 3, COUNT, dtype=self.dtype)]
