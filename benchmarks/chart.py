"""A run's ratios as bar charts."""

from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from .results import Run

HEADLINES = {
    "fusion": "Fused functions",
    "statistics": "Sliding statistics",
    "softmax": "Softmax and its kin",
    "pool": "Pooling",
    "random": "Pooling, random shapes",
    "image": "Images and signals",
    "index": "Indices and unpooling",
    "gradient": "Gradients of pooling",
    "copy": "Concat and split",
    "activation": "Activations, float32",
    "activation_l2": "Activations, float32 in cache",
    "activation64": "Activations, float64",
}


def draw_headlines(run: Run, path: Path) -> None:
    """Each group's geometric mean, with one bar per thread count."""
    tables = {key: [r.ratio for r in results if r.ratio] for key, results in run.tables().items()}
    means = {key: geometric_mean(ratios) for key, ratios in tables.items() if ratios}
    groups = [group for group in HEADLINES if any(group == name for name, _ in means)]
    counts = sorted({threads for _, threads in means})
    figure = Figure(figsize=(7, 0.9 + 0.3 * len(groups)), layout="constrained")
    panel, height = figure.subplots(), 0.8 / len(counts)
    for number, threads in enumerate(counts):
        places = [row - 0.4 + (number + 0.5) * height for row in range(len(groups))]
        ratios = [means.get((group, threads), 0) for group in groups]
        bars = panel.barh(places, ratios, height, label=_threads(threads))
        panel.bar_label(bars, fmt="{:.1f}x", padding=2, fontsize=7)
    panel.axvline(1, color="black", linewidth=0.8)
    panel.set_yticks(range(len(groups)), [HEADLINES[group] for group in groups])
    panel.set_xlabel("fastest peer's time over lanewise's, geometric mean")
    panel.margins(x=0.25, y=0.02)
    panel.invert_yaxis()
    panel.legend(frameon=False)
    figure.savefig(path, dpi=100)


def _threads(count: int) -> str:
    return f"{count} thread{'s' if count > 1 else ''}"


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
        panel.set_title(_threads(threads))
        panel.set_xlabel("fastest peer's time over lanewise's")
    ratios = [1, *(result.ratio for result in rated)]
    panels[0].set_xlim(min(ratios) / 1.5, max(ratios) * 1.5)
    panels[0].set_yticks(range(len(rows)), [": ".join(row) for row in rows], fontsize=8)
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    figure.suptitle(f"{run.machine['cpu']}, {run.machine['cores']} cores")
    figure.savefig(path, dpi=130)
