"""Running folds: the nearest snapshot, and a replay from there."""

from __future__ import annotations

from array import array
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

from eventstore._derived.definition import Definition
from eventstore._diagnostics import diagnose
from eventstore._errors import ProjectionError, StorageError
from eventstore._format import rows
from eventstore._format.compression import compress, decompress
from eventstore._format.names import StreamFilter
from eventstore._format.objects import PLAIN_TYPES, to_plain
from eventstore._format.values import MAX_VALUE_BYTES, decode, encode
from eventstore._log import streams, tables
from eventstore._log.log import Log
from eventstore._log.marks import Mark, removed_since
from eventstore.backends import ROWS, Item, Reader, Writer

_UNPINNED_SNAPSHOTS_KEPT = 8
_SKIPPED_PER_REPLAYED = 16  # passing over other streams' events is work too, but less
_SNAPSHOT_BYTES_PER_REPLAYED = 256
_EXACT = frozenset({type(None), bool, int, str, bytes})  # for which == tells all


class Folded(NamedTuple):
    state: Any
    offset: int
    snapshot: Item | None
    """The one that the replay began from."""
    applied: Sequence[int]
    """The offsets of the events since."""
    read_at: Mark
    """The head, before any of them was read."""

    @property
    def snapshot_offset(self) -> int:
        return 0 if self.snapshot is None else int.from_bytes(self.snapshot[0][-8:])


def snapshot_key(fold_id: bytes, offset: int) -> bytes:
    return rows.SNAPSHOT + fold_id + offset.to_bytes(8)


def fold(log: Log, definition: Definition, at: int | None = None) -> Folded:
    """The state at an offset, or at the head."""

    def was_ever_true(txn: Reader) -> bool:
        is_overtaken = at is None and _is_overtaken(log, definition, folded)
        return not is_overtaken and _is_current(log, txn, folded)

    folded = _fold(log, definition, at)
    if log.backend.in_transaction or log.read(was_ever_true):
        return folded
    # Events went while it read them. Read again in one transaction, though it pins space.
    return log.read(lambda _: _fold(log, definition, at))


def _fold(log: Log, definition: Definition, at: int | None) -> Folded:
    head, snapshot = _nearest_snapshot(log, definition, at)
    until = head.offset if at is None else at
    after = 0 if snapshot is None else int.from_bytes(snapshot[0][-8:])
    state = start(definition, after, snapshot and snapshot[1])
    state, applied = replay(log, definition, state, after, until)
    definition.arguments.note_changes()
    return Folded(state, until, snapshot, applied, head)


def _nearest_snapshot(log: Log, definition: Definition, at: int | None) -> tuple[Mark, Item | None]:
    """With the head."""
    low = snapshot_key(definition.id, 0)
    high = snapshot_key(definition.id, (streams.END if at is None else at) + 1)

    def look(txn: Reader) -> tuple[Mark, Item | None]:
        log.read_ahead(partial(tables.last_row, txn, low), [high])  # the head comes with it
        return Mark.of_head(log), tables.last_row(txn, low, high)

    return log.read(look)


def _is_current(log: Log, txn: Reader, folded: Folded) -> bool:
    """Whether all that it was made of is still there."""
    if log.last_removal() <= folded.read_at.offset:
        return True
    if folded.snapshot and tables.get_row(txn, folded.snapshot[0]) != folded.snapshot[1]:
        return False
    return not removed_since(log, folded.applied, folded.read_at.offset)


def _is_overtaken(log: Log, definition: Definition, folded: Folded) -> bool:
    """Whether events may have gone before it read them, and have successors past its end."""
    return log.last_removal() > folded.offset and any(
        log.events(definition.filter, folded.offset, log.head(), with_data=False, limit=1)
    )


def has_changed(log: Log, definition: Definition, at: int) -> bool:
    """Whether it has any events between its nearest snapshot and an offset."""
    _, snapshot = _nearest_snapshot(log, definition, at)
    after = 0 if snapshot is None else int.from_bytes(snapshot[0][-8:])
    return any(log.events(definition.filter, after, at, with_data=False, limit=1))


def start(definition: Definition, offset: int, snapshot: bytes | None) -> Any:
    """The state that a stored snapshot holds, or the initial one."""
    data = None if snapshot is None else decode(decompress(snapshot, MAX_VALUE_BYTES))
    try:
        return definition.code.initial() if snapshot is None else definition.code.load(data)
    except Exception as error:
        raise definition.failure(offset, error) from error


def replay(
    log: Log, definition: Definition, state: Any, after: int, until: int
) -> tuple[Any, Sequence[int]]:
    """The state carried from one offset to another, and the offsets of the events applied."""
    apply, applied = definition.code.apply, array("q")
    with_data = definition.code.needs_data
    events = log.events(definition.filter, after, until, with_data=with_data)
    for event in map(definition.types.to_typed, events) if definition.types.by_name else events:
        try:
            state = apply(state, event)
        except Exception as error:
            raise definition.failure(event.offset, error) from error
        applied.append(event.offset)
    return state, applied


