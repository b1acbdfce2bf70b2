"""The softmaxes, their gradients, prelu and quantized concat: the layers that take an axis."""

import math
from dataclasses import dataclass

import numpy as np

from .base import EXACT, Arrays, Case, Ints, difference, join


@dataclass(frozen=True)
class _OfFloats(Case):
    function: str
    shape: Ints

    @property
    def result_bytes(self) -> int:
        return 4 * math.prod(self.shape)

    def logits(self) -> np.ndarray:
        return self.rng().uniform(-6, 6, self.shape).astype(np.float32)

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        # A gradient cancels, so its error is measured against its largest values.
        floor = 1e-5 * self.function.endswith("_grad") + 1e-6 * (self.function == "log_softmax")
        tolerance = 2e-6 if strict else 1e-4
        faults = (
            difference(a, b, np.dtype("float32"), floor * abs(b).max(), tolerance)
            for a, b in zip(got, want, strict=True)
        )
        return next(filter(None, faults), None)


@dataclass(frozen=True)
class SoftmaxCase(_OfFloats):
    axis: int

    @property
    def name(self) -> str:
        return f"{self.function} {join(self.shape)} on axis {self.axis}"

    def inputs(self) -> Arrays:
        x = self.logits()
        if self.function != "softmax_grad":
            return [x]
        return [np.sin(x), self._softmax(x).astype(np.float32)]

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        if self.function == "softmax_grad":
            dy, y = (each.astype(np.float64) for each in inputs)
            return {EXACT: [y * (dy - (dy * y).sum(self.axis, keepdims=True))]}
        y = self._softmax(*inputs)
        return {EXACT: [y if self.function == "softmax" else np.log(y)]}

    def _softmax(self, x: np.ndarray) -> np.ndarray:
        terms = np.exp(x.astype(np.float64))
        return terms / terms.sum(self.axis, keepdims=True)


@dataclass(frozen=True)
class PreluCase(_OfFloats):
    """A slope for each entry of axis 1."""

    @property
    def name(self) -> str:
        return f"{self.function} {join(self.shape)}"

    def inputs(self) -> Arrays:
        x = self.logits()
        slope = np.linspace(0.1, 0.3, x.shape[1], dtype=np.float32)
        return [
            *[np.sin(x)] * (self.function != "prelu"),
            x,
            slope.reshape(-1, *[1] * (x.ndim - 2)),
        ]

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        first, x, slope = (inputs[n].astype(np.float64) for n in (0, -2, -1))
        results = [np.where(x > 0, first, first * slope)]
        if self.function == "prelu_grad":
            shares = first * np.minimum(x, 0)
            results.append(shares.sum((0, *range(2, x.ndim))).reshape(slope.shape))
        return {EXACT: results}


@dataclass(frozen=True)
class QuantizedConcatCase(Case):
    """Pieces of uint8 on axis 1, brought to the first one's scale."""

    piece: Ints
    quant: tuple[tuple[float, int], ...] = ((0.05, 120), (0.031, 100), (0.043, 131))

    @property
    def name(self) -> str:
        return f"quantized concat {len(self.quant)} of {join(self.piece)}"

    @property
    def result_bytes(self) -> int:
        return len(self.quant) * math.prod(self.piece)

    def inputs(self) -> Arrays:
        return list(self.rng().integers(0, 256, (len(self.quant), *self.piece), np.uint8))

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        pairs, (out_scale, out_zero) = zip(inputs, self.quant, strict=True), self.quant[0]
        real = np.concatenate([(x - float(zero)) * scale for x, (scale, zero) in pairs], 1)
        return {EXACT: [np.clip(np.rint(real / out_scale) + out_zero, 0, 255)]}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        return difference(got[0], want[0], np.dtype("uint8"), 0 if strict else 1)
