"""One pooling of an image: what it does to a block of cells, and to their description."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from lanewise._core.geometry import Windows
from lanewise._core.layout import Region, whole
from lanewise._core.windows import sliding_windows
from lanewise._dispatch.plans import Plan, plan
from lanewise._dispatch.specs import TensorSpec
from lanewise._files.cells import Block, Shape
from lanewise._files.image import Description

SELECTING = ("max", "min", "mode")  # These give one of the window's own values.
RESCALING = ("sum", "var", "std")  # These leave the range of the cells.
METHODS = ("avg", "max", "min", "median", "mode")
OPS = ("max", "min", "avg", "sum", "mode", "median", "var", "std")
_RANGE_ATTRIBUTES = {"valid_min", "valid_max", "valid_range"}
_FLAG_ATTRIBUTES = {"flag_values", "flag_masks", "flag_meanings"}


class Reducer(NamedTuple):
    op: str
    nan_policy: str | None = None  # By default, NaN is left out if it is the no-data value.
    weighs_by_alpha: bool = False

    def arguments(self, source: Description) -> dict[str, Any]:
        nodata = source.nodata
        omits_nan = nodata is not None and nodata != nodata
        policy = self.nan_policy or ("omit" if omits_nan else "propagate")
        given = {} if policy == "propagate" else {"nan_policy": policy}
        return given if nodata is None or omits_nan else given | {"nodata": nodata}


@dataclass
class Step:
    plan: Plan
    windows: Sequence[Windows]
    result: Description
    alpha: int | None  # The channel that weights the others.
    _parts: dict[Any, Plan] = field(default_factory=dict)

    @staticmethod
    def of(
        source: Description,
        reducer: Reducer,
        size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
    ) -> Step:
        geometry = {"size": size, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
        op, dtype, alpha = reducer.op, source.dtype.newbyteorder("="), _weight(source, reducer)
        if source.packing and source.packing.scales[0] < 0:
            op = {"max": "min", "min": "max"}.get(op, op)
        spec = TensorSpec(source.shape, dtype if alpha is None else "float64")
        arguments = geometry | reducer.arguments(source)
        planned = plan(f"{op}_pool", spec, axes=source.pooled, **arguments)
        windows = sliding_windows(source.shape, source.pooled, dilation=1, **geometry)
        pairs = zip(source.axes, windows, strict=True)
        result = replace(
            source,
            shape=planned.outputs[0].shape,
            dtype=np.dtype(planned.outputs[0].dtype) if alpha is None else dtype,
            axes=tuple(axis.pooled(w.size, w.step, w.offset) for axis, w in pairs),
            place=source.place and source.place.pooled(*(windows[a] for a in source.plane)),
        )
        kinds = (axis.kind for axis in source.axes)
        if any(
            (kind == "channel" or axis == source.colour_axis) and not windows[axis].is_identity
            for axis, kind in enumerate(kinds)
        ):
            result = _with_channels_mixed(result, alpha)
        return Step(planned, windows, _without_stale_facts(op, result), alpha)

    @property
    def strides(self) -> Shape:
        return tuple(along.step for along in self.windows)

    @property
    def together(self) -> Shape:
        """The least that a block must hold: every channel, if they are not pooled alike."""
        result = self.result
        axis = result.colour_axis if self.alpha is not None or result.colours == "lab" else None
        return tuple(length if a == axis else 1 for a, length in enumerate(result.shape))

    def needs(self, region: Region) -> Region:
        return self.plan.input_regions(region)[0]

    def pool(self, block: Block, needed: Region, region: Region, out: Block) -> None:
        """Fills `out` with that region of the result, from the `block` that it needs."""
        # Regions whose windows lie alike in their blocks share a plan.
        sides = zip(region, needed, self.windows, strict=True)
        key = (block.shape, out.shape, *[r.start * w.step - n.start for r, n, w in sides])
        part = self._parts.get(key) or self._parts.setdefault(key, self.plan.restrict(region))

        def run(x: Block, y: Block) -> Block:
            part.run(x, out=y, region=whole(y.shape))  # A region keeps to this thread.
            return y

        if self.alpha is not None:
            is_alpha = self._along_channels(lambda channel: channel == self.alpha)
            alpha = block.take([self.alpha], self.result.colour_axis).astype(float)
            means = run(block * np.where(is_alpha, 1, alpha), np.empty(out.shape))
            weights = means.take([self.alpha], self.result.colour_axis)
            np.divide(means, weights, out=means, where=~is_alpha & (weights != 0))
            out[...] = means if out.dtype.kind == "f" else np.rint(means)
        elif self.result.colours == "lab":  # With their top bits flipped, a* and b* are in order.
            is_signed = self._along_channels(lambda channel: channel in (1, 2))
            flips = is_signed.astype(out.dtype) << 8 * out.itemsize - 1
            run(block ^ flips, out)
            out ^= flips
        else:
            run(block, out)

    def _along_channels(self, test: Any) -> Block:
        count = max(self.together)
        return np.reshape([test(channel) for channel in range(count)], self.together)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parts": {}}


def _weight(source: Description, reducer: Reducer) -> int | None:
    if not reducer.weighs_by_alpha:
        return None
    if reducer.op != "avg":
        raise ValueError(f"--weight-by-alpha is for averages, not {reducer.op}")
    if source.alpha_channel is None:
        raise ValueError("it has no alpha channel, so leave out --weight-by-alpha")
    if source.nodata is not None or source.colours == "lab":
        raise ValueError("--weight-by-alpha cannot be used with a no-data value, or with CIELAB")
    return None if source.is_premultiplied else source.alpha_channel


def _with_channels_mixed(result: Description, alpha: int | None) -> Description:
    differ = result.packing and len(result.packing.scales) > 1
    if differ or alpha is not None or result.colours == "lab":
        raise ValueError("its channels are on different scales, so they cannot be pooled together")
    return replace(
        result, colours="plain", alpha=None, is_premultiplied=False, has_bands=False,
        profile=None, channels=(), extras={},
    )  # fmt: skip


def _without_stale_facts(op: str, result: Description) -> Description:
    """Drops what the reducer has made untrue."""
    stale = {"actual_range"}
    if op not in SELECTING:
        stale |= _FLAG_ATTRIBUTES
        result = replace(result, labels=None)
    if op in RESCALING:
        if result.colours == "lab":
            raise ValueError(f"CIELAB colours have no {op}; convert it to RGB")
        stale |= _RANGE_ATTRIBUTES | ({"units"} if op == "var" else set())
        channels = tuple(c._replace(range=None, display={}) for c in result.channels)
        result = replace(result, bits=None, lookup=None, channels=channels)
    kept = {key: value for key, value in result.attributes.items() if key not in stale}
    return replace(result, attributes=kept)
