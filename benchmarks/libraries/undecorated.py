"""A chain as it is written: NumPy's functions, and lanewise's poolings, one call at a time."""

from functools import partial

import numpy as np

import lanewise as lw

from ..cases.chains import NUMPY, ChainCase, as_list
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()


def setup(threads: int) -> str:
    lw.set_num_threads(threads)
    return f"NumPy {np.__version__}"


@candidates.register
def chain(case: ChainCase, *inputs: np.ndarray) -> Candidates:
    yield "plain", lambda: Call(partial(case.chain, NUMPY, *inputs), as_list)
