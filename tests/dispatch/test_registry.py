"""`kernels` and `register_kernel`."""

import numpy as np
import pytest

import lanewise as lw

X = np.zeros((2, 3, 4, 6), np.float32)


@pytest.fixture
def register():
    """Registers a max pooling kernel that writes `value`, for the length of one test."""
    handles = []

    def add(value, **conditions):
        def run(inputs, outputs, region, **arguments):
            outputs[0][region] = value

        handles.append(lw.register_kernel("max_pool", run, name=f"writes_{value}", **conditions))
        return handles[-1]

    yield add
    for handle in handles:
        handle.remove()


def written(x=X, size=2, layout="NCHW"):
    return lw.max_pool(x, size, layout=layout).max()


def test_kernels_lists_one_operator_or_all():
    listed = lw.kernels("max_pool")
    assert listed == [kernel for kernel in lw.kernels() if kernel.op == "max_pool"]
    assert listed[0]._fields == ("op", "device", "dtypes", "layout", "name")
    assert (listed[0].device, listed[-1].device) == ("cpu", "cuda")
    assert "bfloat16" in listed[0].dtypes
    with pytest.raises(ValueError, match="max_poll"):
        lw.kernels("max_poll")


def test_the_newest_match_wins_even_over_a_cached_call(register):
    assert written() == 0
    older, newer = register(1), register(2)
    assert [kernel.name for kernel in lw.kernels("max_pool")[:2]] == ["writes_2", "writes_1"]
    assert written() == 2
    newer.remove()
    assert written() == 1
    older.remove()
    assert written() == 0


def test_a_plan_keeps_the_kernel_that_it_chose(register):
    before = lw.plan("max_pool", lw.TensorSpec.of(X), size=2, layout="NCHW")
    handle = register(1)
    during = lw.plan("max_pool", lw.TensorSpec.of(X), size=2, layout="NCHW")
    assert before.run(X).max() == 0
    handle.remove()
    assert during.run(X).min() == 1


def test_dtypes_layout_and_device_narrow_the_match(register):
    register(1, dtypes=["int8"])
    register(2, layout="NHWC")
    register(3, device="cuda")
    assert [written(), written(X.astype("int8")), written(layout="NHWC")] == [0, 1, 2]


def test_when_gets_the_specs_and_the_arguments(register):
    seen = []

    def when(inputs, outputs, *, size, stride, **others):
        seen.append((inputs, outputs, stride))
        return size == 2

    register(1, when=when)
    assert [written(size=2), written(size=3)] == [1, 0]
    assert seen[0] == ((lw.TensorSpec.of(X),), (lw.TensorSpec((2, 3, 2, 3), "float32"),), None)


def test_a_registered_kernel_is_given_the_region(register):
    register(1)
    out = np.zeros((2, 3, 2, 3), np.float32)
    lw.plan("max_pool", lw.TensorSpec.of(X), size=2, layout="NCHW").run(
        X, out=out, region=np.s_[1:, :2]
    )
    assert out.sum() == out[1:, :2].sum() == 12


def test_arguments_are_checked_before_a_registered_kernel_runs(register):
    register(1)
    with pytest.raises(ValueError, match="size"):
        written(size=0)


def test_validate_reports_a_when_that_raises(register):
    register(1, when=lambda *specs, **arguments: 1 / 0)
    status = lw.validate("max_pool", lw.TensorSpec.of(X), size=2, layout="NCHW")
    assert not status and "zero" in status.message


@pytest.mark.parametrize(
    "change",
    [
        {"op": "max_poll"},
        {"run": 3},
        {"name": ""},
        {"device": "tpu"},
        {"dtypes": ["text"]},
        {"layout": 4},
        {"when": 3},
    ],
    ids=str,
)
def test_a_bad_registration_changes_nothing(change):
    before = lw.kernels()
    with pytest.raises((ValueError, TypeError), match=next(iter(change))):
        lw.register_kernel(**{"op": "max_pool", "run": print, "name": "mine"} | change)
    assert lw.kernels() == before
