"""Transcripts, by the rules that LangGraph states on its class for a transcript's write.

A checkpoint holds all of its transcript's messages, as it would a list's, and the log shares them.
So no checkpoint depends on another, and the one with the highest head stands for the transcript.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from eventstore import InvalidInputError
from eventstore_projections.langgraph._internals import (
    TranscriptConflictError,
    TranscriptRef,
    TranscriptWrite,
)
from eventstore_projections.threads._events import TRANSCRIPT, Saved, Value
from eventstore_projections.threads._index import Entry, ThreadIndex


def take_out(values: dict[str, Any]) -> dict[str, TranscriptWrite]:
    """Remove the transcripts from a checkpoint's values. A bare pointer is a write of nothing."""
    writes = {}
    for channel, value in [*values.items()]:
        if isinstance(value, TranscriptRef):
            value = TranscriptWrite(value.transcript_id, value.head, value.head)
        if isinstance(value, TranscriptWrite):
            del values[channel]
            writes[channel] = value
            ids = [entry.message_id for entry in value.entries]
            _require(all(isinstance(id, str) and id for id in ids), value, "an entry has no id")
    return writes


def read(index: ThreadIndex, namespace: str, ref: TranscriptRef) -> tuple[list[Any], bool]:
    """Message ids and values up to a head, and whether the transcript has later ones of its own."""
    holder = index.transcripts.get((namespace, ref.transcript_id))
    if holder is None and ref.head == 0:
        return [], False
    if holder is None or not 0 <= ref.head <= holder[2][1]:
        raise InvalidInputError(f"Transcript {ref.transcript_id!r} has no entry {ref.head}.")
    entry, channel, (_, head, _, fork_seq) = holder
    messages: Any = index.load(entry)[0].values[channel][1]
    return messages[: ref.head], head > max(ref.head, fork_seq or 0)


def check_replay(index: ThreadIndex, entry: Entry, writes: Mapping[str, TranscriptWrite]) -> None:
    for channel, write in writes.items():
        pointer = (entry.transcripts or {}).get(channel, [])
        is_same = pointer[:2] == [write.transcript_id, write.head]
        _require(is_same, write, "a checkpoint that is put again must point where it did")
        messages, _ = read(index, entry.namespace, TranscriptRef(*pointer[:2]))
        ids = {seq: id for seq, (id, _) in enumerate(messages, 1)}
        if any(ids.get(new.seq) != new.message_id for new in write.entries):
            raise TranscriptConflictError(f"Transcript {write.transcript_id!r} has other entries.")


def add(
    index: ThreadIndex,
    saved: Saved,
    writes: Mapping[str, TranscriptWrite],
    changed: Collection[str],
) -> None:
    """Put each transcript, whose entries are serialized, into ``saved`` if the rules allow it."""
    parent = index.entries.get((saved.namespace, saved.parent or ""))
    heads = {p[0]: p[1] for p in (parent.transcripts or {}).values()} if parent else {}
    ids = [write.transcript_id for write in writes.values()]
    for channel, write in writes.items():
        _require(ids.count(write.transcript_id) == 1, write, "two channels write it")
        holder = index.transcripts.get((saved.namespace, write.transcript_id))
        pointer = holder[2] if holder else None
        _check(write, pointer, heads, channel in changed)
        source = write.transcript_id if pointer else write.parent_transcript_id
        earlier, _ = read(index, saved.namespace, TranscriptRef(source or "", write.base))
        added: list[Value] = [[entry.message_id, entry.value] for entry in write.entries]
        fork = pointer[2:] if pointer else [write.parent_transcript_id, write.fork_seq]
        saved.values[channel] = [TRANSCRIPT, earlier + added, write.transcript_id]
        saved.transcripts[channel] = [write.transcript_id, write.head, *fork]


def _check(
    write: TranscriptWrite, stored: list[Any] | None, heads: dict[str, int], is_changed: bool
) -> None:
    """``heads`` are the parent checkpoint's pointers."""
    id, base, head, entries, parent_id, fork_seq = write
    is_numbered = [entry.seq for entry in entries] == [*range(base + 1, head + 1)]
    _require(0 <= base <= head and is_numbered, write, "entries must run from base + 1 to head")
    _require((parent_id is None) == (fork_seq is None), write, "a fork needs a parent and a seq")
    if stored is not None and parent_id is not None:
        _require(stored[2:] == [parent_id, fork_seq], write, "it forked elsewhere")
    if not is_changed:
        is_carried = stored is not None and base == head <= stored[1]
        _require(is_carried, write, "an unchanged channel can only point at stored entries")
    elif stored is None:
        _require(base == (fork_seq or 0), write, "a new one must begin at its fork, or at 0")
        is_held = parent_id is None or heads.get(parent_id, -1) >= base
        _require(is_held, write, "the parent checkpoint does not hold what it forks from")
    else:
        _require(heads.get(id) == base, write, "its base is not the parent checkpoint's head")
        if entries and stored[1] > base:
            raise TranscriptConflictError(f"Transcript {id!r} already has entry {base + 1}.")


def _require(holds: bool, write: TranscriptWrite, otherwise: str) -> None:
    if not holds:
        raise InvalidInputError(f"Cannot save transcript {write.transcript_id!r}: {otherwise}.")
