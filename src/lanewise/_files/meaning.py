"""Honours what a file declares, by converting cells that could not be pooled as they are stored."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from lanewise._core.layout import Region, whole
from lanewise._files import blocks
from lanewise._files.cells import (
    Block,
    Cells,
    Converted,
    Flipped,
    Rearranged,
    Recoloured,
    RecolouredWithAlpha,
)
from lanewise._files.image import Axis, Description, Image
from lanewise._files.steps import RESCALING

_SCANNED_CELLS = 1 << 22
_DEFAULT_DENSITIES = (1, 72, 96)
# For each orientation: whether to swap rows with columns, and then whether each runs backwards.
_TURNS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


def storable(value: Any, dtype: np.dtype[Any]) -> float | None:
    """The number as the dtype stores it, or None if no cell can equal it."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            stored = float(dtype.type(value))
        return stored if math.isinf(stored) == math.isinf(value) else None
    is_whole = dtype.kind in "iu" and math.isfinite(value) and value == int(value)
    return int(value) if is_whole and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max else None


def with_nodata(image: Image, given: float | str | None, op: str) -> Image:
    """Every cell that holds no data gets one value: the option's, or else the file's."""
    described, dtype = image.description, image.description.dtype
    if given == "none":
        ignored = ("mask",) * (image.mask is not None)
        unheld = (*described.unheld, *ignored)
        return image.changed(nodata=None, also_missing=(), valid=None, unheld=unheld)
    if described.extras.get("bilevel") and (described.nodata if given is None else given) in (0, 1):
        cells = Recoloured(image.cells, np.arange(2, dtype=np.uint8))  # No bool is no data.
        image = image.changed(cells, bits=1, extras={**described.extras, "bilevel": False})
        dtype = cells.dtype
    values: list[float]
    if given is None:
        values = [v for v in (described.nodata, *described.also_missing) if v is not None]
        values = [v for value in values if (v := storable(value, dtype)) is not None]
    elif (value := storable(given, dtype)) is None:
        raise ValueError(f"--nodata is {given}, which its dtype {dtype} cannot hold")
    else:
        values = [value]
    valid = described.valid
    if not values and dtype.kind == "f" and (valid or image.mask):
        values = [math.nan]
    elif not values and valid and dtype.kind in "iu":
        ends = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [end for end in ends if not valid[0] <= end <= valid[1]]
        del values[1:]
    if not values:
        return _masked(image, image.mask, op) if image.mask else image.changed(nodata=None)
    others = [value for value in values[1:] if value != values[0] and value == value]
    if not (others or valid or image.mask):
        return image.changed(nodata=values[0])
    unify = functools.partial(_unified, values[0], others, valid, image.mask)
    return image.changed(Converted(image.cells, dtype, unify), nodata=values[0])


def _masked(image: Image, mask: Cells, op: str) -> Image:
    """Hidden integers get an end of their range that no other has, or that `op` passes over."""
    cells, described = image.cells, image.description

    def filled(value: int) -> Cells:
        return Converted(cells, cells.dtype, functools.partial(_unified, value, [], None, mask))

    least, most = 0, 1
    if cells.dtype.kind != "b":
        least, most = np.iinfo(cells.dtype).min, np.iinfo(cells.dtype).max
        free = [least] if described.bits else [least, most]
        side = blocks.grown(cells.grain, cells.shape, _SCANNED_CELLS)
        for region in blocks.cut(whole(cells.shape), side):
            block, is_shown = cells.read(region), _shown(mask, region)
            if not (free := [end for end in free if not ((block == end) & is_shown).any()]):
                break
        if free and (op != "sum" or described.packing):  # A sum could reach it, unless unpacked.
            return image.changed(filled(free[0]), nodata=free[0])
    neutral = {"max": least, "min": most, "sum": 0}.get(op)
    is_plain = not described.packing and described.palette is None and described.colours != "lab"
    if neutral is None or not is_plain:
        raise ValueError(
            "it has a mask, but no value is free for the cells that it hides; "
            "give one with --nodata, or ignore the mask with --nodata none"
        )
    return image.changed(filled(neutral), nodata=None, unheld=(*described.unheld, "mask"))


def _shown(mask: Cells, region: Region) -> Block:
    sides = zip(region, mask.shape, strict=True)
    return mask.read(tuple(side if n > 1 else slice(0, 1) for side, n in sides)).astype(bool)


def _unified(
    nodata: float, others: list[float], valid: Any, mask: Cells | None, block: Block, region: Region
) -> Block:
    missing = np.isin(block, np.array(others, block.dtype))
    if valid:
        missing |= (block < valid[0]) | (block > valid[1])
    if mask:
        missing |= ~_shown(mask, region)
    return np.where(missing, block.dtype.type(nodata), block)


