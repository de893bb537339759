"""What a projection declares, and the list of stored projections.

The list says which streams each one reads, so that a process which has never seen its code can
still drop what a removal makes wrong.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec
from blake3 import blake3

from eventstore._arguments import check_count
from eventstore._errors import CorruptionError, InvalidInputError, ProjectionError
from eventstore._event_types import EventTypes
from eventstore._format import rows
from eventstore._format.names import StreamFilter, check_stream, name_tuple
from eventstore._format.values import decode, encode
from eventstore._log import tables
from eventstore._projection import Derived, Index, Projection
from eventstore.backends import Item, Source, Writer

ID_BYTES = 8

_Kind = Literal["fold", "index"]
_Names = tuple[str, ...]
_Row = tuple[_Kind, str, int, _Names, _Names, _Names | None, bool]


class Description(NamedTuple):
    kind: _Kind
    name: str
    version: int
    filter: StreamFilter


class Definition:
    """A projection whose code is at hand."""

    def __init__(self, derived: Derived) -> None:
        if not isinstance(derived, Projection | Index):
            raise InvalidInputError(
                f"Expected an instance of a Projection or Index subclass, not {derived!r}."
            )
        if not isinstance(getattr(derived, "name", None), str):
            raise InvalidInputError(f"{type(derived).__name__} needs a `name`, which is a str.")
        self.code: Any = derived
        self.types = EventTypes()
        for event_type in derived.typed_events if derived.needs_data else ():
            self.types.add(event_type)
        streams, prefixes = name_tuple(derived.streams), name_tuple(derived.prefixes)
        types = None if derived.types is None else tuple(sorted(name_tuple(derived.types)))
        self.filter = StreamFilter(
            tuple(sorted(streams)),
            tuple(sorted(prefixes)) if streams or prefixes else ("",),
            types,
            reserved=bool(streams or prefixes),
        )
        self.description = Description(
            "index" if isinstance(derived, Index) else "fold",
            check_stream(derived.name),
            check_count(derived.version, "A projection's version"),
            self.filter,
        )
        self._encoded = encode([*self.description[:3], *self.filter])
        self.id = blake3(self._encoded).digest(ID_BYTES)

    def row(self) -> Item:
        return rows.DERIVED + self.id, self._encoded

    def failure(self, offset: int, error: Exception) -> ProjectionError:
        kind, name = self.description[:2]
        return ProjectionError(f"The {kind} {name!r} failed at offset {offset}: {error!r}")


def stored(source: Source) -> Iterator[tuple[bytes, Description]]:
    for key, value in tables.scan_prefix(source, rows.DERIVED):
        try:
            row: Any = msgspec.convert(decode(value), _Row)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise CorruptionError("a projection's description cannot be decoded") from error
        kind, name, version, *wanted = row
        yield key[1:], Description(kind, name, version, StreamFilter(*wanted))


def drop(txn: Writer, derived_id: bytes) -> None:
    """Forget a projection and all that it derived."""
    for space in (rows.DERIVED, rows.PROGRESS, rows.SNAPSHOT, rows.INDEX_ROW, rows.BACK_REFERENCE):
        tables.clear_rows(txn, space + derived_id)
