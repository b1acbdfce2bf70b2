"""scikit-image's rank filters, which slide a histogram."""

from functools import partial

import numpy as np
import skimage
from skimage.filters import rank

from ..cases.statistics import SlidingCase
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()


def setup(threads: int) -> str:
    return skimage.__version__


@candidates.register
def sliding(case: SlidingCase, x: np.ndarray) -> Candidates:
    # With 16 bits, it searches 65,536 bins for each window.
    is_grey = x.dtype == np.uint8 and x.ndim == 2
    if is_grey and (name := {"median": "median", "mode": "modal"}.get(case.op)):
        run = partial(getattr(rank, name), x.copy(), np.ones((case.size, case.size), np.uint8))
        yield f"rank.{name}", partial(Call, run, np.asarray)
