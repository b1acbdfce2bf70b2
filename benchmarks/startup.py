"""Compare a process that imports lanewise and pools once with one that only imports NumPy."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

NUMPY = "import numpy as np"
POOL = f"""{NUMPY}
import lanewise as lw
lw.max_pool(np.ones((1, 64, 112, 112), np.float32), 3, 2, padding=1, layout="NCHW")
"""
# The code, whether its cache starts empty, and the most that it may cost beside the first.
PROCESSES = {
    "import NumPy": (NUMPY, False, None),
    "pool once, warm cache": (POOL, False, 2.5),
    "pool once, cold cache": (POOL, True, 5),
}


def environment(folder: Path, is_cold: bool) -> dict[str, str]:
    """Bytecode is cached for all, as it is once pip has installed a package."""
    dropped = ("PYTHONDONTWRITEBYTECODE", "LANEWISE_CACHE_DIR")
    inherited = {name: value for name, value in os.environ.items() if name not in dropped}
    cache = tempfile.mkdtemp(dir=folder) if is_cold else str(folder / "kernels")
    # Finding the user's cache folder is part of starting, where that folder can be moved.
    variable = "XDG_CACHE_HOME" if sys.platform == "linux" else "LANEWISE_CACHE_DIR"
    return inherited | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), variable: cache}


def milliseconds(code: str, variables: dict[str, str]) -> float:
    start = perf_counter()
    subprocess.run([sys.executable, "-c", code], env=variables, check=True)
    return (perf_counter() - start) * 1e3


def million_instructions(code: str, variables: dict[str, str]) -> float:
    valgrind = ["valgrind", "--tool=cachegrind", "--cache-sim=no"]
    # Spinning threads and random hashes would make the count vary.
    steady = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    report = subprocess.run(
        [*valgrind, f"--cachegrind-out-file={os.devnull}", sys.executable, "-c", code],
        env=variables | steady,
        check=True,
        capture_output=True,
        text=True,
    ).stderr
    return int(re.findall(r"I\s+refs:\s+([\d,]+)", report)[0].replace(",", "")) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--rounds", type=int, default=21, help="default: %(default)s")
    parser.add_argument("--instructions", action="store_true", help="count once, with valgrind")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    cost, unit, rounds = milliseconds, "ms", options.rounds
    if options.instructions:
        cost, unit, rounds = million_instructions, "million instructions", 1

    costs: dict[str, list[float]] = {name: [] for name in PROCESSES}
    with tempfile.TemporaryDirectory() as folder:
        milliseconds(POOL, environment(Path(folder), is_cold=False))
        for _ in range(rounds):
            for name, (code, is_cold, _) in PROCESSES.items():
                costs[name].append(cost(code, environment(Path(folder), is_cold)))

    baseline = statistics.median(costs["import NumPy"])
    print(f"| Process | Least, {unit} | Median | Over NumPy's | Target |\n|---|--:|--:|--:|--:|")
    for name, (*_, target) in PROCESSES.items():
        least, median = min(costs[name]), statistics.median(costs[name])
        figures = f"{least:.0f} | {median:.0f} | {median / baseline:.2f}x"
        print(f"| {name} | {figures} | {f'{target}x' if target else ''} |")


if __name__ == "__main__":
    main()
