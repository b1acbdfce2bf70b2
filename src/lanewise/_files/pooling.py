"""The work of `pool` and `pyramid`. Each returns a notice of what the output could not hold."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise._dispatch.settings import VERSION
from lanewise._files import (
    blocks,
    destination,
    formats,
    levels as pyramids,
    locations,
    meaning,
    passes,
    workers,
)
from lanewise._files.axes import Choice
from lanewise._files.cells import Recoloured
from lanewise._files.errors import FileError, blaming
from lanewise._files.formats import geo
from lanewise._files.image import Description, Fact, Image
from lanewise._files.passes import Level, Names
from lanewise._files.steps import Reducer, Step

if TYPE_CHECKING:
    from lanewise._files.formats.zarr import Storage


class Source(NamedTuple):
    image: Image
    name: str
    path: Path | None = None  # What must not be overwritten, if it is local,
    location: locations.Location | None = None  # or if it is not.

    @staticmethod
    def of(name: str, series: int | None = None) -> Source:
        image = formats.read(name, series)
        if locations.is_url(name):
            return Source(image, name, None, locations.at_url(name, read_only=True))
        path = Path(name)  # It may lead on into a zip file.
        return Source(image, name, next(p for p in (path, *path.parents) if p.exists()))

    @staticmethod
    def at(location: locations.Location, name: str) -> Source:
        from lanewise._files.formats import ome_zarr

        with blaming(name, "read"):
            image = formats.poolable(ome_zarr.read(location))
        return Source(
            image, name, location.path if isinstance(location, locations.Folder) else None, location
        )


class Options(NamedTuple):
    """Those that the two commands share."""

    axes: tuple[int | str, ...] | None
    layout: str | None
    nodata: float | str | None
    nan_policy: str | None
    weight_by_alpha: bool
    chunks: Any
    shards: Any
    codec: str | None
    ome_version: str | None
    overwrite: bool

    def prepared(
        self, image: Image, op: str, written: formats.Format, sizes: Any, most_guessed: int
    ) -> tuple[Image, Reducer]:
        if image.description.is_place_unread and written.holds_place:
            geo.require_library()
        image = meaning.with_nodata(image, self.nodata, op)
        image = meaning.at_full_depth(meaning.for_reducer(image, op), written.scaled_bits)
        image = meaning.upright(image) if written.is_upright else image
        image = meaning.measured(image) if written == formats.OME_ZARR else image
        described = Choice(self.axes, self.layout).applied(image.description, sizes, most_guessed)
        reducer = Reducer(op, self.nan_policy, self.weight_by_alpha)
        return image._replace(description=described), reducer

    def storage(self, written: formats.Format) -> Storage | None:
        if self.ome_version and written != formats.OME_ZARR:
            raise ValueError("--ome-version is for an output that is named .ome.zarr")
        if written.is_folder:
            from lanewise._files.formats.zarr import Storage

            return Storage.of(self.chunks, self.shards, self.codec, self.ome_version)
        if self.chunks or self.shards or self.codec:
            raise ValueError("--chunks, --shards and --codec are for an output that is a Zarr")
        return None


class _Part(NamedTuple):
    """The image, or one of its label images."""

    image: Image
    steps: list[Step]
    name: str
    label: str | None = None

    @property
    def shrinking(self) -> list[int]:
        pooled = self.image.description.pooled
        return [axis for axis in pooled if any(step.strides[axis] > 1 for step in self.steps)]


def pool(
    source: Source, output: str, options: Options, progress: workers.Progress | None,
    op: str | None, size: Any, **geometry: Any,
) -> str | None:  # fmt: skip
    written = formats.for_output(output)
    with blaming(source.name, "pool"):
        op = op or ("max" if source.image.description.labels is None else "mode")
        image, reducer = options.prepared(source.image, op, written, size, most_guessed=2)
        step = _fitted(image.description, reducer, options, size, geometry)
        parts = [_Part(image, [step], source.name)]
    runner = workers.Runner(None, progress)
    if written == formats.OME_ZARR:
        parts += _label_parts(parts[0], {}, is_pyramid=False)
        return _write_image(parts, [source], output, options, runner, None)
    with _draft([source], output, written, options) as draft, blaming(output, "write"):
        create, storage = getattr(written.load(), written.writer), options.storage(written)
        like = _pooled_grain(image, step)
        place = (
            (draft, step.result, storage, like) if storage else (draft.location.path, step.result)
        )
        with create(*place) as (target, holds):
            levels = [Level(None, None), Level(step, target)]
            names = Names(source.name, output)
            passes.make(image.cells, levels, runner, names, draft.scratch, "Pooling")
    lost = _lost(parts[0], holds) + [Fact.LABEL_IMAGES.value] * bool(image.label_images)
    return _notice(output, lost)


def pyramid(
    source: Source, output: str | locations.Prefix, options: Options,
    progress: workers.Progress | None, method: str | None, factor: Any, levels: int | None,
    labels: Mapping[str, Source], scheduler: Any,
) -> str | None:  # fmt: skip
    if isinstance(output, str) and not (formats.named_by(output) or formats.OME_ZARR).is_folder:
        raise FileError(f"cannot write {output}: a pyramid is OME-Zarr; name it .zarr")
    with blaming(source.name, "pool"):
        method = method or ("avg" if source.image.description.labels is None else "mode")
        sizes = factor[0] if pyramids.is_by_level(factor) else factor
        sizes = sizes if isinstance(sizes, list | tuple) else 2
        image, reducer = options.prepared(source.image, method, formats.OME_ZARR, sizes, 3)
        image = meaning.ascending(image).changed(dtype=image.description.dtype.newbyteorder("="))
        if method == "avg" and image.description.dtype.kind == "b":
            raise TypeError("its dtype is bool, which an average does not keep; use mode or max")
        steps = list(pyramids.steps_of(image.description, reducer, factor, levels))
    parts = [_Part(image, steps, source.name)]
    parts += _label_parts(parts[0], labels, is_pyramid=True)
    with workers.connected(scheduler) as client:
        runner = workers.Runner(client, progress)
        return _write_image(parts, [source, *labels.values()], output, options, runner, method)


def _fitted(
    described: Description, reducer: Reducer, options: Options, size: Any, geometry: Any
) -> Step:
    """An axis of one cell that nobody asked to pool, and that no window fits, is kept."""
    longer = tuple(axis for axis in described.pooled if described.shape[axis] > 1)
    try:
        return Step.of(described, reducer, size, **geometry)
    except ValueError:
        is_scalar = not any(isinstance(n, tuple | list) for n in (size, *geometry.values()))
        if options.axes or options.layout or not is_scalar or longer in ((), described.pooled):
            raise
    return Step.of(replace(described, pooled=longer), reducer, size, **geometry)


def _label_parts(main: _Part, given: Mapping[str, Source], is_pyramid: bool) -> Iterator[_Part]:
    own = {name: Source(each, main.name) for name, each in main.image.label_images.items()}
    for label, source in {**own, **given}.items():
        with blaming(f"the labels {label!r} of {source.name}", "pool"):
            if label in given and not re.fullmatch(r"\w[\w .-]*", label):
                raise ValueError("their name must be of letters, digits, spaces, _, . and -")
            image = meaning.upright(meaning.with_nodata(source.image, None, "mode"))
            image = meaning.ascending(image) if is_pyramid and label not in given else image
            if image.description.dtype.kind == "b":
                image = image.changed(Recoloured(image.cells, np.arange(2, dtype=np.uint8)))
            if label in given and image.description.dtype.kind == "f":
                raise TypeError(f"their dtype is {image.description.dtype}, and must be an integer")
            described, origins = pyramids.matched(
                image.description, main.image.description, label in given
            )
            steps = list(pyramids.following(described, origins, main.steps, is_pyramid))
        yield _Part(image._replace(description=described), steps, source.name, label)


def _write_image(
    parts: Sequence[_Part], sources: Sequence[Source], output: str | locations.Prefix,
    options: Options, runner: workers.Runner, method: str | None,
) -> str | None:  # fmt: skip
    """With a `method` it is a pyramid, whose first level is a copy."""
    from lanewise._files.formats import ome_zarr_writer

    name, lost = output if isinstance(output, str) else "store", []
    with _draft(sources, output, formats.OME_ZARR, options) as draft, blaming(name, "write"):
        storage = options.storage(formats.OME_ZARR)
        assert storage
        # Workers share the folder of a local output, but not this machine's temporary one.
        is_shared = runner.client is None or isinstance(draft.location, locations.Folder)
        writers = [
            ome_zarr_writer.Multiscale(draft, p.label, p.image.description, storage, p.shrinking)
            for p in parts
        ]
        for part, writer in zip(parts, writers, strict=True):
            cells, described = part.image.cells, part.image.description
            like = cells.grain if method else _pooled_grain(part.image, part.steps[0])
            levels = [Level(None, writer.add_level(described, like, cells) if method else None)]
            levels += [Level(step, writer.add_level(step.result, like)) for step in part.steps]
            title = f"{part.label or 'Image'}, from level {{}}" if method else "Pooling"
            scratch = draft.scratch if is_shared else None
            passes.make(cells, levels, runner, Names(part.name, name), scratch, title)
            lost += _lost(part, writer.holds)
        for part, writer in reversed(list(zip(parts, writers, strict=True))):
            op = "mode" if part.label else method
            details = {
                "type": op,
                "metadata": {"method": f"lanewise.{op}_pool", "version": VERSION},
            }
            called = (
                part.label
                or (sources[0].path.resolve() if sources[0].path else Path(part.name)).name
            )
            listed = [] if part.label else [each.label for each in parts[1:] if each.label]
            writer.finish(listed, {"name": called, **details} if method else {"name": called})
    return _notice(name, lost)


def _pooled_grain(image: Image, step: Step) -> tuple[int, ...]:
    """What a grain of the source becomes."""
    cells = image.cells
    return blocks.counts(blocks.common(cells.shape, cells.grain, step.strides), step.strides)


def _draft(
    sources: Sequence[Source],
    output: str | locations.Prefix,
    written: formats.Format,
    options: Options,
) -> contextlib.AbstractContextManager[destination.Draft]:
    if isinstance(output, str) and not locations.is_url(output):
        paths = [p for s in sources for p in (s.path, *s.image.description.companions) if p]
        return destination.local_draft(
            Path(output), paths, is_folder=written.is_folder, overwrite=options.overwrite
        )
    name = output if isinstance(output, str) else "store"
    with blaming(name, "write"):
        if not written.is_folder:
            raise ValueError("only a Zarr can be written to an object store")
        prefix = locations.at_url(output, read_only=False) if isinstance(output, str) else output
        if any(
            isinstance(s.location, locations.Prefix) and s.location.overlaps(prefix)
            for s in sources
        ):
            raise ValueError("it is the input, lies inside it or holds it; choose another output")
    is_group = written == formats.OME_ZARR
    return destination.stored_draft(prefix, name, is_group=is_group, overwrite=options.overwrite)


def _lost(part: _Part, holds: set[Fact]) -> list[str]:
    source = part.image.description
    result = part.steps[-1].result if part.steps else source
    # A size of 1 and an origin of 0 say nothing, but may be what a true one has become.
    kept = holds & (result.facts | {Fact.SIZE, Fact.ORIGIN})
    return [fact.value for fact in Fact if fact in source.facts - kept] + list(source.unheld)


def _notice(output: str, lost: Sequence[str]) -> str | None:
    return f"{output} cannot hold the input's {', '.join(dict.fromkeys(lost))}" if lost else None
