"""The work of `lanewise pool` and `lanewise pyramid`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lanewise._cli import blocks, destination, formats, workers
from lanewise._cli.axes import Choice
from lanewise._cli.cells import Cells, Named
from lanewise._cli.errors import CommandError, blaming
from lanewise._cli.image import Description, Image
from lanewise._cli.steps import Step, copying
from lanewise._ops.settings import VERSION
from lanewise._ops.windows import positive_per_axis


class Files(NamedTuple):
    source: Path
    series: int | None
    output: Path
    overwrite: bool

    def read(self, op: str) -> Image:
        workers.share_heaps()
        return formats.read(self.source, self.series).prepared_for(op)

    def draft(self, written: formats.Format, read: Description) -> AbstractContextManager[Path]:
        sources = [self.source, *read.companions]
        return destination.draft_of(
            self.output, sources, is_folder=written.is_folder, overwrite=self.overwrite
        )


def pool(files: Files, choice: Choice, op: str, size: Any, **geometry: Any) -> None:
    written = formats.for_output(files.output)
    source, described = files.read(op)
    with blaming(files.source, "pool"):
        step = Step.of(choice.applied(described, size, most_guessed=2), op, size, **geometry)
    with (
        files.draft(written, described) as draft,
        blaming(files.output, "write"),
        written.load().create(draft, step.result, step.block_for(source)) as target,
        workers.started(None) as run,
    ):
        run(step.job("Pooling", source, Named.of(target, files.output)))


def pyramid(
    files: Files,
    choice: Choice,
    method: str,
    factor: int | Sequence[int],
    levels: int | None,
    scheduler: str | None,
) -> None:
    """Level 1 is made as the source is copied, and each later one from the one just written.

    So no task waits for another or holds more than its own block, whatever the volume's size.
    """
    from lanewise._cli.formats.ome_zarr import Multiscale

    written = formats.named_by(files.output) or formats.OME_ZARR
    if not written.is_folder:
        raise CommandError(f"cannot write {files.output}: a pyramid is OME-Zarr; name it .zarr")
    source, described = files.read(method)
    with blaming(files.source, "pool"):
        described = choice.applied(described, factor, most_guessed=3)
        described = replace(described, dtype=described.dtype.newbyteorder("="))
        factors = positive_per_axis(factor, "factor", len(described.pooled))
        steps = list(_steps(described, method, factors, levels))
    with (
        files.draft(written, described) as draft,
        blaming(files.output, "write"),
        workers.started(scheduler) as run,
    ):
        image = Multiscale(draft, described)
        block = blocks.aligned_block(source, steps[0].strides) if steps else None
        copy: Cells | None = None
        if block is not None:
            copy = Named.of(image.add_level(described, block), files.output)
        else:
            block = blocks.block(source, [1] * len(source.shape))
            first = Named.of(image.add_level(described, block), files.output)
            run(copying("Level 0", source, first, block))
            source = first
        for number, step in enumerate(steps, start=1):
            level = Named.of(image.add_level(step.result, step.block_for(source)), files.output)
            run(step.job(f"Level {number}", source, level, copy))
            source, copy = level, None
        details = {"method": f"lanewise.{method}_pool", "version": VERSION}
        image.finish(name=files.source.resolve().name, type=method, metadata=details)


def _steps(
    level: Description, method: str, factors: Sequence[int], levels: int | None
) -> Iterator[Step]:
    count = 1
    while count != levels:
        # An axis that is down to one cell keeps its scale and its place.
        pairs = zip(level.pooled, factors, strict=True)
        sizes = [1 if level.shape[axis] == 1 else factor for axis, factor in pairs]
        if levels is None and max(sizes) == 1:
            return
        step = Step.of(level, method, sizes, ceil_mode=True)
        yield step
        level, count = step.result, count + 1
