"""A run as Markdown."""

from statistics import geometric_mean

from .groups import GROUPS
from .libraries import FLOOR, OURS
from .results import Entry, Result, Run

COLUMNS = ("Case", "Ours", "Fastest peer", "Its time", "Ratio", "Floor", "Ours / floor", "Room")
LEGEND = (
    "Times are minima, in microseconds. Ratio is the fastest peer's time over ours: above 1 is a "
    "win. Floor is the time to read the input and write the result once. Room is the fastest "
    "peer's time over the floor. Shapes are N, C, then the pooled axes, except for images."
)


def title(group: str, threads: int) -> str:
    return f"{group}, {threads} thread{'s' if threads > 1 else ''}"


def _time(entry: Entry | None) -> str:
    return f"{entry.seconds * 1e6:,.1f}" if entry else "-"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def row(result: Result) -> str:
    peer = result.peer
    cells = (
        result.case,
        "FAILED" if result.failed else _time(result.of(OURS)),
        f"{peer.library} ({peer.call})" if peer else "-",
        _time(peer),
        _number(result.ratio),
        _time(result.of(FLOOR)),
        _number(result.over_floor),
        _number(result.room),
    )
    return f"| {' | '.join(cells)} |"


def _summary(results: list[Result]) -> list[str]:
    lines = []
    if ratios := sorted((r.ratio, r.case) for r in results if r.ratio):
        mean = geometric_mean(ratio for ratio, _ in ratios)
        lines.append(f"- Ratio: geometric mean {mean:.2f}, worst {_case(*ratios[0])}.")
        lost = [_case(*pair) for pair in ratios if pair[0] < 1]
        lines.append(f"- Lost {len(lost)} of {len(ratios)}{':' if lost else '.'}")
        lines += [f"  - {case}" for case in lost]
    if floors := [(r.over_floor, r.case) for r in results if r.over_floor]:
        mean = geometric_mean(ratio for ratio, _ in floors)
        lines.append(f"- Ours / floor: geometric mean {mean:.2f}, worst {_case(*max(floors))}.")
    if rooms := [r.room for r in results if r.room]:
        lines.append(f"- Room: geometric mean {geometric_mean(rooms):.2f}.")
    return lines


def _summaries(group: str, results: list[Result]) -> list[str]:
    sections: dict[str, list[Result]] = {}
    for result in results:
        sections.setdefault(GROUPS[group].sections.get(result.case, ""), []).append(result)
    lines = []
    for heading, members in sections.items():
        lines += ["", f"{heading}:"] if heading else []
        lines += ["", *_summary(members)]
    return lines


def _case(ratio: float, name: str) -> str:
    return f"{ratio:.2f} ({name})"


def _left_out(run: Run) -> list[str]:
    """Every wrong result, and every library that a case had to do without."""
    lines, absent = [], {}
    for result in run.results:
        for entry in result.entries:
            if entry.wrong:
                lines.append(f"- {entry.library} ({entry.call}) on {result.case} {entry.wrong}.")
            elif entry.error and entry.library == OURS:
                lines.append(f"- {OURS} on {result.case}: {entry.error}")
            elif entry.error and result.of(entry.library) is None:
                absent.setdefault(entry.library, {})[result.case] = None
    lines += [f"- {name} could not run: {'; '.join(cases)}." for name, cases in absent.items()]
    return list(dict.fromkeys(lines))


def markdown(run: Run) -> str:
    lines = ["# Benchmark", "", LEGEND, ""]
    lines.append(f"- Machine: {'; '.join(f'{k} {v}' for k, v in run.machine.items())}.")
    lines.append(f"- Versions: {', '.join(f'{k} {v}' for k, v in run.versions.items())}.")
    lines.append(f"- Seed {run.seed}, {run.rounds} rounds.")
    lines += [f"- **Missing: {name}** ({why})" for name, why in run.missing.items()]
    for key, results in run.tables().items():
        lines += ["", f"## {title(*key)}", "", f"| {' | '.join(COLUMNS)} |"]
        lines += ["|---|--:|---|--:|--:|--:|--:|--:|", *map(row, results)]
        lines += _summaries(key[0], results)
    if left_out := _left_out(run):
        lines += ["", "## Left out", "", "The JSON file has each library's reason.", "", *left_out]
    return "\n".join(lines) + "\n"
