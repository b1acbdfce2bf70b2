"""PyTorch's own samples and error inputs, through `lanewise.torch` and under `accelerate()`."""

import functools
import itertools

import pytest
import torch

import lanewise.torch as lt
from tests.helpers.torch_checks import (
    FUNCTIONS,
    accelerate_everything,
    as_tuple,
    assert_alike,
    kernels_run,
    one_thread as one_thread,
)

pytestmark = pytest.mark.usefixtures("one_thread")
# A pool's samples need dozens of kernels for each dtype; test_torch_functions has its other dtypes.
DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.complex64]
CASES = [(n, d) for n in FUNCTIONS for d in (DTYPES[:1] if "pool" in n else DTYPES)]
# `accelerate` cannot take these, which ATen makes of other operators.
NOT_OFFERED = ("softsign", "split", "tanhshrink", "abs", "celu", "selu", "logsigmoid", "square")


@functools.cache
def entries():
    from torch.testing._internal.common_methods_invocations import op_db  # Slow to import.

    found = {}
    for entry in op_db:
        found.setdefault(entry.name.removeprefix("nn.functional."), []).append(entry)
    return found | {"clip": found["clamp"]}


def samples_of(entry, dtype):
    if dtype not in entry.supported_dtypes("cpu"):
        return []
    differentiates = dtype in entry.supported_backward_dtypes("cpu")
    return entry.sample_inputs("cpu", dtype, requires_grad=differentiates)


def evaluate(function, sample):
    """The results with and without autograd, and the gradients."""
    with torch.no_grad():
        inferred = as_tuple(function(sample.input, *sample.args, **sample.kwargs))
    results = as_tuple(function(sample.input, *sample.args, **sample.kwargs))
    outputs = [y for y in results if y.requires_grad]
    if not outputs:
        return (*inferred, *results), ()
    weights = [torch.arange(y.numel()).reshape(y.shape).remainder(5).to(y.dtype) for y in outputs]
    inputs = [x for x in as_tuple(sample.input) if x.requires_grad]
    return (*inferred, *results), torch.autograd.grad(outputs, inputs, weights)


@pytest.mark.parametrize(("name", "dtype"), CASES, ids=lambda value: str(value).split(".")[-1])
def test_every_sample(name, dtype):
    samples = [(e.op, sample) for e in entries()[name] for sample in samples_of(e, dtype)]
    expected = [evaluate(*each) for each in samples]
    with kernels_run() as by_functions:
        called = [evaluate(getattr(lt, name), sample) for _, sample in samples]
    with accelerate_everything(), kernels_run() as by_acceleration:
        accelerated = [evaluate(*each) for each in samples]
    for actual in (called, accelerated):
        for ours, theirs, sample in zip(actual, expected, samples, strict=True):
            try:
                assert_alike(ours[0], theirs[0], strides=name != "split")
                assert_alike(ours[1], theirs[1], strides=False)
            except AssertionError:
                if dtype not in (torch.float32, torch.bfloat16) or "pool" in name:
                    raise
                function = (
                    through_rounded(name, ours[0][0].dtype) if "softmax" in name else sample[0]
                )
                assert_either(ours, theirs, evaluate(function, sample[1].transform(widened)))
    # Some samples of these have tensors for parameters, or decimals, which are PyTorch's.
    if dtype == torch.float32 and name not in ("pow", "clamp", "clip", "round"):
        assert by_functions.total() >= len(samples) > 0
        assert by_acceleration.total() >= len(samples) or name in NOT_OFFERED


def widened(value):
    is_tensor = isinstance(value, torch.Tensor)
    return value.detach().double().requires_grad_() if is_tensor else value


def through_rounded(name, result_dtype):
    """A softmax's gradient is computed from its result, which has been rounded."""

    class Rounded(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, dim):
            ctx.y, ctx.dim = getattr(torch, name)(x, dim).to(result_dtype).double(), dim
            return ctx.y.clone()

        @staticmethod
        def backward(ctx, dy):
            return getattr(torch, f"_{name}_backward_data")(dy, ctx.y, ctx.dim, dy.dtype), None

    return lambda x, dim, dtype=None: Rounded.apply(x, dim)


def assert_either(ours, theirs, exact):
    """PyTorch rounds at each step of a formula, so its float64 result is as good an answer."""
    for actual, *answers in zip(
        *map(itertools.chain.from_iterable, (ours, theirs, exact)), strict=True
    ):
        narrow, wide = (answer.detach().to(actual.dtype) for answer in answers)
        is_nearer = (actual - wide).abs() < (actual - narrow).abs()
        assert_alike(actual, torch.where(is_nearer, wide, narrow))


def test_every_sample_of_the_backward_of_max_pooling():
    (entry,) = entries()["max_pool2d_with_indices_backward"]
    samples = list(entry.sample_inputs("cpu", torch.float32))
    expected = [entry.op(s.input, *s.args, **s.kwargs) for s in samples]
    with accelerate_everything() as acceleration:
        assert_alike([entry.op(s.input, *s.args, **s.kwargs) for s in samples], expected)
    assert acceleration.report()[entry.name] == (len(samples), 0)


def test_every_error_input():
    cases = [
        (name, entry, error)
        for name in FUNCTIONS
        for entry in entries()[name]
        if entry.error_inputs_func
        for error in entry.error_inputs("cpu")
    ]
    assert len(cases) >= (91 if torch.__version__ >= "2.13" else 83)  # In 2.9, our oldest.

    def assert_refused(function, error):
        sample = error.sample_input
        with pytest.raises(error.error_type, match=error.error_regex):
            function(sample.input, *sample.args, **sample.kwargs)

    for name, _, error in cases:
        assert_refused(getattr(lt, name), error)
    with accelerate_everything():
        for _, entry, error in cases:
            assert_refused(entry.op, error)
