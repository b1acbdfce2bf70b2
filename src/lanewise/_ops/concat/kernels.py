"""The kernels for concat and split, in the order in which they are tried."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from lanewise._core.dtypes import BY_NAME
from lanewise._core.layout import intersection, whole
from lanewise._dispatch.binding import program_for
from lanewise._dispatch.operators import prepare
from lanewise._dispatch.registry import Request, built_in, sized_by
from lanewise._ops.concat.cpu import sizing
from lanewise._ops.concat.operation import Pieces
from lanewise._runtime.program import Program, Slot, Step, in_order, sequence
from lanewise._runtime.recipe import Launch

_OPS = ("concat", "split")


def _bind(
    configure: Callable[[sizing.Problem], Launch | Program | None], request: Request
) -> Program | None:
    operation = request.operation
    sides = (operation.inputs, request.outputs)
    (joined,), pieces = sides if operation.is_split else sides[::-1]
    assert joined
    if operation.skipped:
        pieces = [None if n in operation.skipped else x for n, x in enumerate(pieces)]
    problem = sizing.Problem(
        operation.is_split, joined, pieces, operation.lengths, operation.axis, request.target
    )
    slots = in_order(1 + len(pieces))
    if not all(pieces):  # A piece that is skipped has no array.
        arrays = (joined, *pieces) if operation.is_split else (*pieces, joined)
        slots = tuple(Slot(number) for number, x in enumerate(arrays) if x)
    found = configure(problem)
    return Program((Step(found, slots),)) if isinstance(found, Launch) else found


def _requantizing(copy: Callable[[Request], Program | None], request: Request) -> Program | None:
    """Pieces whose codes change go through an activation's table. The others are copied."""
    operation: Pieces = request.operation
    if not (requantized := operation.requantized):
        return copy(request)
    skipped = operation.skipped | frozenset(requantized)
    if not (copying := copy(request._replace(operation=operation.skipping(skipped)))):
        return None
    programs = [copying] if len(skipped) < len(operation.inputs) else []
    region, result = request.region or whole(operation.shape), request.result
    reads, places = operation.input_regions(region), operation.input_places
    for number, scales in requantized.items():
        x, read = operation.inputs[number], reads[number]
        place = intersection(places[number], region)
        unchanged = {"t_min": -math.inf, "t_max": math.inf}
        arguments = {"quant": scales[:2], "out_quant": scales[2:], **unchanged}
        table = prepare("brelu", [x.crop(read)], arguments)
        slots = Slot(number, x.offset_of(read)), Slot(len(reads), result.offset_of(place))
        programs.append(program_for(table, (result.crop(place),), request.target).placed(slots))
    return sequence(programs)


_COPIES: dict[str, Callable[[Request], Program | None]] = {
    "copy_shuffled": partial(_bind, sizing.shuffled),
    "copy_rows": partial(_bind, sizing.by_rows),
    "copy_strided": partial(_bind, sizing.strided),
    "cuda_pieces": sized_by(f"{__package__}.cuda.sizing"),
}
KERNELS = [
    kernel
    for name, copy in _COPIES.items()
    for kernel in built_in(name, _OPS, BY_NAME.values(), partial(_requantizing, copy))
]
