"""The command's manners: what it prints, what it needs, and what it never destroys."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

import lanewise as lw
from lanewise._files.formats.raw import Raw
from tests.helpers import processes
from tests.helpers.command import assert_same, contents, fails, noise, pooled, run, succeeds

X = noise((9, 11), "uint16")


@pytest.fixture(autouse=True)
def a_folder_with_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", X)


def without(packages, *arguments):
    hidden = f"import sys; sys.modules.update(dict.fromkeys({packages.split()}))"
    code = f"{hidden}; import runpy; runpy.run_module('lanewise', run_name='__main__')"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_info_prints_every_fact_and_needs_no_dask():
    printed = without("cuda dask distributed zarr PIL tifffile rich", "info").stdout
    assert {line.split(":")[0] for line in printed.splitlines()} == {*lw.info(), "gpu"}
    assert lw.info()["cpu"] in printed and lw.info()["cache_dir"] in printed


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("package", ["click", "zarr"])
def test_a_missing_extra_is_one_line_with_the_cure(package):
    ended = without(package, "pyramid", "in.npy", "out.zarr")
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert package in ended.stderr and 'pip install ".[cli]"' in ended.stderr


def test_clearing_the_cache_removes_only_our_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(cache := tmp_path / "cache"))
    assert "Removed 0 kernels" in succeeds("cache clear")
    processes.run("lw.max_pool([1, 2], 2)")
    ours = len(os.listdir(cache))
    for name in ("notes.txt", "linux.kernel"):
        (cache / name).touch()
    assert ours and f"Removed {ours} kernel" in without("dask zarr", "cache", "clear").stdout
    assert sorted(os.listdir(cache)) == ["linux.kernel", "notes.txt"]


@pytest.mark.parametrize(
    ("options", "function", "arguments"),
    [
        ("", lw.max_pool, {"size": 2}),
        ("--op min --size 3 --padding same", lw.min_pool, {"size": 3, "padding": "same"}),
        (
            "--op sum --axes -1 --padding 0:1",
            lw.sum_pool,
            {"size": 2, "axes": 1, "padding": [(0, 1)]},
        ),
    ],
)
def test_the_options_are_those_of_the_functions(options, function, arguments):
    assert succeeds(f"pool in.npy out.npy {options}") == ""
    assert_same(np.load("out.npy"), function(X, **arguments))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--size 0", "'--size': '0' must be whole numbers, 1 or more"),
        ("--size 2x2", "such as 2 or 1,2,2"),
        ("--size 20", "axis 0 has only 9"),
        ("--padding full", "'same'"),
        ("--axes 2", "out of range"),
        ("--axes 0 --layout HW", "only one"),
        ("--layout HWC", "shape is (9, 11)"),
    ],
)
def test_a_bad_option_is_explained(options, complaint):
    status, _, errors = run(f"pool in.npy out.npy {options}")
    assert status and complaint in errors.splitlines()[-1]
    assert os.listdir() == ["in.npy"]


@pytest.mark.parametrize("axes", ["''", "1,"])
def test_an_empty_name_is_no_axis(axes):
    status, _, errors = run(f"pool in.npy out.npy --axes {axes}")
    assert status == 2 and "numbers or names of axes" in errors


def test_missing_files_and_folders_are_named():
    assert "gone.npy: No such file" in fails("pool gone.npy out.npy")
    assert "there is no folder" in fails("pool in.npy nowhere/out.npy")
    os.mkdir("photos")
    assert "photos: it is a folder, but not a Zarr" in fails("pool photos out.npy")


@pytest.mark.parametrize(
    "line", ["pool in.npy a.npy", "pool in.npy a.zarr", "pyramid in.npy a.zarr"]
)
def test_an_output_is_replaced_only_on_request(line, tmp_path):
    succeeds(line)
    np.save("in.npy", X + 1)
    before = contents(tmp_path)
    assert "pass --overwrite" in fails(line)
    assert contents(tmp_path) == before
    succeeds(f"{line} --overwrite")
    assert contents(tmp_path).keys() == before.keys() and contents(tmp_path) != before


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
@pytest.mark.parametrize(("name", "mode"), [("a.npy", 0o600), ("a.zarr", 0o750)])
def test_an_output_that_is_replaced_keeps_its_mode(name, mode):
    succeeds("pool in.npy {}", name)
    os.chmod(name, mode)
    succeeds("pool in.npy {} --overwrite", name)
    assert os.stat(name).st_mode & 0o777 == mode


def link(target, name):
    with contextlib.suppress(OSError):
        os.symlink(target, name)
    if not os.path.islink(name):
        assert os.name == "nt"
        pytest.skip("Windows needs a privilege for symbolic links, and Wine makes none")


def test_overwriting_follows_a_link():
    np.save("real.npy", 0)
    link("real.npy", "link.npy")
    succeeds("pool in.npy link.npy --overwrite")
    assert_same(np.load("real.npy"), pooled(X, (2, 2)))


@pytest.mark.parametrize(
    "files",
    [
        "in.npy ./in.npy",
        "in.npy soft.npy",
        "in.npy hard.npy",
        "a.zarr a.zarr/",
        "a.zarr a.zarr/small.zarr",
        "a.zarr soft.zarr/small.npy",
        "a.zarr/0 a.zarr",
        "soft.zarr/0 a.zarr",
    ],
)
def test_the_input_is_never_overwritten(files, tmp_path):
    succeeds("pyramid in.npy a.zarr --levels 1")
    if "soft" in files:
        link("a.zarr", "soft.zarr")
        link("in.npy", "soft.npy")
    os.link("in.npy", "hard.npy")
    before = contents(tmp_path)
    assert "the input" in fails(f"pool {files} --overwrite")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("stranger", ["thesis.txt", "2024", "0/notes.txt", "photos/1"])
@pytest.mark.parametrize("is_zarr", [False, True])
def test_a_folder_with_other_things_in_it_is_never_overwritten(stranger, is_zarr, tmp_path):
    if is_zarr:
        succeeds("pyramid in.npy out.zarr --levels 1")
    Path("out.zarr", stranger).parent.mkdir(parents=True, exist_ok=True)
    Path("out.zarr", stranger).touch()
    before = contents(tmp_path)
    assert "no part of a Zarr" in fails("pyramid in.npy out.zarr --overwrite")
    assert contents(tmp_path) == before


def test_a_file_never_replaces_a_folder_nor_a_folder_a_file():
    os.mkdir("folder.npy")
    Path("file.zarr").touch()
    assert "not a plain file" in fails("pool in.npy folder.npy --overwrite")
    assert "not a Zarr folder" in fails("pool in.npy file.zarr --overwrite")


def test_an_output_that_appears_meanwhile_is_kept(monkeypatch):
    monkeypatch.setattr(Raw, "write", lambda *_: Path("out.npy").write_text("theirs"))
    assert "it exists" in fails("pool in.npy out.npy")
    assert Path("out.npy").read_text() == "theirs"


def test_a_full_disk_leaves_the_old_output(tmp_path, monkeypatch):
    def fill(*_):
        raise OSError(28, os.strerror(28))

    succeeds("pool in.npy out.tif")
    before = contents(tmp_path)
    monkeypatch.setattr(Raw, "write", fill)
    assert "cannot write out.tif: No space left" in fails("pool in.npy out.tif --overwrite")
    assert contents(tmp_path) == before


SIGHUP, SIGKILL = 1, 9  # Windows has no names for them.
SIGNALLED_MIDWAY = """
import os, signal
from lanewise._cli import main
from lanewise._files.formats.zarr_chunks import Chunked

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
write = Chunked.write_from
def write_and_signal(cells, *arguments):
    if cells.location.name == "2":
        os.kill(os.getpid(), {number})
    write(cells, *arguments)
