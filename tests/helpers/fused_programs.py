"""Seeded random functions of all that can be fused, with inputs for them.

Their values are kept exactly representable where an order of additions could show, so a fused
result must have the bits of the undecorated function's.
"""

import operator

import ml_dtypes
import numpy as np

import lanewise as lw
from lanewise._ops.elementwise.definition import definitions

DTYPES = [
    np.dtype(code)
    for code in ["f4", "f4", "f4", "f8", "f2", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]
]
DTYPES.append(np.dtype(ml_dtypes.bfloat16))
BINARY = [
    *(
        getattr(operator, name)
        for name in [
            "add",
            "sub",
            "mul",
            "truediv",
            "floordiv",
            "mod",
            "lt",
            "le",
            "gt",
            "ge",
            "eq",
            "ne",
            "and_",
            "or_",
            "xor",
        ]
    ),
    *[operator.add, operator.sub, operator.mul] * 2,
    *(np.minimum, np.maximum, np.logical_and, np.left_shift, np.right_shift),
]
UNARY = [
    *(abs, operator.neg, operator.invert, np.sqrt, np.square, np.sign, np.floor, np.ceil, np.rint),
    *(np.isnan, np.isfinite, np.logical_not, lw.relu, lw.tanh, lw.exp, lw.sin),
    lambda x: lw.leaky_relu(x, 0.25),
    lambda x: x**2,
    lambda x: np.clip(x, 1, 5),
]
ACTIVATIONS = sorted(definitions())
QUANTIZED = {"quant": (0.25, 1), "out_quant": (0.125, -3)}
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 3e4]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def array_of(rng, shape, dtype):
    """In some memory order, and perhaps with steps, reversed or byte-swapped."""
    steps = [pick(rng, [1] * 6 + [-1, 2, 3, -2, 5]) for _ in shape]
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    size = [shape[axis] * abs(steps[axis]) for axis in order]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        extreme = rng.choice(np.array([limits.min, limits.max, 0], dtype), size)
        values = np.where(rng.random(size) < 0.1, extreme, rng.integers(-9, 9, size).astype(dtype))
    else:
        special = rng.random(size) < pick(rng, [0, 0, 0.03])
        values = np.where(special, rng.choice(SPECIAL, size), rng.integers(-40, 40, size) / 8)
    stored = dtype.newbyteorder() if dtype.kind != "V" and rng.random() < 0.05 else dtype
    return values.astype(stored), np.argsort(order), tuple(slice(None, None, s) for s in steps)


def summable(x):
    """Small whole numbers, whose sums are exact in any order. NaN stays."""
    return (
        np.clip(np.floor(x.astype("f4")), -8, 8) + 0.0 if x.dtype.kind in "fV" else x.astype("i1")
    )


def as_int8(x):
    return summable(np.where(x == x, x, 0)).astype("i1")


def _binary(rng, values):
    function, others = pick(rng, BINARY), [2, -3, 0, 0.5, 300, True, np.float32(1.5), np.int16(7)]
    a, b = len(values) - 1, rng.integers(len(values))
    if rng.random() < 0.6:
        return lambda v: function(v[a], v[b])
    number = pick(rng, others)
    return pick(rng, [lambda v: function(v[a], number), lambda v: function(number, v[a])])


def _unary(rng, values):
    function = pick(rng, UNARY)
    return lambda v: function(v[-1])


def _activation(rng, values):
    """Any of lanewise's, of floats or of quantized integers, or its gradient."""
    name, other = pick(rng, ACTIVATIONS), rng.integers(len(values))
    function, gradient = getattr(lw, name), getattr(lw, f"{name}_grad")
    number = {"exponent": pick(rng, [3, -2, 0.5, 1.7])} if name == "pow" else {}
    return pick(
        rng,
        [
            *[lambda v: function(v[-1], **number)] * 3,
            lambda v: gradient(v[-1] + v[-1], v[-1], **number),
            lambda v: function(as_int8(v[-1]), **number, **QUANTIZED),
            lambda v: lw.prelu(v[-1].astype("f4"), v[other].astype("f4")),
        ],
    )


def _softmax(rng, values):
    """It counts the positive cells of each row, which no order of additions can change."""
    axis = int(rng.integers(max(values[-1].ndim, 1)))

    def logits(x):
        return np.where(x > 0, np.float32(0), -np.inf)

    return pick(
        rng,
        [
            lambda v: np.rint(1 / lw.softmax(logits(v[-1]), axis)),
            lambda v: np.rint(lw.exp(-lw.log_softmax(logits(v[-1]), axis))),
        ],
    )


def _cast(rng, values):
    dtype = pick(rng, DTYPES)
    if values[-1].dtype.kind in "fV" and dtype.kind in "iu":  # Out of range, NumPy's varies by CPU.
        return lambda v: np.clip(np.where(np.isnan(v[-1]), 0, v[-1]), 0, 100).astype(dtype)
    return lambda v: v[-1].astype(dtype)


def _where(rng, values):
    a, b = rng.integers(len(values), size=2)
    return pick(
        rng, [lambda v: np.where(v[-1], v[a], v[b]), lambda v: np.where(v[a] > 1, v[-1], 2)]
    )


