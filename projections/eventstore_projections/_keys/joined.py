"""Keys that were imported from the older JSON layout. No other module knows how they work.

That layout joined namespace and key with a colon, which either may hold. So ``user:ana:theme`` may
be the key ``theme`` of ``user:ana``, or ``ana:theme`` of ``user``, and the file does not say which.
It is stored once, cut at its first colon and marked ``$joined``. That save *stands in* for the
other cuts: a read of one finds it, and a write to one deletes it, since the program has now shown
which cut it meant.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import Any

from msgspec.structs import replace

from eventstore import Event, LimitError, NewEvent, Store, stream_parts
from eventstore.toolkit import Steps, steps_of, stepwise
from eventstore_projections._keys.events import (
    DELETED,
    PREFIX,
    SAVED,
    KeyChange,
    is_live,
    key_stream,
    namespace_prefixes,
    to_save,
)
from eventstore_projections._keys.table import KeyTable, Saves
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.selection import Selection

_JOINED = "$joined"


def to_joined_save(store: Store, name: str, value: Any, meta: Mapping[str, Any]) -> NewEvent:
    namespace, colon, key = name.partition(":")
    if not colon:
        namespace, key = "default", name
    return to_save(store, key, value, namespace, meta={_JOINED: True, **meta})


def to_save_over(store: Store, last: Event, value: Any) -> NewEvent:
    """Another value for a key, which stands in for others if the last one did."""
    namespace, key = stream_parts(last.stream)
    return to_save(store, key, value, namespace, {_JOINED: True} if _JOINED in last.meta else None)


class JoinedKeyTable(KeyTable):
    restored_meta = (*KeyTable.restored_meta, _JOINED)

    def live(
        self, stream: str, offset: int | None, time: datetime | None, data: bool
    ) -> Event | None:
        own = KeyTable.live(self, stream, offset, time, data)
        return self._stand_in(stream, offset, data) if own is None else own

    def _stand_in(self, stream: str, offset: int | None, data: bool) -> Event | None:
        first_cut = _first_cut(stream)
        event = None if first_cut is None else self.store.last(first_cut, offset, data=data)
        return event if event is not None and _JOINED in event.meta else None

    def current(self, namespace: str | None, nested: bool, saves: Saves) -> Iterator[KeyChange]:
        own = super().current(namespace, nested, saves)
        if namespace is None or (prefix := _first_cut(namespace_prefixes(namespace)[0])) is None:
            return own
        stand_ins = (
            replace(c, namespace=namespace, key=f"{c.namespace}:{c.key}"[len(namespace) + 1 :])
            for c in saves(prefix)
            if _JOINED in c.meta
        )
        return chain(own, stand_ins)

    def streams(self, key: str | None, namespace: str) -> list[str]:
        return [*self._past_stand_ins(key, namespace), *super().streams(key, namespace)]

    def select(self, key: str | None, namespace: str) -> Selection:
        selection = super().select(key, namespace)
        for stream, (imported, has_others) in self._past_stand_ins(key, namespace).items():
            if has_others:  # another key has lived there since
                selection.offsets += imported
            else:
                selection.streams.insert(0, stream)
        return selection

    def _past_stand_ins(self, key: str | None, namespace: str) -> dict[str, tuple[list[int], bool]]:
        """By stream: the offsets of its imported saves, and whether it has others."""
        if key is None:
            prefix = _first_cut(namespace_prefixes(namespace)[0])
            candidates = [] if prefix is None else self.store.streams(prefix)
        else:
            candidates = [name] if (name := _first_cut(key_stream(key, namespace))) else []
        found = {}
        for stream in candidates:
            saves = list(self.store.read(stream, types=SAVED, data=False))
            imported = [save.offset for save in saves if _JOINED in save.meta]
            # With no save left to tell by, an archive may still hold an imported one.
            if imported or (not saves and self.store.version(stream)):
                found[stream] = imported, len(saves) > len(imported)
        return found

    @stepwise
    def write(self, events: Iterable[NewEvent]) -> Steps[list[Event]]:
        batch, write = list(events), super().write
        if not self._deletes_of_stand_ins(batch):
            return (yield from steps_of(write)(batch))
        appended = self.store.atomically(
            lambda: write([*self._deletes_of_stand_ins(batch), *batch])
        )
        return appended[len(appended) - len(batch) :]

    def _deletes_of_stand_ins(self, batch: list[NewEvent]) -> list[NewEvent]:
        """Deletes for the saves that stood in for the keys which ``batch`` changes."""
        keys = (new.stream for new in batch if new.stream.startswith(PREFIX))
        found = {event.stream for key in keys if (event := self._stand_in(key, None, False))}
        return [NewEvent(stream, DELETED, meta=attributed(self.store)) for stream in found]

    def colliding_key(self, stream: str, unwritten: Mapping[str, NewEvent]) -> list[str] | None:
        """The namespace and key of another value that the older layout would give the same name."""
        for cut in _other_cuts(stream):
            other = unwritten.get(cut) or self.store.last(cut, data=False)
            if other and is_live(other, self.store.now()) and _JOINED not in other.meta:
                return stream_parts(cut)
        return None

    def live_cut(self, stream: str, offset: int) -> Event | None:
        """A save from before an offset that still gives a value to another key of that name."""
        found = filter(None, map(self.store.last, _other_cuts(stream)))
        return next((e for e in found if e.offset < offset and is_live(e, self.store.now())), None)


def _other_cuts(stream: str) -> Iterator[str]:
    name = ":".join(stream_parts(stream))
    for colon in (index for index, character in enumerate(name) if character == ":"):
        with suppress(LimitError):
            if (cut := key_stream(name[colon + 1 :], name[:colon])) != stream:
                yield cut


def _first_cut(stream: str) -> str | None:
    """Where an imported key of the same joined name would be, if that is another stream."""
    if ":" not in stream:
        return None
    _, namespace, key = stream.split("/")
    first, colon, rest = namespace.partition(":")
    return f"{PREFIX}{first}/{rest}:{key}" if colon else None
