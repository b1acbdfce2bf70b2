"""The public description of an array that has no data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise._arrays import host
from lanewise._core import checks
from lanewise._core.layout import Layout, dense
from lanewise._core.lazy import imported


@dataclass(frozen=True, init=False)
class TensorSpec:
    """An array's shape, dtype, strides in bytes (None gives those of C order) and device.

    >>> lw.TensorSpec((2, 3), "float32").strides
    (12, 4)
    """

    __module__ = "lanewise"  # Which is where pickles look for it.

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    device: str

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        strides: Sequence[int] | None = None,
        device: str = "cpu",
    ) -> None:
        lengths, element = checks.shape_of(shape, "shape"), checks.dtype_named(dtype, "dtype")
        if strides is None:
            strides = dense(lengths, element, range(len(lengths))).strides
        elif not checks.is_sequence(strides) or not checks.has_length(strides, len(lengths)):
            raise ValueError(
                f"strides={strides!r} must be None, or one int for each axis of {lengths}"
            )
        if not isinstance(device, str):
            raise TypeError(f'device={device!r} must be a string such as "cpu"')
        is_swapped = not dtype.isnative if isinstance(dtype, np.dtype) else _names_swapped(dtype)
        fields = {
            "shape": lengths,
            "dtype": element.to_numpy().newbyteorder() if is_swapped else element.to_numpy(),
            "strides": tuple(checks.whole_number(step, "strides", strides) for step in strides),
            "device": device,
        }
        self.__dict__.update(fields)

    @classmethod
    def of(cls, array: Any) -> TensorSpec:
        """Describes an array of any kind that the functions take."""
        if isinstance(array, TensorSpec):
            return array
        try:
            return spec_of(host.layout_of(host.view(array, "array")[0], "array"))
        except host.Deferred:
            if not hasattr(array, "dtype"):
                raise TypeError("array is an xarray Dataset; pass one of its variables") from None
            is_lazy = array.chunks is not None
            return cls(array.shape, array.dtype) if is_lazy else cls.of(array.data)
        except host.OnGpu:
            gpu = imported("lanewise._arrays.gpu")
        return spec_of(gpu.layout_of(array, "array"), "cuda")

    def __reduce__(self) -> tuple[Any, ...]:
        dtype = self.dtype.name if self.dtype.isnative else self.dtype.str
        return TensorSpec, (self.shape, dtype, self.strides, self.device)


def shapes_of(like: Any) -> tuple[tuple[int, ...], ...]:
    """Of arrays of any kind, specs, or shapes themselves."""
    if not isinstance(like, tuple | list):
        raise TypeError(f"like must be a list of arrays or specs, not {type(like).__name__}")
    return tuple(map(_shape_of, like))


def _shape_of(piece: Any) -> tuple[int, ...]:
    if type(piece) is tuple:
        return checks.shape_of(piece, "like")
    return tuple(piece.shape) if hasattr(piece, "shape") else host.view(piece, "like")[0].shape


def spec_of(layout: Layout, device: str = "cpu") -> TensorSpec:
    dtype = layout.dtype.to_numpy()
    stored = dtype.newbyteorder() if layout.is_swapped else dtype
    return TensorSpec(layout.shape, stored, layout.strides, device)


def layout_of(spec: object, name: str, device: object) -> Layout:
    """`device` is that of the call's first array."""
    if not isinstance(spec, TensorSpec):
        raise TypeError(
            f"{name} must be a TensorSpec, not {type(spec).__name__}; see TensorSpec.of"
        )
    if spec.device not in ("cpu", "cuda"):
        raise ValueError(f'{name} is on device {spec.device!r}; it must be "cpu" or "cuda"')
    if spec.device != device:
        raise ValueError(
            f"{name} is on device {spec.device!r}, but the first array is on {device!r}; "
            "lanewise moves no data, so put them on one device"
        )
    layout = host.layout_of(spec, name)
    if max(layout.reach - layout.dtype.itemsize, layout.nbytes) >= 1 << 62:
        raise ValueError(
            f"{name} has shape {spec.shape} and strides {spec.strides}, too large for any array"
        )
    return layout


def _names_swapped(dtype: Any) -> bool:
    return isinstance(dtype, str) and dtype.startswith(("<", ">")) and not np.dtype(dtype).isnative
