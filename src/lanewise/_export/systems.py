"""The systems that an object can be written for."""

from __future__ import annotations

from typing import NamedTuple

from lanewise._core.target import AVX2, AVX512, BASELINE, NEON, Target


class System(NamedTuple):
    triple: str
    cpu: str  # For the code that runs before a target is chosen.
    targets: tuple[Target, ...]  # Best first.


_X86 = "x86-64", tuple(each for target in (AVX512, AVX2, BASELINE) for each in target.tunings)
_ARM = NEON.cpu, (NEON,)

SYSTEMS = {
    "linux-x86_64": System("x86_64-unknown-linux-gnu", *_X86),
    "linux-aarch64": System("aarch64-unknown-linux-gnu", *_ARM),
    "android-aarch64": System("aarch64-unknown-linux-android21", *_ARM),
    "macos-arm64": System("arm64-apple-macosx11.0.0", *_ARM),
    # The calling convention is Microsoft's either way, but "msvc" code needs its `_fltused`.
    "windows-x86_64": System("x86_64-w64-windows-gnu", *_X86),
}
