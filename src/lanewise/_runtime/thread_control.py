"""Lets threadpoolctl limit the threads, whichever is imported first, without importing it."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from lanewise._runtime.threads import get_num_threads, set_num_threads

_NAME = "threadpoolctl"


def offer_to_threadpoolctl(version: str) -> None:
    if module := sys.modules.get(_NAME):
        _register(module, version)
    else:
        sys.meta_path.insert(0, _ImportWatcher(version))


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


class _ImportWatcher:
    """Finds nothing itself. It stays on `sys.meta_path`, which other threads may be walking."""

    def __init__(self, version: str) -> None:
        self._version = version

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != _NAME:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if not hasattr(finder, "find_spec"):  # Python 3.11 still allows the old protocol.
                continue
            spec: Any = finder.find_spec(name, path, target)
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _RegisteringLoader(spec.loader, self._version)
                return spec
        return None


class _RegisteringLoader:
    def __init__(self, loader: Any, version: str) -> None:
        self._loader, self._version = loader, version

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module, self._version)
