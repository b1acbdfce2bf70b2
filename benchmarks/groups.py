"""The cases of each group, and the peers that compete in it."""

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .cases import (
    ActivationCase,
    ArgmaxCase,
    AverageGradientCase,
    Case,
    CopyCase,
    Ints,
    PoolCase,
    Reducer,
    RoutingCase,
)
from .cases.activations import FUNCTIONS
from .cases.chains import CHAINS
from .cases.medians import ColourCase, HalvingCase, NodataCase
from .cases.softmax import PreluCase, QuantizedConcatCase, SoftmaxCase
from .cases.statistics import OverviewCase, SlidingCase


def window(reducer: Reducer, dims: Ints, size: int, stride: int, padding: int = 0) -> PoolCase:
    """A case with the same geometry on every pooled axis."""
    rank = len(dims) - 2
    return PoolCase(reducer, dims, "window", (size,) * rank, (stride,) * rank, (padding,) * rank)


def both_orders(cases: Iterable[PoolCase]) -> list[PoolCase]:
    return [replace(case, channels_last=last) for case in cases for last in (False, True)]


POOL = (
    window("max", (4, 64, 112, 112), 3, 2, 1),
    window("max", (4, 64, 128, 128), 2, 2),
    window("max", (4, 256, 20, 20), 5, 1, 2),
    window("max", (4, 256, 20, 20), 13, 1, 6),
    window("avg", (4, 192, 35, 35), 3, 1, 1),
    window("avg", (4, 128, 56, 56), 2, 2),
    PoolCase("avg", (16, 2048, 7, 7), "global"),
    window("max", (1, 16, 64, 64, 64), 2, 2),
    window("avg", (1, 16, 64, 64, 64), 2, 2),
)

IMAGE = (
    replace(window("avg", (1, 3, 2160, 3840), 2, 2), dtype_name="uint8", channels_last=True),
    window("max", (1, 1, 480, 640), 9, 1, 4),
    window("max", (1, 1, 1_000_000), 1001, 1, 500),
    replace(window("avg", (1, 1, 128, 256, 256), 2, 2), dtype_name="uint16"),
    replace(window("avg", (1, 1, 256, 256, 128), 2, 2), dtype_name="uint16", fortran=True),
    replace(window("avg", (1, 1, 128, 256, 256), 2, 2), dtype_name="uint8"),
    replace(window("avg", (1, 1, 256, 256, 128), 2, 2), dtype_name="uint8", fortran=True),
)

OTHER_DTYPES = tuple(
    replace(case, dtype_name=name)
    for name in ("float16", "bfloat16", "float64", "uint8")
    for case in (POOL[0], POOL[5], POOL[6])
)

# Input and result together stay under 512 KiB.
IN_L2 = (
    window("max", (1, 16, 56, 56), 3, 2, 1),
    window("avg", (1, 16, 64, 64), 2, 2),
    window("avg", (1, 32, 28, 28), 3, 1, 1),
    PoolCase("avg", (1, 1024, 7, 7), "global"),
)

INDEX = (
    *map(ArgmaxCase, both_orders([POOL[1], POOL[0]])),
    *(RoutingCase("max_unpool", pool) for pool in both_orders([POOL[1]])),
)

ADAPTIVE = (
    PoolCase("avg", (4, 256, 30, 30), "adaptive", bins=(7, 7)),
    PoolCase("avg", (16, 2048, 7, 7), "adaptive", bins=(1, 1)),
)
# Windows whose gradient is a scatter: they overlap too much for each cell to gather.
SCATTERED = tuple(
    RoutingCase("max_pool_grad", pool)
    for pool in (
        *both_orders([window("max", (4, 64, 56, 56), 3, 1, 1)]),
        window("max", (1, 1, 2048, 2048), 5, 2, 2),
    )
)
GRADIENT = (
    *(RoutingCase("max_pool_grad", pool) for pool in both_orders([POOL[1], POOL[0]])),
    *SCATTERED,
    *(RoutingCase("max_unpool_grad", pool) for pool in both_orders([POOL[1]])),
    *map(AverageGradientCase, both_orders([POOL[4], POOL[5], *ADAPTIVE])),
)


