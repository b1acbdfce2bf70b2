"""What identifies a piece of native code, and what a kernel is given to run."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from lanewise._core.target import Target

KERNEL_SYMBOL = "kernel"


class Recipe(NamedTuple):
    """Everything that is baked into an object. Its repr is the key of the disk cache."""

    generator: str  # A module with `generate(spec, target)`, imported only to compile.
    spec: Hashable
    target: Target


def entry_name(recipe: Recipe) -> str:
    """What a GPU kernel is called, in its PTX and so in a profiler."""
    return f"lanewise_{recipe.generator.rpartition('.')[2]}"


class Launch(NamedTuple):
    """One run of `kernel(parameters, arrays, scratch, first_task, last_task) -> status`.

    Tasks are independent, and their number never depends on the thread count.
    """

    recipe: Recipe
    parameters: tuple[int, ...]
    tasks: int
    scratch_bytes: int  # For each thread.
    work: int  # Roughly the bytes that would be copied in the same time.
