"""An operation on dense arrays as native steps, for a caller that runs no Python."""

from __future__ import annotations

import contextlib

from lanewise._core.operation import Operation
from lanewise._plan import registry
from lanewise._plan.registry import Request
from lanewise._runtime.host import current_target
from lanewise._runtime.steps import NeedsPython, Step, steps_of


def native_steps(operation: Operation) -> list[Step]:
    """Those of the first kernel that accepts the call and can do without Python."""
    if not any(layout.size for layout in operation.outputs):
        return []
    arrays = range(len(operation.inputs) + len(operation.outputs))
    for kernel in registry.rows(operation.name):
        request = Request(operation, operation.outputs, current_target(), candidates=[kernel])
        if selected := registry.select(request):
            with contextlib.suppress(NeedsPython):
                return steps_of(selected[1].load(), arrays)
    raise RuntimeError(f"lanewise bug: no native kernel takes {operation}")
