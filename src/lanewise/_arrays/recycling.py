"""Reuses the memory of large arrays that have died, since fresh pages cost more than most kernels.

The latest blocks are remembered. Every view and export of an array keeps a reference to its block,
so one that nothing else refers to is free. There is no lock and no finalizer, so a signal's
handler or a fork may come at any moment.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import sys
import time
from typing import Any

import numpy as np

LEAST_BYTES = 1 << 20  # The C library reuses smaller blocks itself.
MOST_BYTES, MOST_BLOCKS = 512 << 20, 32
IDLE_SECONDS = 1.0


class _Block:
    def __init__(self, size: int) -> None:
        self.memory = np.empty(size, np.uint8)
        self.size = size

    def references(self) -> int:
        return sys.getrefcount(self.memory)


_UNUSED = _Block(0).references()
_blocks: dict[_Block, float] = {}  # When each was last handed out, oldest first.
_swept_until = 0.0  # A thread is waiting to forget the blocks that are idle since then.


def memory(size: int) -> np.ndarray[Any, Any]:
    """At least so many bytes, which no live array uses."""
    if size > MOST_BYTES:
        return _new(size).memory
    block = _free(size) or _new(size)
    taken, now = block.memory, time.monotonic()
    if now < _swept_until or _start_sweep(now):
        _blocks[block] = now
        held = 0
        for count, each in enumerate(reversed(_blocks.copy())):
            held += each.size
            if held > MOST_BYTES or count >= MOST_BLOCKS:
                _blocks.pop(each, None)
    return taken


def clear() -> None:
    global _swept_until
    _swept_until = 0.0
    _blocks.clear()


def _free(size: int) -> _Block | None:
    for block in reversed(_blocks.copy()):
        # Removing the block claims it, but another thread may have used it just before that.
        if size <= block.size <= size + size // 8 and block.references() == _UNUSED:
            is_ours = _blocks.pop(block, None) is not None and block.references() == _UNUSED
            if is_ours and block.memory.flags.writeable:
                return block
    return None


def _new(size: int) -> _Block:
    with contextlib.suppress(MemoryError):
        return _Block(size)
    clear()
    return _Block(size)


def _start_sweep(now: float) -> bool:
    """Whether a thread could be started. Without one, nothing is held."""
    global _swept_until
    try:
        _thread.start_new_thread(_sweep, (now + IDLE_SECONDS,))
    except RuntimeError:
        return False
    _swept_until = now + IDLE_SECONDS
    return True


def _sweep(until: float) -> None:
    time.sleep(2 * IDLE_SECONDS)
    for block, last_used in _blocks.copy().items():
        if last_used <= until:
            _blocks.pop(block, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=clear)  # The child has no sweeping thread.
