"""Inductor's own code against its code under `accelerate()`: the evidence for `COMPILED`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch import nn

from lanewise.torch import accelerate
from lanewise.torch._accelerate import in_force

from .networks import Call, inference, mish_network, prepare, training
from .timing import compare, is_chosen, print_heading, print_row

LAYERS = [
    nn.MaxPool2d(2),
    nn.MaxPool2d(3, 2, 1),
    nn.MaxPool2d(5, 1, 2),
    nn.AvgPool2d(2),
    nn.AvgPool2d(3, 1, 1),
    nn.AvgPool2d(5, 1, 2),
    nn.AdaptiveAvgPool2d(12),
    nn.Mish(),
]


def twice(use: Callable[..., Call], model: nn.Module, x: torch.Tensor) -> Call:
    """Compiles it for each setting. An idle option keeps Dynamo from sharing one graph."""
    torch.compiler.reset()
    stock = use(torch.compile(model, options={"comment_origin": False}), x)
    with accelerate():
        ours = use(torch.compile(model, options={"comment_origin": True}), x)
    return lambda: (ours if in_force() else stock)()


def cases() -> Iterator[tuple[str, Callable[[], Call]]]:
    for use in (inference, training):
        for layer in LAYERS:
            # Between two activations, which Inductor can fuse with its own code and not with ours.
            build = partial(nn.Sequential, nn.ReLU(), layer, nn.ReLU())
            label = f"{type(layer).__name__} {getattr(layer, 'kernel_size', '')}".strip()
            for last in (False, True):
                name = f"{label}, 1x64x56x56, {use.__name__}{', channels last' * last}"
                yield name, partial(prepare, partial(twice, use), build, 1, 64, 56, 56, last=last)
        name = f"Mish network, 4x3x224x224, {use.__name__}"
        yield name, partial(prepare, partial(twice, use), mish_network, 4, 3, 224, 224)


def report(patterns: Sequence[str], rounds: int) -> None:
    print_heading("Case", "Inductor, ms", "Accelerated, ms", "Speed-up", "Taken")
    for name, make in cases():
        if is_chosen(name, patterns):
            stock, ours = compare(call := make(), [nullcontext, accelerate], rounds, 0.02)
            with accelerate() as acceleration:
                call()
            taken = ", ".join(op for op, calls in acceleration.report().items() if calls.taken)
            print_row(
                name, f"{stock * 1e3:.3f}", f"{ours * 1e3:.3f}", f"{stock / ours:.2f}x", taken
            )
