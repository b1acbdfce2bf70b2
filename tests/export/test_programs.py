"""C programs with no Python get the JIT's bits. `make test-export` runs those for other systems."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import lanewise as lw
from lanewise._core.target import AVX2, BASELINE
from lanewise._export.api import _own_system
from lanewise._export.systems import SYSTEMS
from lanewise._runtime.host import current_target, runnable_targets
from tests.export import cases
from tests.helpers.manual import ROOT
from tests.helpers.processes import run, search_path

pytestmark = pytest.mark.slow
CC = os.environ.get("CC", "cc")
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
RUNNER = Path(__file__).with_name("runner.c")


def shell(folder, *command):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"exit status {done.returncode}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def build_runner(folder, compiler=CC, libraries=("-pthread", "-lm")):
    shell(folder, compiler, "-std=c99", *STRICT, "-I.", RUNNER, "ops.o", *libraries, "-orunner.exe")


def setting(name):
    return os.environ.get(name) or pytest.skip("needs an emulator: make test-export")


def own_targets():
    tuning = current_target().prefetches_stores
    return tuple(target._replace(prefetches_stores=tuning) for target in runnable_targets())


def test_the_cases_leave_no_operator_out():
    assert {case.op for case in cases.every_operator().values()} >= {k.op for k in lw.kernels()}


def test_the_awkward_cases_hold_what_they_say():
    programs = {name: case.plan()._bound.program for name, case in cases.awkward().items()}
    assert programs["a retry for indices"].steps[0].retries and programs["a bad index"].check
    assert len(programs["tiles with a retry"].steps[0].launch.recipes) > 1
    assert programs["a fused function"].constants and not programs["nothing to do"].steps


def test_every_operator_on_each_target(tmp_path):
    chosen, system = cases.every_operator(), _own_system()
    if emulator := shlex.split(os.environ.get("EMULATOR", "")):  # Then this Python is emulated too.
        code = f"from tests.export.cases import *; export(every_operator(), '.', {system!r})"
        run(code, python=os.environ["NATIVE_PYTHON"], cwd=tmp_path, PYTHONPATH=search_path())
    else:
        cases.export(chosen, tmp_path, system, own_targets())
    build_runner(tmp_path)
    for number, target in enumerate(own_targets()):
        expected = cases.write_expected(chosen, target, tmp_path / "expected")
        assert shell(tmp_path, *emulator, "./runner.exe", expected, number) == str(number)


def test_windows_has_the_bits_of_linux(tmp_path):
    python, compiler = setting("WINDOWS_PYTHON"), setting("WINDOWS_CC")
    chosen, target = cases.every_operator(), current_target()
    cases.export(chosen, tmp_path, "windows-x86_64", (target,))
    assert b"chkstk" in (tmp_path / "ops.o").read_bytes()
    build_runner(tmp_path, compiler, libraries=())
    command = ["./runner.exe", cases.write_expected(chosen, target, tmp_path / "expected")]
    code = f"import subprocess; subprocess.run({command}, check=True)"
    assert run(code, prelude="", python=python, cwd=tmp_path) == "0"


@pytest.fixture(scope="module")
def every_target(tmp_path_factory):
    """A runner of one plan, from an object with all its targets."""
    folder = tmp_path_factory.mktemp("every_target")
    chosen = {"max": cases.awkward()["a retry for NaN"]}  # Its bits are the same on all.
    cases.export(chosen, folder, _own_system())
    cases.write_expected(chosen, current_target(), folder / "expected")
    build_runner(folder)
    return folder


def test_the_object_picks_the_target_that_the_jit_does(every_target):
    number = shell(every_target, "./runner.exe", "expected")
    assert SYSTEMS[_own_system()].targets[int(number)] == own_targets()[0]


@pytest.mark.parametrize(
    ("cpu", "target", "is_intel"),
    [
        ("Nehalem", BASELINE, True),
        ("SandyBridge", BASELINE, True),
        ("Haswell", AVX2, True),
        ("Haswell,-xsave", BASELINE, True),  # As under a system that does not save AVX's registers.
        ("EPYC", AVX2, False),
    ],
)
def test_an_emulated_cpu_gets_its_own_target(request, cpu, target, is_intel):
    command = [setting("QEMU_X86"), "-cpu", cpu, "./runner.exe", "expected"]
    number = shell(request.getfixturevalue("every_target"), *command)
    picked = SYSTEMS["linux-x86_64"].targets[int(number)]
    assert picked == target._replace(prefetches_stores=is_intel)


def test_an_emulated_cpu_that_is_too_old_gets_an_error(request):
    command = [setting("QEMU_X86"), "-cpu", "core2duo", "./runner.exe", "expected"]
    with pytest.raises(AssertionError, match=r"status 1: (?s:.*)needs an x86-64 CPU with SSE4\.2"):
        shell(request.getfixturevalue("every_target"), *command)


MISUSE = """
#include <stdio.h>
#include "one.h"
#include "two.h"
#include "one.h"

