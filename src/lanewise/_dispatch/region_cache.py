"""Remembers the regions that a plan has run, so that a repeat skips most of the checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._dispatch.binding import BoundKernel
from lanewise._dispatch.executable import Executable
from lanewise._runtime.entry_points import builtin
from lanewise._runtime.launcher import Runner

_MOST_ENTRIES = 4096


class RegionCache:
    """Runners, by their region and their arrays' layouts."""

    def __init__(self, executable: Executable, takes_list: bool) -> None:
        self._executable, self._takes_list = executable, takes_list
        self._shape, self._is_single = executable.operation.shape, executable.returns == "array"
        self._works_in_place = executable.operation.works_in_place
        self._runners: dict[tuple[object, ...], tuple[Runner, BoundKernel, object]] = {}

    def add(self, arrays: Sequence[Any], region: Any, bound: BoundKernel, run: Runner) -> None:
        if (key := self._key(arrays, region))[0]:
            if len(self._runners) >= _MOST_ENTRIES:
                self._runners.clear()
            # The key holds the dtypes' addresses, so they must stay alive.
            self._runners[key] = run, bound, [array.dtype for array in arrays]

    def rerun(self, inputs: Sequence[Any], out: Any, region: Any) -> bool:
        """Runs a call that is like an earlier one. Returns False if it must be checked in full."""
        if not self._runners:
            return False
        if self._is_single:
            out = (out,)
        elif type(out) not in (tuple, list) or len(out) != len(self._executable.outputs):
            return False
        if self._takes_list and len(inputs) == 1 and type(inputs[0]) in (tuple, list):
            inputs = inputs[0]
        arrays = (*inputs, *out)
        try:
            run, bound, _ = self._runners[self._key(arrays, region)]
        except (KeyError, TypeError, ValueError, OverflowError):
            return False
        if self._works_in_place and inputs[0] is out[0]:
            inputs = inputs[1:]
        if not builtin("may_write")(*out, None, *inputs):
            is_writeable = all(y.flags.writeable for y in out)
            if not is_writeable or self._executable.overlap_safe(bound, inputs, out) is not bound:
                return False
        run(*arrays)
        return True

    def _key(self, arrays: Sequence[Any], region: Any) -> tuple[object, ...]:
        """Raises unless the sides are slices of integers. Slices cannot be hashed before 3.12."""
        sides = (region,) if type(region) is slice else region
        edges = map(slice.indices, sides, self._shape)
        return builtin("signature")(*arrays), type(sides), len(sides), *edges
