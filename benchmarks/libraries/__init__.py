"""One module per timed library, each imported only in that library's own process.

A module offers `setup(threads)`, which limits the library and returns its version, and
`candidates(case, *inputs)`, which yields a name and a builder for each way to compute the case.
Building (conversion, compiling) is not timed, and one builder's failure spares the others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np

from ..cases import EXACT, Arrays, Case

OURS = "lanewise"
FLOOR = "floor"


@dataclass(frozen=True)
class Call:
    run: Callable[[], Any]  # the only part that is timed
    read: Callable[[Any], np.ndarray | Arrays] | None  # run's value as the case expects it, if any
    variant: str = EXACT  # which of the case's expected results it gives


Candidates = Iterator[tuple[str, Callable[[], Call]]]


def by_kind_of_case() -> Any:
    """A library's `candidates`. It registers a function for each class of case that it can do."""

    @singledispatch
    def candidates(case: Case, *inputs: np.ndarray) -> Candidates:
        yield from ()

    return candidates