def is_due(definition: Definition, folded: Folded) -> bool:
    """A large state waits longer, or the snapshots of one that grows would cost its square."""
    every: int | None = definition.code.snapshot_every
    passed = folded.offset - folded.snapshot_offset
    work = max(len(folded.applied), passed // _SKIPPED_PER_REPLAYED)
    size_bytes = 0 if folded.snapshot is None else len(folded.snapshot[1])
    return every is not None and work >= max(every, size_bytes // _SNAPSHOT_BYTES_PER_REPLAYED)


def encode_snapshot(definition: Definition, state: Any) -> bytes:
    """Refuses a state that would come back different: a later replay would then go wrong."""
    advice = f"The state of the fold {definition.description.name!r} cannot be snapshotted"
    try:
        encoded = encode(definition.code.dump(state))
        loaded = definition.code.load(decode(encoded))
        is_exact = is_same(loaded, state) and _repeats(loaded, {}) == _repeats(state, {})
    except Exception as error:
        raise ProjectionError(f"{advice}; define dump() and load(). {error!r}") from error
    if not is_exact:
        raise ProjectionError(f"{advice}, as it would come back changed; define dump() and load().")
    return compress(encoded)


def is_same(one: Any, other: Any) -> bool:
    """Equality that also tells a subclass from its base, and finds NaN equal to itself."""
    if type(one) is not type(other):
        return False
    one, other = to_plain(one), to_plain(other)
    if isinstance(one, dict):
        return is_same([*one], [*other]) and is_same([*one.values()], [*other.values()])
    if isinstance(one, list | tuple):
        types = [*map(type, one)]
        if types != [*map(type, other)]:
            return False
        return bool(one == other) if _EXACT.issuperset(types) else all(map(is_same, one, other))
    if type(one) in _EXACT:
        return bool(one == other)
    if type(one) in PLAIN_TYPES:
        return encode(one) == encode(other)
    return True  # a class of the user's own, which only their dump() and load() can carry


def _repeats(value: Any, seen: dict[int, object]) -> int:
    """How often a mutable object is met again. A snapshot would make two of it."""
    plain = to_plain(value)
    if not isinstance(plain, dict | list | set | tuple):
        return 0
    if type(value).__hash__ is None:
        if id(value) in seen:
            return 1
        seen[id(value)] = value
    items = plain.values() if isinstance(plain, dict) else plain
    return sum(_repeats(item, seen) for item in items if type(item) not in _EXACT)


def save(
    log: Log, definition: Definition, folded: Folded, pinned: Collection[int], *, must: bool
) -> None:
    """Store a snapshot, and drop the oldest of those at offsets that are not ``pinned``.

    Unless it ``must`` be saved, a failure is only reported: snapshots serve speed alone.
    """

    def put(snapshot: bytes, txn: Writer) -> bool:
        if not has_streams(log, definition.filter):
            return True  # nothing is gained, and its description would name an erased stream
        if not (folded.read_at.is_in(log) and _is_current(log, txn, folded)):
            return False
        unpinned = [
            snapshot_key(definition.id, offset)
            for offset in snapshot_offsets(txn, definition.id)
            if offset not in pinned
        ]
        txn.delete(ROWS, unpinned[: 1 - _UNPINNED_SNAPSHOTS_KEPT])
        row = snapshot_key(definition.id, folded.offset), snapshot
        tables.put_rows(txn, [definition.row(), row])
        return True

    try:
        while not log.write_derived(partial(put, encode_snapshot(definition, folded.state))):
            if not must:
                break
            # Each turn follows a removal, or a failover that may have left the log shorter.
            folded = fold(log, definition, min(folded.offset, log.head()))
    except (ProjectionError, StorageError) as error:
        if must:
            raise
        diagnose("warning", "snapshot_skipped", cause=type(error).__name__, offset=folded.offset)


def has_streams(log: Log, wanted: StreamFilter) -> bool:
    by_prefix = (name for prefix in wanted.prefixes for name in streams.names(log, prefix))
    return any(map(log.last_entry, wanted.streams)) or next(by_prefix, None) is not None


def snapshot_offsets(txn: Reader, fold_id: bytes) -> list[int]:
    """Oldest first."""
    keys = txn.keys(ROWS, rows.SNAPSHOT + fold_id, rows.past(rows.SNAPSHOT + fold_id))
    return [int.from_bytes(key[-8:]) for key in keys]


def drop_snapshots(txn: Writer, fold_id: bytes, first_offset: int) -> None:
    txn.clear(ROWS, snapshot_key(fold_id, first_offset), rows.past(rows.SNAPSHOT + fold_id))
