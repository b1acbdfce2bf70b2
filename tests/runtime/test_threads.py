"""The thread pool and the settings."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise._runtime.cores import cgroup_quotas, default_thread_count
from tests.helpers.checks import assert_same, random_array
from tests.helpers.processes import COUNT_THREADS, finish, run, start

pytestmark = pytest.mark.slow(but=1)
LARGE = """
x = np.random.default_rng(0).random((16, 256, 256), np.float32)
expected = x.reshape(16, 128, 2, 128, 2).max((2, 4))
def pool():
    assert (lw.max_pool(x, 2, axes=(1, 2)) == expected).all()
"""


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("function", "keywords"),
    [
        (lw.avg_pool, {"size": 3, "stride": 1, "padding": 1}),
        (lw.avg_pool, {"size": 21, "stride": 1, "padding": 10}),
        (lw.max_pool, {"size": 3, "stride": 2}),
        (lw.adaptive_avg_pool, {"output_size": 7}),
        (lw.global_avg_pool, {}),
    ],
)
def test_the_thread_count_changes_no_bit(function, keywords, layout):
    x = random_array(np.random.default_rng(0), (3, 70, 90, 110), "float32")
    x[2, 60, 80, 100] = np.nan
    results = []
    for threads in (1, 2, 7):
        lw.set_num_threads(threads)
        results.append(function(x, layout=layout, **keywords).tobytes())
    assert results[0] == results[1] == results[2]


def test_many_python_threads_may_call_at_once():
    lw.set_num_threads(4)

    def work(seed):
        x = random_array(np.random.default_rng(seed), (8, 200, 200 + 2 * seed), "int32")
        expected = x.reshape(8, 100, 2, -1, 2).max((2, 4))
        for _ in range(50):
            assert_same(lw.max_pool(x, 2, axes=(1, 2)), expected)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_workers_start_when_needed_and_again_in_a_forked_child():
    code = f"""{COUNT_THREADS}
before = threads()
lw.max_pool(x[0, :8], 2)
assert threads(before)
pool()
assert threads(before + 2)
if (child := os.fork()) == 0:
    pool()
    os._exit(0 if threads(3) else 1)
assert os.waitpid(child, 0)[1] == 0
pool()
"""
    run(LARGE + code, LANEWISE_NUM_THREADS=3)


@pytest.mark.slow
def test_a_child_forked_while_other_threads_pool_completes():
    code = """
import os, threading
stop = threading.Event()
def keep_pooling():
    while not stop.is_set():
        pool()
thread = threading.Thread(target=keep_pooling)
thread.start()
try:
    for _ in range(20):
        if (child := os.fork()) == 0:
            pool()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
finally:
    stop.set()
"""
    run(LARGE + code, LANEWISE_NUM_THREADS=3)


@pytest.mark.slow
def test_eight_python_threads_may_make_their_first_calls_at_once(tmp_path):
    code = """
import threading
from concurrent.futures import ThreadPoolExecutor
together = threading.Barrier(8)
def first_call(number):
    together.wait()
    return pool() if number % 2 else np.testing.assert_array_equal(lw.relu(x), x)
list(ThreadPoolExecutor(8).map(first_call, range(8)))
"""
    run(LARGE + code, LANEWISE_CACHE_DIR=tmp_path, LANEWISE_NUM_THREADS=3)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_of_processes_runs_functions_and_plans(method):
    code = f"""
import functools, multiprocessing
pool()  # The parent's workers are running when the children start.
plan = lw.plan("max_pool", lw.TensorSpec.of(x), size=2, axes=(1, 2))
with multiprocessing.get_context({method!r}).Pool(2) as children:
    for call in (functools.partial(lw.max_pool, size=2, axes=(1, 2)), plan.run):
        assert all((y == expected).all() for y in children.map(call, [x] * 4, 1))
pool()
"""
    run(LARGE + code, LANEWISE_NUM_THREADS=3)


@pytest.mark.slow
def test_idle_workers_use_no_cpu():
    code = """
import time
def used_by_workers():
    return time.process_time() - time.thread_time()
for _ in range(20):
    pool()
