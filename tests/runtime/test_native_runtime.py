"""Compiling, the cache, the loader and the thread pool, in few enough steps for an emulator."""

import ctypes
import platform
import sys

import llvmlite.binding as llvm
import pytest

from lanewise._runtime import compiler
from lanewise._runtime.host import current_target
from lanewise._runtime.stack_probe import add_stack_probe
from lanewise._runtime.symbols import undefined_symbols
from tests.helpers.processes import COUNT_THREADS, run

POOL = f"""{COUNT_THREADS}
import sys
x = np.random.default_rng(0).random((16, 256, 256), np.float32)
expected = x.reshape(16, 128, 2, 128, 2).max((2, 4))
def pool():
    assert (lw.max_pool(x, 2, axes=(1, 2)) == expected).all()
before = threads()
for _ in range(20):
    pool()
assert threads(before + 2)
if (child := os.fork()) == 0:
    before = threads()
    pool()
    os._exit(0 if threads(before + 2) else 1)
assert os.waitpid(child, 0)[1] == 0
pool()
print("compiled" if "lanewise._ir" in sys.modules else "loaded")
"""

ROUND_UPWARD = {"x86_64": 0x800, "aarch64": 0x400000}
ROUNDING = """
import ctypes
libm = ctypes.CDLL("libm.so.6")
x = np.arange(1, 1000, dtype=np.float32)
expected = x / (x + 1)
assert (lw.softsign(x) == expected).all()
assert libm.fesetround({mode}) == 0
assert (lw.softsign(x) == expected).all()
assert (x / (x + 1) != expected).any()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_compiled_and_cached_kernels_run_on_workers_and_after_a_fork(tmp_path):
    settings = {"LANEWISE_CACHE_DIR": tmp_path, "LANEWISE_NUM_THREADS": 3}
    assert [run(POOL, **settings) for _ in range(2)] == ["compiled", "loaded"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="uses glibc's rounding modes")
def test_the_caller_s_rounding_mode_is_neither_used_nor_lost():
    run(ROUNDING.format(mode=ROUND_UPWARD[platform.machine()]))


LARGE_FRAME = """
define i64 @f() nounwind {
  %frame = alloca [50000 x i64]
  store volatile i64 42, ptr %frame
  %result = load volatile i64, ptr %frame
  ret i64 %result
}
"""


def test_the_stack_probe_for_windows_returns_with_the_frame_intact():
    """A function with no arguments is called in the same way on every system."""
    target, context = current_target(), llvm.create_context()
    machine = compiler.target_machine(target, f"{target.arch}-pc-windows-msvc-elf")
    module = llvm.parse_assembly(LARGE_FRAME, context)
    module.triple = machine.triple
    assert undefined_symbols(machine.emit_object(module)) == ["__chkstk"]
    add_stack_probe(module, context)
    code = machine.emit_object(module)
    assert undefined_symbols(code) == []
    empty = llvm.parse_assembly("", context)
    engine = llvm.create_mcjit_compiler(empty, compiler.target_machine(target), use_lmm=True)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(engine.get_function_address("f"))() == 42