Chunked.write_from = write_and_signal
main("pyramid in.npy out.zarr --overwrite".split())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "status", "message"),
    [
        (signal.SIGINT, 130, "Interrupted.\n"),
        (signal.SIGTERM, 143, ""),
        (SIGHUP, 129, ""),
        (SIGKILL, -SIGKILL, ""),
    ],
)
def test_a_run_that_is_stopped_leaves_the_old_output_and_no_image(
    number, status, message, tmp_path
):
    succeeds("pyramid in.npy out.zarr --levels 1")
    before = contents(tmp_path / "out.zarr")
    process = processes.start(SIGNALLED_MIDWAY.format(number=int(number)))
    assert (process.communicate(timeout=120)[1], process.returncode) == (message, status)
    assert contents(tmp_path / "out.zarr") == before
    drafts = list(tmp_path.glob("out.zarr.partial-*/*"))
    assert len(drafts) == (number == SIGKILL)
    for draft in drafts:
        with pytest.raises(FileNotFoundError):
            zarr.open(draft, mode="r")


@pytest.mark.slow
def test_progress_is_shown_only_on_a_terminal(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert succeeds("pool in.npy quiet.npy") == ""
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "lanewise", "pool", "in.npy", "out.npy"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):
        while part := file.read(4096):
            shown += part
    assert process.communicate()[0] == b"" and process.returncode == 0
    assert b"Pooling" in shown and b"100%" in shown
