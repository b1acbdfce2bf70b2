"""Units, by their names in OME-Zarr and their symbols in OME-TIFF and ImageJ."""

from __future__ import annotations

_SPELLINGS = {
    "angstrom": ("Å", "\\u00C5", "\N{ANGSTROM SIGN}"),
    "picometer": ("pm",),
    "nanometer": ("nm",),
    "micrometer": ("µm", "\N{GREEK SMALL LETTER MU}m", "\\u00B5m", "um", "micron", "microns"),
    "millimeter": ("mm",),
    "centimeter": ("cm",),
    "meter": ("m",),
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


def name_of(spelling: str | None) -> str | None:
    return next((name for name, known in _SPELLINGS.items() if spelling in (name, *known)), None)


def symbol_of(name: str | None) -> str | None:
    return _SPELLINGS[known][0] if (known := name_of(name)) else None
