"""The kernels that read indices, in the order in which they are tried.

The fast ones assume that the indices follow a pattern. Each is followed by a more general one.
"""

from __future__ import annotations

from lanewise._core.dtypes import BOOL, FLOATS, INTEGERS, NUMBERS
from lanewise._dispatch.registry import Request, built_in, sized_by
from lanewise._ops.unpool.cpu import small_windows_sizing as small_windows
from lanewise._ops.unpool.cpu.max_grad_ring import sizing as max_grad_ring
from lanewise._ops.unpool.cpu.scatter_gather import sizing as scatter_gather
from lanewise._ops.unpool.operation import BadIndex
from lanewise._runtime.program import Program, Slot, Step, in_order
from lanewise._runtime.recipe import Launch

_FEWEST_CELLS_TO_GUESS = 1 << 14  # Below this, a wrong guess costs as much as a right one saves.
_FEWEST_CELLS_FOR_RING = 1 << 12  # Below this, the general kernel's sums are in cache too.


def _bind_small_windows(request: Request) -> Program | None:
    if request.result.size < _FEWEST_CELLS_TO_GUESS and not request.force:
        return None
    launches = list(small_windows.launches(request.operation, request.result, request.target))
    return _program(request, launches, *_rings(request)) if launches else None


def _bind_ring(request: Request) -> Program | None:
    rings = _rings(request)
    return _program(request, [], *rings) if any(rings) else None


def _bind_scatter_gather(request: Request) -> Program | None:
    return _program(request, [], None, None)


def _rings(request: Request) -> tuple[Launch | None, ...]:
    is_large = request.result.size >= _FEWEST_CELLS_FOR_RING or request.force
    if request.operation.name != "max_pool_grad" or not is_large:
        return None, None
    return max_grad_ring.launches(request.operation, request.result, request.target)


def _program(
    request: Request, guessed: list[Launch], sections: Launch | None, ring: Launch | None
) -> Program | None:
    """Tries guessed windows, sections, plain stores of sparse values, the ring, and then any."""
    operation, problem = request.operation, (request.operation, request.result, request.target)
    if not (general := scatter_gather.configure(*problem)):
        return None
    is_sparse = scatter_gather.is_sparse_sum(operation, request.result)
    stores = scatter_gather.configure(*problem, "place") if is_sparse else None
    first, *retries = filter(None, [*guessed, sections, stores, ring, general])
    fault = BadIndex(operation)
    step = Step(first, in_order(len(operation.inputs) + 1), tuple(retries), fault)
    if operation.skips_invalid:
        return Program((step,))
    check = Step(scatter_gather.configure(*problem, "check"), (Slot(fault.input),), fault=fault)
    return Program((step,), check=Program((check,)))


_ANY, _on_gpu = (*NUMBERS, BOOL), sized_by(f"{__package__}.cuda.sizing")
KERNELS = [
    *built_in("index_windows", ["max_unpool"], _ANY, _bind_small_windows),
    *built_in("index_scatter", ["max_unpool"], _ANY, _bind_scatter_gather),
    *built_in("cuda_scatter", ["max_unpool"], _ANY, _on_gpu),
    *built_in("index_windows", ["max_pool_grad"], FLOATS, _bind_small_windows),
    *built_in("index_sweep", ["max_pool_grad"], FLOATS, _bind_ring),
    *built_in("index_scatter_add", ["max_pool_grad"], FLOATS, _bind_scatter_gather),
    *built_in("cuda_scatter_add", ["max_pool_grad"], FLOATS, _on_gpu),
    *built_in("index_gather", ["max_unpool_grad"], _ANY, _bind_scatter_gather),
    *built_in("cuda_gather", ["max_unpool_grad"], _ANY, _on_gpu),
    *built_in("index_convert", ["convert_indices"], INTEGERS, _bind_scatter_gather),
    *built_in("cuda_convert", ["convert_indices"], INTEGERS, _on_gpu),
]
