"""How indices number the cells of a pooled array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.layout import Region

SPACES = ("plane", "sample", "tensor", "tensor_colmajor")


class Planes(NamedTuple):
    shape: tuple[int, ...]  # Of the whole array, even for an operation on part of it.
    axes: tuple[int, ...]  # The pooled ones, ascending.
    origin: tuple[int, ...]  # Where that part starts.

    def steps(self, space: str) -> tuple[int, ...]:
        """What a move along each axis adds to an index."""
        every = range(len(self.shape))
        numbered: dict[str, Sequence[int]] = {
            "plane": self.axes,
            "sample": every[1:],
            "tensor": every,
            "tensor_colmajor": [*(a for a in every if a not in self.axes), *self.axes[::-1]],
        }
        steps, step = [0] * len(self.shape), 1
        for axis in reversed(numbered[space]):
            steps[axis], step = step, step * self.shape[axis]
        return tuple(steps)

    def size(self, space: str) -> int:
        """One more than the largest index."""
        return 1 + sum(
            (n - 1) * step for n, step in zip(self.shape, self.steps(space), strict=True)
        )

    def index_of_origin(self, space: str) -> int:
        return sum(at * step for at, step in zip(self.origin, self.steps(space), strict=True))

    def moved_to(self, region: Region) -> Planes:
        pairs = zip(self.origin, region, strict=True)
        return self._replace(origin=tuple(at + side.start for at, side in pairs))

    def whole_planes_at(self, region: Region) -> Planes:
        """As `moved_to`, along only the axes that are not pooled."""
        moved = enumerate(self.moved_to(region).origin)
        return self._replace(origin=tuple(0 if axis in self.axes else at for axis, at in moved))
