"""One module per timed library, each imported only in that library's own process.

A module offers `setup(threads)`, which limits the library and returns its version, and
`candidates(case, x)`, which yields a name and a builder for each way to compute the case.
Building (conversion, compiling) is not timed, and one builder's failure spares the others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

OURS = "lanewise"
FLOOR = "floor"


@dataclass(frozen=True)
class Call:
    run: Callable[[], Any]  # the only part that is timed
    read: Callable[[Any], np.ndarray] | None  # run's value as `case.out_shape`; None: no result
    same_padding: bool = False


Candidates = Iterator[tuple[str, Callable[[], Call]]]
