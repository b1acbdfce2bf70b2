"""Each operator that `accelerate()` could take, at several sizes: the evidence for its policy."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import torch

from lanewise.torch import _dispatcher, _policy, accelerate
from lanewise.torch._translations import ATEN

from .timing import Setting, compare, is_chosen, print_heading, print_row

LEGEND = """\
A cell is stock's time over ours, with every call taken whatever the policy says.
`*`: the policy takes it. `!`: it does, though stock is faster. `-`: it cannot be taken.
A policy counts work, which for windows is the size times their overlap.
The last column is what a row in the policy adds to a small call that is handed back.
"""
CHANNELS = 32
aten = torch.ops.aten
PARAMETERS = {"pow.Tensor_Scalar": (1.7,), "softplus_backward": (1, 20), "clamp": (0, 1)}


def variants(name: str) -> list[tuple[int, ...]]:
    """A window's size, stride and padding, or an adaptive output's length."""
    if "adaptive" in name:
        return [(1,), (3,)]
    if "unpool" in name:
        return [(2, 2, 0)]
    return [(2, 2, 0), (3, 2, 1), (3, 1, 1)] if "pool" in name else [()]


def rank_of(name: str) -> int:
    return int(name.partition("pool")[2][0]) if "pool" in name else 2


def make_input(name: str, dtype: torch.dtype, memory_format: str, power: int) -> torch.Tensor:
    """Inside the operator's domain, with 2**power elements."""
    rank = rank_of(name)
    channels = min(CHANNELS, 2 ** (power - 2 * rank))  # Every axis has at least 4 cells.
    spare = power - channels.bit_length() + 1
    lengths = [2 ** ((spare + axis) // rank) for axis in range(rank)]
    x = torch.rand(1, channels, *lengths) * 0.9 + 0.05 + name.startswith("acosh")
    x = (x if dtype.is_floating_point else x * 100).to(dtype)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if memory_format == _policy.LAST else x


def make_arguments(name: str, x: torch.Tensor, variant: tuple[int, ...]) -> tuple:
    rank = rank_of(name)
    window = [[number] * rank for number in variant]
    if name == "cat":
        return [half.clone() for half in x.chunk(2, 1)], 1
    if name == "split_with_sizes_copy":
        return x, [x.shape[1] // 2] * 2, 1
    if "softmax" in name:
        return (x, x, -1, x.dtype) if name.endswith("_data") else (x, -1, False)
    if "prelu" in name:
        return x, x[:, :, :1, :1].clone()
    if name.startswith("upsample"):
        return x, [2 * length for length in x.shape[2:]]
    if name.startswith("threshold"):
        return x, 0.5, 0
    if "unpool" in name:
        whole = x.repeat(1, 1, *[2] * rank)
        _, indices = getattr(aten, f"max_pool{rank}d_with_indices")(whole, *window)
        indices = torch.empty_like(x, dtype=torch.int64).copy_(indices)
        return x, indices, whole.shape[2:], *(window[1:] if rank == 3 else [])
    if parameters := PARAMETERS.get(name.removesuffix("_")):
        return *[x] * (1 + name.endswith("_backward")), *parameters
    if not name.endswith("_backward"):
        return x, *window
    y = getattr(aten, name.removesuffix("_backward"))(x, *window)
    y, *indices = y if isinstance(y, tuple) else (y,)
    if "adaptive" in name or "pool" not in name:
        return y, x, *indices
    return y, x, *window, *([[1] * rank, False, *indices] if indices else [False, True, None])


def make_call(name: str, x: torch.Tensor, variant: tuple[int, ...]) -> Callable[[], object]:
    operator, arguments = _dispatcher.overload(name), make_arguments(name, x, variant)
    if not name.endswith("_"):
        return partial(operator, *arguments)
    scratch = x.clone()  # Both sides pay for the copy, which keeps the values in the domain.
    return lambda: operator(scratch.copy_(x), *arguments[1:])


@contextmanager
def taking(name: str, dtype: torch.dtype, least: int) -> Iterator:
    row = _policy.Row(name, (dtype,), _policy.DENSE, least)
    with mock.patch.object(_policy, "TABLE", [row]), accelerate() as acceleration:
        yield acceleration


def takes(setting: Setting, name: str, call: Callable) -> bool:
    with setting() as acceleration:
        call()
    return acceleration.report().get(name, (0, 0))[0] > 0


def cell(name: str, dtype: torch.dtype, call: Callable, rounds: int) -> str:
    if not takes(partial(taking, name, dtype, 0), name, call):
        return "-"
    is_taken = takes(accelerate, name, call)
    stock, ours = compare(call, [nullcontext, partial(taking, name, dtype, 0)], rounds, 0.002)
    return f"{stock / ours:.2f}{('*' if ours < stock else '!') * is_taken}"


def report(
    patterns: Sequence[str], dtypes: Sequence[torch.dtype], powers: Sequence[int], rounds: int
) -> None:
    print(LEGEND)
    print_heading("Operator", "Dtype", "Format", *(f"2^{p}" for p in powers), "Left, us")
    names = [name for name in ATEN if is_chosen(name, patterns)]
    for name, dtype, memory_format in itertools.product(names, dtypes, _policy.DENSE):
        if memory_format == _policy.LAST and name != "cat" and ("1d" in name or "pool" not in name):
            continue  # To these, the format is the same or does not exist.
        for variant in variants(name):
            try:
                small = make_call(name, make_input(name, dtype, memory_format, 10), variant)
                small()
            except RuntimeError:  # PyTorch has no kernel for the dtype.
                continue
            cells = []
            for power in powers:
                call = make_call(name, make_input(name, dtype, memory_format, power), variant)
                cells.append(cell(name, dtype, call, rounds))
            settings = [nullcontext, partial(taking, name, dtype, 1 << 62)]
            stock, left = compare(small, settings, rounds, 0.002)
            label = f"{name} {'/'.join(map(str, variant))}".strip()
            kind = str(dtype).removeprefix("torch.")
            print_row(label, kind, memory_format, *cells, f"{(left - stock) * 1e6:.1f}")
