"""NumPy's .npy files."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from lanewise._files.cells import Cells, Rearranged, Shape
from lanewise._files.formats.raw import Raw
from lanewise._files.image import Description, Image, Written


def read(path: Path) -> Image:
    with path.open("rb") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        try:
            shape, is_fortran, dtype = read_header(file)
        except ValueError as error:
            raise ValueError("its header is truncated or damaged") from error
        offset = file.tell()
    if dtype.hasobject:
        raise ValueError(
            "it holds pickled objects, and loading them can run any code; save an array of numbers"
        )
    if dtype.names:
        raise ValueError(f"it is a structured array of {dtype.names}; save one field by itself")
    return Image.of(_cells(path, offset, shape, dtype, is_fortran), extras={"fortran": is_fortran})


@contextlib.contextmanager
def create(path: Path, described: Description) -> Iterator[Written]:
    shape, dtype, is_fortran = described.shape, described.dtype, described.extras.get("fortran")
    header = {"descr": dtype.str, "fortran_order": bool(is_fortran), "shape": shape}
    with path.open("xb") as file:
        npy.write_array_header_1_0(file, header)
        offset = file.tell()
        file.truncate(offset + math.prod(shape) * dtype.itemsize)
    yield Written(_cells(path, offset, shape, dtype, bool(is_fortran)), set())


def _cells(path: Path, offset: int, shape: Shape, dtype: np.dtype[Any], is_fortran: bool) -> Cells:
    if is_fortran:
        return Rearranged(Raw(path, offset, shape[::-1], dtype), range(len(shape))[::-1])
    return Raw(path, offset, shape, dtype)
