"""Random fused functions give the undecorated function's bits, on guard pages and in any tiles."""

import os

import numpy as np
import pytest

import lanewise as lw
from lanewise._fuse import reductions, schedule, trace
from tests.helpers import harness
from tests.helpers.fused_programs import assert_same, program

SEEDS = range(*map(int, os.environ.get("FUSE_SEEDS", "60").split()))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def tile_bytes(monkeypatch):
    """Sets how small tiles are, and forgets what was planned with another size."""

    def choose(size):
        monkeypatch.setattr(schedule, "TILE_BYTES", size)
        monkeypatch.setattr(schedule, "_SHARED_CACHE_BYTES", size)
        monkeypatch.setattr(schedule, "_TILE_COST", 0)
        monkeypatch.setattr(schedule, "_RUN_COST", 0)
        monkeypatch.setattr(reductions, "_MOST_SPANNED_BYTES", size)
        monkeypatch.setattr(trace.tree, "root", trace.State())

    return choose


@pytest.mark.slow(but=6)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_function(seed, tile_bytes):
    function, inputs = program(seed, lambda array: harness.guarded(array, seed % 2))
    expected = function(*inputs)
    tile_bytes([1 << 20, 8192, 2048, 512][seed % 4])
    if seed % 3:
        out = tuple(
            harness.guarded(np.zeros(y.shape, y.dtype.newbyteorder("=")), seed % 2)
            for y in expected
        )
        with harness.only(None, harness.TARGETS[seed // 3 % 3]):
            assert_same(lw.fuse(function)(*inputs, out=out), expected)
        return
    lw.set_num_threads(1 + seed % 4)
    assert_same(lw.fuse(function)(*inputs), expected)


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("seed", SEEDS[::4])
def test_its_regions_and_restrictions(seed, tile_bytes):
    function, inputs = program(seed)
    expected = [np.asarray(y) for y in function(*inputs)]
    tile_bytes([1 << 20, 2048][seed // 4 % 2])
    plan = lw.plan(lw.fuse(function), *map(lw.TensorSpec.of, inputs))
    out = tuple(np.zeros(y.shape, y.dtype) for y in plan.outputs)
    for region in (regions := plan.regions(3)):
        before = out[0].copy()
        plan.run(*inputs, out=out, region=region)
        before[region] = out[0][region]
        assert_same([out[0]], [before])
    assert_same(out, expected)
    parts = [x[(*box, ...)] for x, box in zip(inputs, plan.input_regions(regions[-1]), strict=True)]
    assert_same(plan.restrict(regions[-1]).run(*parts)[:1], [expected[0][(*regions[-1], ...)]])
