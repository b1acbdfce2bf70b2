"""Failures that the user can act on, each told in one line."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator


class FileError(Exception):
    """Its message is ready to print. Its cause is the error that it tells of."""


@contextlib.contextmanager
def blaming(subject: str | os.PathLike[str], action: str) -> Iterator[None]:
    """Names the file in any failure. Given a damaged one, decoders raise every kind of error."""
    try:
        yield
    except (FileError, ModuleNotFoundError):
        raise
    except Exception as error:
        raise FileError(f"cannot {action} {subject}: {cause(error)}") from error


def cause(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    return " ".join(str(error).split()) or type(error).__name__


def require_length(path: str | os.PathLike[str], needed: int) -> None:
    if (length := os.path.getsize(path)) < needed:
        raise ValueError(f"it is truncated: it has {length:,} bytes, and needs {needed:,}")
