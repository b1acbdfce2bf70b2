"""Bad indices, shapes, quantization and pieces are refused, by name, before anything is written."""

import math

import numpy as np
import pytest

import lanewise as lw
from tests.helpers.checks import assert_same_bits, blank_like

EITHER = (ValueError, TypeError)
SHAPE, POOLED = (2, 3, 4, 6), (2, 3, 2, 3)
SMALL, LARGE, INDICES = np.ones(POOLED, "f4"), np.ones(SHAPE, "f4"), np.zeros(POOLED, np.int64)
PLANES = {"axes": (2, 3)}
# A valid call of each function, for the tests to spoil.
VALID = {
    "max_unpool": {"y": SMALL, "indices": INDICES, "shape": SHAPE, **PLANES},
    "max_unpool_grad": {"dy": LARGE, "indices": INDICES, **PLANES},
    "max_pool_grad": {"dy": SMALL, "indices": INDICES, "shape": SHAPE, **PLANES},
    "avg_pool_grad": {"dy": SMALL, "shape": SHAPE, "size": 2, **PLANES},
    "adaptive_avg_pool_grad": {"dy": SMALL, "shape": SHAPE, **PLANES},
    "max_pool": {"x": LARGE, "size": 2, "return_indices": True, **PLANES},
    "avg_pool": {"x": LARGE.astype("u1"), "size": 2, "quant": (0.5, 3), **PLANES},
    "concat": {"arrays": [SMALL, SMALL], "axis": 1},
    "split": {"x": LARGE, "sizes": [1, 2], "axis": 1},
}
READERS = ["max_unpool", "max_unpool_grad", "max_pool_grad"]
GRADIENTS = ["max_pool_grad", "avg_pool_grad", "adaptive_avg_pool_grad"]


def assert_refused(name, error, match, **changes):
    """The call raises with and without `out`, and leaves `out` as it was."""
    function = getattr(lw, name)
    result = function(**VALID[name])
    is_lone = isinstance(result, np.ndarray)
    outs = [blank_like(part) for part in ([result] if is_lone else result)]
    for out in (None, outs[0] if is_lone else type(result)(outs)):
        with pytest.raises(error, match=match):
            function(**VALID[name] | changes, out=out)
    for out in outs:
        assert_same_bits(out, blank_like(out))


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    ("index", "dtype"),
    [
        (24, "i8"),
        (-1, "i8"),
        (2**32 + 1, "i8"),
        (-(2**63), "i8"),
        (-1, "i4"),
        (2**32 - 1, "u4"),
        (2**64 - 1, "u8"),
    ],
)
def test_an_index_is_checked_at_its_full_width(name, index, dtype):
    indices = INDICES.astype(dtype)
    indices[-1, -1, -1, -1] = index
    assert_refused(name, IndexError, str(index), indices=indices)


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_bad_index_is_found_in_every_lane(name, axis):
    y = np.ones((2, 67) if axis else (2, 67)[::-1], "f4")
    for pooled, position in np.ndindex(2, y.size):
        indices = np.zeros(y.shape, np.int64)
        indices.flat[position] = y.shape[pooled]
        shape = () if name == "max_unpool_grad" else (y.shape,)
        with pytest.raises(IndexError):
            getattr(lw, name)(y, indices, *shape, axes=pooled)


