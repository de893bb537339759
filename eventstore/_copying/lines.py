"""The lines of an export, in the order that they come. ``docs/backup.md`` describes them."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import msgspec

from eventstore._format.dates import AwareTime

FORMAT, VERSION = "eventstore-export", 1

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


Line = Event | Hole | Lost | Gap | Consumer | End
