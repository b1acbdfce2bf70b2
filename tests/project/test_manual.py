"""The manual's code runs, its links lead somewhere, and its reference matches the package."""

import importlib
import inspect
import re

import pytest

import lanewise as lw
from tests.helpers.manual import PAGES, ROOT, blocks, needs_gpu, pages_with, run_blocks

REFERENCE = (ROOT / "docs" / "api.md").read_text()


@pytest.mark.slow
@pages_with(lambda block: not needs_gpu(block))
def test_the_code_runs(page, tmp_path):
    run_blocks(page, [block for block in blocks(page) if not needs_gpu(block)], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_is_missed_and_no_link_is_broken(page):
    text = page.read_text()
    assert len(list(blocks(page))) == len(re.findall(r"(?m)^ *```py", text))
    links = re.findall(r"\]\((?!\w+:)([^)#\s]+)", re.sub(r"(?s)```.*?```", "", text))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_name_targets_and_programs_that_exist(page):
    """They install or benchmark, so they are not run."""
    code = "\n".join(re.findall(r"(?s)```.*?```|`[^`]+`", page.read_text()))
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"(?m)(?:^|`)make ([a-z][\w-]*)", code)) <= set(targets)
    modules = re.findall(r"-m (benchmarks\.[\w.]+)", code)
    paths = [ROOT / module.replace(".", "/") for module in modules]
    paths += [ROOT / path for path in re.findall(r"\b(?:tools|examples|tests)/[\w/-]+", code)]
    assert [path for path in paths if not any(path.parent.glob(f"{path.name}*"))] == []


BUILT_INS = ("abs", "pow", "round")  # They are public, but `import *` must not hide Python's.


def signature(function):
    """As the reference writes it: with double quotes, and without annotations."""
    full = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in full.parameters.values()]
    return str(inspect.Signature(bare)).replace("'", '"')


def public_members(prefix, value):
    return {f"{prefix}.{name}": getattr(value, name) for name in dir(value) if name[0] != "_"}


def test_the_reference_has_every_public_name_and_its_signature():
    plan = lw.plan("relu", lw.TensorSpec((4,), "float32"))
    public = {name: getattr(lw, name) for name in [*lw.__all__, *BUILT_INS]}
    public |= public_members("plan", plan)
    public["TensorSpec.of"] = lw.TensorSpec.of
    public["Plan"] = public["Status"] = None  # Programs are given these, and make none.
    expected = {name: signature(value) if callable(value) else "" for name, value in public.items()}

    documented = {}
    for block in re.findall(r"(?s)```text\n(.*?)```", REFERENCE):
        # Names that share a signature are listed before it. An indented line goes on with it.
        for entry in re.sub(r"\n +", " ", re.sub(r" *#.*", "", block)).splitlines():
            names, bracket, rest = entry.partition("(")
            for name in names.replace(",", " ").split():
                assert name not in documented, f"{name} is listed twice"
                documented[name] = bracket + rest
    assert documented == expected


def test_the_package_has_no_other_public_name():
    is_module = inspect.ismodule  # The adapters, once they are imported.
    names = {name for name, value in vars(lw).items() if name[0] != "_" and not is_module(value)}
    assert names == {*lw.__all__, *BUILT_INS} and not set(BUILT_INS) & set(lw.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["torch", "jax", "onnx", "dask"])
def test_an_adapter_has_no_other_public_name(adapter):
    module = importlib.import_module(f"lanewise.{adapter}")
    assert {name for name in dir(module) if name[0] != "_"} - {*BUILT_INS} == set(module.__all__)
