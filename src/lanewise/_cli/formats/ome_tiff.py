"""A TIFF whose name promises OME's metadata."""

from __future__ import annotations

import functools

from lanewise._cli.formats import tiff

create = functools.partial(tiff.create, as_ome=True)
