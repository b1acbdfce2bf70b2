"""Imports what an extra installs, and says how to install it if it is missing."""

from __future__ import annotations

import importlib
from typing import Any


def require(module: str, extra: str, needed_by: str) -> Any:
    """Returns the module. One that is there but broken keeps its own error."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise ModuleNotFoundError(
            f"{needed_by} needs {module}, which is not installed; "
            f'in the lanewise checkout, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
