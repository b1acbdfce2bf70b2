"""Whole models and single layers, under `accelerate()` as it is shipped."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import nn

from examples import keypoints, resnet, segnet
from lanewise.torch import accelerate
from lanewise.torch._translations import ATEN

from . import architectures
from .timing import is_chosen, paired, print_heading, print_row

Call = Callable[[], object]


def inference(model: nn.Module, x: torch.Tensor) -> Call:
    return torch.no_grad()(partial(model.eval(), x))


def recorded(model: nn.Module, x: torch.Tensor) -> Call:
    return partial(model, x.requires_grad_())


def training(model: nn.Module, x: torch.Tensor) -> Call:
    leaves = list(model.parameters()) or [x.requires_grad_()]
    dy = torch.randn_like(model(x))
    return lambda: torch.autograd.grad(model(x), leaves, dy)


def mish_network() -> nn.Module:
    """Convolutions, Mish and pooling, then a pyramid's largest window, as in small detectors."""
    layers: list[nn.Module] = []
    for before, after in [(3, 16), (16, 32), (32, 64)]:
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.Mish(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.MaxPool2d(13, 1, 6))


def perceptron() -> nn.Module:
    """The worst case: every activation visits Python, and is too small to be taken."""
    return nn.Sequential(*[layer for _ in range(4) for layer in (nn.Linear(64, 64), nn.Tanh())])


def prepare(
    use: Callable[..., Call], build: Callable[[], nn.Module], *shape: int, last: bool = False
) -> Call:
    torch.manual_seed(0)
    model, x = build(), torch.randn(shape)
    if last:
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    return use(model, x)


def cases() -> Iterator[tuple[str, Callable[[], Call]]]:
    for label, build, shapes in [
        ("Detector", architectures.Detector, [(1, 3, 416, 416), (1, 3, 640, 640)]),
        ("MobileNetV3", architectures.mobilenet_v3, [(1, 3, 224, 224), (4, 3, 224, 224)]),
        ("Transformer", architectures.transformer, [(1, 32, 256), (4, 128, 256)]),
    ]:
        for use, shape in [(inference, shapes[0]), (inference, shapes[1]), (training, shapes[0])]:
            name = f"{label}, {'x'.join(map(str, shape))}, {use.__name__}"
            yield name, partial(prepare, use, build, *shape)
    uses = {
        "no_grad": inference,
        "grad enabled": partial,
        "input requires grad": recorded,
        "forward and backward": training,
    }
    for batch in (1, 8):
        for label, use in uses.items():
            name = f"MaxPool2d(3, 2, 1), {batch}x64x112x112, {label}"
            yield name, partial(prepare, use, partial(nn.MaxPool2d, 3, 2, 1), batch, 64, 112, 112)
    yield "examples/segnet.py, a training step", segnet.workload
    yield "examples/resnet.py, one photograph", resnet.workload
    yield "examples/keypoints.py, one photograph", keypoints.workload
    for label, build in [("ResNet-18", resnet.ResNet18), ("Mish network", mish_network)]:
        for use in (inference, training):
            for last in (False, True):
                name = f"{label}, 4x3x224x224, {use.__name__}{', channels last' * last}"
                yield name, partial(prepare, use, build, 4, 3, 224, 224, last=last)
    yield "Tanh perceptron, 1x64, inference", partial(prepare, inference, perceptron, 1, 64)


def shares(call: Call, repeats: int = 3) -> Counter[str]:
    """The part of stock PyTorch's time that goes to each operator that we have a kernel for."""
    with torch.autograd.profiler.profile() as profile, torch.profiler.record_function("whole"):
        for _ in range(repeats):
            call()
    (whole,) = [event for event in profile.function_events if event.name == "whole"]
    parts, events = Counter(), [whole]
    for event in events:
        if (name := event.name.removeprefix("aten::")) in ATEN:
            parts[name] += event.cpu_time_total / whole.cpu_time_total
        else:
            events += event.cpu_children
    return parts


def report(patterns: Sequence[str], rounds: int) -> None:
    print("The ceiling is the speed-up if the operators that we have kernels for took no time.\n")
    print_heading("Case", "Stock, ms", "Speed-up", "Ceiling", "Their shares")
    for name, make in cases():
        if is_chosen(name, patterns):
            stock, gain = paired(call := make(), accelerate, 4 * rounds)
            parts = shares(call)
            is_layer = name.startswith("MaxPool")  # Nothing else takes time.
            print_row(
                name,
                *(f"{stock * 1e3:.3f}", f"{gain:.2f}x"),
                "-" if is_layer else f"{1 / (1 - parts.total()):.2f}x",
                ", ".join(f"{op} {part:.1%}" for op, part in parts.most_common() if part >= 0.005),
            )