def for_reducer(image: Image, op: str) -> Image:
    """Only a mode means anything on palette numbers, and bits have no mean or sum."""
    described = image.description
    if described.palette is not None and op != "mode":
        return _in_colour(image, described.palette)
    if described.extras.get("bilevel") and op in ("avg", *RESCALING):
        return image.changed(Recoloured(image.cells, np.array([0, 255], np.uint8)))
    packing = described.packing
    # A sum has no one offset, and a deviation could equal the no-data value.
    is_unpacked = bool(packing) and op in RESCALING
    is_unpacked |= described.nodata is not None and op in ("var", "std")
    if is_unpacked or (packing and min(packing.scales) < 0 < max(packing.scales)):
        cells = Converted(image.cells, float, functools.partial(_unpacked, described))
        nodata = None if described.nodata is None else math.nan
        return image.changed(cells, packing=None, nodata=nodata, fill=nodata)
    return image


def _unpacked(described: Description, block: Block, region: Region) -> Block:
    values = block.astype(float)
    if described.packing:
        scales, offsets = map(np.array, described.packing)
        if len(scales) > 1 and (axis := described.colour_axis) is not None:
            along = (region[axis], *[np.newaxis] * (block.ndim - 1 - axis))
            scales, offsets = scales[along], offsets[along]
        values *= scales
        values += offsets
    if described.nodata is not None:
        values[block == described.nodata] = np.nan
    return values


def _in_colour(image: Image, palette: Block) -> Image:
    described, nodata = image.description, None
    if described.nodata is not None and 0 <= described.nodata < len(palette):
        used = np.delete(palette, int(described.nodata), 0)
        nodata = next((value for value in (0, *range(255, 0, -1)) if value not in used), None)
        if nodata is None:
            raise ValueError("its palette leaves no value free for no data; pool it by mode")
        palette = palette.copy()
        palette[int(described.nodata)] = nodata
    details = {"colours": "rgb", "palette": None, "nodata": nodata, "channels": (), "bits": None}
    if described.alpha is None:
        axes, alpha = (*described.axes, Axis.called("c")), 3 if palette.shape[1] == 4 else None
        return image.changed(Recoloured(image.cells, palette), axes=axes, alpha=alpha, **details)
    axis = described.colour_axis
    assert axis is not None
    return image.changed(RecolouredWithAlpha(image.cells, palette, axis), alpha=3, **details)


def upright(image: Image) -> Image:
    """As a viewer shows it. GDAL ignores the orientation of a map, so that is left."""
    described = image.description
    if described.orientation not in _TURNS or described.place:
        return image
    swaps, *backwards = _TURNS[described.orientation]
    origins, axes = list(range(len(described.shape))), list(described.axes)
    rows, columns = described.plane
    if swaps:
        origins[rows], origins[columns] = columns, rows
        for axis in (rows, columns):
            axes[axis] = described.axes[origins[axis]]._replace(name=described.axes[axis].name)
    flipped = tuple(axis for axis, flips in zip((rows, columns), backwards, strict=True) if flips)
    cells = Flipped(Rearranged(image.cells, origins), flipped)
    return image.changed(cells, axes=tuple(axes), orientation=1)


def measured(image: Image) -> Image:
    """A resolution becomes a voxel size, unless it is only a program's default."""
    axes = [
        axis._replace(unit="micrometer", scale=25400 / axis.density, density=None)
        if axis.density and not axis.unit and round(axis.density) not in _DEFAULT_DENSITIES
        else axis
        for axis in image.description.axes
    ]
    return image.changed(axes=tuple(axes))


def ascending(image: Image) -> Image:
    """The scales of a pyramid must grow, so coordinates that fall, as latitudes do, are negated."""
    axes, unheld = list(image.description.axes), list(image.description.unheld)
    for index, axis in enumerate(axes):
        if axis.scale < 0:
            axes[index] = axis._replace(scale=-axis.scale, translation=-axis.translation)
            unheld.append(f"sign of {axis.name} coordinates")
    return image.changed(axes=tuple(axes), unheld=tuple(unheld))


def at_full_depth(image: Image, most_bits: int) -> Image:
    """Scales cells of up to so many bits to their dtype's range, where a viewer expects white."""
    described, bits = image.description, image.description.bits
    is_shade = described.palette is None and not described.place and described.dtype.kind == "u"
    if not (is_shade and bits and bits <= most_bits):
        return image
    top = np.iinfo(described.dtype).max
    table = np.rint(np.arange(top + 1) * (top / (2**bits - 1))).clip(0, top)
    table = table.astype(described.dtype.newbyteorder("="))
    nodata = None if described.nodata is None else int(table[int(described.nodata)])
    return image.changed(Recoloured(image.cells, table), bits=None, nodata=nodata)
