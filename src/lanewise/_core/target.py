"""The instruction sets that kernels are compiled for."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Target(NamedTuple):
    name: str
    arch: Literal["x86_64", "aarch64", "nvptx64"]
    cpu: str  # LLVM's name for the feature level.
    required: tuple[str, ...]  # What a CPU must report to run the code.
    vector_bits: int
    has_fma: bool = True
    has_half_conversion: bool = True
    has_int64_conversion: bool = False
    has_masks: bool = False
    prefetches_stores: bool = False  # Whether sequential loops gain from software prefetches.
    polls: bool = False  # Whether every loop of a kernel checks for Ctrl-C.

    @property
    def device(self) -> str:
        return "cuda" if self.arch == "nvptx64" else "cpu"

    @property
    def max_keeps_nan(self) -> bool:
        """Whether the instructions for a float maximum and minimum give NaN if either input is."""
        return self.arch == "aarch64"

    @property
    def has_memory_operands(self) -> bool:
        """Whether arithmetic can read a constant from memory, without a register for it."""
        return self.arch == "x86_64"

    @property
    def has_spare_registers(self) -> bool:
        """Whether there are 32 vector registers, with neither masks nor constants among them."""
        return self.has_masks

    @property
    def has_cheap_spills(self) -> bool:
        """Whether spilled registers cost less than idle units, as with AMD's AVX-512."""
        return self.has_masks and not self.prefetches_stores

    @property
    def has_slow_divider(self) -> bool:
        """Whether a division or a root takes longer than sixteen FMAs, as with Intel's AVX-512."""
        return self.has_masks and self.prefetches_stores

    @property
    def widens_loads(self) -> bool:
        """Whether float32 is widened quicker from memory than from a register: AMD's AVX2."""
        return self.name == "avx2" and not self.prefetches_stores

    @property
    def stores_whole_lines(self) -> bool:
        """Whether one register fills a cache line."""
        return self.has_masks

    @property
    def prefetches_loads(self) -> bool:
        """Whether the hardware's prefetcher falls behind a busy loop: Intel's, or with AVX-512."""
        return self.prefetches_stores or self.has_masks

    @property
    def tunings(self) -> tuple[Target, ...]:
        """As CPUs run it: on x86 for Intel's cores, and then for AMD's."""
        choices = (True, False) if self.arch == "x86_64" else (False,)
        return tuple(self._replace(prefetches_stores=choice) for choice in choices)

    def lanes(self, bits: int) -> int:
        return self.vector_bits // bits

    def shuffle_block(self, bits: int) -> int:
        """How many lanes of this width a shuffle can move among, and still be cheap.

        AVX-512 permutes two whole registers in one instruction, unless their lanes are bytes.
        """
        return self.lanes(bits) if self.has_masks and bits > 8 else 128 // bits


_V2 = ("sse4.2", "ssse3", "popcnt", "cx16")
_V3 = (*_V2, "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

AVX512 = Target(
    "avx512", "x86_64", "x86-64-v4", _V4, 512, has_int64_conversion=True, has_masks=True
)
AVX2 = Target("avx2", "x86_64", "x86-64-v3", _V3, 256)
BASELINE = Target(
    "baseline", "x86_64", "x86-64-v2", _V2, 128, has_fma=False, has_half_conversion=False
)
NEON = Target("neon", "aarch64", "generic", (), 128, has_int64_conversion=True)

# Best first: a CPU gets the first one that it can run.
TARGETS = {target.name: target for target in (AVX512, AVX2, BASELINE, NEON)}

# A driver compiles their PTX for any later GPU too. 128 bits is a thread's widest access.
SM_80, SM_90 = (
    Target(name, "nvptx64", name, (), 128, has_int64_conversion=True) for name in ("sm_80", "sm_90")
)
GPU_TARGETS = {target.name: target for target in (SM_80, SM_90)}
