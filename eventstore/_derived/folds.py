"""Running folds: the nearest snapshot, and a replay from there."""

from __future__ import annotations

from collections.abc import Collection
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
from eventstore.backends import ROWS, Reader, Writer

_UNPINNED_SNAPSHOTS_KEPT = 8
_SKIPPED_PER_REPLAYED = 16  # passing over other streams' events is work too, but less


class Folded(NamedTuple):
    state: Any
    offset: int
    snapshot_offset: int
    replayed: int
    last_removal: int


def snapshot_key(fold_id: bytes, offset: int) -> bytes:
    return rows.SNAPSHOT + fold_id + offset.to_bytes(8)


def fold(log: Log, definition: Definition, at: int | None = None) -> Folded:
    """The state at an offset, or at the head."""
    folded = _fold(log, definition, at)
    if log.last_removal() == folded.last_removal:
        return folded
    # Events went while the pages were read. Read again in one transaction, though it pins space.
    return log.read(lambda _: _fold(log, definition, at))


def _fold(log: Log, definition: Definition, at: int | None) -> Folded:
    last_removal = log.last_removal()
    until = log.head() if at is None else at
    low, high = snapshot_key(definition.id, 0), snapshot_key(definition.id, until + 1)
    snapshot = log.read(lambda txn: tables.last_row(txn, low, high))
    after = 0 if snapshot is None else int.from_bytes(snapshot[0][-8:])
    state = start(definition, after, snapshot and snapshot[1])
    state, replayed = replay(log, definition, state, after, until)
    return Folded(state, until, after, replayed, last_removal)


def start(definition: Definition, offset: int, snapshot: bytes | None) -> Any:
    """The state that a stored snapshot holds, or the initial one."""
    data = None if snapshot is None else decode(decompress(snapshot, MAX_VALUE_BYTES))
    try:
        return definition.code.initial() if snapshot is None else definition.code.load(data)
    except Exception as error:
        raise definition.failure(offset, error) from error


def replay(log: Log, definition: Definition, state: Any, after: int, until: int) -> tuple[Any, int]:
    """The state carried from one offset to another, and the number of events applied."""
    apply, replayed = definition.code.apply, 0
    with_data = definition.code.needs_data
    events = log.events(definition.filter, after, until, with_data=with_data)
    for event in map(definition.types.to_typed, events) if definition.types.by_name else events:
        try:
            state = apply(state, event)
        except Exception as error:
            raise definition.failure(event.offset, error) from error
        replayed += 1
    return state, replayed


def is_due(definition: Definition, folded: Folded) -> bool:
    every: int | None = definition.code.snapshot_every
    passed = folded.offset - folded.snapshot_offset
    return every is not None and max(folded.replayed, passed // _SKIPPED_PER_REPLAYED) >= every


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
        return is_same(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(is_same, one, other))
    if isinstance(one, str | int | bytes):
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
    return sum(
        _repeats(item, seen) for item in (plain.values() if isinstance(plain, dict) else plain)
    )


def save(
    log: Log, definition: Definition, folded: Folded, pinned: Collection[int], *, must: bool
) -> None:
    """Store a snapshot, and drop the oldest of those at offsets that are not ``pinned``.

    Unless it ``must`` be saved, a failure is only reported: snapshots serve speed alone.
    """

    def put(txn: Writer) -> None:
        if not has_streams(log, definition.filter):
            return  # nothing is gained, and its description would name an erased stream
        current = snapshot
        if log.last_removal() != folded.last_removal:
            if not must:
                return
            current = encode_snapshot(definition, _fold(log, definition, folded.offset).state)
        unpinned = [
            snapshot_key(definition.id, offset)
            for offset in snapshot_offsets(txn, definition.id)
            if offset not in pinned
        ]
        txn.delete(ROWS, unpinned[: 1 - _UNPINNED_SNAPSHOTS_KEPT])
        tables.put_rows(
            txn, [definition.row(), (snapshot_key(definition.id, folded.offset), current)]
        )

    try:
        snapshot = encode_snapshot(definition, folded.state)
        log.write(put)
    except (ProjectionError, StorageError) as error:
        if must:
            raise
        diagnose("warning", "snapshot_skipped", cause=type(error).__name__, offset=folded.offset)


def has_streams(log: Log, wanted: StreamFilter) -> bool:
    by_prefix = (name for prefix in wanted.prefixes for name in streams.names(log, prefix))
    return any(map(log.last_entry, wanted.streams)) or next(by_prefix, None) is not None


def snapshot_offsets(txn: Reader, fold_id: bytes) -> list[int]:
    """Oldest first. Snapshots can be large, so they are read one at a time."""
    offsets: list[int] = []
    low, high = rows.SNAPSHOT + fold_id, rows.past(rows.SNAPSHOT + fold_id)
    while found := txn.scan(ROWS, low, high, 1, False):
        offsets.append(int.from_bytes(found[0][0][-8:]))
        low = max(low, found[0][0]) + b"\x00"
    return offsets


def drop_snapshots(txn: Writer, fold_id: bytes, first_offset: int) -> None:
    txn.clear(ROWS, snapshot_key(fold_id, first_offset), rows.past(rows.SNAPSHOT + fold_id))
