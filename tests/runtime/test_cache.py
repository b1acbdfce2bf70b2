"""The disk cache saves compiling, and no state of it changes a result."""

import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise._core.target import TARGETS
from lanewise._dispatch import calls
from lanewise._runtime import cache
from tests.helpers.processes import finish, run, start
from tests.helpers.target_calls import first_recipes, unloaded_plan

POOL = """
import sys
assert lw.max_pool(np.arange(64, dtype=np.int32), 2).tolist() == list(range(1, 64, 2))
print("compiled" if "lanewise._ir" in sys.modules else "loaded")
"""


on_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's users and modes")


def entries(folder):
    return sorted(folder.glob("*.kernel"))


def test_a_second_process_compiles_nothing(tmp_path):
    assert [run(POOL, LANEWISE_CACHE_DIR=tmp_path) for _ in range(2)] == ["compiled", "loaded"]


def test_importing_loads_neither_llvm_nor_a_framework():
    heavy = ["llvmlite", "ml_dtypes", "torch", "jax", "paddle"]
    assert run(f"import sys; print([name for name in {heavy} if name in sys.modules])") == "[]"


@pytest.mark.slow(but=1)
@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data, other: data[: len(data) // 2], id="cut short"),
        pytest.param(lambda data, other: b"", id="emptied"),
        pytest.param(
            lambda data, other: data[:200] + bytes([data[200] ^ 1]) + data[201:], id="flipped"
        ),
        pytest.param(lambda data, other: other, id="swapped"),
    ],
)
def test_a_damaged_entry_is_compiled_again_and_mended(tmp_path, damage):
    run(POOL, LANEWISE_CACHE_DIR=tmp_path)
    contents = [path.read_bytes() for path in entries(tmp_path)]
    for path, data, other in zip(entries(tmp_path), contents, contents[::-1], strict=True):
        path.write_bytes(damage(data, other))
    assert [run(POOL, LANEWISE_CACHE_DIR=tmp_path) for _ in range(2)] == ["compiled", "loaded"]


@pytest.mark.slow
def test_a_cache_path_that_is_a_plain_file_runs_uncached(tmp_path):
    path = tmp_path / "file"
    path.write_text("mine")
    assert [run(POOL, LANEWISE_CACHE_DIR=path) for _ in range(2)] == ["compiled", "compiled"]
    assert path.read_text() == "mine"


@pytest.mark.parametrize("platformdirs", ["as installed", "before it raised"])
@on_posix
def test_a_user_without_a_home_runs_uncached(platformdirs, tmp_path, monkeypatch):
    def unknown(uid):
        raise KeyError(uid)

    for name in ("HOME", "XDG_CACHE_HOME", "LANEWISE_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", unknown)
    if platformdirs != "as installed":
        monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: Path("~/.cache"))
    monkeypatch.chdir(tmp_path)
    cache.write("kernel", b"code")
    assert cache.read("kernel") is None and not list(tmp_path.iterdir())
    assert lw.info()["cache_dir"] == os.devnull


@pytest.mark.slow
@on_posix
def test_a_folder_that_others_may_write_is_not_trusted(tmp_path):
    run(POOL, LANEWISE_CACHE_DIR=tmp_path)
    tmp_path.chmod(0o777)
    before = {path: path.stat().st_mtime_ns for path in entries(tmp_path)}
    assert run(POOL, LANEWISE_CACHE_DIR=tmp_path) == "compiled"
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == before


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    cache.write("kernel", b"code")
    assert cache.read("kernel") == b"code"
    (path,) = entries(tmp_path)
    return path


@pytest.mark.parametrize("part", ["entry", "folder"])
@pytest.mark.parametrize("change", ["group", "others", "owner"])
@on_posix
def test_what_another_user_could_have_written_is_not_run(entry, part, change):
    path = entry if part == "entry" else entry.parent
    if change != "owner":
        path.chmod(0o720 if change == "group" else 0o702)
    elif os.geteuid() == 0:
        os.chown(path, 12345, -1)
    else:
        pytest.skip("only root can give a file away")
    assert cache.read("kernel") is None


@on_posix
def test_nothing_in_an_untrusted_folder_is_even_opened(entry):
    entry.unlink()
    os.mkfifo(entry)
    entry.parent.chmod(0o777)
    code = "import signal; signal.alarm(60); print(lw._runtime.cache.read('kernel'))"
    assert run(code) == "None"


def test_a_folder_in_place_of_an_entry_is_a_miss(entry):
    entry.unlink()
    entry.mkdir()
    cache.write("kernel", b"code")
    assert cache.read("kernel") is None and list(entry.parent.iterdir()) == [entry]


def test_making_room_removes_only_our_own_files(entry, monkeypatch):
    stranger, draft = entry.with_name("linux.kernel"), entry.with_name(f"draft-{'0' * 16}.kernel")
    for path in (stranger, draft):
        path.write_bytes(bytes(1000))
        os.utime(path, (0, 0))
    monkeypatch.setattr(cache, "SIZE_LIMIT", 500)
    cache.write("another", b"code")
    assert stranger.exists() and not draft.exists()
    assert cache.read("kernel") == cache.read("another") == b"code"


