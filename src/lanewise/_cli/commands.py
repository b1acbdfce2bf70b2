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
from lanewise._dispatch import settings
from lanewise._files.errors import FileError, blaming
from lanewise._files.steps import METHODS, OPS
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
        except FileError as error:
            raise click.ClickException(" ".join(str(error).splitlines())) from error
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            raise click.exceptions.Exit(_INTERRUPTED) from None


@contextlib.contextmanager
def _tidy_termination() -> Iterator[None]:
    """A batch system's SIGTERM, or a closed terminal's SIGHUP, would leave the draft behind."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

    def leave(number: int, frame: object) -> None:
        for each in numbers:  # They often come together, and the second would end the cleaning.
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)

    with contextlib.ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                    cleanup.callback(signal.signal, number, signal.signal(number, leave))
        yield


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        # Not `context.with_resource`, whose resources see no exception in click 8.2.
        with _tidy_termination(), _plain_speech():
            return super().invoke(context)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(settings.VERSION)
def lanewise() -> None:
    """Pools images and volumes of any size, and builds multiscale pyramids of them."""


def _with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    path = click.Path(readable=False)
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
        click.option(
            "--nodata", type=options.nodata, metavar="VALUE|none",
            help="Leave out the cells of this value.  [default: the file's own]",
        ),
        click.option(
            "--nan-policy", type=click.Choice(["propagate", "omit"]),
            help="[default: omit if the no-data value is NaN]",
        ),
        click.option("--weight-by-alpha", is_flag=True, help="Average colours by their opacity."),
        click.option("--chunks", type=options.sizes, help="Of a Zarr: 64, or per axis 1,512,512."),
        click.option("--shards", type=options.sizes, help="Store chunks together, in this shape."),
        click.option(
            "--codec", metavar="NAME[:LEVEL]",
            help="zstd, gzip, blosc-lz4, blosc-zstd or none.  [default: zstd:1]",
        ),
        click.option("--ome-version", type=click.Choice(["0.4", "0.5"]), help="[default: 0.5]"),
        click.option("--overwrite", is_flag=True, help="Replace OUT if it exists."),
    ]  # fmt: skip
    for decorate in reversed(shared):
        command = decorate(command)
    return command


def _run(command: str, /, source: str, output: str, series: int | None, **arguments: Any) -> None:
    from lanewise._cli.progress import progress_bar
    from lanewise._files import formats, pooling, workers

    workers.share_heaps()
    shared = pooling.Options(*map(arguments.pop, pooling.Options._fields))
    if command == "pool":
        formats.for_output(output)  # Before a large picture is decoded.
    else:
        given = arguments.pop("labels")
        if len(dict(given)) < len(given):
            raise click.BadParameter("each needs a name of its own", param_hint="--labels")
        arguments["labels"] = {name: pooling.Source.of(path) for name, path in given}
    run = getattr(pooling, command)
    if notice := run(pooling.Source.of(source, series), output, shared, progress_bar, **arguments):
        click.echo(f"Note: {notice}", err=True)


@lanewise.command()
@click.option("--op", type=click.Choice(OPS), help="[default: max, or mode for labels]")
@click.option("--size", type=options.sizes, default="2", help="The window: 2, or per axis 1,2,2.")
@click.option("--stride", type=options.sizes, help="The step between windows.  [default: the size]")
@click.option("--padding", type=options.padding, default="0", help="1, 0,1,1, 0:1,0:1 or same.")
@_with_shared_options
def pool(**arguments: Any) -> None:
    """Pools a .npy, PNG, JPEG, TIFF or Zarr. OUT's name gives its format."""
    _run("pool", **arguments)


@lanewise.command()
@click.option(
    "--factor", type=options.factor, default="2",
    help="2, per axis 1,2,2, or auto, which halves the finest axes until voxels are even.",
)  # fmt: skip
@click.option(
    "--levels", type=click.IntRange(1, 64), metavar="N",
    help="How many, counting the source.  [default: down to one cell]",
)  # fmt: skip
@click.option("--method", type=click.Choice(METHODS), help="[default: avg, or mode for labels]")
@click.option(
    "--labels", type=options.named_file, multiple=True, metavar="NAME=FILE",
    help="A label image, which gets a pyramid of its own. May be repeated.",
)  # fmt: skip
@click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster.")
@_with_shared_options
def pyramid(**arguments: Any) -> None:
    """Writes a multiscale pyramid as OME-Zarr. IN is as for pool."""
    _run("pyramid", **arguments)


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