int main(void) {
    const int64_t shape[] = {1, 4}, other[] = {1, 5}, strides[] = {99, 4}, gapped[] = {32, 8};
    const lw_spec specs[] = {
        {LW_FLOAT32, 2, shape, strides}, {LW_INT32, 2, shape, strides},
        {LW_FLOAT32 + LW_SWAPPED, 2, shape, strides}, {LW_FLOAT32, 1, shape, strides},
        {LW_FLOAT32, 2, other, strides}, {LW_FLOAT32, 2, shape, gapped},
        {LW_FLOAT32, 2, shape, NULL}};
    for (int n = 0; n < 7; n++) puts(one_message(one_act_validate(&specs[n], one_act_outputs)));
    puts(one_message(one_act_validate(one_act_inputs, &specs[1])));
    puts(one_message(one_act_validate(NULL, one_act_outputs)));

    float x[] = {-1, 2, -3, 4}, y[4];
    char scratch[1024];
    const void *inputs[] = {x}, *no_inputs[] = {NULL};
    void *outputs[] = {y};
    const lw_threads no_run = {2, NULL, NULL}, no_threads = {0, NULL, NULL};
    puts(one_message(one_act_run(no_inputs, outputs, scratch, NULL)));
    puts(one_message(one_act_run(inputs, NULL, scratch, NULL)));
    puts(one_message(one_act_run(inputs, outputs, NULL, NULL)));
    puts(one_message(one_act_run(inputs, outputs, scratch, &no_run)));
    puts(one_message(-1));
    puts(one_message(1000));
    puts(two_message(two_act_run(inputs, outputs, scratch, &no_threads)));
    for (int n = 0; n < 4; n++) printf("%d ", (int)y[n]);
    outputs[0] = x;
    if (two_act_run(inputs, outputs, scratch, NULL) || x[0] != 0 || x[1] != 2) return 1;
    return two_act_scratch_bytes(-5) != two_act_scratch_bytes(1);
}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names GNU's flags")
def test_two_exports_share_a_library_and_report_misuse(tmp_path):
    plan = lw.plan("relu", lw.TensorSpec((1, 4), "float32"))
    for name in ("one", "two"):
        lw.export({"act": plan}, tmp_path, name=name)
    strict = "-Wl,-z,text,-z,defs,--fatal-warnings"  # No code is relocated; no stack is executable.
    shell(tmp_path, CC, "-shared", strict, "one.o", "two.o", "-o", "both.so")
    (tmp_path / "misuse").write_text(MISUSE)
    layout = "[0] must be float32, shape [1, 4], strides [16, 4]"
    null = "a pointer is NULL; only threads and arrays with nothing to read or write may be"
    expected = ["success", *[f"one_act: inputs{layout}"] * 5, null, f"one_act: outputs{layout}"]
    expected += [*[null] * 5, *["this status is from another export, or from none"] * 2]
    for compiler, language in ((CC, ["-xc", "-std=c99"]), ("c++", ["-xc++", "-std=c++17"])):
        shell(tmp_path, compiler, *STRICT, *language, "misuse", "-xnone", "./both.so")
        assert shell(tmp_path, "./a.out").splitlines() == [*expected, "success", "0 2 0 4"]


def test_the_manual_builds_and_runs_the_example(tmp_path):
    page = (ROOT / "docs" / "recipes.md").read_text()
    (steps,) = re.findall(r"(?s)```sh\n(cmake .*?)```", page)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    output = shell(tmp_path, "env", f"PATH={path}", "sh", "-ec", steps)
    assert output.endswith("all 401408 values are right")
