"""Arithmetic that sizing any kernel needs."""

from __future__ import annotations

import struct

from lanewise._core.counting import pieces


def float_word(number: float) -> int:
    """A float64, as one of a kernel's parameters."""
    word: int = struct.unpack("q", struct.pack("d", number))[0]
    return word


def round_up(value: int, multiple: int) -> int:
    return pieces(value, multiple) * multiple


def even_tile(total: int, most: int, multiple: int = 1) -> int:
    """A tile of about `most` at most, such that the last one is not a sliver."""
    return round_up(pieces(total, pieces(total, max(most, 1))), multiple)


def lanes_within(lanes: int, length: int) -> int:
    """Tails overlap the vector before them, so one whole vector must fit."""
    return min(lanes, 1 << length.bit_length() - 1)
