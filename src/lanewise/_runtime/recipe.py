"""What identifies a piece of native code, and what a kernel is given to run."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise._core.target import Target
from lanewise._runtime.parameters import words_of

KERNEL_SYMBOL = "kernel"


class Recipe(NamedTuple):
    """Everything that is baked into an object. Its repr is the key of the disk cache."""

    generator: str  # A module with `generate(spec, target)`, imported only to compile.
    spec: Hashable
    target: Target


def entry_name(recipe: Recipe) -> str:
    """What a GPU kernel is called, in its PTX and so in a profiler."""
    return f"lanewise_{recipe.generator.rpartition('.')[2]}"


@dataclass(frozen=True)
class Symbol:
    """A parameter that is the address of a function: a recipe's, or else the C library's."""

    name: str
    recipe: Recipe | None = None


class Launch(NamedTuple):
    """One run of `kernel(parameters, arrays, scratch, first_task, last_task) -> status`.

    Tasks are independent, and their number never depends on the thread count.
    """

    recipe: Recipe
    parameters: Any  # A tree of named tuples.
    tasks: int
    scratch_bytes: int  # For each thread.
    work: int  # Roughly the bytes that would be copied in the same time.

    @property
    def words(self) -> tuple[int | Symbol, ...]:
        """The parameters as the kernel reads them."""
        return tuple(words_of(self.parameters))

    @property
    def recipes(self) -> list[Recipe]:
        """Its own, and those of the kernels that it calls."""
        called = (word.recipe for word in self.words if isinstance(word, Symbol))
        return [self.recipe, *filter(None, called)]
