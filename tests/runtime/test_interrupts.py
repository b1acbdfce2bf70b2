"""Ctrl-C ends a call soon, and leaves the package working."""

import signal
import threading

import numpy as np
import pytest

import lanewise as lw
from lanewise._dispatch import calls
from lanewise._runtime import launcher
from tests.helpers.checks import assert_same_bits
from tests.helpers.processes import run

pytestmark = pytest.mark.slow(but=1)
pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGPROF"), reason="needs a CPU-time signal")

# The signal and the clock follow CPU time, so that a busy machine cannot fail these.
INTERRUPTING = """
import signal, time
signal.signal(signal.SIGPROF, signal.default_int_handler)

def interrupt(call, delay):
    # Again every two seconds, as a user would: Python drops one that lands in a finalizer.
    signal.setitimer(signal.ITIMER_PROF, delay, 2)
    try:
        call()
        signal.setitimer(signal.ITIMER_PROF, 0)
    except KeyboardInterrupt as error:
        signal.setitimer(signal.ITIMER_PROF, 0)
        return error

def check():
    x = np.random.default_rng(0).random((16, 256, 256), np.float32)
    assert (lw.max_pool(x, 2, axes=(1, 2)) == x.reshape(16, 128, 2, 128, 2).max((2, 4))).all()
"""
# A plane, how often it repeats, and the call. Each would take from many seconds to years.
LONG_CALLS = {
    "many planes": ("np.ones(1 << 26, 'u1')", 1 << 24, "lw.global_max_pool(x, axes=1)"),
    "copied tiles": ("np.ones(1 << 24, '>f4')", 1 << 16, "lw.max_pool(x, 4096, axes=1)"),
    "long windows": ("np.ones((999, 999), 'f4')", 99_999, "lw.max_pool(x, 990, 1, axes=(1, 2))"),
    "labels": ("np.arange(1 << 20, dtype='i4')", 1 << 14, "lw.mode_pool(x, 1024, axes=1)"),
}


@pytest.mark.parametrize(("name", "threads"), [*((n, 1) for n in LONG_CALLS), ("many planes", 2)])
def test_a_long_call_ends_within_a_second(name, threads):
    plane, count, call = LONG_CALLS[name]
    code = f"""
plane = {plane}
x = np.broadcast_to(plane, (2, *plane.shape))
{call}  # Compiles, so that the signal meets the kernel.
x = np.broadcast_to(plane, ({count}, *plane.shape))
due = time.process_time() + 0.3
assert interrupt(lambda: {call}, 0.3)
print((time.process_time() - due) / {threads})
check()
"""
    assert float(run(INTERRUPTING + code, LANEWISE_NUM_THREADS=threads)) < 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "lw.max_pool(np.ones((4100 * n, 50, 8), 'f4'), (2000, 3), 1, dilation=2, layout='HWC')",
        "lw.max_pool(np.ones((9000 * n, 500), 'f4'), (4001, 3), 1, dilation=2)",
        "lw.avg_pool_grad(np.ones(50_000 * n, 'f4'), 50_000 * n + 8000, 4001, 1, dilation=2)",
        "lw.lp_pool(np.ones((600 * n, 1500), 'f4'), 101, 1, p=7.5)",
        "lw.avg_pool_grad(np.ones((20 * n, 8), 'f4'), (20_000 * n + 38_999, 8), 20_000, 1000,"
        " dilation=2, axes=0)",
        "lw.adaptive_avg_pool(np.ones((1, 100_000, 5), 'f4'), (n**6, 1), axes=(0, 1))",
    ],
)
def test_so_does_one_that_is_long_for_its_bytes(call):
    code = f"""
n = 1
{call}
n, due = 10, time.process_time() + 0.2
assert interrupt(lambda: {call}, 0.2)
print(time.process_time() - due)
"""
    assert float(run(INTERRUPTING + code, LANEWISE_NUM_THREADS=1)) < 1


HUGE = """
n = 1 << 32

def huge(dtype, *rest):
    return np.broadcast_to(np.ones(rest, dtype), (n, *rest))

def delay_of(call):
    interrupt(call, 0.6)  # Compiles, so that the next signal meets the kernel.
    due = time.process_time() + 0.2
    assert interrupt(call, 0.2)
    return time.process_time() - due
"""
ONE_LONG_TASK = [
    "lw.global_max_pool(huge('f4', 4096), return_indices=True, axes=(0, 1))",
    "lw.global_avg_pool(huge('f4', 4096), axes=0)",
    "lw.adaptive_max_pool(huge('u1', 4096), (3, 3))",
    "lw.lp_pool(huge('f4', 4096), (n, 64), p=2.5)",
    "lw.mode_pool(huge('u1', 64), (n, 64))",
    "lw.median_pool(huge('u1', 64), (1 << 24, 64))",
    "lw.max_unpool(huge('f4', 64), huge('i8', 64), (8, 8))",
    "lw.max_pool_grad(huge('f4', 64), huge('i8', 64), (8, 8))",
    "lw.max_pool_grad(huge('f4', 64), huge('i8', 64), (8, 64), axes=0)",
    "lw.avg_pool_grad(huge('f4', 64), (1, 64), (n, 1), 1, padding=(n - 1, 0))",
]


