"""Removing events: erasure, which forgets a stream, and pruning, which remembers what went.

In one commit, either appends an event that lists the offsets and names no stream, turns the
records into holes, and takes out what was derived from them. So the head is never a hole.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

import msgspec

from eventstore._arguments import check_offset
from eventstore._derived import checkpoints, folds, indexes
from eventstore._derived import definition as derived
from eventstore._diagnostics import diagnose
from eventstore._errors import InvalidInputError
from eventstore._event import NewEvent
from eventstore._format import rows
from eventstore._format.names import REMOVALS_STREAM, RESERVED_PREFIX
from eventstore._format.records import (
    Body,
    Hole,
    digest_of,
    is_hole,
    make_hole,
    offset_key,
    open_record,
)
from eventstore._log import streams
from eventstore._log.append import append_now
from eventstore._log.log import Log, batches, records_at
from eventstore._log.subscribe import consumers
from eventstore.backends import LOG, PIECES, ROWS, Reader, Writer

ERASED, PRUNED = "$Erased", "$Pruned"
_PRUNE_BATCH = 4096


class Removal(msgspec.Struct):
    """What was removed, or in a dry run would be."""

    events: int = 0
    size_bytes: int = 0
    """The size of their records. Pieces that only they used go at the next compaction."""
    spared: int = 0
    """Events that a policy named, but that the pruner's own rules keep."""


class _Target(msgspec.Struct):
    body: Body
    record: bytes


def _targets(txn: Reader, offsets: Sequence[int]) -> list[_Target]:
    found = zip(offsets, records_at(txn, offsets), strict=True)
    return [
        _Target(open_record(n, record)[0], record) for n, record in found if not is_hole(record)
    ]


def _check_offsets(log: Log, offsets: Sequence[int]) -> None:
    head = log.head()
    for offset in offsets:
        check_offset(offset, head)


def _count(removal: Removal, targets: list[_Target]) -> None:
    removal.events += len(targets)
    removal.size_bytes += sum(len(target.record) for target in targets)


def _punch(log: Log, txn: Writer, targets: list[_Target]) -> None:
    """Leave holes for ``targets``, which are in order, and nothing that was derived from them."""
    holes, doomed = [], []
    for target in targets:
        body = target.body
        hole = make_hole(body.offset, Hole(digest_of(body.offset, target.record), body.time))
        holes.append((offset_key(body.offset), hole))
        doomed.append(streams.entry_key(rows.name_id(body.stream), body.offset))
        if body.id is not None:
            doomed.append(streams.id_key(body.id))
    txn.delete(LOG, [key for key, _ in holes])  # pages merge on a delete, not on a smaller value
    txn.put(LOG, holes)
    txn.delete(ROWS, doomed)
    for derived_id, description in list(derived.stored(log)):
        has = description.selection.has
        offsets = [t.body.offset for t in targets if has(t.body.stream, t.body.type)]
        if offsets and description.kind == "fold":
            folds.drop_snapshots(txn, derived_id, offsets[0])
        elif offsets:
            indexes.remove_rows(txn, derived_id, offsets)


def explanation(type: str, offsets: Iterable[int], reason: str) -> NewEvent:
    """Lists runs of offsets as pairs of numbers: how many to skip, and how many went."""
    runs: list[int] = []
    previous = 0
    for offset in sorted(offsets):
        if runs and offset == previous + 1:
            runs[-1] += 1
        else:
            runs += [offset - previous - 1, 1]
        previous = offset
    return NewEvent(REMOVALS_STREAM, type, {"reason": reason, "runs": runs})


def explained(runs: Sequence[int]) -> Iterator[range]:
    """The offsets that an ``explanation`` lists."""
    end = 1
    for skipped, length in zip(runs[::2], runs[1::2], strict=True):
        start, end = end + skipped, end + skipped + length
        yield range(start, end)


def erase(
    log: Log, names: Sequence[str], offsets: Sequence[int], reason: str, dry_run: bool
) -> Removal:
    def find(txn: Reader) -> tuple[list[int], set[str]]:
        """The offsets to erase, and the streams that lose single events."""
        _check_offsets(log, offsets)
        singles = {target.body.offset: target.body.stream for target in _targets(txn, offsets)}
        if any(name.startswith(RESERVED_PREFIX) for name in singles.values()):
            raise InvalidInputError("The log's own events stay for good, and cannot be erased.")
        of_streams = (offset for name in names for offset in streams.offsets(log, name))
        return sorted({*singles, *of_streams}), set(singles.values())

    def count(txn: Reader) -> Removal:
        removal = Removal()
        for page in batches(find(txn)[0]):
            _count(removal, _targets(txn, page))
        return removal

    def remove(txn: Writer) -> Removal:
        doomed, touched = find(txn)
        if doomed or any(map(log.last_entry, names)):  # a stream may have only gaps left
            append_now(log, txn, [explanation(ERASED, doomed, reason)])
        removal = Removal()
        for page in batches(doomed):
            targets = _targets(txn, page)
            _count(removal, targets)
            _punch(log, txn, targets)
        emptied = {name for name in touched if log.last_entry(name) is None}
        _forget_streams(log, txn, {*names, *emptied})
        return removal

    if dry_run:
        return log.read(count)
    removal = log.write(remove)
    log.clear_caches()
    diagnose("info", "erased", events=removal.events)
    return removal


