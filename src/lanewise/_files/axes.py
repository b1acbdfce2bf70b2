"""Which axes are pooled, from the options and from what the file calls them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise._core import checks
from lanewise._files.image import Axis, Description


class Choice(NamedTuple):
    """The options `--axes` and `--layout`."""

    axes: tuple[int | str, ...] | None
    layout: str | None

    def applied(
        self, described: Description, sizes: int | Sequence[int], most_guessed: int
    ) -> Description:
        """Sets `pooled`, in the order that `sizes` follows. A layout also names unnamed axes."""
        if self.axes is None and self.layout is None:
            return replace(described, pooled=_by_default(described, sizes, most_guessed))
        numbers = self.axes and tuple(_number(axis, described.axes) for axis in self.axes)
        pooled = checks.pooled_axes(described.shape, numbers, self.layout, owner="the input")
        axes = list(described.axes)
        for index, letter in enumerate(self.layout or ""):
            if axes[index].kind == "unknown":
                axes[index] = Axis.called(letter.lower())
        return replace(described, axes=tuple(axes), pooled=pooled)


def _number(axis: int | str, axes: Sequence[Axis]) -> int:
    if isinstance(axis, int):
        return axis
    names = [known.name.lower() for known in axes]
    for spelling in (axis, Axis.called(axis).name):
        if spelling.lower() in names:
            return names.index(spelling.lower())
    listed = ", ".join(known.name or "unnamed" for known in axes)
    raise ValueError(f"no axis is called {axis!r} (they are: {listed}); give --axes its number")


def _by_default(
    described: Description, sizes: int | Sequence[int], most_guessed: int
) -> tuple[int, ...]:
    kinds = dict(enumerate(axis.kind for axis in described.axes))
    spatial = tuple(axis for axis, kind in kinds.items() if kind == "space")
    possible = tuple(axis for axis, kind in kinds.items() if kind in ("space", "unknown"))
    if spatial:  # Then an axis with some other name, such as "wavelength", is not one of space.
        possible = tuple(a for a in possible if a in spatial or not described.axes[a].name)
    if not isinstance(sizes, int):
        for candidates in (spatial, possible, tuple(kinds)):
            if len(candidates) == len(sizes):
                _require_channels_apart(described, dict(zip(candidates, sizes, strict=True)))
                return candidates
    if possible and (possible == spatial or len(possible) <= most_guessed):
        return possible
    example = ",".join(map(str, spatial or tuple(kinds)[-2:]))
    raise ValueError(
        f"its shape is {described.shape}, and it does not say which of those axes are spatial; "
        f"pass --axes (such as {example}) or --layout (a letter for each axis; N and C are kept)"
    )


def _require_channels_apart(described: Description, sizes: Mapping[int, int]) -> None:
    for axis, size in sizes.items():
        if size > 1 and described.axes[axis].kind == "channel":
            raise ValueError(
                f"axis {axis} of its shape {described.shape} holds channels, which a window of "
                f"{size} would mix; give that axis 1, or list it in --axes if you mean to"
            )
