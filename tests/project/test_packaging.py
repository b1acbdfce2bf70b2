"""The package installs and works outside its checkout, and the examples run."""

import runpy
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.helpers.processes import run, search_path

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
POOL = """
import importlib.resources, os
assert os.path.realpath(lw.__file__).startswith(os.getcwd())
assert importlib.resources.files(lw).joinpath("py.typed").is_file()
print(lw.max_pool([1, 5, 3, 2], 2))
"""


def pooled(folder, **options):
    """By the package that is installed in `folder`, with a cold cache."""
    return run(POOL, cwd=folder, LANEWISE_CACHE_DIR=folder / "cache", **options)


def install(python, *arguments):
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, *arguments], check=True)


def test_a_wheel_installs_and_works_with_the_newest_dependencies(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True
    )
    (wheel,) = tmp_path.glob("lanewise-*-py3-none-any.whl")
    venv.create(tmp_path / "venv")
    install(python := tmp_path / "venv" / "bin" / "python", wheel)
    assert pooled(tmp_path / "venv", python=python, PYTHONPATH="") == "[5 3]"
    run("from tests.helpers import survey; survey.run()", python=python, PYTHONPATH=ROOT)
    shutil.rmtree(tmp_path)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_git_url_installs_and_pools(tmp_path):
    install(sys.executable, "--no-deps", "--target", tmp_path, f"git+{ROOT.as_uri()}")
    assert pooled(tmp_path, PYTHONPATH=tmp_path) == "[5 3]"


def dependencies():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def oldest(dependency):
    requirement = Requirement(dependency)
    (floor,) = (each.version for each in requirement.specifier if each.operator == ">=")
    return f"{requirement.name}=={floor}"


def test_the_oldest_declared_versions_of_the_dependencies_work(tmp_path):
    if sys.version_info >= (3, 14):
        pytest.skip("the oldest releases have no wheels for this Python")
    options = ["--only-binary", ":all:", "--target", tmp_path]
    install(sys.executable, *options, *map(oldest, dependencies()))
    code = f"""
    import llvmlite, ml_dtypes, platformdirs
    from tests.helpers import survey
    for module in (np, llvmlite, ml_dtypes, platformdirs):
        assert module.__file__.startswith({str(tmp_path)!r}), module
    survey.run()
    """
    run(code, PYTHONPATH=search_path(tmp_path))
    shutil.rmtree(tmp_path)  # pytest keeps its folders, and this one is a few hundred megabytes.


def test_the_demo_checks_its_results_and_writes_a_picture(tmp_path, capsys):
    runpy.run_path(ROOT / "examples" / "demo.py")["main"](tmp_path / "demo.png")
    printed = capsys.readouterr().out
    assert "pool_rows" in printed and "max_unpool" in printed
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_the_threads_example_runs_its_own_kernel_only_where_it_applies(capsys):
    runpy.run_path(ROOT / "examples" / "own_threads.py", run_name="__main__")
    kernels = [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]]
    assert kernels == ["pool_rows", "numpy_2x2", "pool_rows"]
