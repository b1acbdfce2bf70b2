"""A call needs its result, and scratch that depends on the window but not on the array."""

import os
import tracemalloc

import numpy as np
import pytest

import lanewise as lw
from lanewise._arrays import recycling
from tests.helpers.processes import run

pytestmark = pytest.mark.slow(but=1)
CALLS = [
    (lw.max_pool, {"size": 3, "stride": 2, "padding": 1}),
    (lw.avg_pool, {"size": 9, "stride": 1, "padding": 4}),
    (lw.max_pool, {"size": 31, "stride": 1, "padding": "same"}),
    (lw.avg_pool, {"size": 16}),
    (lw.adaptive_avg_pool, {"output_size": 33}),
    (lw.global_avg_pool, {}),
]


def overhead(function, x, **keywords):
    """Scratch comes from Python's raw allocator, so tracemalloc sees it."""
    lw.set_num_threads(1)
    function(x, **keywords)
    recycling.clear()
    tracemalloc.start()
    try:
        result = function(x, **keywords)
        return tracemalloc.get_traced_memory()[1] - result.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("function", "keywords"), CALLS)
@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((3000, 3000), "HW"),
        ((100, 90_000), "HW"),
        ((1500, 2000, 3), "HWC"),
        ((400, 400, 64), "HWC"),
        ((9_000_000,), "W"),
    ],
)
def test_dense_input_needs_little_scratch(function, keywords, shape, layout):
    x = np.ones(shape, np.float32)
    assert overhead(function, x, layout=layout, **keywords) < 3 << 20 < x.nbytes / 10


@pytest.mark.parametrize(("function", "keywords"), CALLS[:4])
def test_other_input_is_copied_a_tile_at_a_time(function, keywords):
    x = np.ones((3000, 3000), ">f4")[::-1]
    assert 1 << 16 < overhead(function, x, **keywords) < 4 << 20


@pytest.mark.slow
def test_an_array_past_two_to_the_31_elements(tmp_path):
    x = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(33_000, 65_536))
    x[-1, -1], x[32_800, 5] = 7, 9
    result = lw.max_pool(x, 2, (200, 2))
    assert x.size > 2**31 and result[164, 2] == 9 and result.sum() == 9
    assert lw.max_pool(x.reshape(-1), 64, x.size - 64).tolist() == [0, 7]


GROWTH = """
import gc, os
def growth(work, warm_up, count):
    def resident():
        gc.collect()
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    for number in range(warm_up):
        work(number)
    before = resident()
    for number in range(warm_up, warm_up + count):
        work(number)
    return resident() - before
"""
needs_proc = pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads /proc")


@pytest.mark.slow
@needs_proc
def test_a_million_calls_leave_memory_flat():
    # Each path has 10,000 calls or more, so losing one small object a call would show.
    code = """
x, large = np.ones((8, 8), np.float32), np.ones((256, 512), np.float32)
y, indices = lw.max_pool(x, 2, return_indices=True)
plan = lw.plan("max_pool", lw.TensorSpec.of(x), size=2)
def hundred_calls(_):
    for _ in range(46):
        lw.max_pool(x, 2), lw.relu(x)
    lw.max_pool(x, 2, out=y), lw.max_pool(x, 2, return_indices=True), plan.run(x, out=y)
    lw.max_unpool(y, indices, x.shape), lw.concat([x, x]), lw.split(x, parts=2)
    lw.max_pool(large, 2)  # On the workers.
    try:
        lw.max_unpool(y, indices + 64, x.shape)
    except IndexError:
        pass
print(growth(hundred_calls, 500, 10_000))
"""
    assert int(run(GROWTH + code, LANEWISE_NUM_THREADS=2)) < 256 << 10


@pytest.mark.slow
@needs_proc
def test_a_thousand_more_shapes_leave_memory_flat():
    # The first two thousand fill the cache of calls.
    code = """
def new_shape(number):
    x = np.ones((20 + number % 61, 40 + number // 61), np.float32)
    assert lw.max_pool(x, 3, 2).all()
print(growth(new_shape, 2048, 1024))
"""
    assert int(run(GROWTH + code)) < 512 << 10


@pytest.mark.parametrize(("labels", "limit"), [(3, 1 << 20), (30_000, 4 << 20)])
def test_a_mode_needs_scratch_for_its_labels_and_not_for_its_window(labels, limit):
    x = np.arange(9_000_000, dtype=np.uint32).reshape(3000, 3000) % labels
    x[-1, -1] = 1
    assert lw.mode_pool(x, 3000).item() == 1
    assert overhead(lw.mode_pool, x, size=3000) < limit
