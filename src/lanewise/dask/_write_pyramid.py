"""The `pyramid` command as a function, for arrays as well as files."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from lanewise._chunked import names
from lanewise._chunked.route import is_labelled
from lanewise._core import checks
from lanewise._core.aliases import Ints, NanPolicy
from lanewise._files import pooling
from lanewise._files.errors import FileError
from lanewise._files.steps import METHODS
from lanewise.dask._arguments import output_of, source_of
from lanewise.dask._pyramid import level_count


def write_pyramid(
    x: Any,
    store: Any,
    factor: Ints | Mapping[str, int] | Sequence[Ints] | Literal["auto"] = 2,
    levels: int | None = None,
    method: Literal["avg", "max", "min", "median", "mode"] | None = None,
    *,
    axes: Ints | str | Sequence[str] | None = None,
    layout: str | None = None,
    nodata: float | Literal["none"] | None = None,
    nan_policy: NanPolicy | None = None,
    weight_by_alpha: bool = False,
    labels: Mapping[str, Any] | None = None,
    chunks: Ints | None = None,
    shards: Ints | None = None,
    codec: str | None = None,
    ome_version: Literal["0.4", "0.5"] = "0.5",
    series: int | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
) -> None:
    """Writes the levels of `x` to `store` as an OME-Zarr image, as `lanewise pyramid` does.

    `x` is an array that `pyramid` takes, or a path or URL; `series` chooses among a TIFF's images.
    `store` is a path, a URL or a Zarr store, and is replaced only with `overwrite`. `factor`,
    `levels`, `axes` and `layout` are as for `pyramid`, and `factor="auto"` halves the finest axes
    until voxels are even. `method` is `"avg"` by default, or `"mode"` if `x` is marked as labels.
    `nodata` is by default that of `x`, and `nan_policy` is `"omit"` if that is NaN.
    `weight_by_alpha` averages colours by their opacity. `labels` maps names to label images, which
    get pyramids of their own. `chunks`, `shards`, `codec` and `ome_version` say how levels are
    stored. `scheduler` is a `dask.distributed` client or its address.

    Any chunks are safe, since one task writes each. What `x` declares and the output cannot hold
    is named in a warning.

    >>> from zarr import open_array, storage
    >>> write_pyramid(np.ones((4, 6), "uint8"), store := storage.MemoryStore(), levels=2)
    >>> open_array(store, path="1").shape
    (2, 3)
    """
    if method is not None:
        checks.one_of(method, "method", METHODS)
    if levels is not None:
        level_count(levels)
    if isinstance(nodata, str):
        checks.one_of(nodata, "nodata", ["none"])
    if is_labelled(x) and isinstance(factor, Mapping):
        numbered = names.numbered({"factor": factor, "axes": axes, "layout": layout}, x.sizes)
        factor, axes = numbered["factor"], numbered["axes"]
    chosen: Any = axes if axes is None or checks.is_sequence(axes) else [axes]
    options = pooling.Options(
        chosen and tuple(chosen), layout, nodata, nan_policy, weight_by_alpha, chunks, shards,
        codec, checks.one_of(ome_version, "ome_version", ["0.4", "0.5"]), overwrite,
    )  # fmt: skip
    try:
        source = source_of(x, "x", series)
        extra = {
            name: source_of(each, f"labels[{name!r}]") for name, each in (labels or {}).items()
        }
        notice = pooling.pyramid(
            source, output_of(store), options, None, method, factor, levels, extra, scheduler
        )
    except FileError as error:  # Options are named as arguments, and the cause's type is kept.
        text = re.sub(r"--([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", str(error))
        kinds = (
            FileExistsError,
            FileNotFoundError,
            PermissionError,
            OSError,
            TypeError,
            MemoryError,
        )
        kind = next((kind for kind in kinds if isinstance(error.__cause__, kind)), ValueError)
        raise kind(text) from error.__cause__
    if notice:
        warnings.warn(notice, stacklevel=2)
