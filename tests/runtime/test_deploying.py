"""A cache that one user warms, and another uses with compiling forbidden."""

import os
import re
import tempfile
from pathlib import Path

import pytest

import lanewise as lw
from lanewise._runtime import cache
from tests.helpers.manual import ROOT, blocks
from tests.helpers.processes import run

PAGE, NOBODY = ROOT / "docs" / "deploying.md", 65534
pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's users and modes")


def needs_root():
    if os.geteuid():
        pytest.skip("only root can become another user")


@pytest.fixture
def folder(monkeypatch):
    """Not made yet. Unlike `tmp_path`, its parent is open to other users."""
    with tempfile.TemporaryDirectory() as parent:
        os.chmod(parent, 0o755)
        monkeypatch.setenv("LANEWISE_CACHE_DIR", f"{parent}/kernels")
        yield Path(parent, "kernels")


def as_nobody(function):
    needs_root()
    os.seteuid(NOBODY)
    try:
        return function()
    finally:
        os.seteuid(0)


def test_what_root_built_is_read_by_others(folder):
    assert as_nobody(cache.status) == f"refused: its folder cannot be made in {folder.parent}"
    cache.write("kernel", b"code")
    assert as_nobody(lambda: cache.read("kernel")) == b"code"
    assert as_nobody(cache.status) == "only read: this user may not write its folder"
    next(folder.iterdir()).chmod(0o600)
    assert "ignores 1 of its files, since each is unreadable" in as_nobody(cache.status)
    folder.chmod(0o700)
    assert as_nobody(cache.status) == "refused: its folder cannot be read (Permission denied)"


def test_what_an_ordinary_user_built_is_private_and_refused_by_root(folder):
    folder.parent.chmod(0o777)
    as_nobody(lambda: cache.write("kernel", b"code"))
    assert [path.stat().st_mode & 0o77 for path in (folder, *folder.iterdir())] == [0, 0]
    assert cache.read("kernel") is None
    assert cache.status() == f"refused: its folder belongs to another user ({NOBODY})"


def test_info_says_which_case_holds(folder):
    assert lw.info()["cache"] == "used: its folder will be made" and not folder.exists()
    cache.write("kernel", b"code")
    assert lw.info()["cache"] == "used: this user may write its folder"
    next(folder.iterdir()).chmod(0o666)
    assert "ignores 1 of its files, since each may be written by other users" in lw.info()["cache"]
    folder.chmod(0o775)
    assert lw.info()["cache"].startswith("refused: its folder may be written by other users")


def test_a_missing_kernel_is_named_and_nothing_is_compiled(folder):
    named = "RuntimeError max_pool needs the kernel pool_rows, but .*LANEWISE_COMPILE=0 forbids"
    code = """
    try:
        lw.max_pool(np.ones(64, np.int32), 2)
    except RuntimeError as error:
        print("RuntimeError", error)
    """
    assert re.match(named, run(code, LANEWISE_COMPILE=0)) and not folder.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"LANEWISE_COMPILE": "never"}, "LANEWISE_COMPILE='never' must be 0 or 1"),
        ({"LANEWISE_WARM": "avx3"}, "LANEWISE_WARM='avx3' must be all, or some of"),
        ({"LANEWISE_WARM": "all", "LANEWISE_CACHE_DIR": os.devnull}, "but the cache is refused"),
    ],
)
def test_a_setting_that_cannot_work_is_an_error(folder, settings, message):
    with pytest.raises(AssertionError, match=message):
        run("lw.relu([1.0])", **settings)


# The other user may be unable to read Python's own files, so all is imported first.
SERVICE = f"""
import os
import lanewise._runtime.compiler
x = np.full((1, 64, 112, 112), np.nan, np.float32)
window = dict(size=3, stride=2, padding=1, layout="NCHW")
lw.validate("max_pool", lw.TensorSpec.of(x), **window), lw._runtime.cache.read("")
if os.geteuid() == 0:
    os.setuid({NOBODY})
assert np.isnan(lw.max_pool(x, **window)).all()
print(lw._runtime.cache.status())
"""


@pytest.mark.slow
def test_the_manual_s_container_serves_data_that_its_warming_never_saw(folder):
    (dockerfile,) = re.findall(r"(?s)```dockerfile\n(.*?)```", PAGE.read_text())
    _, building, serving = (dict([each]) for each in re.findall(r"(\w+)=(\S+)", dockerfile))
    run(next(blocks(PAGE)), prelude="", **building)
    for target in lw.info()["targets"]:
        status = run(SERVICE, LANEWISE_TARGET=target, **serving)
        assert status.startswith("used" if os.geteuid() else "only read")


CALLS = """
x = np.ones((40, 64), np.uint8)
lw.concat([x[: n % 3 + 1].copy() for n in range(20)])
lw.tanh(x, quant=(0.1, 3), out_quant=(0.1, 3))
plan = lw.plan("avg_pool", lw.TensorSpec.of(x), size=2, axes=(0, 1))
plan.run(x, out=np.empty((20, 32), np.uint8), region=np.s_[:3, :5])
"""
OTHER_MAKER = """
from lanewise._runtime import host
features = host._cpu()[1]
features["sse4a"] = not features.get("sse4a")
"""


@pytest.mark.slow
def test_a_cache_is_warmed_for_a_better_cpu_of_another_maker(folder):
    best, *_, least = lw.info()["targets"] * 2
    run(CALLS, LANEWISE_TARGET=least, LANEWISE_WARM=best)
    run(OTHER_MAKER + CALLS, LANEWISE_TARGET=best, LANEWISE_COMPILE=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "cells"), [("u1", "0, 255, 1, 2"), ("f4", "-np.inf, np.inf, 1, 2")]
)
def test_a_masked_pooling_is_warmed_whatever_values_its_cells_take(folder, dtype, cells):
    call = f"lw.max_pool(np.ma.masked_array(np.array([{{}}], '{dtype}'), [0, 0, 0, 1]), 2)"
    run(call.format("0, 0, 0, 0"), LANEWISE_WARM=lw.info()["target"])
    run(call.format(cells), LANEWISE_COMPILE=0)