@pytest.mark.slow
def test_so_does_one_task_of_any_length():
    code = "".join(f"print(delay_of(lambda: {call}))\n" for call in ONE_LONG_TASK)
    delays = run(INTERRUPTING + HUGE + code + "check()", LANEWISE_NUM_THREADS=1).split()
    assert [c for c, delay in zip(ONE_LONG_TASK, delays, strict=True) if float(delay) >= 1] == []


@pytest.mark.slow
@pytest.mark.parametrize("team", ["own", "OpenMP"])
def test_a_caller_that_has_finished_its_share_stops_the_workers(team):
    code = """
# The caller takes the first window, which is long enough for a worker to wake and take the other.
lopsided = lambda: lw.max_pool(huge('f4', 64), (n, 64), padding=[(n - n // 4096, n // 4096), 0])
"""
    if team == "OpenMP":
        code += """
import torch
from lanewise._runtime.threads import current_team
from lanewise.torch._team import team_of
torch.set_num_threads(2)
torch.ones(1 << 20).sum()
current_team.set(team_of(2))
"""
    code += "print(delay_of(lopsided) / 2)\ncheck()"
    assert float(run(INTERRUPTING + HUGE + code, LANEWISE_NUM_THREADS=2)) < 1


@pytest.mark.slow
def test_so_does_the_copy_of_one_huge_window():
    code = """
x = np.broadcast_to(np.ones(2, '>u2'), (1 << 29, 2))
due = time.process_time() + 0.1
assert interrupt(lambda: lw.global_max_pool(x), 0.1)
print(time.process_time() - due)
"""
    assert float(run(INTERRUPTING + code)) < 1


@pytest.fixture
def always_polling(monkeypatch):
    def start():
        monkeypatch.setattr(launcher, "_LONGEST_UNWATCHED_TASK", 0)
        calls.clear()

    yield start
    calls.clear()


@pytest.mark.slow
def test_kernels_that_poll_give_the_same_bits_on_any_thread(always_polling):
    x = np.random.default_rng(0).standard_normal((3, 300, 400), np.float32)
    x[1, 7, 7] = np.nan

    def results():
        y, indices = lw.max_pool(x, 5, 2, axes=(1, 2), return_indices=True)
        return [
            y,
            lw.global_avg_pool(x, axes=(1, 2)),
            lw.avg_pool(x, 40, 1, axes=(1, 2)),
            lw.mode_pool(x.view("u1"), 9, axes=(1, 2)),
            lw.max_unpool(y, indices, x.shape, axes=(1, 2), fill=2),
            lw.max_pool_grad(y, indices, x.shape, axes=(1, 2)),
            lw.adaptive_avg_pool_grad(y, x.shape, axes=(1, 2)),
        ]

    expected = results()
    always_polling()
    found = results()
    thread = threading.Thread(target=lambda: found.extend(results()))
    thread.start()
    thread.join()
    for result, wanted in zip(found, expected * 2, strict=True):
        assert_same_bits(result, wanted)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_a_handler_that_returns_may_call_the_package_and_the_task_goes_on(threads):
    lw.set_num_threads(threads)
    small, handled = np.ones((16, 256, 256), np.float32), []
    x = np.broadcast_to(np.arange(4096, dtype=np.int32), (1 << 21, 4096))

    def handle(*_):
        handled.append(lw.max_pool(small, 2, axes=(1, 2)).sum())

    handle()
    lw.sum_pool(x[: 1 << 16], (1 << 15, 4096))
    previous = signal.signal(signal.SIGPROF, handle)
    signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)
    try:
        sums = lw.sum_pool(x, (1 << 20, 4096))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    assert sums.tolist() == [[4095 * 2048 << 20]] * 2
    assert set(handled) == {small.size / 4} and len(handled) > 2


@pytest.mark.slow
def test_a_first_call_may_be_interrupted_at_any_stage(tmp_path):
    # Later each time, through importing, compiling, loading and starting workers, until it ends.
    code = """
import numpy.random
delay, count = 0.002, 0
while interrupt(check, delay):
    delay, count = 1.5 * delay, count + 1
check()
print(count)
"""
    assert int(run(INTERRUPTING + code, LANEWISE_CACHE_DIR=tmp_path, LANEWISE_NUM_THREADS=3)) > 0