@pytest.mark.parametrize("name", READERS)
def test_a_bad_index_in_the_last_task_leaves_out_untouched(name):
    lw.set_num_threads(4)
    y = np.ones((64, 20_000), "f4")
    indices, out = np.zeros(y.shape, np.int64), np.zeros_like(y)
    indices[-1, -1] = 20_000
    shape = () if name == "max_unpool_grad" else (y.shape,)
    for given in (None, out):
        with pytest.raises(IndexError):
            getattr(lw, name)(y, indices, *shape, axes=1, out=given)
    assert not out.any()


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    ("changes", "error", "match"),
    [
        ({"index_space": "sample"}, IndexError, "ind"),  # 0 belongs to the first plane only.
        ({"index_space": "tensor"}, IndexError, "ind"),
        ({"index_space": "tensor_colmajor"}, IndexError, "ind"),
        ({"index_space": "sample", "axes": (0, 2, 3)}, ValueError, "sample"),
        ({"index_space": "row"}, ValueError, "index_space"),
        ({"invalid": "clip"}, ValueError, "invalid"),
        ({"indices": SMALL}, TypeError, "indices"),
        ({"indices": INDICES.astype(bool)}, TypeError, "indices"),
        ({"indices": INDICES[:1]}, ValueError, "indices"),
        ({"indices": INDICES[0]}, ValueError, "indices"),
        ({"axes": None}, ValueError, "layout"),
    ],
)
def test_bad_index_arguments(name, changes, error, match):
    assert_refused(name, error, match, **changes)


@pytest.mark.parametrize("name", ["max_unpool", *GRADIENTS])
@pytest.mark.parametrize(
    "shape", [(2, 4, 4, 6), (4, 6), (2, 3, -4, 6), (2, 3, 4.0, 6), None], ids=str
)
def test_shape_must_be_the_whole_shape_that_was_pooled(name, shape):
    assert_refused(name, EITHER, "shape", shape=shape)


def test_dy_must_be_what_the_windows_give():
    assert_refused("avg_pool_grad", ValueError, "dy", size=3)


@pytest.mark.parametrize("name", GRADIENTS)
@pytest.mark.parametrize("dtype", ["int32", "bool", "complex64"])
def test_gradients_take_only_floats(name, dtype):
    assert_refused(name, TypeError, dtype, dy=SMALL.astype(dtype))


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("u1", -1), ("i1", 128), ("i4", 0.5), ("i4", math.nan), ("f4", "0"), ("?", 2)],
)
def test_fill_must_fit_the_dtype(dtype, fill):
    with pytest.raises(EITHER, match="fill"):
        lw.max_unpool(np.ones(1, dtype), [0], (2,), fill=fill)


def test_a_result_too_large_to_allocate():
    with pytest.raises((MemoryError, ValueError)):
        lw.max_unpool(np.ones((1, 1), "f4"), [[0]], (2**30, 2**30))


@pytest.mark.parametrize(
    ("changes", "match"),
    [
        ({"index_dtype": "int16"}, "index_dtype"),
        ({"index_dtype": "float32"}, "index_dtype"),
        ({"index_space": "row"}, "index_space"),
        ({"index_space": "sample", "axes": (0, 3)}, "sample"),
        ({"index_dtype": "uint32", "size": 1, "stride": 2, "ceil_mode": "keep"}, "uint32"),
    ],
)
def test_bad_requests_for_indices(changes, match):
    assert_refused("max_pool", EITHER, match, **changes)


@pytest.mark.parametrize(
    ("indices", "keywords", "error"),
    [
        (np.int64([[0], [200]]), {}, IndexError),
        (np.int64([[0], [-2]]), {}, IndexError),
        (np.int64([[0], [199]]), {"source": "tensor"}, IndexError),
        (np.uint8([[0], [199]]), {"target": "tensor"}, ValueError),
        (np.int64([[0], [0]]), {"target": "row"}, ValueError),
        (np.int64([[0]]), {}, ValueError),
        (np.float32([[0], [0]]), {}, TypeError),
    ],
)
def test_bad_conversions(indices, keywords, error):
    with pytest.raises(error):
        lw.convert_indices(indices, (2, 200), axes=1, **keywords)


@pytest.mark.parametrize("argument", ["quant", "out_quant"])
@pytest.mark.parametrize(
    "value",
    [
        (0.0, 0),
        (-1.0, 0),
        (math.nan, 0),
        (math.inf, 0),
        (1.0, 256),
        (1.0, -1),
        (1.0, 0.5),
        1.0,
        (1.0,),
    ],
    ids=str,
)
def test_bad_quantization(argument, value):
    assert_refused("avg_pool", EITHER, argument, **{argument: value})


