"""What a projection declares, and the list of stored projections.

The list says which streams each one reads, so that a process which has never seen its code can
still drop what a removal makes wrong. A program may make a fold for each of thousands of streams,
and a removal should not read them all. So the id of such a fold begins with a mark and its stream's
id.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import call
from typing import Any, Literal, NamedTuple

import msgspec
from blake3 import blake3

from eventstore._arguments import check_count
from eventstore._derived.arguments import Arguments
from eventstore._errors import CorruptionError, InvalidInputError, ProjectionError
from eventstore._event_types import EventTypes
from eventstore._format import rows
from eventstore._format.names import StreamFilter, check_stream, name_tuple
from eventstore._format.values import decode, encode
from eventstore._log import tables
from eventstore._projection import Derived, Index, Projection
from eventstore.backends import Item, Source, Writer

ID_BYTES = 8
_PER_STREAM = b"\xff" * ID_BYTES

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
        for event_type in derived.typed_events:
            self.types.add(event_type)
        streams, prefixes = name_tuple(derived.streams), name_tuple(derived.prefixes)
        types = None if derived.types is None else tuple(sorted(self.types.names(derived.types)))
        if not derived.needs_data:
            self.types = EventTypes()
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
        self.arguments = Arguments(derived)
        self.id = blake3(self._encoded + self.arguments.digest).digest(ID_BYTES)
        is_per_stream = "streams" in vars(derived) and len(streams) == 1 and not prefixes
        if is_per_stream and isinstance(derived, Projection):
            self.id = _PER_STREAM + rows.name_id(streams[0])[:ID_BYTES] + self.id

    def row(self) -> Item:
        return rows.DERIVED + self.id, self._encoded

    def failure(self, offset: int, error: Exception) -> ProjectionError:
        kind, name = self.description[:2]
        return ProjectionError(f"The {kind} {name!r} failed at offset {offset}: {error!r}")


def id_in(key: bytes) -> bytes:
    """The id of the projection that a derived row belongs to."""
    return key[1 : 1 + (3 * ID_BYTES if key.startswith(_PER_STREAM, 1) else ID_BYTES)]


def stored(source: Source) -> Iterator[tuple[bytes, Description]]:
    return map(_read, tables.scan_prefix(source, rows.DERIVED))


def stored_for(source: Source, names: Iterable[str]) -> list[tuple[bytes, Description]]:
    """The stored projections that may read these streams."""
    per_stream = rows.DERIVED + _PER_STREAM
    reads = [
        lambda: [*tables.scan_rows(source, rows.DERIVED, per_stream)],
        lambda: [*islice(tables.scan_rows(source, per_stream, rows.past(per_stream), size=1), 1)],
    ]
    found, any_per_stream = source.read_each(call, reads)
    if any_per_stream:
        prefixes = {per_stream + rows.name_id(name)[:ID_BYTES] for name in names}
        ranges = [(prefix, rows.past(prefix)) for prefix in prefixes]
        found += chain.from_iterable(tables.scan_each(source, ranges))
    return [*map(_read, found)]


def _read(item: Item) -> tuple[bytes, Description]:
    try:
        row: Any = msgspec.convert(decode(item[1]), _Row)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise CorruptionError("a projection's description cannot be decoded") from error
    kind, name, version, *wanted = row
    return item[0][1:], Description(kind, name, version, StreamFilter(*wanted))


def drop(txn: Writer, derived_id: bytes) -> None:
    """Forget a projection and all that it derived."""
    for space in (rows.DERIVED, rows.PROGRESS, rows.SNAPSHOT, rows.INDEX_ROW, rows.BACK_REFERENCE):
        tables.clear_rows(txn, space + derived_id)
