"""The blocks of Python in the manual."""

import re
from pathlib import Path

import pytest

from tests.helpers.processes import run

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS_GPU = "# Needs a GPU"


def blocks(page):
    """Each is padded to its place, so that a traceback gives the page's own line."""
    text = page.read_text()
    for found in re.finditer(r"(?ms)^( *)```python\n(.*?)^\1```", text):
        code = re.sub(rf"(?m)^{found[1]}", "", found[2])
        yield "\n" * text.count("\n", 0, found.start(2)) + code


def needs_gpu(block):
    return block.lstrip().startswith(NEEDS_GPU)


def run_blocks(page, chosen, folder):
    code = f"for _block in {chosen!r}: exec(compile(_block, {str(page)!r}, 'exec'))"
    run(code, prelude="", cwd=folder)


def pages_with(wanted):
    pages = [page for page in PAGES if any(map(wanted, blocks(page)))]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])
