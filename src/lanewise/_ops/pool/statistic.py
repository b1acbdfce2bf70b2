"""A median or a mode, as its kernels are told of it. Neither can be computed by a reducer."""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise._core.dtypes import DType
from lanewise._ops.pool.options import PoolOptions
from lanewise._runtime.parameters import Parameter


class Statistic(NamedTuple):
    """What is baked in."""

    is_median: bool
    dtype: DType
    omits_nan: bool
    has_nodata: bool

    @staticmethod
    def of(options: PoolOptions) -> Statistic:
        omits_nan = options.omit_nan and options.source.is_float
        has_nodata = options.nodata is not None
        return Statistic(options.kind == "median", options.source, omits_nan, has_nodata)


class Gaps(NamedTuple):
    """What is given at run time. Values are the bits of a cell."""

    nodata: Parameter
    least: Parameter  # A window with fewer cells gives `fill`.
    fill: Parameter

    @staticmethod
    def of(options: PoolOptions, cells: int) -> Gaps:
        """For windows of up to so many cells. `least` then fits wherever their count does."""
        dtype = options.source
        gives_nan = options.omit_nan and dtype.is_float and options.gap is None
        fill = dtype.bits_of(math.nan if gives_nan else options.identity)
        least = min(max(options.min_count, 1), cells + 1)
        return Gaps(dtype.bits_of(options.nodata or 0), least, fill)
