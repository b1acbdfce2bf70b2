"""Every kind of NumPy array goes in, and `out=` may lie anywhere."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import lanewise as lw
from tests.helpers.checks import (
    NUMBERS,
    assert_matches_reference,
    assert_same,
    in_memory_order,
    random_array,
)

SHAPE = (2, 5, 12, 37)
CALLS = {
    "max_pool": dict(size=3, stride=2, padding=1, axes=(2, 3)),
    "avg_pool": dict(size=2, ceil_mode=True, axes=(2, 3)),
    "adaptive_avg_pool": dict(output_size=(5, 7), axes=(2, 3)),
    "global_max_pool": dict(axes=(2, 3)),
}
each_call = pytest.mark.parametrize("name", CALLS)


def sample(dtype="float32", shape=SHAPE):
    return random_array(np.random.default_rng(0), shape, dtype)


def call(name, x, **keywords):
    return getattr(lw, name)(x, **CALLS[name], **keywords)


def check(name, x, result):
    assert_matches_reference(name, x, result, **CALLS[name])


def memory_order(x):
    return sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))


def assert_dense_numpy(result):
    assert type(result) is np.ndarray
    assert result.transpose(memory_order(result)).flags.c_contiguous
    assert result.dtype.isnative and result.flags.aligned and result.flags.writeable


def unaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def record_field(x):
    """A view whose strides are not multiples of its item size."""
    records = np.zeros(x.shape, [("value", x.dtype), ("flag", np.uint8)])
    records["value"] = x
    return records["value"]


def big_endian(x):
    return x.astype(x.dtype.newbyteorder(">"))


VIEWS = {
    "cropped": lambda x: x[:, 1:4, 2:-1, 3:-2],
    "stepped": lambda x: x[:, ::2, ::3, ::2],
    "transposed": lambda x: x.transpose(1, 0, 3, 2),
    "fortran": np.asfortranarray,
    "reversed rows": lambda x: x[..., ::-1],
    "reversed throughout": np.flip,
    "reversed channels last": lambda x: in_memory_order(x, (0, 2, 3, 1))[:, ::-1],
    "broadcast batch": lambda x: np.broadcast_to(x[:1], x.shape),
    "broadcast rows": lambda x: np.broadcast_to(x[..., :1], x.shape),
    "broadcast scalar": lambda x: np.broadcast_to(x[0, 0, 0, 0], x.shape),
    "self-overlapping": lambda x: sliding_window_view(x[:, :, 0], 20, axis=-1),
    "unaligned": unaligned,
    "record field": record_field,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "big-endian": big_endian,
    "all at once": lambda x: unaligned(big_endian(x))[::-1, :, 1:, ::-2].swapaxes(1, 3),
}


@pytest.mark.slow(but=10)
@each_call
@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("view", VIEWS)
def test_any_numpy_view_is_pooled_into_a_new_dense_array(name, dtype, view):
    x = VIEWS[view](sample(dtype))
    before = x.copy()
    result = call(name, x)
    check(name, before, result)
    assert_dense_numpy(result)
    assert_same(x, before)


@pytest.mark.slow(but=2)
@pytest.mark.parametrize("dtype", ["float16", "float64", "uint32", "int64"])
@pytest.mark.parametrize("view", ["big-endian", "unaligned"])
def test_awkward_storage_is_read_at_every_width(dtype, view):
    x = sample(dtype)
    check("max_pool", x, call("max_pool", VIEWS[view](x)))


@pytest.mark.parametrize("view", ["stepped", "big-endian", "reversed throughout"])
def test_a_large_view_is_pooled_without_seams(view):
    x = VIEWS[view](sample(shape=(1, 2, 1201, 1403)))
    dense = np.ascontiguousarray(x, np.float32)
    assert_same(call("max_pool", x), call("max_pool", dense))


@each_call
def test_a_read_only_memory_map_is_pooled(name, tmp_path):
    x = sample()
    np.save(tmp_path / "x.npy", x)
    check(name, x, call(name, np.load(tmp_path / "x.npy", mmap_mode="r")))


def test_a_window_of_one_cell_gives_a_copy():
    x = sample()
    result = lw.max_pool(x, 1, axes=(2, 3))
    assert_same(result, x)
    assert not np.shares_memory(result, x)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([[1.0, 2.0], [4.0, 3.0]], np.float64([[4]])),
        ([1, 5, 3, 2], np.int64([5, 3])),
        ([False, True, False, False], np.array([True, False])),
    ],
)
def test_nested_lists_give_numpy(x, expected):
    result = lw.max_pool(x, 2)
    assert_dense_numpy(result)
    assert_same(result, expected)


def test_numpy_integers_and_lists_are_accepted_as_arguments():
    x = sample()
    result = lw.max_pool(x, np.int64(3), [2, np.int32(2)], axes=[2, np.intp(3)], padding=np.int8(1))
    check("max_pool", x, result)


class Foreign:
    """An array of some other library: it offers DLPack and nothing else."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **keywords):
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@each_call
@pytest.mark.parametrize("view", ["fortran", "stepped"])
def test_an_unknown_dlpack_producer_gives_numpy(name, view):
    x = VIEWS[view](sample())
    result = call(name, Foreign(x))
    assert_dense_numpy(result)
    check(name, x, result)


