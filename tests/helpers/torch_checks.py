"""Shared by the tests of `lanewise.torch`."""

import logging
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import lanewise.torch as lt
from lanewise.torch import _policy, _routes, _translations

FUNCTIONS = sorted({*lt.__all__, "abs", "pow", "round"} - {"accelerate"})
STEPS = ("sign", "floor", "ceil", "round")  # Their derivatives are zero.
PARAMETERS = {"threshold": (0.25, 0), "hardtanh": (-0.5, 0.25), "logit": (0.11,)}
PARAMETERS |= {"pow": (1.7,), "clamp": (-0.5, 0.25), "clip": (None, 0.3), "softplus": (3, 2)}
PARAMETERS |= dict.fromkeys(["elu", "celu"], (0.7,))
PARAMETERS |= {"softmax": (1,), "log_softmax": (-1,)}
EVERYTHING = _policy.Row(
    "*", tuple(_translations.OUR_DTYPES), (_policy.FIRST, _policy.LAST, _policy.STRIDED), 0
)


@pytest.fixture
def one_thread():
    """On a busy machine, PyTorch's threads spin for milliseconds in each tiny call."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def untraced():
    """PyTorch formats every graph for its trace log if that has a handler, as under pytest."""
    with mock.patch.object(logging.getLogger("torch.__trace"), "addHandler"):
        logging.getLogger("torch.__trace").handlers.clear()
        yield


@contextmanager
def accelerate_everything():
    """As if our kernels were the faster at every size."""
    with mock.patch.object(_policy, "TABLE", [EVERYTHING]), lt.accelerate() as acceleration:
        yield acceleration


@contextmanager
def kernels_run():
    """Counts the runs of our kernels, by the name of lanewise's function."""
    runs, run = Counter(), _routes.AtenCall.run

    def counting(plan, tensors):
        if (result := run(plan, tensors)) is not None:  # None leaves the call to PyTorch.
            runs[plan.translation.function] += 1
        return result

    with mock.patch.object(_routes.AtenCall, "run", counting):
        yield runs


def pooled_and_unpooled(functions, rank):
    """Unpooling as a function of one tensor."""

    def unpool(x):
        y, indices = stock(f"max_pool{rank}d")(x, 2, return_indices=True)
        return getattr(functions, f"max_unpool{rank}d")(y * y, indices, 2, output_size=x.shape)

    return unpool


def call_of(name, functions):
    """A typical call of the function, as a function of `input_of(name)` alone."""
    if "unpool" in name:
        return pooled_and_unpooled(functions, int(name[-2]))
    function = getattr(functions, name)
    if name == "prelu":  # The weight depends on x, so that its gradient is tested too.
        return lambda x: function(x, x[0, :, 0, 0] * 0.7)
    if name == "cat":
        return lambda x: function([x, x * x], 1)
    if name == "split":
        return lambda x: torch.cat([piece * piece for piece in function(x, 2, 1)[::-1]], 1)
    arguments = (2,) if "adaptive" in name else (3, 2, 1) if "pool" in name else ()
    arguments = PARAMETERS.get(name, arguments)
    return lambda x: function(x, *arguments)


def input_of(name, dtype=torch.float32, channels=3):
    """Inside the function's domain, with no ties."""
    shape = (2, channels, *(4, 3, 5)[-int(name[-2]) :]) if "pool" in name else (2, channels, 2, 2)
    cells = torch.Size(shape).numel()
    ranks = torch.randperm(cells, generator=torch.Generator().manual_seed(0)).reshape(shape)
    domains = dict.fromkeys(["log", "log2", "log10", "sqrt", "rsqrt", "pow", "acosh"], (1.2, 3))
    low, high = (domains | {"logit": (0.05, 0.95)}).get(name, (-0.83, 0.9))
    return (low + (high - low) * ranks.double() / cells).to(dtype)


def stock(name):
    is_layer = (
        "pool" in name or name in ("relu", "threshold", "celu", "selu") or not hasattr(torch, name)
    )
    return getattr(torch.nn.functional if is_layer else torch, name)


def randn(*shape, seed=0, **options):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), **options)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def assert_alike(actual, expected, *, strides=True, **tolerance):
    """In values, dtypes and shapes, and in the strides of the axes longer than 1."""
    for ours, theirs in zip(as_tuple(actual), as_tuple(expected), strict=True):
        if not torch.equal(ours, theirs) or ours.dtype != theirs.dtype:
            torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance)
        if strides and ours.numel():
            axes = zip(ours.shape, ours.stride(), theirs.stride(), strict=True)
            assert all(n == 1 or a == b for n, a, b in axes), (ours.stride(), theirs.stride())


# PyTorch's functions, under the names that `lanewise.torch` has.
STOCK = SimpleNamespace(**{name: stock(name) for name in FUNCTIONS})


def value_and_gradient(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return y, *torch.autograd.grad(y, x, randn(*y.shape).to(y.dtype))
