"""Runs a snippet in a new interpreter, for what a process can do only once."""

import os
import signal
import subprocess
import sys
import textwrap

PRELUDE = "import numpy as np\nimport lanewise as lw\n"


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


def finish(process):
    try:
        output, errors = process.communicate(timeout=120)
    except BaseException:
        os.killpg(process.pid, signal.SIGKILL)  # With any children that it forked.
        raise
    assert process.returncode == 0, errors
    return output.strip()


def run(code, **options):
    return finish(start(code, **options))
