"""Multiscale pyramids of arrays larger than memory. The main functions take Dask arrays too."""

from lanewise._core.extras import require as _require

_require("dask.array", "dask", needed_by="lanewise.dask")

from lanewise.dask._pyramid import pyramid  # noqa: E402
from lanewise.dask._write_pyramid import write_pyramid  # noqa: E402

__all__ = ["pyramid", "write_pyramid"]
