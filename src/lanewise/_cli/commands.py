"""The commands and their options. Each imports only what it needs."""

from __future__ import annotations

import contextlib
import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from lanewise._cli import options
from lanewise._cli.axes import Choice
from lanewise._cli.errors import CommandError, blaming
from lanewise._ops import settings
from lanewise._runtime import cache as kernel_cache

_INTERRUPTED = 128 + signal.SIGINT


@contextlib.contextmanager
def _plain_speech() -> Iterator[None]:
    """A failure is one line, with none of the libraries' remarks around it."""
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(warnings.catch_warnings(action="ignore"))
        cleanup.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        try:
            yield
        except CommandError as error:
            raise click.ClickException(" ".join(str(error).splitlines())) from error
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            raise click.exceptions.Exit(_INTERRUPTED) from None


@contextlib.contextmanager
def _tidy_termination() -> Iterator[None]:
    """Batch systems end a job with SIGTERM, which would otherwise leave the draft behind."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    with contextlib.ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            cleanup.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, leave))
        yield


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(settings.VERSION)
@click.pass_context
def lanewise(context: click.Context) -> None:
    """Pools images and volumes of any size, and builds multiscale pyramids of them."""
    context.with_resource(_tidy_termination())
    context.with_resource(_plain_speech())


def _with_files_and_axes(command: Callable[..., None]) -> Callable[..., None]:
    path = click.Path(path_type=Path, readable=False)
    shared = [
        click.argument("source", metavar="IN", type=path),
        click.argument("output", metavar="OUT", type=path),
        click.option("--axes", type=options.axes, help="The pooled axes: 1,2 or y,x."),
        click.option(
            "--layout", type=str.upper, metavar="LETTERS",
            help="A letter for each axis, such as CDHW. All but N and C are pooled.",
        ),
        click.option(
            "--series", type=click.IntRange(0), metavar="N",
            help="Which image to read from a TIFF that holds several.",
        ),
        click.option("--overwrite", is_flag=True, help="Replace OUT if it exists."),
    ]  # fmt: skip
    for decorate in reversed(shared):
        command = decorate(command)
    return command


@lanewise.command()
@click.option("--op", type=click.Choice(["max", "min", "avg", "sum", "mode"]), default="max")
@click.option("--size", type=options.sizes, default="2", help="The window: 2, or per axis 1,2,2.")
@click.option("--stride", type=options.sizes, help="The step between windows.  [default: the size]")
@click.option("--padding", type=options.padding, default="0", help="1, 0,1,1, 0:1,0:1 or same.")
@_with_files_and_axes
def pool(
    source: Path, output: Path, series: int | None, overwrite: bool, axes: Any, layout: Any,
    **arguments: Any,
) -> None:  # fmt: skip
    """Pools a .npy, PNG, JPEG, TIFF or Zarr. OUT's name gives its format."""
    from lanewise._cli import pooling

    files = pooling.Files(source, series, output, overwrite)
    pooling.pool(files, Choice(axes, layout), **arguments)


@lanewise.command()
@click.option("--factor", type=options.sizes, default="2", help="2, or per axis 1,2,2.")
@click.option(
    "--levels", type=click.IntRange(1, 64), metavar="N",
    help="How many, counting the source.  [default: down to one cell]",
)  # fmt: skip
@click.option(
    "--method", type=click.Choice(["avg", "max", "mode"]), default="avg", help="mode is for labels."
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster.")
@_with_files_and_axes
def pyramid(
    source: Path, output: Path, series: int | None, overwrite: bool, axes: Any, layout: Any,
    **arguments: Any,
) -> None:  # fmt: skip
    """Writes a multiscale pyramid as OME-Zarr. IN is as for pool."""
    from lanewise._cli import pooling

    files = pooling.Files(source, series, output, overwrite)
    pooling.pyramid(files, Choice(axes, layout), **arguments)


@lanewise.command()
def info() -> None:
    """Shows the CPU, the target, the threads, the cache and the GPU."""
    with blaming("the settings", "use"):
        facts = settings.info()
    for name, value in facts.items():
        shown = ", ".join(value) if isinstance(value, list) else value
        click.echo(f"{name + ':':{max(map(len, facts)) + 2}}{shown or 'none'}")


@lanewise.group()
def cache() -> None:
    """Manages the cache of compiled kernels."""


@cache.command()
def clear() -> None:
    """Removes the compiled kernels, and nothing else that their folder holds."""
    folder = kernel_cache.folder()
    with blaming(folder, "clear"):
        entries = kernel_cache.entries_in(folder) if folder.exists() else []
        for entry in entries:
            Path(entry).unlink(missing_ok=True)
    click.echo(f"Removed {len(entries)} kernel{'s' * (len(entries) != 1)} from {folder}")
