"""Lets threadpoolctl limit the threads, whichever is imported first, without importing it."""

from __future__ import annotations

from typing import Any

from lanewise._core.import_hook import when_imported
from lanewise._runtime.threads import get_num_threads, set_num_threads


def offer_to_threadpoolctl(version: str) -> None:
    when_imported("threadpoolctl", lambda module: _register(module, version))


def _register(threadpoolctl: Any, version: str) -> None:
    if not hasattr(threadpoolctl, "register"):  # Before 3.2.
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "lanewise"
        # A controller is found through a loaded library. LLVM is not loaded until the first call,
        # which would escape the limit, but NumPy's core always is.
        filename_prefixes = ("_multiarray_umath",)

        def get_num_threads(self) -> int:
            return get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            set_num_threads(max(num_threads, 1))

        def get_version(self) -> str:
            return version

    threadpoolctl.register(Controller)