def test_quantization_needs_codes_in_and_out():
    assert_refused("avg_pool", TypeError, "quant", x=LARGE)
    assert_refused("avg_pool", TypeError, "dtype", dtype="float32")
    assert_refused("avg_pool", EITHER, "quant", quant=None, out_quant=(1.0, 0))


@pytest.mark.parametrize(
    ("changes", "error", "match"),
    [
        ({"arrays": []}, ValueError, "arrays"),
        ({"arrays": 3}, TypeError, "arrays"),
        ({"arrays": [SMALL, SMALL.astype("i4")]}, TypeError, "int32"),
        ({"arrays": [SMALL, LARGE]}, ValueError, "arrays"),
        ({"arrays": [SMALL, LARGE[:, :0]]}, ValueError, "arrays"),
        ({"arrays": [SMALL, np.ones(0, "f4")]}, ValueError, "arrays"),
        ({"arrays": [np.array(1.0)] * 2, "axis": 0}, ValueError, "ax|0-d"),
        ({"arrays": [SMALL, np.ma.array(SMALL)]}, TypeError, "mask"),
        ({"arrays": [SMALL.astype(object)] * 2}, TypeError, "object"),
        ({"axis": 4}, (ValueError, IndexError), "axis"),
        ({"axis": -5}, (ValueError, IndexError), "axis"),
        ({"axis": 1.0}, TypeError, "axis"),
    ],
)
def test_pieces_that_do_not_fit_together(changes, error, match):
    assert_refused("concat", error, match, **changes)


@pytest.mark.parametrize(
    ("changes", "match"),
    [
        *(
            ({"sizes": sizes}, "sizes")
            for sizes in (
                [1, 1],
                [2, 2],
                [-1, -1],
                [4, -1],
                [5, -2],
                [1.0, 2],
                [2**64 + 1, 2],
                [],
                None,
            )
        ),
        *(({"sizes": None, "parts": parts}, "parts") for parts in (2, 0, -3, 3.0)),
        ({"parts": 3}, "parts"),
        ({"like": [LARGE]}, "like"),
        ({"sizes": None, "like": [LARGE[:, :1], LARGE[:, :1]]}, "like"),
        ({"sizes": None, "like": [LARGE[:, :1], SMALL[:, :2]]}, "like"),
        ({"x": np.array(1.0), "axis": 0}, "ax|0-d"),
    ],
)
def test_lengths_that_do_not_add_up(changes, match):
    assert_refused("split", EITHER, match, **changes)


@pytest.mark.parametrize("name", VALID)
@pytest.mark.parametrize("fault", ["shape", "dtype", "read-only"])
def test_a_bad_last_output_leaves_the_others_untouched(name, fault):
    result = getattr(lw, name)(**VALID[name])
    is_lone = isinstance(result, np.ndarray)
    *others, last = [np.zeros_like(part) for part in ([result] if is_lone else result)]
    last = last[1:] if fault == "shape" else last.astype("f8") if fault == "dtype" else last
    last.flags.writeable = fault != "read-only"
    with pytest.raises(EITHER, match="out"):
        getattr(lw, name)(**VALID[name], out=last if is_lone else type(result)([*others, last]))
    assert not any(out.any() for out in (*others, last))


def test_outputs_must_be_as_many_as_the_results_and_apart():
    memory = np.zeros(4, np.int64)
    for out in ([memory[:2]], [memory[:2], memory[1:3]], [memory[:2], memory[2:], None]):
        with pytest.raises(EITHER, match="out"):
            lw.split(np.arange(1, 5), parts=2, out=out)
        with pytest.raises(EITHER, match="out"):
            lw.max_pool(np.arange(1, 5), 2, return_indices=True, out=tuple(out))
    assert not memory.any()
