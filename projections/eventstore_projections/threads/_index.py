"""Where a thread's checkpoints and writes are: a fold of its events' ``meta``, kept in memory.

Order is the offset, never a clock or an id. An index only grows, so it is read without a lock.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from eventstore import Event, HistoryPrunedError, Point, Store
from eventstore.toolkit import read_together
from eventstore_projections.threads import _events as events
from eventstore_projections.threads._events import Saved, Value, Write

_TIMED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-6[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")  # UUID 6

Key = tuple[str, str]  # a namespace and a checkpoint id


class Entry(msgspec.Struct, gc=False):
    """A checkpoint. If it was put again, the first put gives its place and the last its content."""

    namespace: str
    id: str
    parent: str | None
    offsets: list[int]
    root: str | None
    """In a subgraph, the root checkpoint whose step ran it."""
    absent: tuple[str, ...]
    """Channels with a version but no value: emptied ones, and those rebuilt from ancestors."""
    severed: tuple[str, ...]
    """Those of them for which an ancestor is missing."""
    transcripts: dict[str, list[Any]] | None

    @property
    def key(self) -> Key:
        return self.namespace, self.id


class ThreadIndex:
    def __init__(self, store: Store, stream: str) -> None:
        self.store = store
        self.stream = stream
        self.offsets: list[int] = []
        self.gaps: list[int] = []
        """Offsets of events whose predecessor in the stream is gone."""
        self.last: Event | None = None
        self._begin()

    def _begin(self) -> None:
        self.began = len(self.offsets)
        self.entries: dict[Key, Entry] = {}
        self.namespaces: dict[str, list[Entry]] = {}
        self.writes: dict[Key, list[int]] = {}
        self.children: dict[Key, int] = {}
        self.imported: list[Key] = []
        """The last checkpoint that each import brought. Pruning leaves this note of it."""
        self.delta_channels: set[str] = set()
        self.has_opaque = False
        self.transcripts: dict[Key, tuple[Entry, str, list[Any]]] = {}
        """By namespace and id: the checkpoint and channel that hold most of it, and its pointer."""

    @classmethod
    def read(cls, store: Store, stream: str, at: Point | None = None) -> ThreadIndex:
        def fold() -> ThreadIndex:
            index = cls(store, stream)
            for event in store.read(stream, until=at, data=False):
                index.apply(event)
            return index

        return read_together(store, fold)

    def apply(self, event: Event) -> None:
        if event.version != self.version + 1:
            self.gaps.append(event.offset)
        self.offsets.append(event.offset)
        if event.type == events.CHECKPOINT:
            self._add_checkpoint(event.offset, event.meta)
        elif event.type == events.WRITES:
            key = event.meta.get("ns", ""), event.meta["id"]
            known = self.entries.get(key)  # whose text is then kept once
            self.writes.setdefault(known.key if known else key, []).append(event.offset)
        elif event.type == events.IMPORTED:
            self.imported.append((event.meta.get("ns", ""), event.meta["id"]))
        elif event.type == events.EXPIRED:
            self._begin()
        self.last = event

    def _add_checkpoint(self, offset: int, meta: dict[str, Any]) -> None:
        namespace, parent, metadata = meta.get("ns", ""), meta.get("parent"), meta["metadata"]
        self.delta_channels.update(
            metadata.get(events.DELTA_COUNTERS) or (), meta.get("snapshots", ())
        )
        self.has_opaque |= "opaque" in meta
        if known := self.entries.get((namespace, meta["id"])):
            known.offsets.append(offset)
            return
        absent = tuple(meta.get("absent", ()))
        severed = absent if parent else ()
        if above := self.entries.get((namespace, parent or "")):
            parent, absent = above.id, above.absent if absent == above.absent else absent
            severed = tuple(channel for channel in absent if channel in above.severed)
        parents = metadata.get("parents")
        root = parents.get("") if isinstance(parents, dict) else None
        pointers = meta.get("transcripts")
        entry = Entry(namespace, meta["id"], parent, [offset], root, absent, severed, pointers)
        self.entries[entry.key] = entry
        self.namespaces.setdefault(namespace, []).append(entry)
        if parent:
            self.children[namespace, parent] = self.children.get((namespace, parent), 0) + 1
        for channel, pointer in (pointers or {}).items():
            longest = self.transcripts.get((namespace, pointer[0]))
            if longest is None or longest[2][1] <= pointer[1]:
                self.transcripts[namespace, pointer[0]] = entry, channel, pointer

    @property
    def version(self) -> int:
        return 0 if self.last is None else self.last.version

    @property
    def is_empty(self) -> bool:
        return self.began == len(self.offsets)

    def is_idle_since(self, time: datetime) -> bool:
        return self.is_empty or (self.last is not None and self.last.time < time)

    def find(self, namespace: str, checkpoint_id: str | None = None) -> Entry | None:
        """That checkpoint, or else the namespace's latest."""
        if checkpoint_id:
            return self.entries.get((namespace, checkpoint_id))
        return own[-1] if (own := self.namespaces.get(namespace)) else None

    def parent_of(self, entry: Entry) -> Entry | None:
        parent = self.entries.get((entry.namespace, entry.parent or ""))
        return parent if parent and parent.offsets[0] < entry.offsets[0] else None

    def is_whole(self, entry: Entry) -> bool:
        """False for one that retention kept only for its writes, without those before it."""
        return self.delta_channels.isdisjoint(entry.severed)

    def check_is_whole(self, entry: Entry) -> None:
        if not self.is_whole(entry):
            raise _gone(entry)

    def check_nothing_is_pruned(self, after: int = 0, until: float = math.inf) -> None:
        """Raise ``HistoryPrunedError`` if pruning, not erasure, left a gap between the offsets."""
        for offset in self.gaps:
            if after < offset <= until:
                self.store.last(self.stream, offset - 1, data=False)

    def was_pruned(self) -> bool:
        """Whether retention has taken some of the thread, or all."""
        try:
            self.check_nothing_is_pruned()
        except HistoryPrunedError:
            return True
        return self.began > 0 or (self.last is None and self.store.version(self.stream) > 0)

    def check_was_not_pruned(self, key: Key) -> None:
        """For a missing checkpoint. Pruning keeps no ids, but LangGraph's tell their age."""
        latest = self.find("")
        is_older = _TIMED_ID.fullmatch(key[1]) and (latest is None or key[1] < latest.id)
        if (is_older or key in self.children) and self.was_pruned():
            raise HistoryPrunedError(
                f"Checkpoint {key[1]!r:.100} is not among those that the thread has kept since it "
                "was pruned. Read a later checkpoint."
            )

    def newest_first(self, namespace: str | None = None) -> list[Entry]:
        own = self.entries.values() if namespace is None else self.namespaces.get(namespace, ())
        return [entry for entry in [*own][::-1] if self.is_whole(entry)]

    def ancestors(self, entry: Entry) -> Iterator[Entry]:
        while parent := self.parent_of(entry):
            yield (entry := parent)

    def offsets_of(self, entries: Iterable[Entry]) -> set[int]:
        """Of these checkpoints and their writes."""
        return {n for entry in entries for n in (*entry.offsets, *self.writes.get(entry.key, ()))}

    def load(self, entry: Entry, until: float = math.inf) -> tuple[Saved, list[Write]]:
        put = max(offset for offset in entry.offsets if offset <= until)
        offsets = [put, *(n for n in self.writes.get(entry.key, ()) if n <= until)]
        checkpoint, *writes = self._events(entry, offsets)
        return Saved.from_event(checkpoint), events.deduplicate(writes)

    def _events(self, entry: Entry, offsets: list[int]) -> list[Event]:
        found = list(self.store.events_at(offsets))
        if len(found) < len(offsets):
            raise _gone(entry)
        return found

    def replay(
        self, entry: Entry, channels: Collection[str]
    ) -> dict[str, tuple[Value | None, list[Write]]]:
        """For each channel, the nearest ancestor's value and the writes since, oldest first."""
        seeds: dict[str, Value] = {}
        paths: dict[str, list[Entry]] = {channel: [] for channel in channels}
        for ancestor in self.ancestors(entry):
            if not (sought := [channel for channel in paths if channel not in seeds]):
                break
            for channel in sought:
                paths[channel].append(ancestor)
            if any(channel not in ancestor.absent for channel in sought):
                values = self.load(ancestor)[0].values
                seeds |= {channel: values[channel] for channel in sought if channel in values}
        longest = max(paths.values(), key=len, default=[])
        grouped: dict[str, list[Event]] = {}
        for event in self._events(entry, [n for e in longest for n in self.writes.get(e.key, ())]):
            grouped.setdefault(event.meta["id"], []).append(event)
        writes = {id: events.deduplicate(own) for id, own in grouped.items()}
        return {
            channel: (
                seeds.get(channel),
                [w for e in path[::-1] for w in writes.get(e.id, ()) if w.channel == channel],
            )
            for channel, path in paths.items()
        }


def _gone(entry: Entry) -> HistoryPrunedError:
    return HistoryPrunedError(
        f"What checkpoint {entry.id!r:.100} is made of has been removed. Read a later checkpoint."
    )
