"""The pooling kernels, in the order in which they are tried."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from lanewise._core.dtypes import BOOL, I8, NUMBERS, U8
from lanewise._core.lazy import imported
from lanewise._dispatch.registry import Bind, Kernel, Registered, Request, built_in, sized_by
from lanewise._ops.pool.cpu import binding, columns_sizing, powers_sizing
from lanewise._ops.pool.cpu.strategies import STRATEGIES
from lanewise._runtime.program import Program

# The functions of each kind of reduction that the strategies serve.
_FUNCTIONS = {
    kind: [f"{form}{kind}_pool" for form in ("", "adaptive_", "global_")]
    for kind in ("max", "min", "avg")
} | {kind: [f"{kind}_pool"] for kind in ("sum", "lp", "var", "std")}
_LEAST_SPLIT = 1 << 16  # Cells. In fewer, the borders' launches would cost more than they save.
_ANY = (*NUMBERS, BOOL)
_bind_teams = sized_by(f"{__package__}.cuda.sizing")
_bind_windows = sized_by(f"{__package__}.cuda.order_sizing")


def _bind_unrolled(request: Request) -> Program | None:
    problem = imported("lanewise._ops.pool.cuda.sizing").Problem(request.operation)
    return _bind_teams(request) if problem.is_unrolled else None


def _bind_extended(request: Request) -> Program | Registered | None:
    pooling, options = request.operation, request.operation.options
    if not pooling.extensions:
        # Padding is awkward for counts, which need masks, and for the few lanes of 64-bit sums.
        is_wide = options.kind in ("sum", "avg") and options.result.bits == 64
        is_awkward = (is_wide or options.kind in ("var", "std")) and request.target.device == "cpu"
        is_large = is_awkward and pooling.inputs[0].size >= _LEAST_SPLIT
        if not (is_large and any(w.is_padded for w in pooling.windows)):
            return None
    borders = imported(f"{__package__}.borders")
    bind: Bind = borders.bind_extended if pooling.extensions else borders.bind_unpadded
    return bind(request)


def _order(name: str) -> Bind:
    """A function of `cpu/order/binding.py`, which other poolings need not import."""
    return lambda request: getattr(imported(f"{__package__}.cpu.order.binding"), name)(request)


def _reducing() -> Iterator[Kernel]:
    """The kernels that take a reducer."""
    for kind, ops in _FUNCTIONS.items():
        dtypes = NUMBERS if kind == "lp" else _ANY
        yield from built_in("pool_columns", ops, dtypes, columns_sizing.bind, takes_regions=True)
        for each in STRATEGIES:
            if each.kinds is None or kind in each.kinds:
                bind = partial(binding.bind, each)
                yield from built_in(f"pool_{each.name}", ops, dtypes, bind, each.layout, True)
        yield from built_in("cuda_pool_unrolled", ops, dtypes, _bind_unrolled)
        yield from built_in("cuda_pool_teams", ops, dtypes, _bind_teams)


_OF_ANY = [f"{kind}_pool" for kind in ("max", "min", "avg", "sum", "var", "std", "mode")]
_OF_NUMBERS = ["lp_pool", "median_pool"]
KERNELS = [
    *built_in("pool_extended", _OF_ANY, _ANY, _bind_extended, takes_regions=True),
    *built_in("pool_extended", _OF_NUMBERS, NUMBERS, _bind_extended, takes_regions=True),
    *built_in("cuda_pool_extended", _OF_ANY, _ANY, _bind_extended),
    *built_in("cuda_pool_extended", _OF_NUMBERS, NUMBERS, _bind_extended),
    *built_in("pool_powers", ["lp_pool"], NUMBERS, powers_sizing.bind, takes_regions=True),
    *_reducing(),
    *built_in("median_network", ["median_pool"], NUMBERS, _order("blocks")),
    *built_in("median_histograms", ["median_pool"], (I8, U8), _order("histograms")),
    *built_in("median_ranks", ["median_pool"], NUMBERS, _order("ranks")),
    *built_in("cuda_median", ["median_pool"], NUMBERS, _bind_windows),
    *built_in("mode_pairs", ["mode_pool"], _ANY, _order("blocks")),
    *built_in("mode_histograms", ["mode_pool"], (I8, U8, BOOL), _order("histograms")),
    *built_in("mode_ranks", ["mode_pool"], _ANY, _order("ranks")),
    *built_in("mode_counts", ["mode_pool"], _ANY, _order("counts")),
    *built_in("cuda_mode", ["mode_pool"], _ANY, _bind_windows),
]
