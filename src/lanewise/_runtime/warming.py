"""Under `LANEWISE_WARM`, compiles into the cache all that other CPUs and other data would need."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

from lanewise._core.target import TARGETS, Target
from lanewise._runtime import cache, launcher
from lanewise._runtime.entry_points import runtime_recipe
from lanewise._runtime.host import current_target
from lanewise._runtime.loader import precompile
from lanewise._runtime.program import Program
from lanewise._runtime.recipe import Recipe


@functools.cache
def targets() -> list[Target]:
    """Empty unless this process is warming a cache."""
    if not (setting := os.environ.get("LANEWISE_WARM", "").strip().lower()):
        return []
    known = {name: t for name, t in TARGETS.items() if t.arch == current_target().arch}
    names = list(known) if setting == "all" else [name.strip() for name in setting.split(",")]
    if not set(names) <= set(known):
        raise ValueError(
            f"LANEWISE_WARM={setting!r} must be all, or some of {','.join(known)}; "
            "warm a cache on the architecture that will use it"
        )
    if not (status := cache.status()).startswith("used"):
        raise OSError(f"LANEWISE_WARM is set, but the cache is {status}; set LANEWISE_CACHE_DIR")
    return [tuning for name in names for tuning in known[name].tunings]


def warm_recipe(recipe: Recipe) -> None:
    """For code whose spec is the same on every target."""
    for target in targets():
        precompile(recipe._replace(target=target))


def warm(program_for: Callable[[Target], Program]) -> None:
    for target in targets():
        precompile(runtime_recipe()._replace(target=target))
        program = program_for(target)
        for step in (*program.steps, *(program.check or Program()).steps):
            for launch in (step.launch, *step.retries):
                for recipe in (*launch.recipes, launcher.as_loaded(launch).recipe):
                    precompile(recipe)
