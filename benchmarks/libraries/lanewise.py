"""lanewise, through its public functions, allocating each result."""

from functools import partial

import numpy as np

import lanewise as lw

from ..case import Case
from . import Call, Candidates


def setup(threads: int) -> str:
    lw.set_num_threads(threads)
    return getattr(lw, "__version__", "unknown")


def candidates(case: Case, x: np.ndarray) -> Candidates:
    prefix = "" if case.kind == "window" else f"{case.kind}_"
    name = f"{prefix}{case.reducer}_pool"
    run = partial(getattr(lw, name), case.user_view(x), layout=case.user_layout)
    step = -1 if case.fortran else 1
    if case.kind == "window":
        run = partial(run, case.size[::step], case.stride[::step], padding=case.padding[::step])
    elif case.kind == "adaptive":
        run = partial(run, case.bins[::step])
    yield name, lambda: Call(run, case.from_user)
