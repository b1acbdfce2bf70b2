"""A run's ratios as a bar chart."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from .results import Run


def draw(run: Run, path: Path) -> None:
    """One row per case and one panel per thread count."""
    rated = [result for result in run.results if result.ratio]
    rows = list(dict.fromkeys((result.group, result.case) for result in rated))
    counts = sorted({result.threads for result in rated})
    figure = Figure(figsize=(4.5 + 4 * len(counts), 1.4 + 0.24 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(counts), sharex=True, sharey=True, squeeze=False)[0]
    for panel, threads in zip(panels, counts, strict=True):
        bars = [(rows.index((r.group, r.case)), r.ratio) for r in rated if r.threads == threads]
        for position, ratio in bars:
            color = "tab:blue" if ratio >= 1 else "tab:red"
            bar = panel.barh(position, ratio - 1, left=1, color=color)
            panel.bar_label(bar, [f"{ratio:.2f}"], padding=2, fontsize=7)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.set_title(f"{threads} thread{'s' if threads > 1 else ''}")
        panel.set_xlabel("fastest peer's time over lanewise's")
    ratios = [1, *(result.ratio for result in rated)]
    panels[0].set_xlim(min(ratios) / 1.5, max(ratios) * 1.5)
    panels[0].set_yticks(range(len(rows)), [": ".join(row) for row in rows], fontsize=8)
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    figure.suptitle(f"{run.machine['cpu']}, {run.machine['cores']} cores")
    figure.savefig(path, dpi=130)
