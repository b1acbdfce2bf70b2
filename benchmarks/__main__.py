"""Time lanewise against its peers and the memory floor, and report under build/bench."""

import argparse
import json
import random
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from . import machine, report
from .cases import Case
from .groups import DEFAULT_GROUPS, GROUPS
from .libraries import FLOOR, OURS
from .measure import measure
from .process import LibraryError, LibraryProcess
from .results import Result, Run

LIBRARIES = (OURS, FLOOR, *dict.fromkeys(peer for g in GROUPS.values() for peer in g.peers))


def parse() -> argparse.Namespace:
    cores = machine.cpu_count()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--groups", nargs="+", choices=GROUPS, default=DEFAULT_GROUPS, help="default: %(default)s")
    add("--threads", nargs="+", type=int, default=sorted({1, cores}), help="default: 1 and all")
    add("--match", default="", metavar="SUBSTRING", help="only cases with this in their name")
    add("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES, help="default: all")
    add("--rounds", type=int, default=7, help="turns that each call gets; default: %(default)s")
    add("--seed", type=int, default=random.randrange(10**6), help="repeat a run's random group")
    add("--output", type=Path, default=Path("build/bench"), help="default: %(default)s")
    options = parser.parse_args()
    if not all(1 <= threads <= cores for threads in options.threads):
        parser.error(f"--threads must be from 1 to {cores}, the cores that this process may use")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def run_cases(
    run: Run, cases: list[tuple[str, Case]], threads: int, options: argparse.Namespace
) -> None:
    entrants = {group: (OURS, FLOOR, *GROUPS[group].peers) for group, _ in cases}
    with ExitStack() as stack:
        processes = {}
        for library in dict.fromkeys(options.libraries):
            if not any(library in names for names in entrants.values()):
                continue
            try:
                process = LibraryProcess(library, threads, options.output / "libraries.log")
            except LibraryError as error:
                run.missing[library] = str(error)
                print(f"Missing: {library} ({error})", file=sys.stderr)
                continue
            stack.callback(process.close)
            processes[library], run.versions[library] = process, process.version
        for group, case in cases:
            chosen = {name: processes[name] for name in entrants[group] if name in processes}
            result = Result(group, case.name, threads, measure(case, chosen, run.rounds))
            run.results.append(result)
            print(report.title(group, threads), report.row(result), file=sys.stderr)


def save(run: Run, folder: Path) -> None:
    text = report.markdown(run)
    print(text)
    (folder / "report.md").write_text(text)
    (folder / "results.json").write_text(json.dumps(asdict(run), indent=1))
    for name in ("ratios.png", "headlines.png"):
        (folder / name).unlink(missing_ok=True)
    if any(result.ratio for result in run.results):
        try:
            from . import chart
        except ImportError as error:
            print(f"No chart: {error}", file=sys.stderr)
        else:
            chart.draw(run, folder / "ratios.png")
            chart.draw_headlines(run, folder / "headlines.png")


def main() -> str | None:
    """Return why the run failed, if it did."""
    options = parse()
    print(f"Seed {options.seed}", file=sys.stderr)
    cases = [
        (group, case)
        for group in dict.fromkeys(options.groups)
        for case in GROUPS[group].cases(options.seed)
        if options.match in case.name
    ]
    if not cases:
        return f"No case has {options.match!r} in its name."
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "libraries.log").write_text("")
    run = Run(options.seed, options.rounds, machine.describe())
    for threads in dict.fromkeys(options.threads):
        run_cases(run, cases, threads, options)
    save(run, options.output)
    if OURS in run.missing:
        return f"{OURS} did not load: {run.missing[OURS]}"
    failed = dict.fromkeys(result.case for result in run.results if result.failed)
    return f"{OURS} failed on: {'; '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
