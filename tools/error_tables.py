"""Writes the tables of benchmarks/errors.md, for sweep.py and sample_errors.py."""

import math
import re
from pathlib import Path

PAGE = Path(__file__).parent.parent / "benchmarks" / "errors.md"


def shown(error):
    if error >= 1e6:
        return "lost"
    return f"{math.ceil(error * 100) / 100:.2f}" if error < 100 else f"{error:.0f}"


def line(cells):
    return f"| {' | '.join(cells)} |"


def write(title, command, header, rows):
    """Replaces the section of that title, or adds it."""
    table = "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])
    section = f"\n## {title}\n\nFrom `{command}`.\n\n{table}\n"
    old = rf"(?s)\n## {re.escape(title)}\n.*?(?=\n## |\Z)"
    text, count = re.subn(old, lambda _: section, PAGE.read_text("utf-8"))
    PAGE.write_text(text if count else text + section, "utf-8")
