"""Bottleneck's moving windows, which keep running sums and two heaps."""

from functools import partial

import bottleneck
import numpy as np

from ..cases.statistics import SlidingCase
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()


def setup(threads: int) -> str:
    return bottleneck.__version__


@candidates.register
def sliding(case: SlidingCase, x: np.ndarray) -> Candidates:
    if case.is_series:
        name = f"move_{case.op.replace('avg', 'mean')}"
        yield name, partial(Call, partial(getattr(bottleneck, name), x, case.size, 1), np.asarray)
