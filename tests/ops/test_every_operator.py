"""What every operator promises: it stays inside its arrays, and its plan equals its function."""

import inspect
import itertools
import pickle

import numpy as np
import pytest

import lanewise as lw
from tests.helpers.checks import assert_same_bits, blank_like
from tests.helpers.harness import TARGETS, guarded, only
from tests.helpers.samples import SAMPLES, blanks, mapped, parts

pytestmark = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


def assert_same_results(result, expected):
    assert type(result) is type(expected)
    for ours, theirs in zip(parts(result), parts(expected), strict=True):
        assert_same_bits(ours, theirs)


def random_tiling(sample, shape):
    rng, sides = np.random.default_rng(len(sample.op)), []
    for axis, length in enumerate(shape):
        cuts = (
            [] if axis in sample.whole_axes else rng.integers(0, length, 1 + length // 16).tolist()
        )
        sides.append([slice(*pair) for pair in itertools.pairwise(sorted({0, *cuts, length}))])
    return list(itertools.product(*sides))


@pytest.mark.slow(but=4)
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_every_lane_width_stays_inside_the_arrays_and_agrees(sample, target):
    expected = sample.call()
    for at_end in (False, True):
        out = mapped(lambda array, at_end=at_end: guarded(blank_like(array), at_end), expected)
        with only(None, target):
            sample.call([guarded(x, at_end) for x in sample.inputs], out=out)
        for ours, theirs in zip(parts(out), parts(expected), strict=True):
            # Sums may be taken in another order at another width.
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)


def test_a_plan_and_its_pickle_equal_the_function(sample):
    plan, expected = sample.plan(), sample.call()
    for each in (plan, pickle.loads(pickle.dumps(plan))):
        assert each.name in [kernel.name for kernel in lw.kernels(sample.op)]
        assert [(s.shape, s.dtype) for s in each.outputs] == [
            (a.shape, a.dtype) for a in parts(expected)
        ]
        assert_same_results(each.run(*sample.inputs), expected)
        out = blanks(expected)
        assert each.run(*sample.inputs, out=out) is out
        assert_same_results(out, expected)


@pytest.mark.slow(but=4)
def test_any_tiling_gives_the_same_bits_and_writes_nothing_outside(sample):
    plan, expected = sample.plan(), sample.call()
    wholes = sample.joined(expected)
    for tiling in (plan.regions(1), plan.regions(7), random_tiling(sample, wholes[0].shape)):
        visits = np.zeros(wholes[0].shape, int)
        for region in tiling:
            visits[region] += 1
            out = blanks(expected)
            plan.run(*sample.inputs, out=out, region=region)
            for written, whole in zip(sample.joined(out), wholes, strict=True):
                wanted = blank_like(whole)
                wanted[region] = whole[region]
                assert_same_bits(written, wanted)
        assert (visits == 1).all()


@pytest.mark.slow(but=4)
def test_a_region_depends_only_on_its_input_regions(sample):
    plan, expected = sample.plan(), sample.call()
    wholes = sample.joined(expected)
    for region in random_tiling(sample, wholes[0].shape)[::3]:
        inputs, out = [blank_like(x) for x in sample.inputs], blanks(expected)
        for spoilt, x, read in zip(inputs, sample.inputs, plan.input_regions(region), strict=True):
            spoilt[read] = x[read]
        plan.run(*inputs, out=out, region=region)
        for written, whole in zip(sample.joined(out), wholes, strict=True):
            assert_same_bits(written[region], whole[region])


@pytest.mark.slow(but=4)
def test_a_restricted_plan_computes_its_region_from_just_that_data(sample):
    plan, wholes = sample.plan(), sample.joined(sample.call())
    tiling = random_tiling(sample, wholes[0].shape)
    for region, copy in [(tiling[len(tiling) // 2], np.copy), (tiling[-1], np.asarray)]:
        reads = zip(sample.inputs, plan.input_regions(region), strict=True)
        restricted = pickle.loads(pickle.dumps(plan.restrict(region)))
        results = sample.joined(restricted.run(*(copy(x[read]) for x, read in reads)))
        for result, whole in zip(results, wholes, strict=True):
            if sample.op.startswith(("sum", "lp")) or "avg" in sample.op or "softmax" in sample.op:
                # Another shape may choose a kernel that adds in another order.
                np.testing.assert_allclose(result, whole[region], rtol=1e-5, atol=1e-4, strict=True)
            else:
                assert_same_bits(result, whole[region])


def test_a_registered_kernel_takes_over_until_it_is_removed(sample):
    expected, seen = sample.call(), []

    def run(inputs, outputs, region, **arguments):
        seen.append((len(inputs), set(arguments)))
        for output in outputs:
            output[...] = blank_like(output)

    handle = lw.register_kernel(sample.op, run, name="blank")
    try:
        assert sample.plan().name == "blank"
        assert_same_results(sample.call(), blanks(expected))
    finally:
        handle.remove()
    assert_same_results(sample.call(), expected)
    ((count, names),) = seen
    assert count == len(sample.inputs)
    assert (
        set(sample.arguments) <= names < set(inspect.signature(getattr(lw, sample.op)).parameters)
    )
