"""Each CPU kernel gives the reference's answer on one call. The sweeps try many more."""

from unittest import mock

import pytest

import lanewise as lw
from tests.helpers import harness
from tests.helpers.hostile_judge import judge_sample
from tests.helpers.target_calls import CALLS, unloaded_plan

KERNELS = sorted({kernel.name for kernel in lw.kernels() if kernel.device == "cpu"})
SMALLEST_FIRST = sorted(CALLS.values(), key=lambda call: call.inputs[0].size)


def reaches(call, kernel):
    fits = lw.validate(call.op, *map(lw.TensorSpec.of, call.inputs), **call.arguments)
    return fits and unloaded_plan(*call).name == kernel


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_matches_the_reference_with_guarded_scratch(kernel):
    (target,) = (each for each in harness.TARGETS if each.name == lw.info()["target"])
    forced = None if kernel == "activation_table" else kernel  # Another kernel fills its table.
    with (
        harness.only(forced, target),
        mock.patch.object(harness, "guarded_bytes", wraps=harness.guarded_bytes) as guard,
    ):
        call = next((c for c in SMALLEST_FIRST if reaches(c, kernel)), None)
        assert call, f"no call in target_calls.py reaches {kernel}"
        judge_sample(call)
        assert guard.called


def test_the_harness_changes_the_lane_width():
    """Otherwise the sweeps would try one target three times."""
    listings = set()
    for target in harness.TARGETS:
        with harness.only(None, target):
            listings.add(lw.plan("relu", lw.TensorSpec((4096,), "float32")).assembly())
    assert len(listings) == len(harness.TARGETS)
