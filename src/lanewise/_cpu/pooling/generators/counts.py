"""Keeps each output's count in scratch memory, so that a vector of them can be loaded."""

from __future__ import annotations

from lanewise._cpu.pooling.generators.cells import Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.problem import FEW_CHANNELS
from lanewise._ir import Value


def store_count(frame: Frame, counts: Source, output: Value, channels: int, counted: Value) -> None:
    """Gives it to each of the output's channels. Outputs must come in ascending order."""
    count = frame.count(counted)
    assert count is not None
    # The copies past the last output keep an unused lane from dividing by zero.
    counts.at(output * channels).pointer.store(count.splat(max(frame.lanes, FEW_CHANNELS)))
