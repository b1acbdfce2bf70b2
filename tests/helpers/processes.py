"""Runs a snippet in a new interpreter, for what a process can do only once."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

PRELUDE = "import numpy as np\nimport lanewise as lw\n"
COUNT_THREADS = """
import os, time
def threads(expected=None):  # The compiler's thread may take a moment to go.
    for _ in range(1000):
        if (count := len(os.listdir("/proc/self/task"))) == (expected or count):
            return count
        time.sleep(0.01)
"""


def start(code, prelude=PRELUDE, python=sys.executable, cwd=None, **environment):
    inherited = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    return subprocess.Popen(
        [python, "-c", prelude + textwrap.dedent(code)],
        env=inherited | {name: str(value) for name, value in environment.items()},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, is_silent=False, timeout=300):
    try:
        output, errors = process.communicate(timeout=timeout)
    except BaseException:
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)  # With any children that it forked.
        process.kill()
        raise
    assert process.returncode == 0, f"exit status {process.returncode}: {errors}"
    assert not (is_silent and errors), errors
    return output.strip()


def search_path(*first):
    """A PYTHONPATH on which a snippet finds these folders, and then the tests' helpers."""
    folders = [*first, Path(__file__).parents[2], os.environ.get("PYTHONPATH")]
    return os.pathsep.join(map(str, filter(None, folders)))


def run(code, timeout=300, **options):
    return finish(start(code, **options), timeout=timeout)
