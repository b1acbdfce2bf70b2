"""Every family of kernels compiles, with nothing left to link, for other machines."""

import pytest
from samples import SAMPLES

from lanewise._core.target import AVX2, AVX512, NEON
from lanewise._runtime import compiler, launcher
from lanewise._runtime.symbols import undefined_symbols

MACHINES = {
    "Linux, AVX-512": (AVX512, "x86_64-unknown-linux-gnu"),
    "Linux, NEON": (NEON, "aarch64-unknown-linux-gnu"),
    "macOS, NEON": (NEON, "arm64-apple-darwin"),
    "Windows, AVX2": (AVX2, "x86_64-pc-windows-msvc-elf"),
}
each_machine = pytest.mark.parametrize(("target", "triple"), MACHINES.values(), ids=MACHINES)


@each_machine
def test_the_runtime_compiles(target, triple):
    recipe = launcher.runtime_recipe()._replace(target=target)
    assert undefined_symbols(compiler.object_code(recipe, triple)) == []


@each_machine
def test_every_family_of_kernels_compiles(target, triple):
    families = {}
    for sample in SAMPLES.values():
        plan = sample.plan()
        bound = plan._executable.bind(plan._outputs, target)
        families[bound.name] = bound.binding.recipes[0]
    assert len(families) >= 12
    for recipe in families.values():
        assert undefined_symbols(compiler.object_code(recipe, triple)) == []


@each_machine
def test_a_call_outside_the_object_would_be_seen(target, triple):
    import llvmlite.binding as llvm

    source = "declare void @elsewhere()\ndefine void @f() {\ncall void @elsewhere()\nret void\n}"
    code = compiler.target_machine(target, triple).emit_object(llvm.parse_assembly(source))
    assert [name.lstrip("_") for name in undefined_symbols(code)] == ["elsewhere"]
