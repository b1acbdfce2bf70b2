"""Ctrl-C ends a call soon, and leaves the package working."""

import pytest
from processes import run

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


@pytest.mark.parametrize(
    "call",
    [
        "lw.max_pool(np.ones((4100 * n, 50, 8), 'f4'), (2000, 3), 1, dilation=2, layout='HWC')",
        "lw.max_pool(np.ones((9000 * n, 500), 'f4'), (4001, 3), 1, dilation=2)",
        "lw.avg_pool_grad(np.ones(50_000 * n, 'f4'), 50_000 * n + 40_000, 40_001, 1)",
        "lw.lp_pool(np.ones((600 * n, 1500), 'f4'), 101, 1, p=2.5)",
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
