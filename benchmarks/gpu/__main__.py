"""Time lanewise on a GPU against PyTorch, CuPy and a copy, and report under build/bench-gpu."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

import lanewise as lw


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--match", default="", metavar="SUBSTRING", help="only groups or cases with this name")
    add("--megabytes", type=int, default=256, help="of each input; default: %(default)s")
    add("--rounds", type=int, default=7, help="turns that each call gets; default: %(default)s")
    add("--output", type=Path, default=Path("build/bench-gpu"), help="default: %(default)s")
    options = parser.parse_args()
    if min(options.rounds, options.megabytes) < 1:
        parser.error("--rounds and --megabytes must be at least 1")
    return options


def main() -> str | None:
    """Return why the run failed, if it did."""
    options = parse()
    if (gpus := lw.info()["gpu"]).startswith("none"):
        return f"This needs a GPU, and there is {gpus}"
    import torch

    from . import cases, measure

    if not torch.cuda.is_available():
        return f"PyTorch {torch.__version__} cannot use the GPU; install a build for its driver."
    try:
        import cupy
    except ImportError as error:
        print(f"Missing: CuPy ({error})", file=sys.stderr)
        cupy = None
    every = cases.cases(options.megabytes * 10**6)
    if not (chosen := [c for c in every if options.match in f"{c.group} {c.name}"]):
        return f"No case has {options.match!r} in its name."

    setting = (
        f"{torch.cuda.get_device_name()}; lanewise {lw.info()['version']}, "
        f"PyTorch {torch.__version__}, CuPy {cupy.__version__ if cupy else 'missing'}."
    )
    print(setting, measure.HEADING, sep="\n\n")
    results, failures, device = [], [], cases.Device("cuda", cupy)
    for case in chosen:
        try:
            results.append(measure.measure(case, device, options.rounds, measure.time_on_gpu))
        except Exception as error:  # A peer has errors of its own, which must not lose the report.
            failures.append(f"{case.name} failed: {error!r}")
        else:
            print(measure.row(results[-1]), flush=True)
        if cupy:  # Each library's pool would keep memory from the other.
            cupy.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()

    table = "\n".join([measure.HEADING, *map(measure.row, results)])
    summary = "\n".join(f"- {line}" for line in (*measure.verdicts(results), *failures))
    print(f"\n{summary}")
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "report.md").write_text(f"{setting}\n\n{table}\n\n{summary}\n", "utf-8")
    (options.output / "results.json").write_text(json.dumps(list(map(asdict, results)), indent=1))
    return f"{len(failures)} cases failed." if failures else None


if __name__ == "__main__":
    sys.exit(main())
