"""Conditions on an append, which the commit checks.

``atomically`` can express any condition, but runs its caller's code under the write lock, and so
takes a commit of its own. A condition that is stated as data is checked by whoever commits, for all
the batches of a commit in a few reads.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec

from eventstore._errors import VersionConflictError
from eventstore._format import rows
from eventstore._format.records import open_record
from eventstore._log import streams, tables
from eventstore._log.lock import Lock
from eventstore._log.log import Log
from eventstore.backends import Reader


class Condition(msgspec.Struct, frozen=True):
    """What must hold of a stream for ``append_if`` to append."""

    stream: str
    version: int = 0
    """The version at which the caller read the stream."""
    unless_types: Collection[str] | None = ()
    """The stream has had no events of these types since; with ``None``, no events at all."""
    remaining: Sequence[int] = ()
    """Its events at these offsets have not been removed."""
    lock: Lock | None = None
    """This is still held."""


class Conditions:
    """The facts that one commit's conditions need."""

    def __init__(self, log: Log, txn: Reader, conditions: Iterable[Condition]) -> None:
        self._log = log
        self._txn = txn
        keys = [key for condition in conditions for key in _rows_needed(condition)]
        self._rows = dict(zip(keys, tables.get_rows(txn, keys), strict=True)) if keys else {}

    def check(self, condition: Condition, version: int, pending_types: Sequence[str]) -> None:
        """``version`` counts the stream's events in this commit, which have ``pending_types``."""
        if (lock := condition.lock) is not None and not lock._is_ours_by(self._rows[lock._key]):
            raise lock._lost()
        is_whole = all(map(self._remains, _entry_keys(condition)))
        if not is_whole or self._is_overtaken(condition, version, pending_types):
            raise VersionConflictError(
                f"Stream {condition.stream!r:.200} has changed since it was read. Read it again."
            )

    def _remains(self, key: bytes) -> bool:
        value = self._rows[key]
        return value is not None and not streams.read_entry(key, value).is_gap

    def _is_overtaken(self, condition: Condition, version: int, pending: Sequence[str]) -> bool:
        unwanted, count = condition.unless_types, version - condition.version
        if unwanted is None or not count:
            return bool(count)
        if not unwanted:
            return False
        if count < len(pending) or count - len(pending) > tables.FIRST_PAGE:
            return True
        types = [*pending, *self._last_types(condition.stream, count - len(pending))]
        return len(types) != count or any(type in unwanted for type in types)

    def _last_types(self, stream: str, count: int) -> list[str]:
        if not count:
            return []
        entries = streams.entries(self._log, rows.name_id(stream), reverse=True, size=count)
        offsets = [e.offset for _, e in zip(range(count), entries, strict=False) if not e.is_gap]
        found = zip(offsets, tables.records_at(self._txn, offsets), strict=True)
        return [open_record(offset, record)[0].type for offset, record in found]


def _entry_keys(condition: Condition) -> Iterator[bytes]:
    return (streams.entry_key(rows.name_id(condition.stream), n) for n in condition.remaining)


def _rows_needed(condition: Condition) -> list[bytes]:
    return [*_entry_keys(condition), *([] if condition.lock is None else [condition.lock._key])]
