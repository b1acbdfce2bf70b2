"""Large results reuse the memory of dead ones, and never that of live ones."""

import os
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise._arrays import recycling
from tests.helpers.processes import run

X = np.ones(1 << 19, np.float32)


@pytest.fixture(autouse=True)
def _nothing_held():
    recycling.clear()


def test_a_dead_result_is_reused_for_one_of_about_its_size():
    memory = weakref.ref(lw.relu(X).base)
    assert lw.relu(X).base is memory()
    assert lw.relu(X[1000:]).base is memory()
    assert lw.relu(X[: X.size * 3 // 4]).base is not memory()


@pytest.mark.parametrize(
    "hold",
    [lambda y: y, lambda y: y[5::2][:3], lambda y: y.base, memoryview, np.ndarray.__dlpack__],
    ids=["itself", "view", "base", "buffer", "DLPack"],
)
def test_whatever_reaches_a_result_keeps_it(hold):
    result = lw.relu(X)
    memory, holder = weakref.ref(result.base), hold(result)
    del result
    assert lw.relu(X).base is not memory()
    del holder


def test_a_frozen_result_is_not_reused():
    lw.relu(X).base.flags.writeable = False
    assert lw.relu(X).flags.writeable


@pytest.mark.parametrize(("limit", "value"), [("MOST_BYTES", 7 << 20), ("MOST_BLOCKS", 3)])
def test_what_is_held_is_bounded(monkeypatch, limit, value):
    monkeypatch.setattr(recycling, limit, value)
    results = [lw.relu(X) for _ in range(6)]
    memories = [weakref.ref(result.base) for result in results]
    del results
    assert [memory() is not None for memory in memories] == [False] * 3 + [True] * 3


def test_idle_memory_is_given_back(monkeypatch):
    lw.relu(X)
    recycling.clear()
    monkeypatch.setattr(recycling, "IDLE_SECONDS", 0.01)
    memory = weakref.ref(lw.relu(X).base)
    for _ in range(6000):
        if memory() is not None:
            time.sleep(0.01)
    assert memory() is None


def test_threads_never_share_a_result():
    def work(number):
        x = X * number
        return all((lw.relu(x)[::1024] == number).all() for _ in range(50))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(4)))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_forked_child_holds_nothing():
    code = """
import os, weakref
memory = weakref.ref(lw.relu(np.ones(1 << 19, np.float32)).base)
if os.fork() == 0:
    os._exit(memory() is not None)
print(os.wait()[1])
"""
    assert int(run(code)) == 0