def _forget_streams(log: Log, txn: Writer, names: set[str]) -> None:
    for name in names:
        stream_id = rows.name_id(name)
        rows.clear(txn, streams.entries_prefix(stream_id))
        txn.clear(PIECES, stream_id, rows.past(stream_id))
    txn.delete(ROWS, [streams.name_row(name)[0] for name in names])
    for derived_id, description in list(derived.stored(log)):
        if not names.isdisjoint(description.selection.streams):  # the register holds the name
            derived.drop(txn, derived_id)
            for known in (log.folds, log.indexes):
                known.pop(description.name, None)
        elif description.kind == "fold" and not folds.has_streams(log, description.selection):
            derived.drop(txn, derived_id)  # and so may a prefix


def prune(log: Log, offsets: Iterable[int], reason: str, dry_run: bool) -> Removal:
    """Prune in batches, each a commit, so that other writers get their turn."""
    total = Removal()
    pretended: dict[str, int] = {}
    wanted = iter(offsets)
    while batch := list(islice(wanted, _PRUNE_BATCH)):
        _check_offsets(log, batch)
        pruner = _Pruner(log, sorted(set(batch)), reason, pretended)
        targets, spared = log.read(pruner.pretend) if dry_run else log.write(pruner.prune)
        _count(total, targets)
        total.spared += spared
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

    def __init__(
        self, log: Log, offsets: list[int], reason: str, pretended: dict[str, int]
    ) -> None:
        self._log = log
        self._offsets = offsets
        self._reason = reason
        self._pretended = pretended  # by stream, how many events a dry run has counted as gone
        self._pinned: list[int] = []

    def pretend(self, txn: Reader) -> tuple[list[_Target], int]:
        targets, spared = self._choose(txn)
        for target in targets:
            self._pretended[target.body.stream] = self._pretended.get(target.body.stream, 0) + 1
        return targets, spared

    def prune(self, txn: Writer) -> tuple[list[_Target], int]:
        targets, spared = self._choose(txn)
        if targets:
            offsets = [target.body.offset for target in targets]
            append_now(self._log, txn, [explanation(PRUNED, offsets, self._reason)])
            _punch(self._log, txn, targets)
            for stream, own in _by_stream(targets):
                self._leave_gaps(txn, stream, own)
        return targets, spared

    def _choose(self, txn: Reader) -> tuple[list[_Target], int]:
        self._pinned = sorted(checkpoints.pinned_offsets(self._log))
        consumed = min(consumers(self._log).values(), default=streams.END)
        named = _targets(txn, self._offsets)
        chosen: list[_Target] = []
        for stream, own in _by_stream(named):
            if stream.startswith("$") and not stream.startswith(RESERVED_PREFIX):
                allowed = [target for target in own if target.body.offset <= consumed]
                chosen += self._unshielded(stream, allowed)
        chosen.sort(key=lambda target: target.body.offset)
        return chosen, len(named) - len(chosen)

    def _unshielded(self, stream: str, targets: list[_Target]) -> list[_Target]:
        log = self._log
        if not targets:
            return []
        shielded = set()
        for offset in self._pinned:
            if offset >= targets[0].body.offset and (entry := log.last_entry(stream, offset)):
                shielded.add(entry.offset)
        targets = [target for target in targets if target.body.offset not in shielded]
        if targets and targets[-1].body.offset == next(streams.offsets(log, stream, reverse=True)):
            going = len(targets) + self._pretended.get(stream, 0)
            if next(islice(streams.offsets(log, stream), going, None), None):
                targets.pop()
        return targets

    def _leave_gaps(self, txn: Writer, stream: str, targets: list[_Target]) -> None:
        """Put gaps where the targets' entries were, and merge each run of gaps into one."""
        stream_id = rows.name_id(stream)
        first, last = targets[0].body.offset, targets[-1].body.offset
        before = self._log.last_entry(stream, first)
        between = list(streams.entries(self._log, stream_id, first, last))
        following = next(streams.entries(self._log, stream_id, last), None)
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
        rows.put(txn, [streams.entry_row(stream_id, entry) for entry in merged if entry.is_gap])
        if following is None:  # the whole stream went
            txn.clear(PIECES, stream_id, rows.past(stream_id))

    def _can_merge(self, earlier: streams.Entry, later: streams.Entry) -> bool:
        """Merging forgets when the stream was empty, which a checkpoint of that time needs."""
        empty = range(earlier.absent_from or later.offset, later.offset)
        return earlier.is_gap and later.is_gap and not any(n in empty for n in self._pinned)


def _by_stream(targets: list[_Target]) -> Iterator[tuple[str, list[_Target]]]:
    ordered = sorted(targets, key=lambda target: target.body.stream)
    return ((stream, list(own)) for stream, own in groupby(ordered, lambda t: t.body.stream))
