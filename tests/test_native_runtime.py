"""Compiling, the cache, the loader and the thread pool, in few enough steps for an emulator."""

import os
import platform

import pytest
from processes import run

POOL = """
import os, sys
x = np.random.default_rng(0).random((16, 256, 256), np.float32)
expected = x.reshape(16, 128, 2, 128, 2).max((2, 4))
def pool():
    assert (lw.max_pool(x, 2, axes=(1, 2)) == expected).all()
def threads():
    return len(os.listdir("/proc/self/task"))
before = threads()
for _ in range(20):
    pool()
assert threads() == before + 2
if (child := os.fork()) == 0:
    before = threads()
    pool()
    os._exit(0 if threads() == before + 2 else 1)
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


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads in /proc")
def test_compiled_and_cached_kernels_run_on_workers_and_after_a_fork(tmp_path):
    settings = {"LANEWISE_CACHE_DIR": tmp_path, "LANEWISE_NUM_THREADS": 3}
    assert [run(POOL, **settings) for _ in range(2)] == ["compiled", "loaded"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="uses glibc's rounding modes")
def test_the_caller_s_rounding_mode_is_neither_used_nor_lost():
    run(ROUNDING.format(mode=ROUND_UPWARD[platform.machine()]))
