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
    reader = {b"\x7fE": _elf_names, b"\xcf\xfa": _macho_names}.get(code[:2], _coff_names)
    names = {code[offset : code.index(0, offset)].decode() for offset in reader(code)}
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


def _coff_names(code: bytes) -> Iterator[int]:
    position, count = struct.unpack_from("<II", code, 8)
    strings = position + 18 * count
    while position < strings:
        is_inline, name, section, extras = struct.unpack_from("<II4xh3xB", code, position)
        if not section:  # An inline name is followed by its value, which is then zero.
            yield position if is_inline else strings + name
        position += 18 * (1 + extras)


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
