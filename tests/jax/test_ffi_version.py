"""XLA refuses a handler that is newer than itself, and drops old versions as it moves on."""

import re
from pathlib import Path

import jax

from lanewise._runtime.xla_abi import API_VERSION


def test_the_declared_version_is_that_of_the_oldest_jax():
    header = (Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h").read_text()
    installed = tuple(map(int, re.findall(r"#define XLA_FFI_API_M..OR (\d+)", header)))
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    oldest = re.search(r'"jax>=(\d+\.\d+)', project)[1]
    assert installed >= API_VERSION
    assert installed == API_VERSION or not jax.__version__.startswith(f"{oldest}.")