@pytest.mark.slow
@on_posix
def test_a_full_disk_leaves_no_half_written_entry(tmp_path):
    # Writes fail part of the way through, as they do on a full disk.
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    assert run(limit + POOL, LANEWISE_CACHE_DIR=tmp_path) == "compiled"
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@on_posix
def test_a_read_only_folder_is_read_and_not_written(tmp_path):
    # Root may write anywhere, until it gives up its capabilities.
    unprivileged = """
import ctypes, os
if os.geteuid() == 0:
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), bytes(24)) == 0
"""
    another = "assert lw.relu(np.float32([-1, 2])).tolist() == [0, 2]"
    run(POOL, LANEWISE_CACHE_DIR=tmp_path)
    tmp_path.chmod(0o500)
    try:
        assert run(unprivileged + POOL + another, LANEWISE_CACHE_DIR=tmp_path) == "loaded"
        assert len(list(tmp_path.iterdir())) == 2
    finally:
        tmp_path.chmod(0o700)


@pytest.mark.slow
def test_processes_may_fill_one_cache_at_once(tmp_path):
    for process in [start(POOL, LANEWISE_CACHE_DIR=tmp_path) for _ in range(4)]:
        finish(process)
    assert len(list(tmp_path.iterdir())) == 2  # The kernel and the runtime.
    assert run(POOL, LANEWISE_CACHE_DIR=tmp_path) == "loaded"


@pytest.mark.slow
def test_editing_a_helper_makes_new_entries(tmp_path):
    package = shutil.copytree(Path(lw.__file__).parent, tmp_path / "copy" / "lanewise")
    environment = {"LANEWISE_CACHE_DIR": tmp_path / "cache", "PYTHONPATH": package.parent}
    run(POOL, **environment)
    helper = package / "_ir" / "arithmetic.py"
    helper.write_text(helper.read_text() + "\n# Edited.\n")
    assert run(POOL, **environment) == "compiled"
    assert len(entries(tmp_path / "cache")) == 4


def test_a_device_s_sources_are_in_the_keys_of_its_own_kernels_only(entry, monkeypatch):
    package = entry.parent / "package"
    for layer in (*cache._KERNEL_LAYERS, "_ops/cpu", "_ops/cuda"):
        (package / layer / "inner").mkdir(parents=True)
        (package / layer / "inner" / "source.py").write_text("0")
    monkeypatch.setattr(cache, "_PACKAGE", str(package))
    monkeypatch.setattr(cache, "_source_digest", cache._source_digest.__wrapped__)
    descriptions = ["lanewise._ops.cpu.generator", "lanewise._ops.cuda.generator"]
    for edited, kept in [
        ("_ops/cuda", [b"code", None]),
        ("_ops/cpu", [None, b"code"]),
        ("_ir", [None] * 2),
    ]:
        for description in descriptions:
            cache.write(description, b"code")
        (package / edited / "inner" / "source.py").write_text("1")
        assert list(map(cache.read, descriptions)) == kept


@pytest.mark.slow
def test_another_cpu_makes_new_entries(tmp_path):
    targets = lw.info()["targets"]
    if len(targets) < 2:
        pytest.skip("this CPU runs only one target")
    for target in targets:
        assert run(POOL, LANEWISE_CACHE_DIR=tmp_path, LANEWISE_TARGET=target) == "compiled"
    assert len(entries(tmp_path)) == 2 * len(targets)


def test_the_oldest_entries_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "SIZE_LIMIT", 10_000)
    (tmp_path / "notes.txt").write_bytes(bytes(20_000))
    for number in range(30):
        cache.write(str(number), bytes(1000))
    assert 8000 < sum(path.stat().st_size for path in entries(tmp_path)) <= 10_000
    assert (tmp_path / "notes.txt").exists()


def test_the_folder_is_seldom_listed_and_still_keeps_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "SIZE_LIMIT", 16_000)
    with mock.patch.object(cache, "entries_in", wraps=cache.entries_in) as listings:
        for number in range(200):
            cache.write(str(number), bytes(100))
            assert sum(path.stat().st_size for path in entries(tmp_path)) <= 16_000
    assert listings.call_count <= 200 // 7


each_kind_of_call = pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("max_pool", {"size": 3, "stride": 2, "padding": 1, "layout": "NCHW"}),
        ("avg_pool", {"size": 2, "layout": "NHWC"}),
        ("max_pool", {"size": 9, "stride": 1, "padding": "same", "layout": "NCHW"}),
        ("adaptive_avg_pool", {"output_size": 3, "layout": "NCHW"}),
        ("global_avg_pool", {"layout": "NCHW"}),
    ],
)


@pytest.mark.slow
@each_kind_of_call
def test_a_thousand_shapes_need_about_a_dozen_kernels(tmp_path, op, arguments):
    code = f"""
    rng = np.random.default_rng(0)
    for _ in range(1000):
        x = np.ones((rng.integers(1, 4), *rng.integers(2, 65, 3)), np.float32)
        assert (lw.{op}(x, **{arguments}) == 1).all()
    """
    run(code, LANEWISE_CACHE_DIR=tmp_path)
    assert len(entries(tmp_path)) <= 14


@pytest.mark.slow
@each_kind_of_call
def test_so_they_do_on_the_target_with_the_most_widths(op, arguments):
    rng, recipes = np.random.default_rng(0), set()
    for _ in range(1000):
        x = np.empty((rng.integers(1, 4), *rng.integers(2, 65, 3)), np.float32)
        plan = unloaded_plan(op, [x], arguments)
        recipes.update(first_recipes(plan, TARGETS["avx512"]))
    assert len(recipes) <= 13  # The thread pool's code is the fourteenth entry.


@pytest.mark.slow
def test_the_plan_cache_is_bounded():
    x = np.ones(3 * calls.CACHE_SIZE, np.float32)
    for length in range(64, len(x)):
        lw.max_pool(x[:length], 2)
    assert calls.CACHE_SIZE // 2 < len(calls._cache) <= calls.CACHE_SIZE