def both_ways(count: int, piece: Ints, axis: int, dtype: str = "float32") -> list[CopyCase]:
    return [CopyCase(op, count, piece, axis, dtype) for op in ("concat", "split")]


LARGE_COPIES = (
    *both_ways(4, (4, 64, 56, 56), 1),
    *both_ways(3, (1 << 19, 1), 1),
    CopyCase("concat", 1000, (64, 16), 0),
)
# From 1 to 3 MB in all, so that they stay in cache.
NARROW_COPIES = (
    *both_ways(3, (720, 1280, 1), 2, "uint8"),
    *both_ways(4, (480, 640, 1), 2, "uint8"),
    *both_ways(2, (400_000, 1), 1, "int16"),
    *both_ways(2, (250_000, 3), 1, "uint8"),
    *both_ways(3, (100_000, 1), 1),
    *both_ways(8, (50_000, 1), 1),
    *both_ways(3, (100_000, 3), 1, "int16"),
    *both_ways(5, (50_000, 2), 1),
)

SOFTMAX = tuple(
    SoftmaxCase("softmax", *problem)
    for problem in (
        ((12, 256, 256), 2),
        ((8, 50257), 1),
        ((1, 21, 256, 256), 1),
        ((100_000, 10), 1),
        ((300_000, 3), 1),
        ((1, 1_000_000), 1),
        # These stay in L2.
        ((256, 256), 1),
        ((1, 50257), 1),
        ((1, 21, 56, 56), 1),
        ((6000, 10), 1),
    )
)
OTHER_LAYERS = (
    *(replace(case, function=f) for f in ("log_softmax", "softmax_grad") for case in SOFTMAX[:4]),
    *(
        PreluCase(f, shape)
        for f in ("prelu", "prelu_grad")
        for shape in ((4, 64, 56, 56), (12544, 64))
    ),
    QuantizedConcatCase((4, 64, 56, 56)),
)

SERIES, FRAME = (2_000_000,), (1080, 1920)
STATISTICS = (
    *(
        SlidingCase(op, SERIES, k, "float64")
        for op in ("avg", "std")
        for k in (3, 100, 1000, 100_000)
    ),
    SlidingCase("avg", SERIES, 100, "float64", has_gaps=True),
    *(SlidingCase("avg", FRAME, k) for k in (5, 31, 301)),
    SlidingCase("avg", FRAME, 31, padding_mode="reflect"),
    *(SlidingCase("std", FRAME, k) for k in (5, 31)),
    *(SlidingCase("median", SERIES, k, "float64") for k in (5, 101)),
    *(SlidingCase("median", FRAME, k, "uint8") for k in (3, 31)),
    SlidingCase("median", FRAME, 5),
    SlidingCase("median", FRAME, 9, "uint16"),
    SlidingCase("mode", FRAME, 31, "uint8"),
    OverviewCase((4096, 4096)),
)
# Beyond those: both sides of each change of kernel, colours, gaps and pyramids.
MEDIANS = (
    *(SlidingCase("median", SERIES, k, "float64") for k in (3, 31, 33, 1001, 100_001)),
    *(SlidingCase("median", FRAME, k, "uint8") for k in (5, 7, 9, 101)),
    *(SlidingCase("median", FRAME, k, "uint16") for k in (3, 5)),
    SlidingCase("median", FRAME, 3),
    SlidingCase("median", FRAME, 3, "uint8", padding_mode="edge"),
    *(ColourCase("median", FRAME, k, "uint8") for k in (3, 5, 31)),
    *(NodataCase("median", FRAME, k, "uint16") for k in (3, 5, 9)),
    *(SlidingCase("mode", FRAME, k, "uint8") for k in (5, 7)),
    *(HalvingCase((2048, 2048), dtype) for dtype in ("uint8", "float32")),
    HalvingCase((128, 128, 256), "uint16"),
)

# Kinds and ranks are fixed so that every run covers them all; the rest is drawn.
RANDOM_SLOTS = (
    *(("window", rank) for rank in (1, 2, 2, 2, 2, 3)),
    ("global", None),
    ("adaptive", None),
)
LENGTHS = {1: ((24, 200), (200, 20_000)), 2: ((7, 20), (20, 160)), 3: ((7, 14), (14, 48))}
WINDOWS = ((2, 1), (2, 2), (3, 1), (3, 2), (3, 3), (4, 2), (4, 4), (5, 1), (5, 2), (5, 3), (7, 2))


