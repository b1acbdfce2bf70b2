"""Binds the kernels of medians and modes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise._dispatch.registry import Request
from lanewise._ops.pool.cpu.order import blocks_sizing, counts_sizing, tile_sizing
from lanewise._runtime.program import Program


def blocks(request: Request) -> Program | None:
    return request.program(blocks_sizing.configure(request))


def _unless_small(bind: Callable[[Request], Program | None], request: Request) -> Program | None:
    """Small windows are quicker by vectors, even if their arrays must be copied for it."""
    return None if not request.force and blocks_sizing.prefers_copies(request) else bind(request)


histograms = partial(_unless_small, lambda each: each.program(tile_sizing.histograms(each)))
ranks = partial(_unless_small, lambda each: each.program(tile_sizing.ranks(each)))
counts = partial(_unless_small, counts_sizing.bind)