def _view(rng, values):
    x = values[-1]
    slices = [slice(None)] * 3 + [
        slice(1, None),
        slice(-1),
        slice(None, None, -1),
        slice(1, None, 2),
    ]
    key = [pick(rng, [*slices, 0, slice(1), slice(-1, None)]) for _ in x.shape]
    if rng.random() < 0.2:
        key.insert(rng.integers(x.ndim + 1), None)
    order = rng.permutation(x.ndim).tolist()
    return pick(rng, [lambda v: v[-1][tuple(key)]] * 3 + [lambda v: v[-1].transpose(order)])


def _stencil(rng, values):
    before = (slice(None),) * rng.integers(max(values[-1].ndim, 1))
    return lambda v: v[-1][(*before, slice(2, None))] - v[-1][(*before, slice(-2))]


def _reduce(rng, values):
    name, keepdims = pick(rng, ["sum", "sum", "max", "min", "any", "all"]), bool(rng.random() < 0.8)
    axes = tuple(axis for axis in range(values[-1].ndim) if rng.random() < 0.6)
    prepared = summable if name == "sum" else lambda x: x + x.dtype.type(0)
    return lambda v: getattr(prepared(v[-1]), name)(axes, keepdims=keepdims)


def _pool(rng, values):
    ndim = values[-1].ndim
    axes = [axis for axis in range(ndim) if rng.random() < 0.6] or [ndim - 1]
    window = {"size": pick(rng, [2, 3, 5]), "stride": pick(rng, [1, 1, 2]), "axes": axes}
    window["padding"] = pick(rng, ["same", "same", "valid", "causal"])
    window["padding_mode"] = pick(rng, [None] * 4 + ["reflect", "symmetric", "edge", "wrap"])
    window |= pick(
        rng, [{}] * 4 + [{"nodata": 1}, {"nodata": 0, "min_count": 3}, {"nan_policy": "omit"}]
    )
    spread = pick(rng, [lw.var_pool, lw.std_pool])
    return pick(
        rng,
        [
            lambda v: lw.max_pool(v[-1] + v[-1].dtype.type(0), **window),
            lambda v: lw.min_pool(v[-1], **window, return_indices=True)[1],
            lambda v: lw.median_pool(v[-1], **window),
            lambda v: lw.mode_pool(as_int8(v[-1]), **window),
            lambda v: lw.avg_pool(as_int8(v[-1]), **window, **QUANTIZED),
            lambda v: np.floor(spread(summable(v[-1]).astype("f8"), **window) * np.pi + 0.1),
            lambda v: lw.sum_pool(summable(v[-1]), **window),
            lambda v: lw.avg_pool(summable(v[-1]), **window),
        ],
    )


def _join(rng, values):
    other, axis = rng.integers(len(values)), int(rng.integers(max(values[-1].ndim, 1)))
    join = pick(rng, [np.concatenate, np.concatenate, np.stack])
    return lambda v: join([v[-1], v[other], v[-1]][: 2 + axis % 2], axis)


def _split(rng, values):
    axis = int(rng.integers(max(values[-1].ndim, 1)))
    return lambda v: lw.split(v[-1], [1, -1], axis=axis)[1]


KINDS = (
    [_binary] * 5
    + [_unary, _unary, _activation, _softmax]
    + [_cast, _where, _view, _stencil, _reduce, _pool, _pool, _join, _split]
)


@np.errstate(all="ignore")
def program(seed, place=lambda array: array):
    """A function and its inputs. `place` copies a dense array to where the test wants it."""
    rng = np.random.default_rng(seed)
    lengths = [1, 2, 3, 3, 7, 16, 33, 70, 130] + [0] * (seed % 5 == 0)
    while (
        np.prod(shape := [pick(rng, lengths) for _ in range(pick(rng, [0, 1, 2, 2, 2, 3, 3, 4]))])
        > 20_000
    ):
        pass
    inputs = []
    for number in range(rng.integers(1, 4)):
        own = [n if number == 0 or rng.random() < 0.7 else 1 for n in shape]
        own = own[rng.integers(len(own) + 1) :] if number and rng.random() < 0.3 else own
        stored, order, steps = array_of(rng, own, pick(rng, DTYPES))
        inputs.append(place(stored).transpose(order)[(*steps, ...)])
    steps, values = [], inputs[::-1]
    for _ in range(rng.integers(2, 14)):
        step = pick(rng, KINDS)(rng, values)
        try:
            value = np.asarray(step(values))
        except (TypeError, ValueError, IndexError, OverflowError):
            continue  # NumPy has no such operation either.
        if value.size < 100_000 and value.dtype.kind in "biufV":
            steps.append(step)
            values.append(value)
    returned = [-1, *rng.integers(len(values), size=pick(rng, [0, 0, 1, 2]))]

    def function(*arrays):
        v = list(arrays[::-1])
        for step in steps:
            v.append(step(v))
        return tuple(v[number] for number in returned)

    return function, inputs


def assert_same(results, expected):
    """Which zero a maximum of 0 and -0 is varies in NumPy itself, so signs are tested apart."""
    for result, wanted in zip(results, expected, strict=True):
        wanted = np.asarray(wanted)
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype.newbyteorder("="))
        wide = np.float32 if wanted.dtype.kind == "V" else wanted.dtype
        np.testing.assert_array_equal(result.astype(wide), wanted.astype(wide))
