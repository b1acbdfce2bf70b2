"""The `lanewise` command. It is installed even where the libraries that it needs are not."""

from __future__ import annotations

import sys
from collections.abc import Sequence

_CLI = (
    "click",
    "rich",
    "PIL",
    "tifffile",
    "imagecodecs",
    "zarr",
    "numcodecs",
    "zstandard",
    "dask",
    "distributed",
)
_EXTRAS = dict.fromkeys(_CLI, "cli") | {"rasterio": "geo", "s3fs": "s3"}


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        from lanewise._cli.commands import lanewise

        lanewise.main(arguments, prog_name="lanewise")
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _EXTRAS:
            raise
        sys.exit(
            f"Error: this command needs {package}; "
            f'install it with: pip install ".[{_EXTRAS[package]}]" (in the lanewise checkout)'
        )
