"""The compressors of Zarr chunks, called directly: they release the GIL, and need no event loop."""

from __future__ import annotations

import contextlib
import functools
import gzip
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numcodecs

# Each name's default level, and the range of them.
_LEVELS = {
    "zstd": (1, 22),
    "gzip": (5, 9),
    "blosc-zstd": (3, 9),
    "blosc-lz4": (5, 9),
    "none": (0, 0),
}
_SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")
_BLOSC_LENGTH = slice(12, 16)  # Where its header states the length of the whole chunk.


class Codec(NamedTuple):
    """The option `--codec`."""

    name: str = "zstd"
    level: int | None = None

    @staticmethod
    def parsed(text: str) -> Codec:
        name, colon, level = str(text).lower().partition(":")
        name = "blosc-lz4" if name == "blosc" else name
        if name not in _LEVELS:
            raise ValueError(f"the codec {text!r} must be one of {', '.join(_LEVELS)}")
        if colon and not (level.isdecimal() and int(level) <= _LEVELS[name][1]):
            raise ValueError(f"the level in {text!r} must be from 0 to {_LEVELS[name][1]}")
        return Codec(name, int(level) if colon else None)

    def chain(self, itemsize: int) -> list[Any]:
        level = _LEVELS[self.name][0] if self.level is None else self.level
        if self.name.startswith("blosc"):
            return [numcodecs.Blosc(self.name.removeprefix("blosc-"), level, typesize=itemsize)]
        if self.name == "zstd":
            return [numcodecs.Zstd(level, checksum=True)]
        return [numcodecs.GZip(level)] if self.name == "gzip" else []

    def accepts(self, chain: Sequence[Any]) -> bool:
        """Whether chunks that were encoded so are what it asks for."""
        if len(chain) != 1:
            return not chain and self.name == "none"
        config = chain[0].get_config()
        name = "-".join(filter(None, (config["id"], config.get("cname"))))
        return name == self.name and self.level in (None, config.get("level", config.get("clevel")))


def chain_of(array: Any) -> list[Any] | None:
    """What turns a chunk's cells, in C order, into its bytes. None if only zarr can do that."""
    metadata = array.metadata
    if metadata.zarr_format == 2:
        is_plain = metadata.order == "C" and not array.filters
        return list(array.compressors) if is_plain else None
    first, *rest = (codec.to_dict() for codec in metadata.codecs)
    if first["name"] == "sharding_indexed" and not rest:
        config = first["configuration"]
        index = [codec.codec_id for codec in _chain(*config["index_codecs"]) or ()]
        is_usual = index == ["crc32c"] and config["index_location"] == "end"
        return _chain(*config["codecs"]) if is_usual else None
    return _chain(first, *rest)


def _chain(first: Mapping[str, Any], *rest: Mapping[str, Any]) -> list[Any] | None:
    is_little = first.get("configuration", {}).get("endian", "little") == "little"
    chain = [_from_version_3(c["name"], dict(c.get("configuration", {}))) for c in rest]
    return chain if first["name"] == "bytes" and is_little and None not in chain else None


def _from_version_3(name: str, config: dict[str, Any]) -> Any:
    if name == "blosc":
        config["shuffle"] = _SHUFFLES.index(config["shuffle"])
    is_known = name in ("zstd", "gzip", "blosc", "crc32c")
    return numcodecs.get_codec({"id": name, **config}) if is_known else None


def declared(codec: Any, version: int, itemsize: int) -> Mapping[str, Any]:
    """As the metadata of that version of Zarr states it."""
    config = {k: v for k, v in codec.get_config().items() if k not in ("typesize", "location")}
    if version == 2:  # Many of its readers refuse this key. Each frame says if it has a checksum.
        return {key: value for key, value in config.items() if key != "checksum"}
    name = config.pop("id")
    if name == "blosc":
        shuffle = config["shuffle"] if config["shuffle"] >= 0 else 1 + (itemsize == 1)
        config |= {"shuffle": _SHUFFLES[shuffle], "typesize": itemsize}
    return {"name": name, "configuration": config} if config else {"name": name}


def encoded(chain: Sequence[Any], content: Any) -> Any:
    for codec in chain:
        content = codec.encode(content)
    return content


def decoded(chain: Sequence[Any], content: Any) -> Any:
    for codec in reversed(chain):
        if not len(content) or (codec.codec_id == "blosc" and is_cut_blosc(content)):
            raise ValueError("it ends early")
        content = codec.decode(content)
    return content


def stream_of(chain: Sequence[Any] | None) -> Callable[[BinaryIO], Any] | None:
    """What decodes a chunk's file a part at a time, if anything can."""
    names = None if chain is None else [codec.codec_id for codec in chain]
    if names == ["zstd"]:
        import zstandard

        return functools.partial(
            zstandard.ZstdDecompressor().stream_reader, read_across_frames=True
        )
    return gzip.open if names == ["gzip"] else contextlib.nullcontext if names == [] else None


def is_cut_blosc(content: Any) -> bool:
    """Blosc reads past the end of a truncated chunk, and returns whatever lay there."""
    stated = int.from_bytes(bytes(content[_BLOSC_LENGTH]), "little")
    return len(content) < max(stated, _BLOSC_LENGTH.stop)
