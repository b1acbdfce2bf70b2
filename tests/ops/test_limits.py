"""Each limit in the manual is exact: the largest call is accepted, and the next is refused."""

import pytest

import lanewise as lw


def check(op, shape, dtype="uint8", **arguments):
    return lw.validate(op, lw.TensorSpec(shape, dtype), **arguments)


def average(dtype):
    return lambda n: check("global_avg_pool", (n,), dtype)


# The largest number that is allowed, and a call with it.
LIMITS = {
    "windowed axes": (16, lambda n: check("max_pool", (3,) * n, size=2, axes=range(n))),
    "size": (2**48 - 1, lambda n: check("max_pool", (9,), size=n, padding="same")),
    "stride": (2**48 - 1, lambda n: check("max_pool", (9,), size=2, stride=n)),
    "span": (2**48 - 2, lambda n: check("max_pool", (9,), size=2, dilation=n, padding="causal")),
    "counted cells": (
        2**31 - 1,
        lambda n: check("avg_pool", (9, 9), "f4", size=n, padding="same", divisor="size"),
    ),
    "int64 average": (2**31 - 1, average("int64")),
    "int32 average": (2**31 - 1, average("int32")),
    "int16 average": (2**34, average("int16")),
    "int8 average": (2**42, average("int8")),
    "uneven bins": (2**30 - 2, lambda n: check("adaptive_max_pool", (2**32 - 1,), output_size=n)),
    "int32 indices": (
        2**31,
        lambda n: check("global_max_pool", (n,), return_indices=True, index_dtype="int32"),
    ),
    "uint32 indices": (
        2**32,
        lambda n: check("global_max_pool", (n,), return_indices=True, index_dtype="uint32"),
    ),
    "bytes": (2**62 - 1, lambda n: check("relu", (n,))),
}


@pytest.mark.parametrize("name", LIMITS)
def test_the_limit_is_where_the_manual_says(name):
    largest, call = LIMITS[name]
    assert call(largest), call(largest).message
    assert not call(largest + 1)