@pytest.mark.parametrize("name", ["max_pool", "adaptive_avg_pool"])
@pytest.mark.parametrize("order", list(itertools.permutations(range(4))), ids=str)
def test_the_result_lies_in_memory_as_the_input_does(name, order):
    x = in_memory_order(sample(), order)
    result = call(name, x)
    assert result.transpose(order).flags.c_contiguous
    check(name, x, result)


def test_steps_and_reversals_do_not_change_the_result_s_order():
    x = in_memory_order(sample(), (0, 2, 3, 1))[::-1, ::2, ::-1, 1:]
    assert call("max_pool", x).transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize("axis", range(4))
def test_a_broadcast_axis_has_no_say_in_the_result_s_order(axis):
    x = np.broadcast_to(sample().take([0], axis), SHAPE)
    assert call("max_pool", x).flags.c_contiguous


@pytest.mark.parametrize("stride", [0, 4, 1 << 20])
def test_an_axis_of_length_one_has_no_say_in_the_result_s_order(stride):
    x = sample(shape=(2, 5, 1, 37))
    x = as_strided(x, strides=(*x.strides[:2], stride, x.strides[3]))
    assert call("adaptive_avg_pool", x).flags.c_contiguous


@each_call
@pytest.mark.parametrize(
    "place",
    [
        pytest.param(lambda n: slice(1, n + 1), id="cropped"),
        pytest.param(lambda n: slice(1, 2 * n + 1, 2), id="stepped"),
        pytest.param(lambda n: slice(n, 0, -1), id="reversed"),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_out_of_any_strides_is_filled_and_nothing_around_it(name, place, order):
    x = sample()
    shape = call(name, x).shape
    canvas = np.full([2 * n + 2 for n in shape], 7777, np.float32, order=order)
    out = canvas[tuple(map(place, shape))]
    assert call(name, x, out=out) is out
    check(name, x, out)
    out[...] = 7777
    assert (canvas == 7777).all()


@each_call
@pytest.mark.parametrize("storage", [np.copy, unaligned, record_field])
def test_out_need_not_be_aligned(name, storage):
    x = sample()
    out = storage(np.full_like(call(name, x), np.nan))
    call(name, x, out=out)
    check(name, x, out)


@each_call
@pytest.mark.parametrize("where", ["start", "middle", "end", "backwards"])
def test_out_may_overlap_the_input(name, where):
    x = sample()
    before = x.copy()
    like = call(name, x)
    start = {"middle": x.size // 3, "end": x.size - like.size}.get(where, 0)
    flat = x.reshape(-1)[:: -1 if where == "backwards" else 1]
    out = flat[start : start + like.size].reshape(like.shape)
    call(name, x, out=out)
    check(name, before, out)


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_a_filter_may_run_in_place(name):
    x = sample()
    before = x.copy()
    keywords = dict(size=3, stride=1, padding="same", axes=(2, 3))
    getattr(lw, name)(x, **keywords, out=x)
    assert_matches_reference(name, before, x, **keywords)


@pytest.mark.parametrize("strides", [(0, 4), (16, 0), (4, 4), (12, 4), (16, 2)], ids=str)
def test_an_out_that_overlaps_itself_is_refused_untouched(strides):
    memory = np.zeros(16, np.float32)
    with pytest.raises(ValueError, match=r"\bout\b"):
        lw.max_pool(np.ones((8, 8), np.float32), 2, out=as_strided(memory, (4, 4), strides))
    assert not memory.any()


def test_a_zero_stride_on_an_axis_of_length_one_is_no_overlap():
    memory = np.zeros(4, np.float32)
    lw.max_pool(np.ones((2, 8), np.float32), 2, out=as_strided(memory, (1, 4), (0, 4)))
    assert (memory == 1).all()


@each_call
@pytest.mark.parametrize("batch", [(0, 5), (2, 0), (0, 0)], ids=str)
def test_an_empty_batch_gives_an_empty_result(name, batch):
    x = np.empty((*batch, 12, 37), np.float32)
    result = call(name, x)
    check(name, x, result)
    assert call(name, x, out=result) is result


@pytest.mark.parametrize("name", ["sum_pool", "lp_pool"])
@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_an_empty_result_has_the_usual_dtype(name, dtype):
    x = np.empty((0, 4), dtype)
    assert_matches_reference(name, x, getattr(lw, name)(x, 2, axes=(1,)), size=2, axes=(1,))
