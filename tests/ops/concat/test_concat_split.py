"""`concat` and `split` move bits as NumPy's slicing does."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from lanewise._dispatch import calls
from tests.helpers.checks import (
    COPYABLE,
    assert_same_bits,
    blank_like,
    in_memory_order,
    random_bits,
)
from tests.helpers.harness import TARGETS, guarded, only


def pieces_of(shape, lengths, axis, dtype="float32"):
    rng, shape = np.random.default_rng(0), list(shape)
    pieces = []
    for shape[axis] in lengths:
        pieces.append(random_bits(rng, shape, dtype))
    return pieces


def native(array):
    return array if array.dtype.isnative else array.byteswap().view(array.dtype.newbyteorder())


def assert_pieces(results, pieces):
    assert isinstance(results, list)
    for result, piece in zip(results, pieces, strict=True):
        assert_same_bits(result, native(piece))


def round_trip(pieces, axis):
    joined = lw.concat(pieces, axis)
    assert_same_bits(joined, np.concatenate([native(piece) for piece in pieces], axis))
    assert_pieces(lw.split(joined, [piece.shape[axis] for piece in pieces], axis=axis), pieces)
    return joined


@pytest.mark.parametrize("dtype", COPYABLE, ids=str)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_every_dtype_on_every_axis(dtype, axis):
    round_trip(pieces_of((3, 5, 23), [4, 1, 37], axis, dtype), axis)


NARROW = [
    *([width] * 3 for width in range(1, 9)),
    *([1] * count for count in (2, 4, 5, 8, 17)),
    [2, 2],
    [4] * 4,
    [8, 8],
    [3, 1],
    [1, 0, 2, 8, 5],
    [1, 70, 2],
]


@pytest.mark.slow(but=3)
@pytest.mark.parametrize(
    ("widths", "target"),
    [*zip(NARROW, itertools.cycle(TARGETS)), *(([1, 1, 1], target) for target in TARGETS[1:])],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_narrow_pieces_stay_inside_their_arrays(widths, target):
    for rows, at_end in itertools.product([1, 15, 64, 65, 333], [False, True]):
        pieces = [guarded(p, at_end) for p in pieces_of((rows, 0), widths, 1, "uint8")]
        expected = guarded(np.concatenate(pieces, 1), at_end)
        joined, *parts = (guarded(blank_like(a), at_end) for a in (expected, *pieces))
        with only(None, target):
            lw.concat(pieces, 1, out=joined)
            lw.split(expected, widths, axis=1, out=parts)
        assert_same_bits(joined, expected)
        assert_pieces(parts, pieces)


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize(
    ("shape", "lengths", "axis"),
    [
        ((0,), [700_001, 3, 500_000], 0),
        ((300_001, 0), [1, 1, 1], 1),
        ((7, 0, 3001), [20, 1, 33], 1),
    ],
    ids=str,
)
def test_arrays_large_enough_for_threads(shape, lengths, axis, threads):
    lw.set_num_threads(threads)
    round_trip(pieces_of(shape, lengths, axis), axis)


VIEWS = {
    "sliced": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "cropped": lambda x: np.tile(x, 2)[..., : x.shape[-1]],
    "reversed": lambda x: x[::-1, :, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
    "big-endian": lambda x: x.byteswap().view(x.dtype.newbyteorder()),
    "fortran": np.asfortranarray,
    "unaligned": lambda x: np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", ["int16", "complex64"])
@pytest.mark.parametrize("axis", [0, 2])
def test_pieces_that_are_not_dense(view, dtype, axis):
    first, second, third = pieces_of((4, 5, 19), [3, 2, 21], axis, dtype)
    round_trip([first, VIEWS[view](second), third], axis)
    x = VIEWS[view](round_trip([VIEWS[view](piece) for piece in (first, second, third)], axis))
    assert_pieces(lw.split(x, [3, -1], axis=axis), np.split(x, [3], axis))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_results_have_the_memory_order_of_the_first_input(order):
    first, *others = pieces_of((4, 5, 6), [3, 2, 7], 1)
    others = [in_memory_order(p, o) for p, o in zip(others, [(2, 0, 1), (0, 1, 2)], strict=True)]
    joined = round_trip([in_memory_order(first, order), *others], 1)
    for result in (joined, *lw.split(joined, parts=2, axis=1)):
        assert result.transpose(order).flags.c_contiguous


@pytest.mark.parametrize(
    ("shape", "lengths"),
    [((3, 0), [0, 2, 0, 0, 5, 0]), ((3, 0), [0, 0]), ((0, 0), [2, 3]), ((3, 0), [4])],
    ids=str,
)
def test_empty_and_lone_pieces(shape, lengths):
    round_trip(pieces_of(shape, lengths, 1), 1)


def test_results_are_copies():
    x = np.arange(6.0)
    for result in (lw.concat([x]), *lw.split(x, parts=1), *lw.split(x, parts=2)):
        assert not np.shares_memory(result, x)


@pytest.mark.slow
def test_a_hundred_thousand_pieces():
    lengths = np.random.default_rng(0).integers(0, 4, 100_000)
    x = np.arange(2 * lengths.sum(), dtype=np.int32).reshape(2, -1)
    pieces = lw.split(x, lengths.tolist(), axis=1)
    assert [piece.shape[1] for piece in pieces] == lengths.tolist()
    assert_same_bits(np.concatenate(pieces, 1), x)
    assert_same_bits(lw.concat(pieces, 1), x)


@pytest.mark.parametrize(("shape", "axis"), [((0,), 0), ((0, 5), 0), ((3, 1, 0, 2), -2)], ids=str)
def test_many_dense_pieces_are_planned_only_if_they_come_again(shape, axis):
    pieces = pieces_of(shape, np.random.default_rng(0).integers(0, 4, 50), axis, "int16")
    calls.clear()
    for plans in (0, 1):
        assert_same_bits(lw.concat(pieces, axis), np.concatenate(pieces, axis))
        assert len(calls._cache) == plans


@pytest.mark.parametrize("place", [0, 29])
def test_one_odd_piece_among_many_is_noticed(place):
    def with_piece(odd):
        pieces = pieces_of((0, 4), range(1, 31), 0)
        pieces[place] = odd
        return pieces

    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    for odd in (x[::-1], x[:, ::-1], np.asfortranarray(x), x.astype(">f4")):
        assert_same_bits(lw.concat(with_piece(odd)), np.concatenate(with_piece(odd)))
    for odd in (x[:, :3].copy(), x[0], x[None], x.view(np.int32), np.ones((0, 5), np.float32)):
        with pytest.raises((TypeError, ValueError), match=r"arrays\[0\]"):
            lw.concat(with_piece(odd))


def test_the_ways_to_give_the_lengths():
    x = np.arange(12, dtype=np.float32).reshape(2, 6)
    pieces = np.split(x, [1, 4], 1)
    assert_pieces(lw.split(x, [1, -1, 2], axis=-1), pieces)
    assert_pieces(lw.split(x, like=pieces, axis=1), pieces)
    assert_pieces(lw.split(x, like=[lw.TensorSpec.of(p) for p in pieces], axis=1), pieces)
    assert_pieces(lw.split(x, parts=3, axis=1), np.split(x, 3, 1))
    assert_pieces(lw.split(x, [2, -1]), [x, x[:0]])


def test_nested_lists_are_pieces():
    assert lw.concat(([[1], [2]], [[3, 4], [5, 6]]), 1).tolist() == [[1, 3, 4], [2, 5, 6]]


@pytest.mark.parametrize("widths", [[1, 1, 1], [40, 3, 70]], ids=str)
@pytest.mark.parametrize("skipped", [{0}, {1}, {0, 2}, {0, 1, 2}], ids=str)
def test_a_skipped_output_still_uses_up_its_length(widths, skipped):
    pieces = pieces_of((131, 0), widths, 1, "uint8")
    out = [None if i in skipped else blank_like(piece) for i, piece in enumerate(pieces)]
    results = lw.split(np.concatenate(pieces, 1), widths, axis=1, out=out)
    for result, given, piece in zip(results, out, pieces, strict=True):
        assert result is given
        if given is not None:
            assert_same_bits(given, piece)


def test_out_of_any_strides_keeps_its_gaps():
    pieces = pieces_of((9, 0), [2, 5], 1, "int16")
    joined, parted = np.zeros((2, 9, 7, 2), np.int16)
    lw.concat(pieces, 1, out=joined[::-1, :, 0])
    lw.split(joined[::-1, :, 0], [2, 5], axis=1, out=[parted[:, 5:, 0], parted[:, :5, 0]])
    assert_same_bits(joined[::-1, :, 0], np.concatenate(pieces, 1))
    assert_same_bits(parted[..., 0], np.concatenate(pieces[::-1], 1))
    assert not joined[..., 1].any() and not parted[..., 1].any()


@pytest.mark.parametrize("half", [2, 100_000])
def test_out_may_overlap_an_input(half):
    memory = np.arange(2 * half)
    lw.concat([memory[half:], memory[:half]], out=memory)
    assert_same_bits(memory, np.roll(np.arange(2 * half), half))
    lw.split(memory, parts=2, out=[memory[half:], memory[:half]])
    assert_same_bits(memory, np.arange(2 * half))
