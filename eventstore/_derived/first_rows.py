"""A skip scan of an index: one row of each group, for one seek however long the group is."""

from __future__ import annotations

from collections.abc import Iterator

from eventstore._cache import CacheSection
from eventstore._derived.definition import Definition
from eventstore._derived.indexes import RowReader, Tail
from eventstore._errors import CorruptionError
from eventstore._format import rows
from eventstore._format.index_keys import KeyRange, encode_key
from eventstore._format.values import decode
from eventstore._log.log import Log
from eventstore._projection import IndexRow


def first_rows(
    log: Log, tails: CacheSection[Tail], definition: Definition, wanted: KeyRange
) -> Iterator[IndexRow]:
    base = rows.INDEX_ROW + definition.id
    low, high = base + wanted.low, base + wanted.high
    reader = RowReader(log, tails, definition, log.head())
    has_begun = False
    while item := next(reader.scan(low, high, size=1), None):
        key, value = item
        if type(fields := decode(value)) is not list or len(fields) < 2:
            raise CorruptionError("an index's row cannot be decoded")
        parts = tuple(fields[:-1])
        if not (has_begun := has_begun or wanted.has(parts)):  # a start with a long part
            low = key + b"\x00"
            continue
        yield IndexRow(parts, fields[-1], int.from_bytes(key[-8:]))
        group = base + encode_key(parts[:-1])
        low = max(key + b"\x00", rows.past(key[: len(group) + 1]))  # that byte is the part's type
