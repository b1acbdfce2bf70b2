"""No condition of the process ends in a signal, a hang or a half-made module."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise._runtime import compiler, loader, threads
from lanewise._runtime.entry_points import runtime_recipe
from tests.helpers.processes import finish, run, start

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")

POOL = """
x = (np.arange(1 << 20, dtype=np.int32) * 7919 % 1009).reshape(16, 256, 256)
expected = x.reshape(16, 128, 2, 128, 2).max((2, 4))
def pool():
    assert (lw.max_pool(x, 2, axes=(1, 2)) == expected).all()
    return "pooled"
"""
STATUS = """
def status(name):
    (line,) = (line for line in open("/proc/self/status") if line.startswith(name + ":"))
    return int(line.split()[1]) << 10
"""


@on_linux
@pytest.mark.parametrize("before", ["", "pool()"], ids=["first call", "after a call"])
def test_a_ban_on_executable_memory_is_named(before):
    code = f"""
import ctypes
{before}
PR_SET_MDWE = 65
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (1, 0, 0, 0))):
    raise SystemExit(print("unsupported"))
{before}
try:
    lw.relu(np.ones(9, np.float32))
except PermissionError as error:
    print(error)
"""
    if (output := run(POOL + code)) == "unsupported":
        pytest.skip("needs Linux 6.3")
    assert "may not make memory executable" in output and "MemoryDenyWriteExecute" in output


def test_first_calls_may_come_from_a_thread_with_a_small_stack(tmp_path):
    code = """
import threading
def first_calls():
    plan = lw.plan("relu", lw.TensorSpec((9,), "bfloat16"))
    ones = np.ones(9, lw.TensorSpec((9,), "bfloat16").dtype)
    print(pool(), plan.run(ones).sum(), "ret" in plan.assembly(), "gpu" in lw.info())
for size in range(48 << 10, 1 << 20, 16 << 10):  # The least that this system takes, from 48 KB.
    try:
        threading.stack_size(size)
        break
    except ValueError:
        pass
thread = threading.Thread(target=first_calls)
thread.start()
thread.join()
assert threading.stack_size() == size
"""
    output = run(POOL + code, LANEWISE_CACHE_DIR=tmp_path, LANEWISE_NUM_THREADS=2)
    assert output == "pooled 9 True True"


@pytest.mark.slow(but=1)
@pytest.mark.parametrize(
    "module",
    ["llvmlite.binding.ffi", "platformdirs.api", "lanewise._ir.builder", "ml_dtypes._finfo"],
)
def test_a_signal_s_handler_may_call_the_package_during_its_first_call(module, tmp_path):
    code = f"""
import signal, sys, threading, time
def calls():
    lw.relu(np.ones(9, lw.TensorSpec((9,), "bfloat16").dtype))
    return pool(), lw.info()["cache_dir"]
results = []
signal.signal(signal.SIGINT, lambda *_: results.append(calls()))
def signal_halfway(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        else:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.05)
sys.addaudithook(signal_halfway)
results.append(calls())
assert len(results) == 2 and results[0] == results[1]
"""
    folder = {"lanewise._ir.builder": tmp_path, "platformdirs.api": ""}.get(module)
    folder = lw.info()["cache_dir"] if folder is None else folder
    run(POOL + code, LANEWISE_CACHE_DIR=folder, XDG_CACHE_HOME=tmp_path)


def test_a_handler_may_call_the_package_while_workers_start(monkeypatch):
    started, pool = [], threads.ThreadPool()

    def start_thread(loop, worker):
        pool.staff(loop)  # As a handler's call would.
        started.append(worker)
        return 1

    monkeypatch.setattr(threads, "_start_thread", start_thread)
    pool.limit = 4
    pool.staff(1)
    assert len(started) == len(set(started)) == 3 and pool.shared.threads == 4


def test_a_loaded_kernel_takes_a_new_shape_while_another_thread_compiles(monkeypatch):
    compiling, finished = threading.Event(), threading.Event()

    def slow_assembly(recipe):
        compiling.set()
        return str(finished.wait(60))

    def pool(rows):
        assert (lw.max_pool(np.ones((rows, 1024), np.int32), 2) == 1).all()

    lw.set_num_threads(2)
    pool(1024)
    lw.set_num_threads(3)
    monkeypatch.setattr(compiler, "assembly", slow_assembly)
    with ThreadPoolExecutor() as other:
        outcome = other.submit(loader.assembly_of, runtime_recipe())
        assert compiling.wait(60)
        pool(1026)
        finished.set()
    assert outcome.result() == "True"


def test_threads_may_plan_call_and_evict_at_once():
    """Without the GIL, as in free-threaded Python, they really overlap."""
    code = """
