"""The way of an append, and all that a writer remembers between its commits.

1. The caller's thread encodes the events, and cuts large values into pieces: an ``append.Batch``.
2. ``group_commit`` gathers the batches of all threads and tasks that wait.
3. Under the write lock, an ``append.Appender`` checks versions and ids, chains the records, and
   puts them with their pieces and rows.
4. The backend makes that durable in one commit, and only then do the calls return.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from operator import call

from eventstore._aio.steps import Steps
from eventstore._cache import Cache, CacheSection
from eventstore._errors import ConflictError, EventStoreError, StorageError, reentry_error
from eventstore._event import Event, NewEvent
from eventstore._format import rows
from eventstore._format.records import FIRST_HASH, is_same_event, open_record
from eventstore._format.split import RecentLists
from eventstore._log import streams
from eventstore._log.append import Appender, Batch, Draft, Head, Indexer, to_draft
from eventstore._log.conditions import Conditions
from eventstore._log.group_commit import Committed, GroupCommit
from eventstore._log.log import Log
from eventstore._log.pieces import likely_asked
from eventstore._log.tables import WHOLE_LOG
from eventstore.backends import LOG, ROWS, Item, Writer


class LogWriter:
    def __init__(self, log: Log, cache: Cache, indexers: Callable[[], Iterable[Indexer]]) -> None:
        self.log = log
        self._indexers = indexers
        self._group = GroupCommit()
        self._recent_lists: RecentLists = CacheSection(cache)
        self._head: Head | None = None

    def draft(self, events: Iterable[NewEvent]) -> list[Draft]:
        return [to_draft(new, self.log.types, self._recent_lists) for new in events]

    def append(self, batch: Batch) -> Steps[list[Event]]:
        """Return the events once they are durable, or are part of this thread's transaction."""
        log = self.log
        log.check_writable()
        if log.backend.in_transaction:  # a refusal is raised within, so that it counts as no write
            return log.write(partial(self._put_alone, batch))
        if log.backend.is_reentered():
            raise reentry_error()
        yield Committed(self._group, batch, self._commit)
        return self._outcome(batch)

    def _outcome(self, batch: Batch) -> list[Event]:
        if isinstance(batch.error, ConflictError):
            self.log.meter.conflicted()
        return batch.outcome()

    def append_within(self, txn: Writer, event: NewEvent) -> None:
        """Append one of the log's own events, in a transaction that does other things too."""
        self._put_alone(Batch(self.draft([event])), txn)
        self._head = None  # the caller's removal may change versions

    def _put_alone(self, batch: Batch, txn: Writer) -> list[Event]:
        self._put(txn, [batch])
        return self._outcome(batch)

    def forget_values(self) -> None:
        """After an erasure, so that the values do not stay in memory."""
        self._recent_lists.clear()
        self._head = None

    def _commit(self, batches: list[Batch]) -> None:
        # A leader that was interrupted may have committed some. Our own attempts need no such
        # check, since the backend commits at most one of them.
        in_doubt = {batch: batch.last_record for batch in batches if batch.last_record is not None}

        def put(txn: Writer) -> None:
            done = {batch for batch, record in in_doubt.items() if _is_stored(txn, record)}
            self._put(txn, [batch for batch in batches if batch not in done] if done else batches)

        self.log.write_optimistically(put)

    def _put(self, txn: Writer, batches: Sequence[Batch]) -> None:
        """Put the batches that are accepted, and leave in each its events or its error."""
        stream_ids = {draft.stream_id for batch in batches for draft in batch.drafts}
        stream_ids.update(rows.name_id(it.condition.stream) for it in batches if it.condition)
        if self.log.backend.is_remote:
            self._read_ahead(txn, batches, stream_ids)
        head = self._take_head(txn)
        versions = _versions_of(txn, stream_ids, head.versions)
        appender = Appender(self.log, txn, head, versions, self._indexers(), batches)
        for batch in batches:
            batch.error = batch.last_record = None
            try:
                appender.take(batch)
            except StorageError:
                raise  # the transaction has failed, not the batch
            except EventStoreError as error:
                batch.error = error
        self._head = appender.flush()

    def _read_ahead(self, txn: Writer, batches: Sequence[Batch], stream_ids: set[bytes]) -> None:
        """Ask a server at once for all that ``_put`` will read."""
        log, drafts = self.log, [draft for batch in batches for draft in batch.drafts]
        ids = [streams.id_key(draft.new.id) for draft in drafts if draft.new.id is not None]
        reads: list[Callable[[], object]] = [
            log.head,
            partial(streams.last_entries, txn, [*stream_ids]),
            partial(txn.get_many, ROWS, ids),
            partial(Conditions, log, txn, [it.condition for it in batches if it.condition]),
        ]
        trees = ((draft.stream_id, draft.tree) for draft in drafts if draft.tree is not None)
        reads += (partial(log.backend.unsure_pieces, txn, likely_asked(*it)) for it in trees)
        log.read_ahead(call, reads)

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


def _is_stored(txn: Writer, record: Item) -> bool:
    return is_same_event(record[1], txn.get_many(LOG, [record[0]])[0] or b"")


def _versions_of(txn: Writer, stream_ids: set[bytes], known: dict[bytes, int]) -> dict[bytes, int]:
    versions = {stream_id: known[stream_id] for stream_id in stream_ids if stream_id in known}
    if unknown := [*stream_ids.difference(versions)]:
        for stream_id, entry in zip(unknown, streams.last_entries(txn, unknown), strict=True):
            versions[stream_id] = 0 if entry is None else entry.version
    return versions
