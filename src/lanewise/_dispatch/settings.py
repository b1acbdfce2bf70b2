"""What this process runs on."""

from __future__ import annotations

from typing import Any

from lanewise._core.lazy import imported
from lanewise._runtime import cache
from lanewise._runtime.host import current_target, llvm_binding, runnable_targets
from lanewise._runtime.threads import get_num_threads

VERSION = "0.1.0"


def info() -> dict[str, Any]:
    """Returns the versions, the CPU, the GPUs, the target, the threads and the cache's state.

    >>> lw.info()["target"] in ("avx512", "avx2", "baseline", "neon")
    True
    """
    llvm = llvm_binding()
    return {
        "version": VERSION,
        "llvm": ".".join(map(str, llvm.llvm_version_info)),
        "cpu": llvm.get_host_cpu_name(),
        "gpu": imported("lanewise._runtime.driver").describe_gpus(),
        "target": current_target().name,
        "targets": [target.name for target in runnable_targets()],
        "threads": get_num_threads(),
        "cache_dir": str(cache.folder()),
        "cache": cache.status(),
    }
