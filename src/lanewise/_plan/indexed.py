"""Enters the kernels that read indices in the registry."""

from __future__ import annotations

from lanewise._core.arrays import Array
from lanewise._core.dtypes import BOOL, FLOATS, INTEGERS, NUMBERS
from lanewise._core.indexed import Indexed
from lanewise._core.layout import Layout
from lanewise._core.planes import Planes
from lanewise._core.target import Target
from lanewise._cpu.indexed.sizing import configure, is_sparse_sum
from lanewise._plan import registry
from lanewise._plan.registry import Binding, Kernel, Request, Runner
from lanewise._plan.slabs import slabs
from lanewise._runtime import launcher
from lanewise._runtime.steps import Step, steps_of, until_one_succeeds, with_steps

_ROWS = (
    ("max_unpool", (*NUMBERS, BOOL), "index_scatter"),
    ("max_pool_grad", FLOATS, "index_scatter_add"),
    ("max_unpool_grad", (*NUMBERS, BOOL), "index_gather"),
    ("convert_indices", INTEGERS, "index_convert"),
)


def bind(request: Request) -> Binding | None:
    operation, (result,) = request.operation, request.outputs
    assert isinstance(operation, Indexed) and result
    if not (launch := configure(operation, result, request.target)):
        return None
    is_sparse = is_sparse_sum(operation, result)
    hopeful = configure(operation, result, request.target, "place") if is_sparse else None

    def load() -> Runner:
        if hopeful:
            return until_one_succeeds(lambda: launcher.prepare(hopeful, request.alone), load_exact)
        return load_exact()

    def load_exact() -> Runner:
        kernel = launcher.prepare(launch, request.alone)

        def run(*arrays: Array) -> None:
            if kernel(*arrays):
                raise _bad_index(operation, arrays[-2])

        def steps(arrays: tuple[int, ...]) -> list[Step]:
            return [step._replace(fault=_fault(operation)) for step in steps_of(kernel, arrays)]

        return with_steps(run, steps)

    def load_check() -> Runner:
        checking = configure(operation, result, request.target, "check")
        assert checking
        kernel = launcher.prepare(checking, request.alone)

        def check(*inputs: Array) -> None:
            if kernel(inputs[-1]):
                raise _bad_index(operation, inputs[-1])

        return check

    first = hopeful or launch
    return Binding(
        (first.recipe,), load, load_check=None if operation.skips_invalid else load_check
    )


def load_conversion(
    indices: Layout, planes: Planes, space: str, target: Target, alone: bool
) -> Runner:
    """From a pooling kernel's own indices to another space, in place."""
    operation = Indexed("convert_indices", (indices,), planes, "plane", target_space=space)
    launch = configure(operation, indices, target)
    assert launch
    return launcher.prepare(launch, alone)


def _bad_index(operation: Indexed, indices: Array) -> IndexError:
    size = operation.planes.size(operation.space)
    ends = [int(end) for (slab,) in slabs(indices) for end in (slab.min(), slab.max())]
    lowest, highest = min(ends), max(ends)
    if highest >= size or lowest < -(operation.name == "convert_indices"):
        culprit = f"{highest if highest >= size else lowest}, outside 0 to {size - 1}"
    else:
        culprit = "an index of another plane than its own"
    return IndexError(_fault(operation, culprit))


def _fault(operation: Indexed, culprit: str = "an index outside its own plane") -> str:
    fix = (
        "check shape and source"
        if operation.name == "convert_indices"
        else 'check shape and index_space, or pass invalid="skip"'
    )
    shape, space = operation.planes.shape, operation.space
    return f"indices holds {culprit}, for shape {shape} in the {space!r} space; {fix}"


def register() -> None:
    for op, dtypes, name in _ROWS:
        registry.add(Kernel(op, "cpu", tuple(dtype.name for dtype in dtypes), None, name, bind))
