"""tinybrain's block averages. It is under the GPL, so it is only ever called."""

from functools import partial
from importlib.metadata import version

import numpy as np
import tinybrain

from ..cases import (
    PoolCase,
)
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()


def setup(threads: int) -> str:
    return version("tinybrain")


@candidates.register
def pooling(case: PoolCase, x: np.ndarray) -> Candidates:
    if case.reducer != "avg" or not case.as_reduction():
        return
    # It wants Fortran order with channels last. Reversing the pooled axes gives that for free,
    # except for interleaved channels, which it has to copy.
    image = x.transpose(case.to_first)[0].T
    run = partial(tinybrain.downsample_with_averaging, image, (*case.size[::-1], 1))

    def read(levels: list[np.ndarray]) -> np.ndarray:
        return levels[0].T.reshape(*case.dims[:2], *case.out_spatial).transpose(case.from_first)

    yield "downsample_with_averaging", partial(Call, run, read)
