"""Which target this process runs its kernels on."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Mapping
from typing import Any

from lanewise._core.lazy import imported, isolated, require_memory
from lanewise._core.target import TARGETS, Target

_LLVM_BYTES = 192 << 20  # Its library, once mapped.


@functools.cache
def llvm_binding() -> Any:
    """Imports LLVM. Were memory short, llvmlite would report a missing file, or abort."""
    if "llvmlite.binding" not in sys.modules:
        isolated(require_memory, _LLVM_BYTES)  # There, so that the thread's heap is counted.
    return imported("llvmlite.binding")


@functools.cache
def _cpu() -> tuple[str, Mapping[str, bool]]:
    llvm = llvm_binding()
    arch = isolated(llvm.get_process_triple).split("-")[0].replace("arm64", "aarch64")
    return arch, isolated(llvm.get_host_cpu_features) if arch == "x86_64" else {}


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
