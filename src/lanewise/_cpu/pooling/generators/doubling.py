"""Pools along contiguous cells in a few passes, each making the window four times longer."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._cpu.pooling.generators.cells import Cells
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._ir import Value, Variable, minimum


def double(
    frame: Frame,
    cells: Cells,
    spare: Cells,
    length: Value,
    size: Value,
    step: Value,
    *,
    leaves_last: bool,
) -> list[Cells]:
    """Reduces `size` cells, `step` apart, from each of the first `length`.

    Returns where the results are; or, if it `leaves_last`, perhaps the taps of a last pass.
    """
    b, width = frame.b, Variable(frame.b.constant(1))

    def run_pass(taps: Sequence[Cells], target: Cells) -> None:
        # In place is safe: a pass reads only at and ahead of where it writes.
        taps, lanes = [tap.opaque() for tap in taps], 2 * frame.lanes
        with b.loop(0, length, lanes) as at:
            target.at(at).store(frame.reducer.merge([tap.at(at).load(lanes) for tap in taps]))

    def overlapping_taps() -> list[Cells]:
        return [cells.at(minimum(tap * width.value, size - width.value) * step) for tap in range(4)]

    if frame.reduction.is_idempotent:
        with b.repeat_while(lambda: width.value * (4 if leaves_last else 1) < size):
            run_pass(overlapping_taps(), cells)
            width.value *= 4
        return overlapping_taps() if leaves_last else [cells]

    # Horner's rule on the size in base 4: four of the last result, and a digit's worth of cells.
    place = Variable(b.constant(1))
    with b.repeat_while(lambda: place.value * 4 <= size):
        place.value *= 4
    width.value = size // place.value
    for digit in (2, 3):
        with b.when(width.value.equals(digit)):
            run_pass([cells.at(tap * step) for tap in range(digit)], spare)
    with b.repeat_while(lambda: place.value > 1):
        place.value >>= 2
        last = spare.if_else(width.value > 1, cells)
        quarters = [last.at(tap * width.value * step) for tap in range(4)]
        for digit in range(4):
            with b.when((size // place.value & 3).equals(digit)):
                rest = [cells.at((4 * width.value + tap) * step) for tap in range(digit)]
                run_pass([*quarters, *rest], spare)
        width.value = size // place.value
    return [spare.if_else(width.value > 1, cells)]
