"""PyTorch's, JAX's and Paddle's arrays go in, and the same kind comes out."""

import jax
import jax.numpy as jnp
import numpy as np
import paddle
import pytest
import torch

import lanewise as lw
from tests.arrays.test_arrays import CALLS, call, check, sample
from tests.helpers.checks import FLOATS, assert_matches_reference
from tests.ops.pool.test_errors import ALL, EITHER, assert_refused, images


def to_torch(x):
    if x.dtype.name == "bfloat16":
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def to_paddle(x):
    if x.dtype.name == "bfloat16":
        return paddle.to_tensor(x.astype(np.float32)).astype("bfloat16")
    return paddle.to_tensor(x)


FRAMEWORKS = {
    "torch": (to_torch, torch.Tensor),
    "jax": (jnp.asarray, jax.Array),
    "paddle": (to_paddle, paddle.Tensor),
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("max_pool", dtype) for dtype in [*FLOATS[:3], "int8", "uint8", "int32", "bool"]]
    + [(name, "float32") for name in CALLS if name != "max_pool"]
    + [("avg_pool", FLOATS[1])],
    ids=str,
)
def test_a_framework_gets_its_own_kind_back(framework, name, dtype):
    convert, kind = FRAMEWORKS[framework]
    x = sample(dtype)
    tensor = convert(x)
    result = call(name, tensor)
    assert isinstance(result, kind)
    assert result.dtype == tensor.dtype
    if framework == "paddle":  # whose tolist() gives the bits of a bfloat16
        result = result.astype("float64")
    check(name, x, np.array(result.tolist()).astype(dtype))


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_a_strided_tensor_is_read_where_it_lies(framework):
    x = sample()
    result = call("max_pool", FRAMEWORKS[framework][0](x)[1:, ::2, 1:, 3:])
    check("max_pool", x[1:, ::2, 1:, 3:], result.numpy())


def test_a_channels_last_tensor_stays_channels_last():
    x = sample()
    result = call("max_pool", torch.from_numpy(x).contiguous(memory_format=torch.channels_last))
    assert result.is_contiguous(memory_format=torch.channels_last)
    check("max_pool", x, result.numpy())


def test_a_lazily_negated_tensor_is_pooled_by_value():
    x = torch.tensor([1 + 1j, 2 + 2j, 3 + 3j, 4 + 4j]).conj().imag
    assert x.is_neg()
    assert lw.max_pool(x, 2).tolist() == [-1, -3]


@pytest.mark.parametrize(
    ("function", "dtype", "narrow", "wide"),
    [
        (lw.sum_pool, "int8", "int32", "int64"),
        (lw.sum_pool, "uint8", "uint32", "uint64"),
        (lw.lp_pool, "int8", "float32", "float64"),
    ],
)
@pytest.mark.parametrize("x64", [False, True])
def test_jax_results_default_to_64_bits_only_with_x64(function, dtype, narrow, wide, x64):
    with jax.enable_x64(x64):
        result = function(jnp.asarray([75, 100], dtype), 2)
    assert result.dtype == (wide if x64 else narrow)
    assert result.tolist() == pytest.approx([175 if function is lw.sum_pool else 125])


def test_out_may_be_a_tensor():
    x = sample()
    out = torch.zeros(2, 5, 6, 19)
    assert call("max_pool", torch.from_numpy(x), out=out) is out
    check("max_pool", x, out.numpy())


def test_overlap_is_seen_across_libraries():
    x = sample()
    before = x.copy()
    keywords = dict(size=3, stride=1, padding="same", axes=(2, 3))
    lw.max_pool(torch.from_numpy(x), **keywords, out=x)
    assert_matches_reference("max_pool", before, x, **keywords)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_empty_tensor_gives_an_empty_tensor(framework):
    convert, kind = FRAMEWORKS[framework]
    result = call("max_pool", convert(np.empty((0, 5, 12, 37), np.float32)))
    assert isinstance(result, kind)
    assert tuple(result.shape) == (0, 5, 6, 19)


def test_an_out_that_requires_grad_is_refused_untouched():
    out = torch.zeros(2, requires_grad=True)
    with pytest.raises(EITHER, match=r"\bout\b"):
        lw.max_pool(torch.ones(4), 2, out=out)
    assert not out.any()


@pytest.mark.parametrize("name", ALL)
def test_a_tensor_that_requires_grad_is_refused_with_a_hint(name):
    assert_refused(name, EITHER, "detach", x=torch.ones(2, 3, 4, 6, requires_grad=True))
    assert_refused(name, EITHER, "detach", x=paddle.to_tensor(images(), stop_gradient=False))


def test_so_is_a_list_of_them():
    with pytest.raises(EITHER, match="detach"):
        lw.max_pool([torch.ones(2, requires_grad=True)] * 2, 2)


def test_a_result_type_that_the_library_lacks_is_named():
    with pytest.raises(EITHER, match="uint16"):
        lw.avg_pool(paddle.to_tensor(np.uint8([1, 2])), 2, dtype="uint16")
