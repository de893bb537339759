"""Compression of pieces and snapshots. No hash depends on it; a first byte names the method."""

from __future__ import annotations

import threading
from functools import cache
from typing import Any

from eventstore._errors import CorruptionError

_STORED, _ZSTANDARD = b"\x00", b"\x01"


@cache
def _codec() -> Any:
    import zstandard

    class Codec(threading.local):  # zstandard's objects serve one thread each
        def __init__(self) -> None:
            self.compress = zstandard.ZstdCompressor(level=3).compress
            self.decompress = zstandard.ZstdDecompressor().decompress
            self.content_size = zstandard.frame_content_size
            self.error = zstandard.ZstdError

    return Codec()


def compress(content: bytes) -> bytes:
    packed: bytes = _codec().compress(content)
    return _ZSTANDARD + packed if len(packed) < len(content) else _STORED + content


def decompress(stored: bytes, max_bytes: int) -> bytes:
    method, payload = stored[:1], stored[1:]
    if method == _STORED:
        return payload
    codec = _codec()
    try:
        if method == _ZSTANDARD and 0 <= codec.content_size(payload) <= max_bytes:
            content: bytes = codec.decompress(payload)
            return content
    except codec.error:
        pass
    raise CorruptionError("compressed data cannot be read")
