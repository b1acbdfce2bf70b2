import os
from pathlib import Path

import pytest

import lanewise as lw
from tests.helpers import gpus
from tests.helpers.processes import search_path


@pytest.fixture(autouse=True, scope="session")
def require_a_gpu():
    found = lw.info()["gpu"]
    assert not found.startswith("none"), f"these tests need a GPU, and there is {found}"
    os.environ["PYTHONPATH"] = search_path(Path(lw.__file__).parents[1])
    # JAX would take three quarters of the memory, which three libraries have to share.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


@pytest.fixture
def gpu():
    return gpus.CuPy()
