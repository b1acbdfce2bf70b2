"""Assembles PTX with NVIDIA's own assembler, and holds it to what the kernels promise."""

import functools
import importlib.metadata
import os
import re
import subprocess
import sys

import pytest

from lanewise._core.target import GPU_TARGETS
from lanewise._runtime.loader import ptx_of

MOST_REGISTERS = 128  # With which two blocks fit on a multiprocessor.
# Each would give other bits than a CPU. The assembler may fuse what has no stated rounding.
_INEXACT = re.compile(r"\.(approx|ftz|full)\b|\b(add|sub|mul|mad)\.f(32|64)\b")
_FLOAT_ATOMIC = re.compile(r"\b(atom|red)\.\S*\.b?f\d\d")
_GENERIC_ACCESS = re.compile(r"\b(ld|st|atom)\.(?!\S*(global|shared|param))\S+")


@functools.cache
def _program():
    if sys.platform == "darwin":
        pytest.skip("NVIDIA has no ptxas for macOS")
    files = importlib.metadata.files("nvidia-cuda-nvcc")
    return next(file.locate() for file in files if file.stem == "ptxas")


def assemble(ptx, arch):
    """Returns the registers that each entry takes. Any use of the stack is an error."""
    command = [_program(), "-v", f"-arch={arch}", "-o", os.devnull, "-"]
    done = subprocess.run(command, input=ptx, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    stack = re.findall(r"(\d+) bytes (?:stack frame|spill)", done.stderr)
    assert set(stack) == {"0"}, done.stderr
    return [int(count) for count in re.findall(r"Used (\d+) registers", done.stderr)]


def faults(ptx):
    """Instructions that round unlike a CPU's, depend on timing, or are slow for nothing."""
    patterns = (_INEXACT, _FLOAT_ATOMIC, _GENERIC_ACCESS, re.compile(r"\bcall\b"))
    return sorted({match[0] for pattern in patterns for match in pattern.finditer(ptx)})


def require_sound(recipe):
    for target in GPU_TARGETS.values():
        _require_sound(recipe._replace(target=target))


@functools.cache
def _require_sound(recipe):
    ptx = ptx_of(recipe).decode()
    assert not faults(ptx), recipe
    assert max(assemble(ptx, recipe.target.name)) <= MOST_REGISTERS, recipe
