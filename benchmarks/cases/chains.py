"""Whole array functions, each written once for every library.

A chain's first argument has its library's functions, by NumPy's names and lanewise's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

import lanewise as lw

from .base import EXACT, Arrays, Case, Ints, difference, join

ELEMENTWISE = ["exp", "sin", "cos", "arcsin", "sqrt", "tanh", "clip", "where"]
# Pooling is over the last two axes, and a window at stride 1 has "same" padding.
NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in (*ELEMENTWISE, "mean", "max", "sum", "concatenate")},
    to_float=lambda x: x.astype(np.float32),
    slide=lambda kind, x, size: getattr(lw, f"{kind}_pool")(
        x, size, 1, padding="same", axes=(-2, -1)
    ),
    halve=lambda image: lw.avg_pool(image, 2, layout="HWC"),
)


def swiglu(m: Any, a: Any, b: Any) -> Any:
    return a / (1 + m.exp(-a)) * b


def haversine(m: Any, latitude: Any, longitude: Any) -> Any:
    north, east = m.sin((latitude - 0.7) / 2), m.sin((longitude - 0.1) / 2)
    return 12742 * m.arcsin(m.sqrt(north**2 + 0.7648 * m.cos(latitude) * east**2))


def layer_norm(m: Any, x: Any, gain: Any, bias: Any) -> Any:
    centred = x - m.mean(x, -1, keepdims=True)
    return centred / m.sqrt(m.mean(centred**2, -1, keepdims=True) + 1e-5) * gain + bias


def gem(m: Any, x: Any) -> Any:
    return m.mean(m.clip(x, 1e-6, None) ** 3, (2, 3)) ** (1 / 3)


def mean_and_max(m: Any, x: Any) -> Any:
    return m.mean(x, (2, 3)), m.max(x, (2, 3))


def sppf(m: Any, x: Any) -> Any:
    pieces = [x]
    for _ in range(3):
        pieces.append(m.slide("max", pieces[-1], 5))
    return m.concatenate(pieces, 1)


def peaks(m: Any, x: Any) -> Any:
    return x == m.slide("max", x, 3)


def preprocess(m: Any, image: Any, mean: Any, scale: Any) -> Any:
    return (m.halve(m.to_float(image)) - mean) * scale


def local_contrast(m: Any, raw: Any) -> Any:
    x = m.sqrt(m.to_float(raw) / 4095)
    return (x - m.slide("avg", x, 15)) / (m.slide("std", x, 15) + 1e-3) > 0.5


def blend(m: Any, a: Any, b: Any, weight: Any) -> Any:
    return m.where(weight > 0, a * weight + b * (1 - weight), 0.5 * a)


def grey(m: Any, image: Any) -> Any:
    x = m.to_float(image)
    return 0.299 * x[..., 0] + 0.587 * x[..., 1] + 0.114 * x[..., 2]


def gradient_size(m: Any, x: Any) -> Any:
    return m.sqrt((x[2:, 1:-1] - x[:-2, 1:-1]) ** 2 + (x[1:-1, 2:] - x[1:-1, :-2]) ** 2)


def squared_error(m: Any, a: Any, b: Any) -> Any:
    return m.mean((a - b) ** 2, (0, 1), keepdims=True)


def attention_weights(m: Any, x: Any) -> Any:
    scaled = x * 0.125
    weights = m.exp(scaled - m.max(scaled, -1, keepdims=True))
    return weights / m.sum(weights, -1, keepdims=True)


@dataclass(frozen=True)
class ChainCase(Case):
    chain: Callable[..., Any]
    shapes: tuple[Ints, ...]
    dtype_name: str = "float32"  # Of the inputs with the first one's shape; the others are float32.

    @property
    def name(self) -> str:
        return f"{self.chain.__name__} {join(self.shapes[0])} {self.dtype_name}"

    @property
    def result_bytes(self) -> int:
        return sum(y.nbytes for y in self.expected(*self.inputs())[EXACT])

    def inputs(self) -> Arrays:
        rng, dtype = self.rng(), np.dtype(self.dtype_name)
        low, high = (-1.5, 1.5) if dtype.kind == "f" else (0, min(np.iinfo(dtype).max, 4095))
        return [
            rng.uniform(low, high, shape).astype(dtype if shape == self.shapes[0] else np.float32)
            for shape in self.shapes
        ]

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        return {EXACT: as_list(self.chain(NUMPY, *inputs))}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        for result, wanted in zip(got, want, strict=True):
            if wanted.dtype == bool:  # A rounding may move a few cells across a threshold.
                if result.dtype != bool or np.mean(result != wanted) > 1e-4:
                    return "gives another mask"
            elif wrong := difference(result, wanted, wanted.dtype, 1e-5 * abs(wanted).max(), 1e-4):
                return wrong
        return None


def as_list(result: Any) -> list[np.ndarray]:
    return [np.asarray(y) for y in (result if isinstance(result, tuple) else [result])]


CHAINS = (
    ChainCase(swiglu, ((512, 4096),) * 2),
    ChainCase(haversine, ((1 << 20,),) * 2, "float64"),
    ChainCase(layer_norm, ((2048, 768), (768,), (768,))),
    ChainCase(gem, ((4, 2048, 14, 14),)),
    ChainCase(mean_and_max, ((4, 256, 56, 56),)),
    ChainCase(sppf, ((4, 256, 20, 20),)),
    ChainCase(peaks, ((80, 128, 128),)),
    ChainCase(preprocess, ((1080, 1920, 3), (3,), (3,)), "uint8"),
    ChainCase(local_contrast, ((2048, 2048),), "int16"),
    ChainCase(blend, ((1024, 2048),) * 3),
    ChainCase(grey, ((1080, 1920, 3),), "uint8"),
    ChainCase(gradient_size, ((1080, 1920),)),
    ChainCase(squared_error, ((1024, 2048),) * 2),
    ChainCase(attention_weights, ((12, 256, 256),)),
)
