"""Lets a run that has failed or been interrupted end its threads' tasks early."""

from __future__ import annotations

import threading
from concurrent.futures import CancelledError

_thread = threading.local()


def watch(stop: threading.Event) -> None:
    _thread.stop = stop


def check() -> None:
    if hasattr(_thread, "stop") and _thread.stop.is_set():
        raise CancelledError
