"""The text of `explain`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise._core.layout import Layout
from lanewise._core.target import Target
from lanewise._fuse.schedule import TILE_BYTES, Pass


def text(name: str, passes: Sequence[Pass], target: Target) -> str:
    lines = [f"{name}: {len(passes)} pass{'es' * (len(passes) != 1)} over memory, on {target.name}"]
    for number, each in enumerate(passes, 1):
        lines.append(f"pass {number}: writes {', '.join(map(_array, each.results))}")
        lines += (f"  {line}" for line in _details(each, target))
    return "\n".join(lines)


def _details(each: Pass, target: Target) -> Iterator[str]:
    if not each.is_output:
        size = _bytes(sum(layout.nbytes for layout in each.results))
        yield f"temporary: {size}, since many tiles of a later pass read the same part of it"
    yield f"kernels: {'; '.join(each.kernels)}"
    yield f"tiles: {each.tiles} of {each.tile}"
    reason = ""
    if each.scratch_bytes > TILE_BYTES:
        reason = ", since smaller tiles would repeat work: a step reads too widely"
        if target.device == "cuda":
            reason = ", since on a GPU each kernel stores its whole result"
    yield f"scratch: {_bytes(each.scratch_bytes)}{' for each thread' * (each.tiles > 1)}{reason}"


def _array(layout: Layout) -> str:
    return f"{layout.dtype} {layout.shape}"


def _bytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB" if size >> 20 else f"{-(-size // 1024)} KiB"
