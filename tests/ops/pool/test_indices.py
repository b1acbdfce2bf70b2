"""`return_indices` and `convert_indices`."""

import itertools
import math

import numpy as np
import pytest

import lanewise as lw
from tests.helpers import reference_indices
from tests.helpers.checks import FLOATS, INTEGERS, ORDERED, assert_same, in_memory_order, tied_array

pytestmark = pytest.mark.slow(but=1)
NAN, INF = math.nan, math.inf
SPACES = ["plane", "sample", "tensor", "tensor_colmajor"]
OVERLAPPING = {"size": 3, "stride": 2, "padding": 1}


def check(name, x, **keywords):
    result = getattr(lw, name)(x, return_indices=True, **keywords)
    for part, expected in zip(result, reference_indices.pool(name, x, **keywords), strict=True):
        assert_same(part, expected)
    return result


def sample(shape=(2, 3, 7, 37), dtype="float32"):
    return tied_array(np.random.default_rng(3), shape, dtype, special=True)


@pytest.mark.parametrize("dtype", ORDERED, ids=str)
def test_every_dtype_in_both_layouts(dtype):
    check("max_pool", sample(dtype=dtype), **OVERLAPPING, axes=(2, 3))
    check("min_pool", sample((2, 5, 6, 67), dtype), size=2, axes=(1, 2))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
@pytest.mark.parametrize("axes", [(1, 2), (2, 0)], ids=str)
def test_ties_and_indices_follow_ascending_axes_whatever_the_memory_order(order, axes):
    x = in_memory_order(np.random.default_rng(0).integers(0, 2, (6, 7, 9)).astype("f4"), order)
    values, indices = check("max_pool", x, size=(2, 3), axes=axes)
    assert np.argsort(indices.strides).tolist() == np.argsort(values.strides).tolist()


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:, ::-1, ::-1, ::-1], lambda x: x[..., 1::2], lambda x: x.astype(">f4")],
    ids=["reversed", "sliced", "big-endian"],
)
@pytest.mark.parametrize("space", ["plane", "tensor"])
def test_indices_of_an_input_that_is_copied_in_tiles_count_from_its_start(view, space):
    x = view(np.random.default_rng(0).integers(0, 9, (2, 2, 700, 900)).astype("f4"))
    keywords = {**OVERLAPPING, "axes": (2, 3), "return_indices": True, "index_space": space}
    dense = lw.max_pool(np.ascontiguousarray(x, "f4"), **keywords)
    for part, expected in zip(lw.max_pool(x, **keywords), dense, strict=True):
        assert_same(part, expected)


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("index_dtype", ["int64", "int32", "uint32"])
def test_every_index_dtype_and_space(index_dtype, space):
    check(
        "max_pool", sample(), **OVERLAPPING, axes=(2, 3), index_dtype=index_dtype, index_space=space
    )


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        ("plane", [1, 1, 1, 1]),
        ("sample", [1, 5, 1, 5]),
        ("tensor", [1, 5, 9, 13]),
        ("tensor_colmajor", [2, 6, 10, 14]),
    ],
)
def test_the_spaces_are_those_of_pytorch_arm_and_onnx(space, expected):
    x = np.tile(np.float32([[0, 1], [0, 0]]), (2, 2, 1, 1))
    _, indices = lw.max_pool(x, 2, layout="NCHW", return_indices=True, index_space=space)
    assert indices.ravel().tolist() == expected


@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
@pytest.mark.parametrize(
    ("name", "keywords"), [("adaptive_max_pool", {"output_size": (9, 5)}), ("global_max_pool", {})]
)
def test_adaptive_and_global_pooling(name, keywords, nan_policy):
    check(name, sample(), axes=(2, 3), nan_policy=nan_policy, **keywords)


def test_keepdims_applies_to_the_indices_too():
    x = np.float32([[[1, 7], [7, 2]], [[0, 1], [2, 3]]])
    values, indices = lw.global_max_pool(x, axes=(1, 2), keepdims=False, return_indices=True)
    assert (values.tolist(), indices.tolist()) == ([7, 3], [1, 3])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("nan_policy", "windows"),
    [
        (
            "propagate",
            [([NAN, 1], 0), ([1, NAN], 1), ([NAN, NAN], 1), ([-INF, -INF], 0), ([-0.0, 0.0], 0)],
        ),
        ("omit", [([NAN, 1], 1), ([1, NAN], 0), ([NAN, NAN], 1), ([NAN, -INF], 1), ([5, 5], 0)]),
    ],
)
def test_nan_and_infinity_in_every_lane(dtype, nan_policy, windows):
    cells, winners = zip(*windows * 67, strict=True)
    x = np.array(cells).ravel().astype(dtype)
    values, indices = lw.max_pool(x, 2, nan_policy=nan_policy, return_indices=True)
    assert indices.tolist() == [2 * i + winner for i, winner in enumerate(winners)]
    assert_same(values, x[indices])


