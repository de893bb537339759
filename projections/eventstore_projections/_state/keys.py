"""Keys and their values, now and in the past."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple

from msgspec.structs import replace

from eventstore import (
    Duration,
    Event,
    NewEvent,
    Point,
    Removal,
    Store,
    UnknownPointError,
    convert,
    stream_parts,
)
from eventstore.toolkit import Aio, check_name, is_identical
from eventstore_projections._common.attribution import attributed
from eventstore_projections._common.deadlines import deadline_after, deadline_of
from eventstore_projections._common.plain import check_store
from eventstore_projections._errors import UnknownStatePointError
from eventstore_projections._state.key_streams import (
    DELETED,
    JOINED,
    PREFIX,
    SAVED,
    Change,
    is_live,
    joined_stream,
    key_stream,
    namespace_prefixes,
    to_change,
)
from eventstore_projections._state.restore import Restore, RestoreFromCopy


class KeyDifference(NamedTuple):
    """A key that differs between two points. ``None`` stands where it was absent."""

    namespace: str
    key: str
    before: Change | None
    after: Change | None


class Keys:
    """Values by namespace and key, with their history."""

    def __init__(self, store: Store) -> None:
        self.store = check_store(store)

    @property
    def aio(self) -> Aio:
        """The same methods for asyncio."""
        return Aio(self)

    # Writing

    def save(
        self,
        key: str,
        value: Any,
        namespace: str = "default",
        *,
        ttl: Duration | None = None,
        meta: Mapping[str, Any] | None = None,
        expected_version: int | None = None,
    ) -> Event:
        """Save a value. With a ``ttl`` it is short-term, and absent once that has passed."""
        new = self.to_save(
            key, value, namespace, ttl=ttl, meta=meta, expected_version=expected_version
        )
        return self.write([new])[0]

    def to_save(
        self,
        key: str,
        value: Any,
        namespace: str = "default",
        *,
        ttl: Duration | None = None,
        meta: Mapping[str, Any] | None = None,
        expected_version: int | None = None,
    ) -> NewEvent:
        """The event that ``save`` would append, for ``write``."""
        deadline = None if ttl is None else deadline_after(self.store, ttl, "ttl")
        meta = attributed(meta, expires_at=deadline, restored_from=None)
        stream = key_stream(key, namespace)
        return NewEvent(stream, SAVED, value, meta=meta or None, expected_version=expected_version)

    def to_delete(
        self, key: str, namespace: str = "default", *, meta: Mapping[str, Any] | None = None
    ) -> NewEvent:
        """The event that ``delete`` would append for a key that is there, for ``write``."""
        meta = attributed(meta, expires_at=None, restored_from=None)
        return NewEvent(key_stream(key, namespace), DELETED, meta=meta)

    def write(self, events: Iterable[NewEvent]) -> list[Event]:
        """Append saves and deletes, and any other events, in one commit."""
        batch = list(events)
        if not self._retirements(batch):
            return self.store.append_many(batch)
        appended = self.store.atomically(
            lambda: self.store.append_many([*self._retirements(batch), *batch])
        )
        return appended[len(appended) - len(batch) :]

    def _retirements(self, batch: list[NewEvent]) -> list[NewEvent]:
        """Deletes for the imported keys that stood in for those which ``batch`` changes."""
        found = (self._stand_in(new.stream, None) for new in batch if new.stream.startswith(PREFIX))
        streams = {event.stream for event in found if event is not None}
        return [NewEvent(stream, DELETED, meta=attributed()) for stream in streams]

    def delete(
        self, key: str, namespace: str = "default", *, meta: Mapping[str, Any] | None = None
    ) -> bool:
        """Delete a key, and say whether it was there. Its history stays."""
        new = self.to_delete(key, namespace, meta=meta)

        def delete_if_there() -> bool:
            return self._live(new.stream, None, data=False) is not None and bool(self.write([new]))

        return self.store.atomically(delete_if_there)

    def clear(self, namespace: str) -> int:
        """Delete the keys of a namespace and of those below it, in one commit. Returns how many."""
        check_name(namespace, "A namespace")

        def delete_all() -> int:
            found = self.current(namespace, values=False)
            return len(self.write(self.to_delete(c.key, c.namespace) for c in found))

        return self.store.atomically(delete_all)

    def restore(
        self, point: Point, namespace: str | None = None, *, source: Store | None = None
    ) -> list[Change]:
        """Bring keys back to a point, by appending the saves and deletes that undo what followed.

        It is one commit, and can itself be undone. A short-term value keeps its first deadline.
        ``source`` is an archive or backup of this log, for a past that has been pruned here.
        """
        prefixes = namespace_prefixes(namespace)
        if source is None:
            restore = Restore(self.store, self._moment(point)[0], prefixes)
        else:
            restore = RestoreFromCopy(self.store, Keys(source)._moment(point)[0], prefixes, source)
        return [to_change(event) for event in restore.run()]

    # Erasing

    def erase(
        self,
        key: str,
        namespace: str = "default",
        *,
        reason: str = "request",
        dry_run: bool = False,
    ) -> Removal:
        """Make a key, with all its history, as if it never was."""
        return self._erase(check_name(key, "A key"), namespace, reason, dry_run)

    def erase_namespace(
        self, namespace: str, *, reason: str = "request", dry_run: bool = False
    ) -> Removal:
        """Erase every key that a namespace, or one below it, ever had."""
        return self._erase(None, namespace, reason, dry_run)

    def _erase(self, key: str | None, namespace: str, reason: str, dry_run: bool) -> Removal:
        def erase() -> Removal:
            streams, offsets = [], []
            for stream, is_own in self._streams(key, namespace).items():
                saves = [] if is_own else list(self.store.read(stream, types=SAVED, data=False))
                imported = [save.offset for save in saves if JOINED in save.meta]
                if len(imported) == len(saves):
                    streams.append(stream)
                else:  # another key has lived there since
                    offsets += imported
            return self.store.erase(*streams, offsets=offsets, reason=reason, dry_run=dry_run)

        return erase() if dry_run else self.store.atomically(erase)

    def streams(self, key: str | None, namespace: str = "default") -> list[str]:
        """The streams of a key; or with ``None``, those of a namespace and of all below it."""
        return list(self._streams(key, namespace))

    def _streams(self, key: str | None, namespace: str) -> dict[str, bool]:
        """Each with whether it is the key's own, or only held an imported key that stood in."""
        store = self.store
        if key is None:
            prefixes = namespace_prefixes(check_name(namespace, "A namespace"))
            own = [name for prefix in prefixes for name in store.streams(prefix)]
            others = store.streams(joined) if (joined := joined_stream(prefixes[0])) else []
        else:
            stream = key_stream(key, namespace)
            own = [stream] if store.version(stream) else []
            others = [joined] if (joined := joined_stream(stream)) else []
        imported = [name for name in others if _may_have_stood_in(store, name)]
        return dict.fromkeys(imported, False) | dict.fromkeys(own, True)

    # Reading

    def load(
        self,
        key: str,
        default: Any = None,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: Any = None,
    ) -> Any:
        """A key's value, now or at a point; as an instance of ``type``, if one is named."""
        event = self._live(key_stream(key, namespace), at)
        if event is None:
            return default
        return event.data if type is None else convert(event.data, type)

    def get(
        self, key: str, namespace: str = "default", at: Point | None = None, *, values: bool = True
    ) -> Change | None:
        """The save that gives a key its value, or ``None`` if it has none."""
        event = self._live(key_stream(key, namespace), at, values)
        return None if event is None else to_change(event)

    def current(
        self,
        namespace: str | None = None,
        at: Point | None = None,
        *,
        nested: bool = True,
        values: bool = True,
        on_pruned: Callable[[str, str], object] | None = None,
    ) -> Iterator[Change]:
        """The save behind each key that has a value: of one namespace and those below, or all.

        A key whose value at that point was pruned raises ``HistoryPrunedError``; or it is left out,
        and ``on_pruned`` is called with its namespace and key.
        """
        offset, time = self._moment(at)
        prefixes = namespace_prefixes(namespace, nested=nested)

        def tell(stream: str) -> object:
            return on_pruned and on_pruned(*stream_parts(stream))

        def saves(prefix: str) -> Iterator[Change]:
            events = self.store.latest(
                prefix, offset, data=values, on_pruned=tell if on_pruned else None
            )
            return (to_change(event) for event in events if is_live(event, time))

        found = chain.from_iterable(map(saves, prefixes))
        if namespace is None or (joined := joined_stream(prefixes[0])) is None:
            return found
        stand_ins = (
            replace(c, namespace=namespace, key=f"{c.namespace}:{c.key}"[len(namespace) + 1 :])
            for c in saves(joined)
            if JOINED in c.meta
        )
        return chain(found, stand_ins)

    def as_dict(self, namespace: str = "default", at: Point | None = None) -> dict[str, Any]:
        """The keys and values of one namespace."""
        return {change.key: change.value for change in self.current(namespace, at, nested=False)}

    def history(
        self,
        key: str,
        namespace: str = "default",
        *,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Iterator[Change]:
        """The saves and deletes of a key that remain, oldest first."""
        events = self.store.read(
            self.streams(check_name(key, "A key"), namespace), reverse=reverse, limit=limit
        )
        return map(to_change, events)

    def diff(
        self,
        before: Point,
        after: Point | None = None,
        namespace: str | None = None,
        *,
        on_pruned: Callable[[str, str], object] | None = None,
    ) -> Iterator[KeyDifference]:
        """The keys whose values differ between two points; the second is now unless given.

        ``on_pruned`` is as for ``current``.
        """
        pruned: set[tuple[str, str]] = set()
        note = None if on_pruned is None else lambda *name: pruned.add(name)
        old_saves, new_saves = (
            {
                (c.namespace, c.key): c.offset
                for c in self.current(namespace, at, values=False, on_pruned=note)
            }
            for at in (before, after)
        )
        for name in sorted(pruned.union(name for name, _ in old_saves.items() ^ new_saves.items())):
            if on_pruned is not None and name in pruned:
                on_pruned(*name)
                continue
            old, new = self._change_at(old_saves.get(name)), self._change_at(new_saves.get(name))
            if (old or new) and not (old and new and is_identical(old.value, new.value)):
                yield KeyDifference(*name, old, new)

    def _change_at(self, offset: int | None) -> Change | None:
        return next(map(to_change, self.store.events_at([offset] if offset else [])), None)

    def _moment(self, at: Point | None) -> tuple[int, datetime]:
        """The offset to read at, and the time to compare deadlines with."""
        if at is None:
            return self.store.head, self.store.now()
        try:
            return self.store.offset_at(at), self.store.time_at(at)
        except UnknownPointError as error:
            raise UnknownStatePointError(*error.args) from None

    def _live(self, stream: str, at: Point | None, data: bool = True) -> Event | None:
        offset, time = (None, None) if at is None else self._moment(at)
        event = self.store.last(stream, offset, data=data)
        is_save = event is not None and event.type == SAVED
        if (
            event
            and is_save
            and (not deadline_of(event) or is_live(event, time or self.store.now()))
        ):
            return event
        return self._stand_in(stream, offset, data)

    def _stand_in(self, stream: str, offset: int | None, data: bool = False) -> Event | None:
        joined = joined_stream(stream)
        event = None if joined is None else self.store.last(joined, offset, data=data)
        return event if event is not None and JOINED in event.meta else None


def _may_have_stood_in(store: Store, stream: str) -> bool:
    """With no save left to tell by, an archive may still hold an imported one."""
    marks = [JOINED in save.meta for save in store.read(stream, types=SAVED, data=False)]
    return any(marks) if marks else store.version(stream) > 0
