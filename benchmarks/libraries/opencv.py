"""OpenCV: `resize` for block averages and `dilate` for sliding maxima."""

from functools import partial

import cv2
import numpy as np

from ..cases import (
    PoolCase,
)
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()


def setup(threads: int) -> str:
    cv2.setNumThreads(threads)
    return cv2.__version__


def _halve_volume(volume: np.ndarray) -> np.ndarray:
    """Halve all planes as one tall image, then average them in pairs."""
    depth, height, width = volume.shape
    size = (width // 2, depth * height // 2)
    planes = cv2.resize(volume.reshape(-1, width), size, interpolation=cv2.INTER_AREA)
    pairs = planes.reshape(depth // 2, 2, -1)
    return cv2.addWeighted(pairs[:, 0], 0.5, pairs[:, 1], 0.5, 0)


@candidates.register
def pooling(case: PoolCase, x: np.ndarray) -> Candidates:
    call = partial(Call, read=lambda y: y.reshape(case.out_shape))
    image = x.squeeze()
    if case.reducer == "avg" and case.as_reduction():
        if case.rank == 2:
            resize = partial(cv2.resize, image, case.out_spatial[::-1])
            yield "resize area", partial(call, partial(resize, interpolation=cv2.INTER_AREA))
            if case.size == (2, 2):
                yield "resize linear", partial(call, resize)
        elif case.size == (2, 2, 2):
            yield "resize, addWeighted", partial(call, partial(_halve_volume, image))
    elif case.reducer == "max" and case.out_spatial == case.spatial and case.rank < 3:
        kernel = np.ones(case.size, np.uint8)
        if case.rank == 1:
            image, kernel = image[None], kernel[None]
        yield "dilate", partial(call, partial(cv2.dilate, image, kernel))
