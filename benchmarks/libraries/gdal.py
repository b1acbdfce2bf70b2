"""GDAL's overviews, through rasterio, of a raster in memory."""

import os
import warnings
from functools import partial

import numpy as np
import rasterio
from rasterio.enums import Resampling

from ..cases.statistics import NODATA, OverviewCase
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()


def setup(threads: int) -> str:
    os.environ["GDAL_NUM_THREADS"] = str(threads)
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    return rasterio.__gdal_version__


def _halved(x: np.ndarray) -> Call:
    height, width = x.shape
    raster = rasterio.open("", "w+", "MEM", width, height, 1, dtype=x.dtype, nodata=NODATA)
    raster.write(x, 1)
    shape = height // 2, width // 2
    return Call(partial(raster.read, 1, out_shape=shape, resampling=Resampling.average), np.asarray)


@candidates.register
def overview(case: OverviewCase, x: np.ndarray) -> Candidates:
    yield "read by average", partial(_halved, x)
