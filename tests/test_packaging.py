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
from processes import run, search_path

ROOT = Path(__file__).parent.parent
POOL = """
import importlib.resources, sys
assert lw.__file__.startswith(sys.prefix)
assert importlib.resources.files(lw).joinpath("py.typed").is_file()
print(lw.max_pool([1, 5, 3, 2], 2))
"""


def install_and_pool(requirement, folder):
    venv.create(folder / "venv", with_pip=True)
    python = folder / "venv" / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", requirement], check=True)
    return run(POOL, python=python, cwd=folder, LANEWISE_CACHE_DIR=folder / "cache", PYTHONPATH="")


def test_a_wheel_installs_and_pools(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True
    )
    (wheel,) = tmp_path.glob("lanewise-*-py3-none-any.whl")
    assert install_and_pool(wheel, tmp_path) == "[5 3]"


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_git_url_installs_and_pools(tmp_path):
    assert install_and_pool(f"git+{ROOT.as_uri()}", tmp_path) == "[5 3]"


def dependencies():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def oldest(dependency):
    requirement = Requirement(dependency)
    (floor,) = (each.version for each in requirement.specifier if each.operator == ">=")
    return f"{requirement.name}=={floor}"


@pytest.mark.parametrize("choose", [oldest, str], ids=["oldest", "newest"])
def test_the_declared_versions_of_the_dependencies_work(choose, tmp_path):
    if choose is oldest and sys.version_info >= (3, 14):
        pytest.skip("the oldest releases have no wheels for this Python")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
    options = ["--only-binary", ":all:", "--target", tmp_path]
    subprocess.run([*install, *options, *map(choose, dependencies())], check=True)
    code = f"""
    import llvmlite, ml_dtypes, platformdirs, survey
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
