"""Pruning: old events go, and their stream remembers that they were there.

Deleting the events would not be enough. A stream's value at a point is its last event up to there,
so with that event gone a reader would find an older one, or none, and take it for the answer. The
invariant is that every point reads as it did before, or raises ``HistoryPrunedError``.

So each run of pruned events leaves a *gap* in the stream index, at the run's first offset, on which
that reader's seek lands. The gap holds the last version that went, so that versions go on. If the
stream's last event went too, the gap also holds the offset from which the stream reads as empty.
Neighbouring gaps are merged, so a stream that is pruned again and again keeps just one.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, groupby, islice
from operator import call

import msgspec

from eventstore._derived import checkpoints
from eventstore._derived import definition as derived
from eventstore._diagnostics import diagnose
from eventstore._format import rows
from eventstore._format.names import RESERVED_PREFIX
from eventstore._log import streams, tables
from eventstore._log.log import Log
from eventstore._log.subscribe import consumers
from eventstore._log.writer import LogWriter
from eventstore._removal.explanations import PRUNED, explanation
from eventstore._removal.holes import (
    OnOrphans,
    Removal,
    Target,
    add_up,
    check_offsets,
    punch_holes,
    targets_at,
    with_pieces,
)
from eventstore.backends import PIECES, ROWS, Reader, Writer

_PRUNE_BATCH = 4096


def prune(
    writer: LogWriter,
    offsets: Iterable[int],
    reason: str,
    blocks_restore: bool,
    dry_run: bool,
    on_orphans: OnOrphans,
) -> Removal:
    """Prune in batches, each a commit, so that other writers get their turn."""
    log, total = writer.log, Removal()
    pretended: dict[str, int] = {}
    wanted = iter(offsets)
    while batch := list(islice(wanted, _PRUNE_BATCH)):
        check_offsets(log, batch)
        pruner = _Pruner(log, sorted(set(batch)), pretended)
        commit = partial(pruner.prune, writer, reason, blocks_restore)
        targets, spared = log.read(pruner.pretend) if dry_run else log.write(commit)
        add_up(total, targets)
        total.spared += spared
        if not dry_run:
            on_orphans(with_pieces(targets))
    if total.events and not dry_run:
        diagnose("info", "pruned", events=total.events, spared=total.spared)
    return total


class _Pruner:
    """Whatever a policy says, it spares:

    - users' own streams, and the log's;
    - each stream's last event at each checkpoint;
    - a stream's last event, unless all of the stream goes;
    - what a named consumer has yet to get.
    """

    def __init__(self, log: Log, offsets: list[int], pretended: dict[str, int]) -> None:
        self._log = log
        self._offsets = offsets
        self._pretended = pretended  # by stream, how many events a dry run has counted as gone
        self._pinned: list[int] = []

    def pretend(self, txn: Reader) -> tuple[list[Target], int]:
        targets, spared = self._choose(txn)
        for target in targets:
            self._pretended[target.body.stream] = self._pretended.get(target.body.stream, 0) + 1
        return targets, spared

    def prune(
        self, writer: LogWriter, reason: str, blocks_restore: bool, txn: Writer
    ) -> tuple[list[Target], int]:
        targets, spared = self._choose(txn)
        if targets:
            offsets = [target.body.offset for target in targets]
            writer.append_within(
                txn, explanation(PRUNED, offsets, reason, blocks_restore=blocks_restore)
            )
            punch_holes(self._log, txn, targets)
            groups = _by_stream(targets)
            for own, around in zip(groups, self._log.read_each(self._around, groups), strict=True):
                self._leave_gaps(txn, own, *around)
        return targets, spared

    def _choose(self, txn: Reader) -> tuple[list[Target], int]:
        log = self._log
        reads: list[Callable[[], object]] = [
            partial(checkpoints.kept, log),
            partial(consumers, log),
            partial(targets_at, txn, self._offsets),
            partial(derived.stored_for, log, ()),
        ]
        log.read_ahead(call, reads)
        self._pinned = sorted(checkpoints.pinned_offsets(log))
        consumed = min(consumers(log).values(), default=streams.END)
        named = targets_at(txn, self._offsets)
        allowed = [it for it in named if _is_ours(it.body.stream) and it.body.offset <= consumed]
        chosen = [*chain.from_iterable(self._log.read_each(self._unshielded, _by_stream(allowed)))]
        chosen.sort(key=lambda target: target.body.offset)
        return chosen, len(named) - len(chosen)

    def _unshielded(self, targets: list[Target]) -> list[Target]:
        log, stream = self._log, targets[0].body.stream
        points = self._pinned[bisect_left(self._pinned, targets[0].body.offset) :]
        lasts = log.read_each(partial(log.last_entry, stream), points) if points else []
        shielded = {entry.offset for entry in lasts if entry}
        targets = [target for target in targets if target.body.offset not in shielded]
        if targets and targets[-1].body.offset == next(streams.offsets(log, stream, reverse=True)):
            going = len(targets) + self._pretended.get(stream, 0)
            if next(islice(streams.offsets(log, stream), going, None), None):
                targets.pop()
        return targets

    def _around(
        self, targets: list[Target]
    ) -> tuple[streams.Entry | None, list[streams.Entry], streams.Entry | None]:
        """The entries before, between and after the targets of one stream, once theirs are gone."""
        log, stream = self._log, targets[0].body.stream
        first, last = targets[0].body.offset, targets[-1].body.offset
        between: list[streams.Entry] = []
        for entry in streams.entries(log, rows.name_id(stream), first):
            if entry.offset > last:
                return log.last_entry(stream, first), between, entry
            between.append(entry)
        return log.last_entry(stream, first), between, None

    def _leave_gaps(
        self,
        txn: Writer,
        targets: list[Target],
        before: streams.Entry | None,
        between: list[streams.Entry],
        following: streams.Entry | None,
    ) -> None:
        """Put gaps where the targets' entries were, and merge each run of gaps into one."""
        stream_id = rows.name_id(targets[0].body.stream)
        gaps = [streams.Entry(t.body.offset, t.body.version, is_gap=True) for t in targets]
        if following is None:
            gaps[-1].absent_from = self._log.head()
        old = [entry for entry in (before, *between, following) if entry is not None]
        merged: list[streams.Entry] = []
        for entry in sorted(old + gaps, key=lambda entry: entry.offset):
            if merged and self._can_merge(merged[-1], entry):
                entry = msgspec.structs.replace(entry, offset=merged.pop().offset)
            merged.append(entry)
        txn.delete(ROWS, [streams.entry_key(stream_id, e.offset) for e in old if e.is_gap])
        tables.put_rows(
            txn, [streams.entry_row(stream_id, entry) for entry in merged if entry.is_gap]
        )
        if following is None:  # the whole stream went
            txn.clear(PIECES, stream_id, rows.past(stream_id))

    def _can_merge(self, earlier: streams.Entry, later: streams.Entry) -> bool:
        """Merging forgets when the stream was empty, which a checkpoint of that time needs."""
        empty = range(earlier.absent_from or later.offset, later.offset)
        return earlier.is_gap and later.is_gap and not any(n in empty for n in self._pinned)


def _is_ours(stream: str) -> bool:
    return stream.startswith("$") and not stream.startswith(RESERVED_PREFIX)


def _by_stream(targets: list[Target]) -> list[list[Target]]:
    ordered = sorted(targets, key=lambda target: target.body.stream)
    return [list(own) for _, own in groupby(ordered, lambda target: target.body.stream)]
