"""Strategies for arrays that are awkward to read or write, and values that nobody should pass."""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
from hypothesis import strategies as st

from tests.helpers.checks import in_memory_order, random_array


def _stepped(x):
    return np.repeat(x, 3, -1)[..., ::3]


def _reversed(x):
    return np.flip(np.flip(x).copy())


def _cropped(x):
    return np.concatenate([x, x[..., :1]], -1)[..., : x.shape[-1]]


def _unaligned(x):
    shifted = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), 1)
    shifted[...] = x
    return shifted


def _field(x):
    """Its strides are not multiples of its cells' size."""
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def _swapped(x):
    return x if x.dtype.kind == "V" else x.astype(x.dtype.newbyteorder())


def _broadcast(x):
    return np.broadcast_to(x[..., :1], x.shape)


def _overlapping(x):
    flat = x.flatten()
    return np.lib.stride_tricks.as_strided(flat, x.shape, (x.itemsize,) * x.ndim, writeable=False)


WRITABLE = [np.asarray, _stepped, _reversed, _cropped, _unaligned, _field, _swapped]
READ_ONLY = [_broadcast, _overlapping]  # These two change the values.


@st.composite
def laid_out(draw, x, layouts=WRITABLE):
    """`x` in any memory order, and then in one of the `layouts`."""
    if x.ndim == 0:
        return draw(st.sampled_from([np.asarray, _unaligned, _field, _swapped]))(x)
    order = draw(st.permutations(range(x.ndim)))
    inner = in_memory_order(x, order).transpose(order)
    return draw(st.sampled_from(layouts))(inner).transpose(np.argsort(order))


@st.composite
def shapes(draw, least_rank=1):
    """A few axes of any length, sometimes among many of length 1."""
    lengths = st.sampled_from([3, 2, 5, 1, 7, 4, 9, 17, 33, 3, 2, 5, 0])
    shape = draw(st.lists(lengths, min_size=least_rank, max_size=4))
    while math.prod(shape) > 1500:
        shape.remove(max(shape))
    ones = [1] * draw(st.sampled_from([0, 0, 0, 1, 24]))
    return tuple(draw(st.permutations(shape + ones)))


@st.composite
def arrays(draw, shape, dtypes, special=True):
    rng, dtype = np.random.default_rng(draw(st.integers(0, 99))), draw(st.sampled_from(dtypes))
    source = "float32" if dtype.kind == "c" else dtype
    x = random_array(rng, (math.prod(shape) + 1,), source, special and draw(st.booleans()))
    return draw(laid_out(x[1:].astype(dtype).reshape(shape), WRITABLE + READ_ONLY))


def _cycle():
    cycle = []
    cycle.append(cycle)
    return cycle


HUGE = [2**33 + 1, 2**47, 2**48, 2**63, -(2**63) - 1, 10**400]
JUNK = [
    *[None, True, False, 0, 1, -1, 3, 64, *HUGE, 2.0, 0.5, -0.0, 1e308, 5e-324],
    *[math.nan, math.inf, -math.inf, 1j, Fraction(1, 2), Decimal(2)],
    *[np.int8(2), np.uint64(2**64 - 1), np.float16(0.5), np.bool_(True), np.str_("same")],
    *["", "2", "same", "keep", "NCHW", "HW", "ÉÈ", "float32", ">f4", "<?!", "O", "\0", b"HW"],
    *[(), [], {}, {2}, {"a": 1}, (2,), (2, 2), [0, 0], (1, 0), (2, None), (2, 2.0), (-1, -1)],
    *[(2, 2**47), (2**33, 2**33), (3, 10**400), [(1, 2)], [(1, 2), (0, 1)], [[1], [2, 3]]],
    *[(2,) * 65, (0.5, 1), (0.0, 0), (math.nan, 0), ("a", "b"), [None], _cycle()],
    *[range(2), range(10**12), range(10**30), slice(2), Ellipsis, object(), len, int, np.float32],
    *[np.array(2), np.array([2, 2]), np.array([[1, 1], [1, 1]]), np.array([1.5, 2]), np.ones(0)],
    *[np.array(["a", "b"]), np.array([2, None]), np.zeros(2, "M8[s]"), np.zeros(2, "i4,i4")],
    *[np.ones(2, np.longdouble), np.ones(2, complex), np.ma.masked_equal([1, 2], 2)],
    np.broadcast_to(np.int8(1), (2**40,)),
]
