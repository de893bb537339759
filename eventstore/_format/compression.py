"""Compression of records, pieces and snapshots. No hash depends on it; a byte names the method."""

from __future__ import annotations

from collections import deque

from eventstore._errors import CorruptionError

_STORED, _ZSTANDARD = b"\x00", b"\x01"


class _Codec:
    """It serves one call at a time."""

    def __init__(self) -> None:
        import zstandard

        from eventstore._format.vocabulary import VOCABULARY

        words = zstandard.ZstdCompressionDict(VOCABULARY, zstandard.DICT_TYPE_RAWCONTENT)
        self.well = zstandard.ZstdCompressor(1, words).compress
        self.quickly = zstandard.ZstdCompressor(-1, words).compress
        self.decompress = zstandard.ZstdDecompressor(words).decompress
        self.content_size = zstandard.frame_content_size
        self.error = zstandard.ZstdError


_idle: deque[_Codec] = deque(maxlen=16)  # not one for each thread: threads come and go


def compress(content: bytes, *, quickly: bool = False) -> bytes:
    codec = _borrow()
    packed = (codec.quickly if quickly else codec.well)(content)
    _idle.append(codec)
    return _ZSTANDARD + packed if len(packed) < len(content) else _STORED + content


def decompress(stored: bytes, max_bytes: int) -> bytes:
    method, payload = stored[:1], stored[1:]
    if method == _STORED:
        return payload
    codec = _borrow()
    try:
        if method == _ZSTANDARD and 0 <= codec.content_size(payload) <= max_bytes:
            return codec.decompress(payload)
    except codec.error as error:
        if "Allocation error" in str(error):
            raise MemoryError("There is not enough memory to decompress a value.") from None
    finally:
        _idle.append(codec)
    raise CorruptionError("compressed data cannot be read")


def _borrow() -> _Codec:
    try:
        return _idle.pop()
    except IndexError:
        return _Codec()
