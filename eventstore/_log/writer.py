"""The way of an append, and all that a writer remembers between its commits.

1. The caller's thread encodes the events, and cuts large values into pieces: an ``append.Batch``.
2. ``group_commit`` gathers the batches of all threads that wait.
3. Under the write lock, an ``append.Appender`` checks versions and ids, chains the records, and
   puts them with their pieces and rows.
4. The backend makes that durable in one commit, and only then do the calls return.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial

from eventstore._cache import Cache, CacheSection
from eventstore._errors import ConflictError, EventStoreError, StorageError, reentry_error
from eventstore._event import Event, NewEvent
from eventstore._format.records import FIRST_HASH, is_same_event, open_record
from eventstore._format.split import RecentLists
from eventstore._log import streams
from eventstore._log.append import Appender, Batch, Head, Indexer
from eventstore._log.group_commit import GroupCommit
from eventstore._log.log import Log
from eventstore._log.tables import WHOLE_LOG
from eventstore.backends import LOG, Writer


class LogWriter:
    def __init__(self, log: Log, cache: Cache, indexers: Callable[[], Iterable[Indexer]]) -> None:
        self.log = log
        self._indexers = indexers
        self._group = GroupCommit()
        self._recent_lists: RecentLists = CacheSection(cache)
        self._head: Head | None = None

    def append(
        self, events: Sequence[NewEvent], expected_head: int | None = None, with_data: bool = True
    ) -> list[Event]:
        """Return the events once they are durable, or are part of this thread's transaction."""
        log = self.log
        batch = Batch(events, log.types, self._recent_lists, expected_head, with_data)
        log.check_writable()
        if log.backend.in_transaction:  # a refusal is raised within, so that it counts as no write
            return log.write(partial(self._put_alone, batch))
        if log.backend.is_reentered():
            raise reentry_error()
        self._group.submit(batch, self._commit)
        return batch.outcome()

    def append_within(self, txn: Writer, event: NewEvent) -> None:
        """Append one of the log's own events, in a transaction that does other things too."""
        self._put_alone(Batch([event], self.log.types, self._recent_lists), txn)
        self._head = None  # the caller's removal may change versions

    def _put_alone(self, batch: Batch, txn: Writer) -> list[Event]:
        self._put(txn, [batch])
        return batch.outcome()

    def forget_values(self) -> None:
        """After an erasure, so that the values do not stay in memory."""
        self._recent_lists.clear()
        self._head = None

    def _commit(self, batches: Sequence[Batch]) -> None:
        self.log.write(lambda txn: self._put(txn, batches))

    def _put(self, txn: Writer, batches: Sequence[Batch]) -> None:
        """Put the batches that are accepted, and leave in each its events or its error."""
        drafts = [draft for batch in batches for draft in batch.drafts]
        head = self._take_head(txn)
        versions = _versions_of(txn, {draft.stream_id for draft in drafts}, head.versions)
        appender = Appender(self.log, txn, head, versions, self._indexers(), drafts)
        for batch in batches:
            if batch.last_record is not None:
                key, record = batch.last_record
                if is_same_event(record, txn.get_many(LOG, [key])[0] or b""):
                    continue
            batch.error = batch.last_record = None
            try:
                appender.take(batch)
            except StorageError:
                raise  # the transaction has failed, not the batch
            except EventStoreError as error:
                batch.error = error
                if isinstance(error, ConflictError):
                    self.log.meter.conflicted()
        self._head = appender.flush()

    def _take_head(self, txn: Writer) -> Head:
        """Until ``_put`` has ended well, no head is remembered."""
        known, self._head = self._head, None
        (last,) = txn.last_of(LOG, [WHOLE_LOG])
        if known is not None and known.record == last:
            return known
        if last is None:
            return Head(None, 0, FIRST_HASH, datetime.min.replace(tzinfo=UTC), {}, [])
        body, own_hash = open_record(int.from_bytes(last[0]), last[1])
        return Head(last, body.offset, own_hash, body.time, {}, [])


def _versions_of(txn: Writer, stream_ids: set[bytes], known: dict[bytes, int]) -> dict[bytes, int]:
    versions = {stream_id: known[stream_id] for stream_id in stream_ids if stream_id in known}
    if unknown := [*stream_ids.difference(versions)]:
        for stream_id, entry in zip(unknown, streams.last_entries(txn, unknown), strict=True):
            versions[stream_id] = 0 if entry is None else entry.version
    return versions