@pytest.mark.parametrize(("name", "extreme"), [("max_pool", -128), ("min_pool", 127)])
def test_padding_never_wins_even_against_the_identity(name, extreme):
    _, indices = getattr(lw, name)(np.full(5, extreme, np.int8), **OVERLAPPING, return_indices=True)
    assert indices.tolist() == [0, 1, 3]


@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize("length", [40_000, 70_000])
def test_indices_are_wider_than_narrow_data(dtype, length):
    x = np.zeros(length, dtype)
    x[-1] = 1
    assert lw.global_max_pool(x, return_indices=True)[1].tolist() == [length - 1]
    assert lw.max_pool(x, 2, return_indices=True)[1][-1] == length - 1


@pytest.mark.parametrize("space", SPACES)
def test_a_kept_empty_window_has_index_minus_one(space):
    x = np.float32([[1, 2], [3, 4]])
    values, indices = check(
        "max_pool", x, size=1, stride=2, axes=1, ceil_mode="keep", index_space=space
    )
    assert (values[:, 1].tolist(), indices[:, 1].tolist()) == ([-INF, -INF], [-1, -1])


def test_an_empty_batch_has_empty_indices():
    values, indices = lw.max_pool(
        np.ones((0, 1, 2, 2), "f4"), 2, layout="NCHW", return_indices=True
    )
    assert (values.shape, indices.shape, indices.dtype) == ((0, 1, 1, 1), (0, 1, 1, 1), np.int64)


def test_the_two_outputs_may_have_different_strides():
    x = sample()
    values, indices = check("max_pool", x, **OVERLAPPING, axes=(2, 3))
    out = (np.zeros_like(values)[..., ::-1], np.zeros_like(indices, order="F"))
    result = lw.max_pool(x, **OVERLAPPING, axes=(2, 3), return_indices=True, out=out)
    assert result[0] is out[0] and result[1] is out[1]
    assert_same(out[0], values)
    assert_same(out[1], indices)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(SPACES, repeat=2)))
def test_conversion_between_any_two_spaces(source, target):
    shape, axes = (2, 3, 4, 5, 7), (2, 3, 4)
    in_plane = np.random.default_rng(0).integers(-1, 140, (2, 3, 2, 3, 11))
    given, expected = (
        reference_indices.convert(in_plane, shape, axes=axes, target=space)
        for space in (source, target)
    )
    assert_same(
        lw.convert_indices(given, shape, layout="NCDHW", source=source, target=target), expected
    )


@pytest.mark.parametrize("space", ["sample", "tensor"])
@pytest.mark.parametrize("axes", [(1, 2), (1, 3)], ids=str)
def test_conversion_with_unpooled_axes_inside(space, axes):
    x = sample((2, 6, 4, 8))
    _, in_plane = check("max_pool", x, size=2, axes=axes)
    _, in_space = check("max_pool", x, size=2, axes=axes, index_space=space)
    assert_same(lw.convert_indices(in_plane, x.shape, axes=axes, target=space), in_space)
    assert_same(lw.convert_indices(in_space, x.shape, axes=axes, source=space), in_plane)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_conversion_keeps_the_dtype(dtype):
    result = lw.convert_indices(np.array([[1], [2]], dtype), (2, 50), axes=1, target="tensor")
    assert_same(result, np.array([[1], [52]], dtype))


@pytest.fixture
def huge(tmp_path):
    """More than 2^31 cells, of which the tests touch only a few pages."""
    return np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(33_000, 65_536))


@pytest.mark.parametrize("index_dtype", ["int64", "uint32"])
def test_an_index_past_two_to_the_31(huge, index_dtype):
    huge[-1, -3] = 7
    for x, size, stride in [(huge, 2, (32_998, 65_532)), (huge.reshape(-1), 64, huge.size - 64)]:
        _, indices = lw.max_pool(x, size, stride, return_indices=True, index_dtype=index_dtype)
        assert indices.flat[-1] == huge.size - 3 > 2**31
        assert lw.max_unpool_grad(x, indices).flat[-1] == 7


def test_int32_cannot_index_past_two_to_the_31(huge):
    for keywords in [{"axes": (0, 1)}, {"axes": 1, "index_space": "tensor"}]:
        with pytest.raises(ValueError, match="index_dtype"):
            lw.max_pool(huge, 2, 30_000, return_indices=True, index_dtype="int32", **keywords)


def test_unpooling_writes_past_two_to_the_31(huge):
    y, in_plane = np.full((33_000, 1), 7, np.uint8), np.full((33_000, 1), 65_535)
    indices = lw.convert_indices(in_plane, huge.shape, axes=1, target="tensor")
    assert indices[-1, 0] == huge.size - 1
    specs = map(lw.TensorSpec.of, (y, indices))
    plan = lw.plan("max_unpool", *specs, shape=huge.shape, axes=1, index_space="tensor")
    plan.run(y, indices, out=huge, region=(slice(32_999, None),))
    assert huge[-1, -1] == huge[-2:].sum() == 7