import sys, sysconfig, threading
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
together, line = threading.Barrier(6), x.ravel()
def call(number):
    together.wait()
    for length in range(64 + 2 * number, 6000, 12):  # More shapes than are remembered.
        assert (lw.max_pool(line[:length], 2) == line[:length].reshape(-1, 2).max(1)).all()
        if length % 100 == 0:
            lw.set_num_threads(1 + number)
            pool()
list(ThreadPoolExecutor(6).map(call, range(6)))
assert not (sysconfig.get_config_var("Py_GIL_DISABLED") and sys._is_gil_enabled())
"""
    run(POOL + code)


@pytest.mark.parametrize(
    "moment",
    [
        pytest.param("import atexit; atexit.register(lambda: print(pool()))", id="at exit"),
        pytest.param(
            """
import ctypes, os, resource
if os.getuid() == 0:  # The limit binds neither root's real user number nor its capabilities.
    os.setresuid(54321, 0, 0)
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), bytes(24)) == 0
resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
before = len(os.listdir("/proc/self/task"))
print(pool())
assert len(os.listdir("/proc/self/task")) == before
""",
            id="at the limit of threads",
            marks=on_linux,
        ),
    ],
)
def test_a_first_call_needs_no_new_thread(moment):
    assert run(POOL + moment, LANEWISE_NUM_THREADS=3) == "pooled"


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize(("limit", "usage"), [("AS", "VmSize"), ("DATA", "VmData")])
@pytest.mark.parametrize("before", ["", "lw.info()"], ids=["importing", "compiling"])
def test_a_limit_on_memory_gives_the_result_or_a_memory_error(limit, usage, before, tmp_path):
    code = f"""
import resource
{before}
used, refusals = status("{usage}"), 0
for room in range(4 << 20, 1 << 30, 4 << 20):
    resource.setrlimit(resource.RLIMIT_{limit}, (used + room, -1))
    try:
        print(pool(), refusals > 0)
        break
    except MemoryError:
        refusals += 1
"""
    process = start(POOL + STATUS + code, LANEWISE_CACHE_DIR=tmp_path, LANEWISE_NUM_THREADS=3)
    assert finish(process, is_silent=True) == "pooled True"


@on_linux
def test_a_read_only_home_runs_uncached(tmp_path):
    code = """
import ctypes, os
if os.geteuid() == 0:  # Root may write anywhere, until it gives up its capabilities.
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), bytes(24)) == 0
print(pool(), lw.info()["cache_dir"])
"""
    tmp_path.chmod(0o500)
    output = run(POOL + code, HOME=tmp_path, XDG_CACHE_HOME="", LANEWISE_CACHE_DIR="")
    assert output == f"pooled {tmp_path}/.cache/lanewise" and not list(tmp_path.iterdir())


@pytest.mark.slow
@on_linux
def test_showing_assembly_takes_no_more_memory_each_time():
    code = """
import ctypes
class Heap(ctypes.Structure):
    _fields_ = [("before", ctypes.c_int * 7), ("in_use", ctypes.c_int), ("after", ctypes.c_int * 2)]
mallinfo = ctypes.CDLL(None).mallinfo  # The resident size swings by megabytes as heaps are trimmed.
mallinfo.restype = Heap
plan = lw.plan("max_pool", lw.TensorSpec((999,), "int32"), size=2)
def after(calls):
    for _ in range(calls):
        plan.assembly()
    return mallinfo().in_use
before = after(5)
print(after(30) - before)
"""
    assert int(run(code)) < 256 << 10


@on_linux
@pytest.mark.slow
def test_compiling_gives_its_memory_back(tmp_path):
    code = """
import itertools
from lanewise._runtime import loader
dtypes, pools = ["f4", "u1", "i2", "f8", "f2"], [lw.max_pool, lw.min_pool, lw.avg_pool]
for size, stride, dtype, pool in itertools.product(range(2, 7), range(1, 4), dtypes, pools):
    if len(loader._engines) < 200:
        pool(np.ones((50, 100), dtype), size, stride)
assert len(loader._engines) == 200
print(status("VmRSS"))
"""
    compiled, loaded = (int(run(STATUS + code, LANEWISE_CACHE_DIR=tmp_path)) for _ in range(2))
    assert compiled <= 1.3 * loaded
