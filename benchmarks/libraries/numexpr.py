"""numexpr, on the chains that are one expression."""

from functools import partial

import numexpr
import numpy as np

from ..cases.chains import ChainCase, as_list
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()
# The constants are named, since a literal would make a float32 expression float64.
EXPRESSIONS = {
    "swiglu": "a / (1 + exp(-a)) * b",
    "haversine": "12742 * arcsin(sqrt("
    "sin((a - 0.7) / 2)**2 + 0.7648 * cos(a) * sin((b - 0.1) / 2)**2))",
    "blend": "where(c > 0, a * c + b * (1 - c), half * a)",
}


def setup(threads: int) -> str:
    numexpr.set_num_threads(threads)
    return numexpr.__version__


@candidates.register
def chain(case: ChainCase, *inputs: np.ndarray) -> Candidates:
    if text := EXPRESSIONS.get(case.chain.__name__):
        names = dict(zip("abc", inputs, strict=False), half=np.float32(0.5))
        yield "evaluate", lambda: Call(partial(numexpr.evaluate, text, names), as_list)
