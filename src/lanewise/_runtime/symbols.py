"""Lists the symbols that an object file needs from outside."""

from __future__ import annotations

import struct
from collections.abc import Iterator

_ELF_SYMBOL_TABLE = 2
_MACHO_SYMBOL_TABLE = 2
_MACHO_TYPE_BITS = 0x0E
# A marker that code for Windows emits when it uses floats; nothing refers to it.
_MARKERS = frozenset(["_fltused"])


def undefined_symbols(code: bytes) -> list[str]:
    offsets = _elf_names(code) if code.startswith(b"\x7fELF") else _macho_names(code)
    names = {code[offset : code.index(0, offset)].decode() for offset in offsets}
    return sorted(names - _MARKERS)


def _elf_names(code: bytes) -> Iterator[int]:
    table, entry_size, count = struct.unpack_from("<Q10xHH", code, 0x28)
    sections = [
        struct.unpack_from("<4xI16xQQI", code, table + i * entry_size) for i in range(count)
    ]
    for kind, start, size, link in sections:
        if kind == _ELF_SYMBOL_TABLE:
            for name, section in struct.iter_unpack("<I2xH16x", code[start : start + size]):
                if name and not section:
                    yield sections[link][1] + name


def _macho_names(code: bytes) -> Iterator[int]:
    (commands,) = struct.unpack_from("<I", code, 16)
    position = 32
    for _ in range(commands):
        kind, size, start, count, strings = struct.unpack_from("<5I", code, position)
        if kind == _MACHO_SYMBOL_TABLE:
            for name, flags in struct.iter_unpack("<IB11x", code[start : start + 16 * count]):
                if not flags & _MACHO_TYPE_BITS:
                    yield strings + name
        position += size
