"""The softmaxes and their gradients, on each kernel's paths."""

import itertools
import random

import numpy as np
import pytest

import lanewise as lw
from tests.helpers.checks import FLOATS, assert_same_bits
from tests.helpers.harness import TARGETS, guarded, only
from tests.helpers.reference_softmax import SOFTMAXES
from tests.helpers.softmax_cases import check, hard_logits, inputs_for

# The shapes of one entry share their kernels.
PATHS = {
    "rows": (-1, [(35, 64), (3, 5, 1024), (1, 32)]),
    "ragged rows": (-1, [(37, 33), (20, 127), (2, 5001)]),
    "pairs": (-1, [(150, 2)]),
    "triples": (-1, [(150, 3)]),
    "short rows": (-1, [(150, 5), (70, 10), (129, 31)]),
    "columns": (1, [(2, 21, 150), (3, 2, 64), (1, 70, 67)]),
    "few columns": (1, [(3, 40, 4), (1, 3000, 4)]),
    "narrow columns": (1, [(70, 9, 3)]),
    "long rows": (-1, [(2, 270_001)]),
    "long columns": (0, [(9001, 4)]),
}


def drawn_cases():
    """Every path at every width, with the functions and the dtypes spread over them."""
    rng = random.Random(0)
    names = itertools.cycle(SOFTMAXES)
    for path, target in itertools.product(PATHS, TARGETS):
        name, dtype = next(names), rng.choice([*FLOATS, np.dtype("float32")])
        yield pytest.param(path, name, dtype, target, id=f"{path}-{name}-{dtype}-{target.name}")


@pytest.mark.slow(but=3)
@pytest.mark.parametrize(("path", "name", "dtype", "target"), list(drawn_cases()))
def test_a_path_is_accurate_inside_its_arrays_and_in_place(path, name, dtype, target):
    axis, shapes = PATHS[path]
    for shape, at_end in itertools.product(shapes, (False, True)):
        given = inputs_for(name, shape, axis, dtype)
        inputs, out = [guarded(x, at_end) for x in given], guarded(given[0], at_end)
        with only(None, target):
            getattr(lw, name)(*inputs, axis, out=out)
            in_place = getattr(lw, name)(*inputs, axis, out=inputs[-at_end])
        assert in_place.tobytes() == out.tobytes()
        if at_end:
            check(name, given, axis, out)


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("length", [250_001, 1_000_000])
def test_a_long_row_does_not_drift_or_depend_on_the_threads(name, length):
    x = np.full((3, length), 5000.3, np.float32)
    x[0, 7] += 0.7
    x[1] += np.random.default_rng(0).standard_normal(length, np.float32) * 3
    x[2, :-9] = -np.inf
    lw.set_num_threads(1)
    alone = getattr(lw, name)(x)
    check(name, [x], -1, alone)
    lw.set_num_threads(3)
    assert_same_bits(getattr(lw, name)(x[1]), alone[1])


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("length", [10, 127, 270_000])  # The last is cut into chunks.
def test_special_rows(length):
    x = np.full((8, length), -np.inf, np.float32)
    x[0, -1], x[1, :2], x[2, :2], x[3, :2] = 0.3, 7.7, (-3e38, 3e38), (0, -100)
    x[4, 0], x[5:7] = np.finfo(np.float32).min, 1
    x[5, 3], x[6, -1] = np.nan, np.inf
    y = lw.softmax(x)
    assert (y[0, -1], y[1, 0], y[2, 0], y[2, 1], y[4, 0]) == (1, 0.5, 0, 1, 1)
    assert y[3, 1] == np.float32(np.exp(-100.0)) > 0
    assert not y[:5, 2:-1].any() and np.isnan(y[5:]).all()
    check("log_softmax", [x], -1, lw.log_softmax(x))


def test_a_row_with_one_finite_logit_gives_exactly_one():
    x = np.full((4096, 10), -np.inf, np.float32)
    x[:, 3] = np.linspace(-300, 300, len(x))
    assert (lw.softmax(x)[:, 3] == 1).all()


@pytest.mark.slow(but=1)
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.transpose(2, 0, 1),
        lambda a: a[::-1, 1::2, 2:],
        lambda a: a[:, :, ::-3],
        lambda a: np.broadcast_to(a[0], (3, 6, 72)),
        lambda a: a.astype(">f4"),
        lambda a: a[:, :1, :1],
        lambda a: a[:0],
    ],
    ids=["transposed", "cropped", "stepped", "broadcast", "swapped", "single", "empty"],
)
def test_any_axis_of_any_view(view):
    x = view(hard_logits((4, 6, 72), -1, "float32"))
    for axis in range(3):
        check("softmax", [x.astype("float32")], axis, lw.softmax(x, axis))


@pytest.mark.slow
def test_integers_are_computed_in_float64():
    x = np.random.default_rng(0).integers(-40, 40, (70, 40))
    for dtype, axis in (("int8", -1), ("int64", 0)):
        check("softmax", [x], axis, lw.softmax(x.astype(dtype), axis))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: lw.softmax(x, 2), ValueError, "axis=2 is out of range"),
        (lambda x: lw.softmax(x, None), TypeError, "axis=None must be an int"),
        (lambda x: lw.log_softmax(x[0, 0]), ValueError, "x has no axes"),
        (lambda x: lw.softmax(x > 0), TypeError, "x has dtype bool"),
        (lambda x: lw.softmax_grad(x[0], x), ValueError, "dy has shape .* the shape of y"),
        (lambda x: lw.softmax_grad(x.astype("f2"), x), TypeError, "dy has dtype float16 and y"),
        (
            lambda x: lw.plan("softmax", lw.TensorSpec.of(x)).input_regions(np.s_[:, :2]),
            ValueError,
            "splits axis 1, all of which softmax needs",
        ),
    ],
)
def test_a_bad_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((3, 10), np.float32))
