"""Nothing that the tests install is missing from a system's index."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())


@pytest.mark.parametrize(
    ("system", "expected"),
    [("darwin", set()), ("linux", {"cuda-bindings", "nvidia-cuda-nvcc"})],
)
def test_cuda_s_packages_are_left_out_on_macos(system, expected):
    groups = PROJECT["dependency-groups"]
    extras = PROJECT["project"]["optional-dependencies"].values()
    lines = [line for group in (groups["test"], groups["test-all"], *extras) for line in group]
    wanted = {
        each.name
        for each in (Requirement(line) for line in lines if isinstance(line, str))
        if not each.marker or each.marker.evaluate({"sys_platform": system})
    }
    assert {name for name in wanted if "cuda" in name} == expected
