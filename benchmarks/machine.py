"""The hardware and software that a run was measured on."""

import os
import platform
from datetime import UTC, datetime
from pathlib import Path

VECTOR_FEATURES = ("avx2", "fma", "f16c", "avx512f", "avx512_bf16", "avx512_fp16", "asimd", "sve")


def cpu_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _cpu_info() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}


def _caches() -> str:
    sizes = sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))
    return ", ".join(
        f"L{size.with_name('level').read_text().strip()} {size.read_text().strip()}"
        for size in sizes
        if size.with_name("type").read_text().strip() != "Instruction"
    )


def describe() -> dict[str, str | int]:
    info = _cpu_info()
    features = info.get("flags", info.get("Features", "")).split()
    return {
        "cpu": info.get("model name") or platform.processor() or platform.machine(),
        "cores": cpu_count(),
        "features": " ".join(name for name in VECTOR_FEATURES if name in features),
        "caches": _caches(),
        "system": platform.platform(),
        "python": platform.python_version(),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
    }
