"""The pooling kernels, in the order in which they are tried."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise._core.dtypes import BOOL, I8, NUMBERS, U8
from lanewise._core.lazy import imported
from lanewise._dispatch.registry import Bind, Registered, Request, add_built_in, sized_by
from lanewise._ops.pool.cpu import binding, columns_sizing, powers_sizing
from lanewise._ops.pool.cpu.order import blocks_sizing, counts_sizing, tile_sizing
from lanewise._ops.pool.cpu.strategies import STRATEGIES
from lanewise._runtime.program import Program
from lanewise._runtime.recipe import Launch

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


def _bind_blocks(request: Request) -> Program | None:
    return request.program(blocks_sizing.configure(request))


def _unless_small(bind: Callable[[Request], Program | None], request: Request) -> Program | None:
    """Small windows are quicker by vectors, even if their arrays must be copied for it."""
    return None if not request.force and blocks_sizing.prefers_copies(request) else bind(request)


def _bind_tiles(configure: Callable[[Request], Launch | None]) -> Bind:
    return partial(_unless_small, lambda request: request.program(configure(request)))


for _op in ("max", "min", "avg", "sum", "lp", "var", "std", "mode", "median"):
    _dtypes = NUMBERS if _op in ("lp", "median") else _ANY
    for _name in ("pool_extended", "cuda_pool_extended"):
        add_built_in(_name, [f"{_op}_pool"], _dtypes, _bind_extended, takes_regions=True)
add_built_in("pool_powers", ["lp_pool"], NUMBERS, powers_sizing.bind, takes_regions=True)
for _kind, _ops in _FUNCTIONS.items():
    _dtypes = NUMBERS if _kind == "lp" else _ANY
    add_built_in("pool_columns", _ops, _dtypes, columns_sizing.bind, takes_regions=True)
    for _strategy in STRATEGIES:
        if _strategy.kinds is None or _kind in _strategy.kinds:
            _bind = partial(binding.bind, _strategy)
            add_built_in(f"pool_{_strategy.name}", _ops, _dtypes, _bind, _strategy.layout, True)
    add_built_in("cuda_pool_unrolled", _ops, _dtypes, _bind_unrolled)
    add_built_in("cuda_pool_teams", _ops, _dtypes, _bind_teams)
add_built_in("median_network", ["median_pool"], NUMBERS, _bind_blocks)
add_built_in("median_histograms", ["median_pool"], (I8, U8), _bind_tiles(tile_sizing.histograms))
add_built_in("median_ranks", ["median_pool"], NUMBERS, _bind_tiles(tile_sizing.ranks))
add_built_in("cuda_median", ["median_pool"], NUMBERS, _bind_windows)
add_built_in("mode_pairs", ["mode_pool"], _ANY, _bind_blocks)
add_built_in("mode_histograms", ["mode_pool"], (I8, U8, BOOL), _bind_tiles(tile_sizing.histograms))
add_built_in("mode_ranks", ["mode_pool"], _ANY, _bind_tiles(tile_sizing.ranks))
add_built_in("mode_counts", ["mode_pool"], _ANY, partial(_unless_small, counts_sizing.bind))
add_built_in("cuda_mode", ["mode_pool"], _ANY, _bind_windows)
