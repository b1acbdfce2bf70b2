"""On a machine with CuPy, plain pytest runs the GPU tier, which needs little and never skips."""

import re

import pytest

from tests.helpers.manual import ROOT
from tests.helpers.processes import run, search_path

PLAIN_PYTEST = """
import sys
import pytest
for name in "hypothesis xdist mpmath paddle onnx dask zarr xarray click PIL scipy".split():
    sys.modules[name] = None
status = pytest.main(["-q", "--tb=line", "-rN", "-p", "no:cacheprovider"])
print(int(status), *sorted({name.split(".")[1] for name in sys.modules if name[:6] == "tests."}))
"""


@pytest.mark.slow
def test_without_a_gpu_all_of_the_gpu_tier_fails(tmp_path):
    (tmp_path / "cupy.py").touch()
    hidden = {"CUDA_VISIBLE_DEVICES": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    output = run(PLAIN_PYTEST, prelude="", cwd=ROOT, PYTHONPATH=search_path(tmp_path), **hidden)
    *_, summary, imported = output.splitlines()
    assert re.match(r"\d{3} errors in", summary) and "these tests need a GPU" in output
    assert imported == "1 conftest gpu helpers"
