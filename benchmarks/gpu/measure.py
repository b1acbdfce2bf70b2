"""Checks one case's results, times its calls in turns, and reports them against the targets."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from .cases import Case, Device, Run

_BURST_SECONDS = 0.01
_LARGE_BYTES = 100e6


@dataclass(frozen=True)
class Result:
    group: str
    case: str
    traffic: int  # Bytes that must be read or written.
    is_memory_bound: bool
    seconds: dict[str, float]  # By library, and for a copy with the same traffic.

    def speedup(self, over: str) -> float:
        return self.seconds.get(over, math.nan) / self.seconds["lanewise"]


def time_on_gpu(run: Run, count: int) -> float:
    """Seconds a call, over so many in a row. Both libraries use the default stream."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    for _ in range(count):
        run()
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) / 1000 / count


def _tensors(result: Any) -> list[torch.Tensor]:
    arrays = result if isinstance(result, tuple | list) else [result]
    return [x if isinstance(x, torch.Tensor) else torch.from_dlpack(x) for x in arrays]


def measure(case: Case, device: Device, rounds: int, time: Callable[[Run, int], float]) -> Result:
    """Raises `AssertionError` if a peer's result differs from ours."""
    torch.manual_seed(0)
    calls = case.build(device)
    ours = _tensors(calls.ours())
    tolerance = 2e-3 if ours[0].dtype == torch.float16 else 1e-4
    for run in (*calls.torch, *calls.cupy):
        for mine, theirs in zip(ours, _tensors(run()), strict=True):
            slack = tolerance * mine.is_floating_point()
            torch.testing.assert_close(mine, theirs, rtol=slack, atol=slack)
    traffic = sum(x.nbytes for x in (*calls.inputs, *ours))
    source, target = torch.empty((2, traffic // 512 * 256), dtype=torch.uint8, device=device.name)
    entries = [
        ("lanewise", calls.ours),
        *(("torch", run) for run in calls.torch),
        *(("cupy", run) for run in calls.cupy),
        ("copy", partial(target.copy_, source)),
    ]
    turns = [(name, run, math.ceil(_BURST_SECONDS / time(run, 3))) for name, run in entries]
    seconds: dict[str, float] = {}
    for round_ in range(rounds):
        for name, run, count in turns[:: -1 if round_ % 2 else 1]:
            seconds[name] = min(seconds.get(name, math.inf), time(run, count))
    return Result(case.group, case.name, traffic, case.is_memory_bound, seconds)


HEADING = (
    "| Case | MB | lanewise, µs | Speed over PyTorch | Over CuPy | Share of a copy's speed |\n"
    "|---|--:|--:|--:|--:|--:|"
)


def row(result: Result) -> str:
    cupy = f"{result.speedup('cupy'):.2f}" if "cupy" in result.seconds else ""
    return (
        f"| {result.case} | {result.traffic / 1e6:.0f} | {result.seconds['lanewise'] * 1e6:.1f} "
        f"| {result.speedup('torch'):.2f} | {cupy} | {result.speedup('copy'):.0%} |"
    )


def verdicts(results: Sequence[Result]) -> list[str]:
    """A line for each target that some case bears on."""
    large = [r for r in results if r.is_memory_bound and r.traffic > _LARGE_BYTES]
    lines = []
    for target, judged, peer, least in (
        ("Never slower than PyTorch", results, "torch", 1),
        ("80% of a copy's speed, when memory-bound and over 100 MB", large, "copy", 0.8),
    ):
        missed = [result.case for result in judged if result.speedup(peer) < least]
        if judged:
            lines.append(f"{target}: " + (f"missed by {'; '.join(missed)}" if missed else "met"))
    if pooling := [result.speedup("torch") for result in results if result.group == "pooling"]:
        mean = statistics.geometric_mean(pooling)
        outcome = "met" if mean >= 1.5 else "missed"
        lines.append(f"Pooling 1.5 times as fast, in geometric mean: {outcome}, at {mean:.2f}")
    return lines
