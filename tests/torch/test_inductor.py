"""`accelerate()` under `torch.compile`. Inductor's C++ takes seconds, so the graphs are few."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import lanewise.torch as lt
from tests.helpers.processes import run
from tests.helpers.torch_checks import (
    assert_alike,
    kernels_run,
    one_thread as one_thread,
    randn,
    untraced as untraced,
    value_and_gradient,
)

pytestmark = pytest.mark.usefixtures("one_thread", "untraced")


def compiled(function, **options):
    torch.compiler.reset()
    # Without the option, it compiles a probe of each instruction set.
    return torch.compile(function, fullgraph=True, options={"cpp.vec_isa_ok": True}, **options)


def taken(acceleration):
    return {name: calls.taken for name, calls in acceleration.report().items() if calls.taken}


def pools(x):
    y = functional.max_pool2d(functional.mish(x), 5, 1, 2)
    return functional.avg_pool2d(functional.max_pool2d(y, 7, 1, 3), 3, 1, 1)


def test_a_graph_takes_our_kernels_at_any_size_and_outlives_the_request():
    function, x, other = compiled(pools, dynamic=True), randn(2, 8, 32, 36), randn(3, 5, 9, 11)
    with lt.accelerate() as acceleration:
        y = function(x)
        with torch.compiler.set_stance("fail_on_recompile"):
            z = function(other)
    assert taken(acceleration) == {"mish": 2, "max_pool2d": 4, "avg_pool2d": 2}
    with kernels_run() as runs:
        assert_alike((y, z, function(x)), (pools(x), pools(other), pools(x)))
    assert not runs


def test_training():
    def network(x):
        return functional.avg_pool2d(functional.max_pool2d(x, 3, 2, 1), 2)

    x = randn(2, 3, 8, 12)
    with lt.accelerate(min_work=0) as acceleration:
        actual = value_and_gradient(compiled(network), x)
    assert set(taken(acceleration)) >= {"max_pool2d_with_indices", "avg_pool2d_backward"}
    assert_alike(actual, value_and_gradient(network, x))


def test_small_pools_and_activations_are_inductor_s_and_layouts_are_kept():
    layers = [nn.Conv2d(8, 32, 1), nn.Tanh(), nn.MaxPool2d(5, 1, 2), nn.MaxPool2d(3, 1)]
    model, x = nn.Sequential(*layers, nn.Conv2d(32, 2, 1)), randn(1, 8, 32, 32)
    with torch.inference_mode():
        with lt.accelerate() as acceleration:
            y = compiled(model)(x)
        assert_alike(y, model(x))
    assert acceleration.report() == {"max_pool2d": (1, 0)}


def test_inductor_is_extended_when_it_is_imported_and_for_every_thread():
    code = """
    import sys, threading, lanewise.torch
    lanewise.torch.accelerate()
    print("torch._inductor" in sys.modules)
    from torch._inductor import config
    threading.Thread(target=lambda: print(type(config.joint_custom_pre_pass).__module__)).start()
    """
    assert run(code).split() == ["False", "lanewise.torch._inductor"]
