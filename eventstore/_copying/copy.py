"""The one routine that copies a log, for compaction, backups, archives and exports.

The obvious way, to copy within one transaction of the source, fails: on LMDB a long reader keeps
every later page from reuse, a server ends a long transaction, and a compaction would have to keep
writers out throughout. So the copy is made page by page while others write, and at first it is of
no one moment.

Catching up makes it so. Between two rounds a log can change in three ways. Events were appended:
they are brought with their pieces and rows. Events were removed: the removal events list them, and
they become holes in the copy too. Rows were rewritten by a removal or a rebuild: that changes the
log's *epoch*, and all rows are compared again. The last round runs in one transaction of the
source, so the copy is of that moment. It is short, because the rounds before left little to do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from eventstore._audit import walk
from eventstore._audit.walk import Progress
from eventstore._copying import sweep
from eventstore._copying.orphans import sweep_streams
from eventstore._derived.definition import ID_BYTES
from eventstore._derived.indexes import keys_listed
from eventstore._errors import CorruptionError
from eventstore._format import rows
from eventstore._format.records import is_hole, offset_key, open_hole, open_record
from eventstore._format.split import INLINE_MAX_BYTES
from eventstore._log import streams, tables
from eventstore._log.log import Log
from eventstore._log.tables import batches, records_at
from eventstore._removal.explanations import removals
from eventstore.backends import LOG, PIECES, ROWS, Item, Reader, Writer

_MAX_ROUNDS = 5
_SHORT_TAIL = 256
_MAX_SEEN_PIECES = 200_000
_REPLACED_SPACES = (rows.CONSUMER, rows.DERIVED, rows.SNAPSHOT, rows.PROGRESS)


class Copy:
    """Brings ``target``, which is empty or an earlier copy, up to date with ``source``."""

    def __init__(self, source: Log, target: Log) -> None:
        self._source = source
        self._target = target
        self.head = target.head()
        self.punched = 0
        """How many events of the target were removed."""
        self._thinned: set[bytes] = set()
        self._epoch = walk.epoch(target)
        self._indexed = _progress_of_indexes(target)

    def approach(self, progress: Progress = walk.no_progress) -> Callable[[], None]:
        """Do nearly all of the work, holding nothing. Returns the function that does the rest."""
        if not self.head:
            self._fill(progress)
        for _ in range(_MAX_ROUNDS):
            self._catch_up(progress)
            is_near = self._source.head() - self.head <= _SHORT_TAIL
            if is_near and walk.epoch(self._source) == self._epoch:
                break
        return self._finish

    def _finish(self) -> None:
        self._source.read(lambda _: self._catch_up(walk.no_progress))
        # The source may have deleted a removed event's pieces when only some had been copied.
        sweep_streams(self._target, self._thinned)

    def run(self, progress: Progress = walk.no_progress) -> None:
        finish = self.approach(progress)
        finish()

    def _fill(self, progress: Progress) -> None:
        """Each table in order of key, which packs it tightly."""
        source = self._source
        source.backend.check_integrity(thorough=False)
        self._epoch, self._indexed, head = self._state_of_source()
        for span in walk.spans(0, head, walk.stage(progress, 0, 2)):
            self._append(span, source.read(partial(records_at, offsets=span)))
        for page in sweep.pieces(source, head, walk.stage(progress, 1, 2), reached=True):
            self._put(PIECES, page)
        self._mirror(rows.FIRST_KEY, rows.UNFINISHED)

    def _state_of_source(self) -> tuple[tuple[int, bytes | None], dict[bytes, int], int]:
        log = self._source
        return log.read(lambda _: (walk.epoch(log), _progress_of_indexes(log), log.head()))

    def _catch_up(self, progress: Progress) -> None:
        epoch, indexed, head = self._state_of_source()
        for _, runs in removals(self._source, self.head, head):
            copied = (n for run in runs for n in range(run.start, min(run.stop, self.head + 1)))
            for page in batches(copied):
                self._punch(page)
        seen: set[bytes] = set()
        for span in walk.spans(self.head, head, progress):
            self._append(span, self._source.read(partial(self._bring, span, seen)))
            if len(seen) > _MAX_SEEN_PIECES:
                seen.clear()
        is_ahead = any(indexed.get(id, -1) < done for id, done in self._indexed.items())
        if epoch != self._epoch or is_ahead:
            self._mirror(rows.FIRST_KEY, rows.UNFINISHED)
        else:
            for space in _REPLACED_SPACES:
                self._mirror(space, rows.past(space))
            for index_id in indexed:
                self._bring_index_rows(index_id)
        self._epoch, self._indexed = epoch, indexed

    def _append(self, span: range, records: list[bytes]) -> None:
        if b"" in records:
            raise CorruptionError(f"the event at offset {span[records.index(b'')]} is missing")
        items = list(zip(map(offset_key, span), records, strict=True))
        self._target.write(lambda txn: txn.append(items))
        self.head = span[-1]

    def _put(self, table: int, items: Sequence[Item]) -> None:
        if items:
            self._target.write(lambda txn: txn.put(table, items))

    def _put_new(self, table: int, items: Sequence[Item]) -> None:
        present = self._target.read(lambda txn: txn.get_many(table, [key for key, _ in items]))
        self._put(table, [item for item, old in zip(items, present, strict=True) if item[1] != old])

    def _bring(self, span: range, seen: set[bytes], txn: Reader) -> list[bytes]:
        """Put the pieces and rows of some records, and return those, checked."""
        records, bodies = records_at(txn, span), []
        for offset, record in zip(span, records, strict=True):
            if is_hole(record):
                open_hole(offset, record)
            else:
                bodies.append(open_record(offset, record)[0])
        for page in walk.descend(txn, walk.roots(bodies), seen):
            self._put_new(PIECES, page)
        self._put_new(ROWS, sorted((key, row[0]) for key, row in walk.own_rows(bodies).items()))
        return records

    def _punch(self, offsets: list[int]) -> None:
        bodies = self._target.read(lambda txn: walk.bodies_at(txn, offsets))
        offsets = [body.offset for body in bodies]
        holes = self._source.read(lambda txn: records_at(txn, offsets))
        for offset, hole in zip(offsets, holes, strict=True):
            open_hole(offset, hole)
        self._put(LOG, list(zip(map(offset_key, offsets), holes, strict=True)))
        self.punched += len(offsets)
        self._thinned.update(rows.name_id(b.stream) for b in bodies if b.size > INLINE_MAX_BYTES)

    def _mirror(self, low: bytes, high: bytes) -> None:
        """Make a range of the target's rows equal to the source's, writing only what differs."""
        for page, start, end in walk.pages(self._source, ROWS, low, high):
            wanted = dict(page)
            for present, _, _ in walk.pages(self._target, ROWS, start, end):
                if stale := [key for key, _ in present if key not in wanted]:
                    self._target.write(partial(_delete_rows, stale))
                for key, value in present:
                    if wanted.get(key) == value:
                        del wanted[key]
            for item in wanted.items():
                rows.check_crc(*item)
            self._put(ROWS, list(wanted.items()))

    def _bring_index_rows(self, index_id: bytes) -> None:
        """Back references are in order of offset, and so lead to the rows that are new."""
        prefix = rows.BACK_REFERENCE + index_id
        low = prefix + offset_key(self._indexed.get(index_id, 0) + 1)
        for page, _, _ in walk.pages(self._source, ROWS, low, rows.past(prefix)):
            keys = [
                listed
                for key, stored_row in page
                for listed in keys_listed(key, rows.check_crc(key, stored_row))
            ]
            if page:
                self._put_new(ROWS, page + self._source.read(partial(_present_rows, keys)))


def _progress_of_indexes(log: Log) -> dict[bytes, int]:
    found = tables.scan_prefix(log, rows.PROGRESS)
    return {key[-ID_BYTES:]: min(int.from_bytes(value), streams.END) for key, value in found}


def _present_rows(keys: list[bytes], txn: Reader) -> list[Item]:
    found = zip(keys, tables.get_rows(txn, keys), strict=True)
    return [rows.add_crc(key, value) for key, value in found if value is not None]


def _delete_rows(keys: list[bytes], txn: Writer) -> None:
    txn.delete(ROWS, keys)
