"""The `export` function: its checks, and how its files are written."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from lanewise._core import checks
from lanewise._core.lazy import imported
from lanewise._dispatch.plans import Plan
from lanewise._export.systems import SYSTEMS
from lanewise._runtime.host import llvm_binding


def export(
    plans: Mapping[str, Plan],
    folder: str | os.PathLike[str],
    *,
    name: str = "ops",
    system: str | None = None,
) -> None:
    """Writes `plans`, a dict from names to CPU plans, as `name`.h and `name`.o in `folder`.

    A C or C++ program that links them needs no Python. `system` is this machine's by default, or
    "linux-x86_64", "linux-aarch64", "android-aarch64", "macos-arm64" or "windows-x86_64".

    >>> import os, tempfile
    >>> plan = lw.plan("relu", lw.TensorSpec((8,), "float32"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     lw.export({"act": plan}, folder, system="macos-arm64")
    ...     sorted(os.listdir(folder))
    ['ops.h', 'ops.o']
    """
    _check_identifier(name, f"name={name!r}")
    _check_plans(plans)
    system = _own_system() if system is None else checks.one_of(system, "system", list(SYSTEMS))
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"folder={folder!r} must be a path")
    llvm_binding()
    with _drafts(Path(folder), f"{name}.o", f"{name}.h") as (code, header):
        code.write_bytes(imported(f"{__package__}.linking").build(plans, name, SYSTEMS[system]))
        header.write_bytes(imported(f"{__package__}.header").header(plans, name, system).encode())


def _check_identifier(name: object, label: str) -> None:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise (ValueError if isinstance(name, str) else TypeError)(
            f"{label} is no C identifier; use ASCII letters, digits and _, with no digit first"
        )


def _check_plans(plans: object) -> None:
    if not isinstance(plans, Mapping):
        raise TypeError(f"plans must be a dict from names to plans, not {type(plans).__name__}")
    if not plans:
        raise ValueError("plans is empty; pass at least one")
    for key, plan in plans.items():
        _check_identifier(key, f"the name {key!r} in plans")
        if not isinstance(plan, Plan):
            raise TypeError(f"plans[{key!r}] must be made by lw.plan, not a {type(plan).__name__}")
        if plan.inputs[0].device != "cpu":
            raise ValueError(f'plans[{key!r}] is for a GPU; export takes specs on "cpu" only')
        if plan._bound.is_registered:
            raise ValueError(
                f"plans[{key!r}] runs the registered Python kernel {plan.name!r}, which cannot be "
                "exported; remove that kernel, and make the plan again"
            )


def _own_system() -> str:
    kind = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    machine = platform.machine().lower().replace("amd64", "x86_64")
    if (system := f"{kind}-{machine}") not in SYSTEMS:
        raise ValueError(f"export cannot write for {system}; pass system= one of {list(SYSTEMS)}")
    return system


@contextlib.contextmanager
def _drafts(folder: Path, *names: str) -> Iterator[list[Path]]:
    """Files that take these names only once all are complete. A bad folder fails at once."""
    drafts = [folder / f".{os.urandom(8).hex()}.draft" for _ in names]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for draft, name in zip(drafts, names, strict=True):
            with contextlib.suppress(FileNotFoundError):
                os.close(os.open(folder / name, os.O_WRONLY))  # Fails if it cannot be replaced.
            draft.touch()
        yield drafts
        for draft, name in zip(drafts, names, strict=True):
            draft.replace(folder / name)
    except OSError as error:
        message = f"cannot write {' and '.join(names)} in {folder}: {error.strerror}"
        raise OSError(error.errno, f"{message}; pass another folder") from None
    finally:
        for draft in drafts:
            with contextlib.suppress(OSError):
                draft.unlink()
