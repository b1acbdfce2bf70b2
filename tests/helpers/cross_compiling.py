"""A pytest plugin for an emulated Python, where compiling takes more than ten times as long.

The machine's own Python, which `NATIVE_PYTHON` names, compiles for it. All else stays emulated,
and processes that tests start compile for themselves.
"""

import os
import pickle
import subprocess
import sys

import pytest

_SERVE = """
import pickle, sys
from lanewise._runtime import compiler
while sys.stdin.buffer.peek(1):
    try:
        reply = compiler.object_code(*pickle.load(sys.stdin.buffer))
    except Exception as error:
        reply = error
    pickle.dump(reply, sys.stdout.buffer)
    sys.stdout.flush()
"""


@pytest.fixture(autouse=True, scope="session")
def compile_natively():
    from lanewise._runtime import compiler

    command = [os.environ.get("NATIVE_PYTHON", sys.executable), "-c", _SERVE]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
        pytest.MonkeyPatch.context() as patch,
    ):

        def object_code(recipe, triple=None):
            pickle.dump((recipe, triple or compiler.triple_for(recipe.target)), server.stdin)
            server.stdin.flush()
            if isinstance(reply := pickle.load(server.stdout), Exception):
                raise reply
            return reply

        patch.setattr(compiler, "object_code", object_code)
        yield
