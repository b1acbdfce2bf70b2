"""A region that has run before skips most checks, and still refuses all that it must."""

from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise._dispatch import calls
from lanewise._runtime.entry_points import builtin
from tests.helpers.checks import assert_same_bits
from tests.helpers.samples import SAMPLES, blanks, parts

REGION = np.s_[:2, :4]


@pytest.mark.parametrize("name", ["max indices", "unpool grad", "concat", "split narrow"])
def test_a_repeat_on_other_arrays_gives_the_same_bits_with_no_view(name):
    sample = SAMPLES[f"{name}, NCHW"]
    plan, expected = sample.plan(), sample.call()
    for region in plan.regions(2):
        plan.run(*sample.inputs, out=blanks(expected), region=region)
    out, inputs = blanks(expected), [x.copy() for x in sample.inputs]
    with mock.patch.object(calls, "view_inputs", side_effect=AssertionError):
        for region in plan.regions(2):
            assert plan.run(*inputs, out=out, region=region) is out
    for ours, theirs in zip(parts(out), parts(expected), strict=True):
        assert_same_bits(ours, theirs)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda memory, y: (memory[:4], memory[1:], REGION), ValueError),
        (lambda memory, y: (memory[:4], read_only(y), REGION), ValueError),
        (lambda memory, y: (memory[:4].view(np.int32), y, REGION), TypeError),
        (lambda memory, y: (memory[:4], None, REGION), ValueError),
        (lambda memory, y: (memory[:4], [y], REGION), TypeError),
        (lambda memory, y: (memory[:4], y, np.s_[:2, :4.0]), TypeError),
        (lambda memory, y: (memory[:4], y, np.s_[:2, :4, :]), ValueError),
        (lambda memory, y: (memory[:4], y, np.s_[:2, :4:2]), ValueError),
    ],
)
def test_a_repeat_is_still_checked(call, error):
    memory, y = np.full((5, 8), -1, np.float32), np.empty((4, 8), np.float32)
    plan = lw.plan("relu", lw.TensorSpec.of(y))
    plan.run(memory[:4], out=y, region=REGION)
    x, out, region = call(memory, y)
    with pytest.raises(error):
        plan.run(x, out=out, region=region)
    assert (memory == -1).all()
    x = memory[:4]
    assert plan.run(x, out=x, region=REGION).sum() == -24  # In place.


def test_a_piece_that_once_lay_in_its_place_is_copied_when_it_does_not():
    out, other = np.zeros(8, np.int32), np.full(4, 2, np.int32)
    plan = lw.plan("concat", *[lw.TensorSpec.of(other)] * 2)
    for first in (out[:4], np.ones(4, np.int32), out[:4]):
        plan.run([first, other], out=out, region=slice(0, 6))
    assert out.tolist() == [1, 1, 1, 1, 2, 2, 0, 0]


def test_the_quick_test_for_overlap_is_numpy_s():
    rng, memory = np.random.default_rng(0), np.zeros(96, np.uint8)

    def view():
        row = memory.view(rng.choice(["u1", "u2", "u8"])).reshape(4, -1)[rng.integers(4) :]
        return row[: rng.integers(1, 3), rng.integers(3) :][:: rng.choice([-1, 1]), ::-2]

    for _ in range(300):
        a, b, c = view(), view(), view()
        is_shared = any(np.may_share_memory(*pair) for pair in [(a, b), (a, c), (b, c)])
        assert builtin("may_write")(a, None, b) == (not np.may_share_memory(a, b))
        assert builtin("may_write")(a, b, None, c) == (not is_shared)