time.sleep(0.2)
before = used_by_workers()
time.sleep(0.5)
print(before, used_by_workers() - before)
"""
    output = run(LARGE + code, LANEWISE_NUM_THREADS=4, OPENBLAS_NUM_THREADS=1)
    working, idle = map(float, output.split())
    assert working > 0 and idle < 0.002


@pytest.mark.parametrize(
    "ending",
    [
        pytest.param("", id="workers spinning"),
        pytest.param("import time; time.sleep(0.1)", id="workers asleep"),
        pytest.param("import atexit; atexit.register(pool)", id="a call at exit"),
        pytest.param(
            """
import threading, time
def keep_pooling():
    while True:
        lw.max_pool(x, 2, axes=(1, 2))
for _ in range(3):
    threading.Thread(target=keep_pooling, daemon=True).start()
time.sleep(0.05)
""",
            id="daemon threads in a call",
        ),
    ],
)
def test_the_interpreter_exits_cleanly_while_workers_live(ending):
    process = start(LARGE + "pool()\n" + ending, LANEWISE_NUM_THREADS=4)
    assert finish(process, is_silent=True) == ""


@pytest.mark.slow
@pytest.mark.parametrize("is_first", [True, False], ids=["lanewise first", "lanewise last"])
def test_numba_pytorch_and_jax_share_the_process(is_first, tmp_path):
    ours = f"import lanewise as lw\n{LARGE}pool()\n"
    theirs = """
import numba, torch, jax
@numba.njit
def total(values):
    result = 0.0
    for value in values:
        result += value
    return result
assert total(np.ones(9)) == torch.ones(9).sum().item() == jax.numpy.ones(9).sum()
"""
    # Each compiles again, now that the others have.
    together = """
for kind in (torch.from_numpy, jax.numpy.asarray):
    assert (np.asarray(lw.min_pool(kind(-x), 2, axes=(1, 2))) == -expected).all()
assert total(np.ones(9, np.float32)) == jax.jit(lambda v: v.max() + 8)(np.ones(9)) == 9
assert (torch.max_pool2d(torch.from_numpy(x), 2).numpy() == expected).all()
pool()
"""
    code = (ours + theirs if is_first else theirs + ours) + together
    run(code, prelude="import numpy as np\n", LANEWISE_CACHE_DIR=tmp_path, JAX_PLATFORMS="cpu")


@pytest.mark.slow
def test_the_caller_s_flush_to_zero_mode_is_neither_used_nor_lost():
    import torch

    tiny = np.full((64, 4096), 1e-42, np.float32)
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush subnormals")
    try:
        result, flushed = lw.avg_pool(tiny, 2), tiny[0, :8] * np.float32(1)
    finally:
        torch.set_flush_denormal(False)
    assert_same(result, tiny[::2, ::2])
    assert not flushed.any()


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"LANEWISE_NUM_THREADS": 5, "OMP_NUM_THREADS": 3}, 5),
        ({"OMP_NUM_THREADS": 3}, 3),
        ({"OMP_NUM_THREADS": "6,2"}, 6),
    ],
)
def test_the_environment_sets_the_thread_count(environment, expected):
    assert (
        run("print(lw.get_num_threads(), lw.info()['threads'])", **environment)
        == f"{expected} {expected}"
    )


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_affinity_limits_the_default():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert run(code + "print(lw.get_num_threads())") == "1"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, [3]),
        (
            "3:cpu,cpuacct:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [1],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_a_cgroup_quota_limits_the_default(tmp_path, monkeypatch, membership, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroup_quotas(tmp_path)) == expected
    for name in ("LANEWISE_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert [default_thread_count(tmp_path)] == (expected or [64])


@pytest.mark.parametrize("n", [0, -1, 1.5, "2", True, None], ids=repr)
def test_a_bad_thread_count_is_refused(n):
    with pytest.raises((TypeError, ValueError), match=r"\bn="):
        lw.set_num_threads(n)


@pytest.mark.parametrize(
    ("name", "value"), [("LANEWISE_TARGET", "mmx"), ("LANEWISE_NUM_THREADS", "many")]
)
def test_a_bad_setting_is_named(name, value):
    code = "try:\n    lw.info()\nexcept ValueError as error:\n    print(error)"
    assert f"{name}='{value}'" in run(code, **{name: value})
