"""Which target this process runs its kernels on."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping

from lanewise._core.lazy import no_fork
from lanewise._core.target import TARGETS, Target


@functools.cache
def _cpu() -> tuple[str, Mapping[str, bool]]:
    with no_fork:
        import llvmlite.binding as llvm

        arch = llvm.get_process_triple().split("-")[0].replace("arm64", "aarch64")
        return arch, llvm.get_host_cpu_features() if arch == "x86_64" else {}


@functools.cache
def runnable_targets() -> tuple[Target, ...]:
    """The targets that this CPU can run, best first."""
    arch, features = _cpu()
    return tuple(
        target
        for target in TARGETS.values()
        if target.arch == arch and all(features.get(name) for name in target.required)
    )


@functools.cache
def current_target() -> Target:
    runnable = {target.name: target for target in runnable_targets()}
    if not runnable:
        raise RuntimeError("lanewise needs a 64-bit Arm CPU, or an x86-64 one with SSE4.2")
    wanted = os.environ.get("LANEWISE_TARGET", "").strip().lower() or next(iter(runnable))
    if wanted not in runnable:
        raise ValueError(
            f"LANEWISE_TARGET={wanted!r} is not a target that this CPU can run; "
            f"unset it or use one of: {', '.join(runnable)}"
        )
    arch, features = _cpu()
    is_intel = arch == "x86_64" and not features.get("sse4a")  # Only AMD's cores have SSE4a.
    return runnable[wanted]._replace(prefetches_stores=is_intel)
