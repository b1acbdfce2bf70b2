"""What `export` writes, and what it refuses. No C compiler is needed."""

import os
import struct
from unittest import mock

import pytest

import lanewise as lw
from lanewise._core.dtypes import BY_NAME
from lanewise._core.lazy import imported
from lanewise._export import header
from lanewise._export.systems import SYSTEMS
from lanewise._runtime.symbols import undefined_symbols
from tests.export import cases
from tests.helpers.processes import run, search_path

SPEC = lw.TensorSpec((64,), "float32")
FORMATS = {  # The file's first bytes, and its machine's number and place.
    "linux-x86_64": (b"\x7fELF", 62, "<18xH"),
    "linux-aarch64": (b"\x7fELF", 183, "<18xH"),
    "android-aarch64": (b"\x7fELF", 183, "<18xH"),
    "macos-arm64": (b"\xcf\xfa\xed\xfe", 0x0100000C, "<4xI"),
    "windows-x86_64": (b"\x64\x86", 0x8664, "<H"),
}


@pytest.fixture
def plan():
    return lw.plan("relu", SPEC)


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("system", SYSTEMS)
def test_each_system_gets_its_format_and_needs_only_memcpy(tmp_path, system):
    plans = {"join": cases.awkward()["long copies"].plan()}
    with mock.patch.dict(os.environ, PATH=""):  # No compiler or linker could be found.
        lw.export(plans, tmp_path / "new" / "folder", name="net", system=system)
    assert sorted(os.listdir(tmp_path / "new" / "folder")) == ["net.h", "net.o"]
    code = (tmp_path / "new" / "folder" / "net.o").read_bytes()
    magic, machine, place = FORMATS[system]
    assert code.startswith(magic) and struct.unpack_from(place, code) == (machine,)
    prefix = "_" * (system == "macos-arm64")
    assert undefined_symbols(code) == [f"{prefix}memcpy"]
    for name in ("join_run", "join_validate", "join_scratch_bytes", "join_inputs", "message"):
        assert f"{prefix}net_{name}\0".encode() in code


@pytest.mark.slow
def test_the_same_plans_give_the_same_bytes_in_any_process(tmp_path):
    code = """
    from tests.export.cases import awkward
    plans = {name[2:7]: awkward()[name].plan() for name in ("a retry for NaN", "a fused function")}
    lw.export(plans, ".", system="android-aarch64")
    """
    contents = []
    for seed in (1, 2):
        run(code, cwd=tmp_path, PYTHONHASHSEED=seed, PYTHONPATH=search_path())
        contents.append([(tmp_path / name).read_bytes() for name in ("ops.h", "ops.o")])
    assert contents[0] == contents[1]


def test_the_header_numbers_every_dtype():
    assert sorted(header._DTYPES) == sorted(BY_NAME)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda p: {"name": "my-ops"}, ValueError, "name='my-ops' is no C identifier"),
        (lambda p: {"name": "../ops"}, ValueError, "is no C identifier"),
        (lambda p: {"name": None}, TypeError, "name=None is no C identifier"),
        (lambda p: {"plans": {"é": p}}, ValueError, "'é' in plans is no C identifier"),
        (lambda p: {"plans": {"1st": p}}, ValueError, "'1st' in plans is no C identifier"),
        (lambda p: {"plans": [p]}, TypeError, "plans must be a dict"),
        (lambda p: {"plans": {}}, ValueError, "plans is empty"),
        (lambda p: {"plans": {"a": p, "b": lw.relu}}, TypeError, r"plans\['b'\] must be made by"),
        (lambda p: {"system": "ios"}, ValueError, "system='ios'.*macos-arm64"),
        (lambda p: {"folder": 3}, TypeError, "folder=3 must be a path"),
    ],
)
def test_bad_arguments_are_named_and_leave_nothing(tmp_path, plan, change, error, message):
    with pytest.raises(error, match=message):
        lw.export(**{"plans": {"act": plan}, "folder": tmp_path / "new"} | change(plan))
    assert not os.listdir(tmp_path)


def test_plans_that_need_python_or_a_gpu_are_refused(tmp_path):
    registration = lw.register_kernel("relu", print, name="mine")
    registered = lw.plan("relu", SPEC)
    registration.remove()
    with pytest.raises(ValueError, match=r"plans\['a'\] runs the registered Python kernel 'mine'"):
        lw.export({"a": registered}, tmp_path)
    with pytest.raises(ValueError, match=r"plans\['a'\] is for a GPU"):
        lw.export({"a": lw.plan("relu", lw.TensorSpec((4,), "float32", device="cuda"))}, tmp_path)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("obstacle", ["folder", "ops.h"])
def test_a_place_that_cannot_be_written_is_named(tmp_path, plan, obstacle):
    folder = tmp_path / "folder"
    folder.touch() if obstacle == "folder" else (folder / "ops.h").mkdir(parents=True)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(OSError, match=r"cannot write ops\.o and ops\.h in .*folder"):
        lw.export({"act": plan}, folder)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failure_part_way_leaves_the_earlier_files(tmp_path, plan, error):
    for name in ("ops.h", "ops.o"):
        (tmp_path / name).write_text("earlier")
    with (
        mock.patch.object(imported("lanewise._export.linking"), "build", return_value=b"new"),
        mock.patch.object(header, "header", side_effect=error),
        pytest.raises(type(error)),
    ):
        lw.export({"act": plan}, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"] * 2
