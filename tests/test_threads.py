"""The thread pool and the settings."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from checks import assert_same, random_array
from processes import run

import lanewise as lw
from lanewise._runtime.cores import cgroup_quotas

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


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads in /proc")
def test_workers_start_when_needed_and_again_in_a_forked_child():
    code = """
import os
def threads():
    return len(os.listdir("/proc/self/task"))
before = threads()
lw.max_pool(x[0, :8], 2)
assert threads() == before
pool()
assert threads() == before + 2
if (child := os.fork()) == 0:
    pool()
    os._exit(0 if threads() == 3 else 1)
assert os.waitpid(child, 0)[1] == 0
pool()
"""
    run(LARGE + code, LANEWISE_NUM_THREADS=3)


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


def test_a_signal_ends_a_long_call():
    # The whole call would read a petabyte.
    code = """
    import signal
    x = np.broadcast_to(np.ones(1 << 26, np.uint8), (1 << 24, 1 << 26))
    lw.global_max_pool(x[:64], axes=1)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 1)
    try:
        lw.global_max_pool(x, axes=1)
    except KeyboardInterrupt:
        print("interrupted")
    assert lw.global_max_pool(x[:64], axes=1).all()
    """
    assert run(code) == "interrupted"


def test_the_caller_s_flush_to_zero_mode_is_neither_used_nor_lost():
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
def test_cgroup_quotas_are_read(tmp_path, membership, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroup_quotas(tmp_path)) == expected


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
