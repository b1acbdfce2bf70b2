"""Units, by their names in OME-Zarr and their symbols in OME-TIFF and ImageJ."""

from __future__ import annotations

_SPELLINGS = {
    "angstrom": ("Å", "\\u00C5", "\N{ANGSTROM SIGN}"),
    "picometer": ("pm",),
    "nanometer": ("nm",),
    "micrometer": ("µm", "\N{GREEK SMALL LETTER MU}m", "\\u00B5m", "um", "micron", "microns"),
    "millimeter": ("mm",),
    "centimeter": ("cm",),
    "meter": ("m", "metre", "metres", "meters"),
    "kilometer": ("km",),
    "inch": ("in", "inches"),
    "foot": ("ft",),
    "nanosecond": ("ns",),
    "microsecond": ("µs", "\\u00B5s", "us"),
    "millisecond": ("ms", "msec"),
    "second": ("s", "sec"),
    "minute": ("min",),
    "hour": ("h", "hr"),
    "day": ("d",),
}


_METRES = {
    "angstrom": 1e-10, "picometer": 1e-12, "nanometer": 1e-9, "micrometer": 1e-6,
    "millimeter": 1e-3, "centimeter": 1e-2, "meter": 1.0, "kilometer": 1e3, "inch": 0.0254,
    "foot": 0.3048,
}  # fmt: skip


def metres_in(unit: str | None) -> float | None:
    return _METRES.get(name_of(unit) or "")


def name_of(spelling: str | None) -> str | None:
    return next((name for name, known in _SPELLINGS.items() if spelling in (name, *known)), None)


def symbol_of(name: str | None) -> str | None:
    return _SPELLINGS[known][0] if (known := name_of(name)) else None