def draw(rng: random.Random, kind: str, rank: int) -> PoolCase:
    """A case like those of the pool group, that no kernel can have been tuned for."""
    low, high = rng.choice(LENGTHS[rank])
    spatial = tuple(rng.randint(low, high) for _ in range(rank))
    channels = rng.choice((3, 3, 20, 20, 24, 37, 64, 96))
    batch = max(1, rng.randint(300_000, 3_000_000) // (channels * math.prod(spatial)))
    dims = (batch, channels, *spatial)
    reducer: Reducer = rng.choice(("max", "avg"))
    if kind == "global":
        return PoolCase(reducer, dims, "global")
    if kind == "adaptive":
        bins = tuple(rng.randint(2, min(n // 2, 14)) for n in spatial)
        return PoolCase(reducer, dims, "adaptive", bins=bins)
    size, stride = rng.choice(WINDOWS)
    return window(reducer, dims, size, stride, rng.choice((0, (size - 1) // 2)))


def random_cases(seed: int) -> list[PoolCase]:
    rng = random.Random(seed)
    return both_orders(draw(rng, kind, rank or rng.randint(1, 3)) for kind, rank in RANDOM_SLOTS)


@dataclass(frozen=True)
class Group:
    cases: Callable[[int], Sequence[Case]]  # from the run's seed
    peers: tuple[str, ...]
    # By case name, the heading of its summary, where the group has more than one.
    sections: Mapping[str, str] = field(default_factory=dict)


TENSOR_PEERS = ("torch", "paddle", "onnxruntime", "openvino", "jax", "xnnpack", "numpy")
IMAGE_PEERS = (*TENSOR_PEERS, "opencv", "scipy", "tinybrain")

GROUPS = {
    "pool": Group(lambda _: both_orders(POOL), TENSOR_PEERS),
    "image": Group(lambda _: [replace(case, image=True) for case in IMAGE], IMAGE_PEERS),
    "random": Group(random_cases, TENSOR_PEERS),
    "dtypes": Group(lambda _: both_orders(OTHER_DTYPES + IN_L2), TENSOR_PEERS),
    "index": Group(lambda _: INDEX, TENSOR_PEERS),
    "gradient": Group(lambda _: GRADIENT, tuple(p for p in TENSOR_PEERS if p != "xnnpack")),
    "copy": Group(
        lambda _: LARGE_COPIES + NARROW_COPIES,
        (*TENSOR_PEERS, "opencv"),
        {case.name: "Large copies" for case in LARGE_COPIES}
        | {case.name: "Pieces 1 to 8 bytes wide, in cache" for case in NARROW_COPIES},
    ),
    "activation": Group(lambda _: [ActivationCase(name) for name in FUNCTIONS], TENSOR_PEERS),
    "activation_l2": Group(
        lambda _: [ActivationCase(name, count=1 << 16) for name in FUNCTIONS], TENSOR_PEERS
    ),
    # OpenVINO would compute these in float32, and XNNPACK has no float64 at all.
    "activation64": Group(
        lambda _: [ActivationCase(name, "float64") for name in FUNCTIONS],
        tuple(p for p in TENSOR_PEERS if p not in ("openvino", "xnnpack")),
    ),
    "softmax": Group(
        lambda _: SOFTMAX + OTHER_LAYERS,
        ("torch", "jax", "onnxruntime", "openvino", "xnnpack"),
        {case.name: "Softmax" for case in SOFTMAX}
        | {case.name: "Its kin, prelu and quantized concat" for case in OTHER_LAYERS},
    ),
    "statistics": Group(lambda _: STATISTICS, ("bottleneck", "opencv", "scipy", "skimage", "gdal")),
    "medians": Group(lambda _: MEDIANS, ("bottleneck", "opencv", "scipy", "skimage", "numpy")),
    "fusion": Group(lambda _: CHAINS, ("torch", "jax", "numexpr", "numba", "undecorated")),
}
DEFAULT_GROUPS = tuple(name for name in GROUPS if name != "dtypes")
