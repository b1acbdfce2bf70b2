"""OpenCV: `resize` for block averages, `dilate` for sliding maxima, `merge` and `split`."""

from functools import partial

import cv2
import numpy as np

from ..cases import CopyCase, PoolCase
from ..cases.statistics import SlidingCase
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


@candidates.register
def copy(case: CopyCase, *arrays: np.ndarray) -> Candidates:
    """Pieces of one element are an image's channels."""
    if case.width != case.dtype.itemsize or case.dtype == np.int64:
        return
    if case.op == "concat":
        merge = partial(cv2.merge, [piece.reshape(1, -1) for piece in arrays])
        yield "merge", partial(Call, merge, lambda whole: whole.reshape(case.whole_shape))
    else:
        split = partial(cv2.split, arrays[0].reshape(1, -1, case.count))
        yield "split", partial(Call, split, lambda ys: [y.reshape(case.piece_shape) for y in ys])


def _deviation(image: np.ndarray, window: tuple[int, int]) -> np.ndarray:
    mean, squares = cv2.blur(image, window), cv2.sqrBoxFilter(image, cv2.CV_32F, window)
    return cv2.sqrt(cv2.subtract(squares, cv2.multiply(mean, mean, mean), squares), squares)


@candidates.register
def sliding(case: SlidingCase, x: np.ndarray) -> Candidates:
    if case.is_series or case.has_gaps:
        return
    call, window = partial(Call, read=np.asarray), (case.size, case.size)
    if case.op == "avg":
        yield "blur", partial(call, partial(cv2.blur, x, window))
    elif case.op == "std":
        yield "sqrBoxFilter, blur", partial(call, partial(_deviation, x, window))
    elif case.op == "median" and (case.size <= 5 or x.dtype == np.uint8):
        yield "medianBlur", partial(call, partial(cv2.medianBlur, x, case.size))
