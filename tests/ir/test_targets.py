"""Every kernel in the registry compiles, with nothing left to link, for other machines."""

import re
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise._core.target import AVX2, AVX512, BASELINE, NEON, TARGETS
from lanewise._dispatch import registry
from lanewise._runtime import compiler, entry_points
from lanewise._runtime.symbols import undefined_symbols
from tests.helpers.target_calls import CALLS, first_recipes, unloaded_plan

pytestmark = pytest.mark.slow(but=1)
X86 = {
    "Linux": "x86_64-unknown-linux-gnu",
    "macOS": "x86_64-apple-darwin",
    "Windows": "x86_64-pc-windows-msvc-elf",
}
ARM = {
    "Linux": "aarch64-unknown-linux-gnu",
    "macOS": "arm64-apple-darwin",
    "Windows": "aarch64-pc-windows-msvc-elf",
}
TRIPLES = {AVX512: X86, AVX2: X86, BASELINE: X86, NEON: ARM}
MACHINES = [
    pytest.param(target, triple, turn, id=f"{target.name}, {system}")
    for row, (target, triples) in enumerate(TRIPLES.items())
    for turn, (system, triple) in enumerate(triples.items(), 3 * row)
]
each_machine = pytest.mark.parametrize(("target", "triple", "turn"), MACHINES)


@pytest.fixture(scope="module")
def plans():
    return [unloaded_plan(*call) for call in CALLS.values()]


def recipes_by_kernel(plans, target):
    """What each kernel would compile, for every call that it can run."""
    found = {kernel.name: [] for kernel in lw.kernels() if kernel.device == "cpu"}
    for plan in plans:
        operation = plan._executable.operation
        request = registry.Request(operation, operation.outputs, target, force=True)
        for kernel in registry.rows(operation.name):
            takes = kernel.device == "cpu" and operation.inputs[0].dtype.name in kernel.dtypes
            if takes and (program := kernel.bind(request)):
                found[kernel.name] += [step.launch.recipe for step in program.steps[:1]]
    return found


def test_every_cpu_target_is_listed():
    assert set(TRIPLES) == {t for t in TARGETS.values() if t.arch in ("x86_64", "aarch64")}


@each_machine
def test_the_runtime_compiles(target, triple, turn):
    recipe = entry_points.runtime_recipe()._replace(target=target)
    assert undefined_symbols(compiler.object_code(recipe, triple)) == []


@pytest.mark.slow
@each_machine
def test_every_kernel_compiles(plans, target, triple, turn):
    """Each machine takes another of a kernel's variants, so together they cover many."""
    for name, recipes in recipes_by_kernel(plans, target).items():
        assert recipes, f"no call in target_calls.py reaches {name}"
        recipe = recipes[turn * len(recipes) // len(MACHINES)]
        assert undefined_symbols(compiler.object_code(recipe, triple)) == []


@pytest.mark.slow
def test_a_frame_of_several_pages_needs_no_library_on_windows():
    window = {"size": 13, "stride": 1, "padding": 1, "layout": "NHWC"}
    plan = unloaded_plan("sum_pool", [np.empty((1, 200, 200, 256), np.uint8)], window)
    (recipe,) = first_recipes(plan, AVX2)
    code = compiler.object_code(recipe, X86["Windows"])
    assert b"__chkstk" in code and undefined_symbols(code) == []


@each_machine
def test_a_call_outside_the_object_would_be_seen(target, triple, turn):
    import llvmlite.binding as llvm

    source = "declare void @elsewhere()\ndefine void @f() {\ncall void @elsewhere()\nret void\n}"
    code = compiler.target_machine(target, triple).emit_object(llvm.parse_assembly(source))
    assert [name.lstrip("_") for name in undefined_symbols(code)] == ["elsewhere"]


def test_kernels_ask_a_target_for_traits_and_never_for_its_instruction_set():
    package, pattern = Path(lw.__file__).parent, r"\.(arch|has_masks)\b|llvm\.(x86|aarch64|nvvm)"
    files = (file for file in package.rglob("*.py") if re.search(pattern, file.read_text("utf-8")))
    assert {file.relative_to(package).parts[0] for file in files} == {"_core", "_ir", "_runtime"}


def test_the_targets_found_are_those_that_numpy_finds():
    """Many tests skip on a lesser CPU, so a fault in finding its features would hide itself."""
    has = np._core._multiarray_umath.__cpu_features__
    expected = {
        "avx512": has["AVX512_SKX"],
        "avx2": has["AVX2"] and has["FMA3"] and has["F16C"],
        "baseline": has["SSE2"],
        "neon": has["ASIMD"],
    }
    assert set(lw.info()["targets"]) == {name for name, is_there in expected.items() if is_there}
