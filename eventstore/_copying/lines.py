"""The lines of an export, in the order that they come. ``docs/backup.md`` describes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import accumulate, pairwise
from typing import IO, Annotated, Any, Literal

import msgspec
from blake3 import blake3

from eventstore._format import records
from eventstore._format.dates import AwareTime

FORMAT, VERSION = "eventstore-export", 1
EXTRACT_VERSION = 2
"""So that a release which knows no extracts refuses one, and does not take it for a whole log."""

_DIGEST_BYTES = 32
_MICROSECOND = timedelta(microseconds=1)

Count = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 2)]
Time = AwareTime
Removal = Literal["pruned", "erased"]


class Header(msgspec.Struct):
    format: str
    version: int
    head: Count = 0


class _Line(msgspec.Struct, tag_field="kind", tag=str.lower, forbid_unknown_fields=True):
    """Names, metadata and data are in the form of ``tagged``."""


class Event(_Line):
    offset: Count
    time: Time
    stream: Any
    version: Count
    type: Any
    schema_version: Count
    id: Any
    meta: Any
    data: Any
    salt: str
    hash: str


class Hole(_Line):
    offset: Count
    time: Time
    digest: str
    removal: Removal
    is_explained: bool
    """Whether the event that lists it is in the export."""


class Omitted(_Line):
    """A run of offsets that an extract leaves out."""

    offset: Count
    time: Time
    delays_us: list[Count]
    """For each offset after the first, the time since the one before."""
    digests: bytes

    @classmethod
    def of(cls, offset: int, holes: list[records.Hole]) -> Omitted:
        delays_us = [(b.time - a.time) // _MICROSECOND for a, b in pairwise(holes)]
        return cls(offset, holes[0].time, delays_us, b"".join(hole.digest for hole in holes))

    def holes(self) -> Iterator[records.Hole]:
        if len(self.digests) != _DIGEST_BYTES * (len(self.delays_us) + 1):
            raise ValueError("it has not as many digests as times")
        for n, since_us in enumerate(accumulate(self.delays_us, initial=0)):
            digest = self.digests[n * _DIGEST_BYTES : (n + 1) * _DIGEST_BYTES]
            yield records.Hole(digest, self.time + since_us * _MICROSECOND)


class Lost(_Line):
    offset: Count
    problem: str


class Gap(_Line):
    stream: Any
    offset: Count
    version: Count
    absent_from: Count


class Consumer(_Line):
    name: Any
    offset: Count


class End(_Line):
    checksum: str
    """BLAKE3 of all lines before it, each ended by a line feed."""


Line = Event | Hole | Omitted | Lost | Gap | Consumer | End


def encode(line: Header | Line) -> bytes:
    return msgspec.json.encode(line) + b"\n"


def write(file: IO[bytes], encoded: Iterable[bytes]) -> None:
    """Write these lines, and the one that ends them."""
    checksum = blake3()
    for line in encoded:
        checksum.update(line)
        file.write(line)
    file.write(encode(End(checksum.hexdigest())))
    file.flush()
