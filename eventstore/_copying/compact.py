"""Giving space back: by a copy that takes the store's place, or by a sweep where it is."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain

import msgspec

from eventstore._audit import walk
from eventstore._audit.walk import Progress
from eventstore._copying import sweep
from eventstore._copying.copy import Copy
from eventstore._copying.destination import as_log
from eventstore._diagnostics import diagnose
from eventstore._format import rows
from eventstore._log import tables
from eventstore._log.log import Log
from eventstore.backends import LOG, ROWS, Backend, Packing, Replaceable

_CARRIED = (rows.ARCHIVE, rows.LOCK)  # no copy gets these rows, but this one is the same store


class Compaction(msgspec.Struct, frozen=True):
    """The store's size before and after; in a dry run, the latter is an estimate."""

    before_bytes: int
    after_bytes: int

    @property
    def freed_bytes(self) -> int:
        return max(0, self.before_bytes - self.after_bytes)


def compact(log: Log, progress: Progress) -> Compaction:
    def fill(successor: Backend) -> Callable[[], None]:
        finish_copy = Copy(log, as_log(successor)).approach(progress)

        def finish() -> None:
            finish_copy()
            if own := [row for it in _CARRIED for row in tables.scan_prefix(log, it)]:
                successor.write(lambda txn: tables.put_rows(txn, own))

        return finish

    backend = log.backend
    before_bytes = backend.size_bytes()
    if isinstance(backend, Replaceable):
        backend.replace(fill)
    else:
        sweep.sweep(log, progress)
        backend.reclaim()
    result = Compaction(before_bytes, backend.size_bytes())
    diagnose("info", "compacted", freed_bytes=result.freed_bytes)
    return result


def estimate(log: Log, progress: Progress) -> Compaction:
    backend, head = log.backend, log.head()
    before_bytes = backend.size_bytes()
    if isinstance(backend, Packing):
        tables = [walk.items(log, t, rows.FIRST_KEY, rows.PAST_ALL_KEYS) for t in (LOG, ROWS)]
        tables.append(chain.from_iterable(sweep.pieces(log, head, progress, reached=True)))
        after_bytes = sum(map(backend.packed_bytes, tables))
    else:
        unreached = chain.from_iterable(sweep.pieces(log, head, progress, reached=False))
        after_bytes = before_bytes - sum(len(key) + len(value) for key, value in unreached)
    return Compaction(before_bytes, max(0, min(before_bytes, after_bytes)))
