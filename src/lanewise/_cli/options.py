"""The values that options take."""

from __future__ import annotations

import contextlib
from typing import Any

from click import BadParameter  # click 8.2 drops the message of a ValueError.


def sizes(text: str) -> int | tuple[int, ...]:
    """`2` or `1,2,2`."""
    numbers = [_number(entry, 1, text, "2 or 1,2,2") for entry in text.split(",")]
    return numbers[0] if len(numbers) == 1 else tuple(numbers)


def factor(text: str) -> int | tuple[int, ...] | str:
    return text if text == "auto" else sizes(text)


def nodata(text: str) -> float | str:
    """An integer stays one, since a float cannot hold every int64."""
    if text.lower() == "none":
        return "none"
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    raise BadParameter(f"{text!r} must be a number, nan or none")


def named_file(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise BadParameter(f"{text!r} must be a name and a file, such as cells=cells.tif")
    return name, path


def padding(text: str) -> Any:
    """`1`, `0,1,1`, `0:1` for before and after, or a name."""
    if text.replace("_", "").isalpha():
        return text
    entries = [
        tuple(_number(side, 0, text, "1, 0,1,1, 0:1,0:1 or same") for side in entry.split(":"))
        for entry in text.split(",")
    ]
    if len(entries) == 1 and len(entries[0]) == 1:
        return entries[0][0]
    return [entry[0] if len(entry) == 1 else entry for entry in entries]


def axes(text: str) -> tuple[int | str, ...]:
    """`1,2`, `-2,-1` or `y,x`."""
    entries = [entry.strip() for entry in text.split(",")]
    if not all(entries):  # An empty name would match the first axis that has none.
        raise BadParameter(f"{text!r} must be numbers or names of axes, such as 1,2 or y,x")
    return tuple(int(e) if e.removeprefix("-").isdecimal() else e for e in entries)


def _number(entry: str, least: int, text: str, examples: str) -> int:
    if not entry.strip().isdecimal() or int(entry) < least:
        raise BadParameter(f"{text!r} must be whole numbers, {least} or more, such as {examples}")
    return int(entry)
