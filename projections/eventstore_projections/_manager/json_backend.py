"""``backend: json``: the log, with ``state.json`` and ``episodes.json`` kept current beside it."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from eventstore import NewEvent, StorageError, Store
from eventstore.toolkit import replace_file, to_jsonable
from eventstore_projections._episodes.episodes import Episodes
from eventstore_projections._errors import StateError
from eventstore_projections._keys.joined import JoinedKeyTable
from eventstore_projections._keys.keys import Keys
from eventstore_projections._manager.json_import import (
    EPISODES_FILE,
    STATE_FILE,
    has_json_layout,
    import_json_folder,
)

_STREAM = "$json-backend"
_DIGESTS_FILE = ".written.json"


class JsonFiles:
    """The files are only a view. One that someone else changed is set aside, never overwritten."""

    def __init__(self, store: Store, episodes: Episodes) -> None:
        self._store = store
        self._episodes = episodes
        self._folder = Path(store.location)
        if not store.version(_STREAM):
            store.atomically(self._move_in)

    def _move_in(self) -> None:
        if not self._store.version(_STREAM):
            if has_json_layout(self._folder):
                import_json_folder(self._store, self._folder)
            self._store.append(_STREAM, "$MovedIn")
            self._remember({name: [self._digest(name)] for name in (STATE_FILE, EPISODES_FILE)})

    def admit(self, save: NewEvent, unwritten: Mapping[str, NewEvent]) -> None:
        """Refuse a key that would have the same name in ``state.json`` as another."""
        if other := JoinedKeyTable(self._store).colliding_key(save.stream, unwritten):
            raise StateError(
                f"The key {other[1]!r:.80} of the namespace {other[0]!r:.80} has the same name in "
                f"{STATE_FILE}. Rename one of the two, or use the backend lmdb."
            )

    def update(self) -> None:
        try:
            self._store.atomically(self._write)  # for its lock: one process writes at a time
        except OSError as error:
            raise StorageError(
                f"The log is whole, but its JSON files are behind: {error}"
            ) from error

    def _write(self) -> None:
        state = {f"{c.namespace}:{c.key}": c.value for c in Keys(self._store).current()}
        contents = {STATE_FILE: _render(state), EPISODES_FILE: _render(self._episodes.recent(None))}
        found = {name: self._digest(name) for name in contents}
        stale = [name for name in contents if found[name] != _digest(contents[name])]
        if not stale:
            return
        ours = self._remembered()
        for name in stale:
            if found[name] and found[name] not in ours.get(name, ()):
                aside = self._folder / f"{name}.edited-{found[name][:8]}"
                (self._folder / name).rename(aside)
                warnings.warn(f"{name} was changed by hand, and is kept as {aside}.", stacklevel=1)
        # Both digests, first: whichever file a crash leaves is known as ours.
        self._remember({name: [found[name], _digest(contents[name])] for name in contents})
        for name in stale:
            replace_file(self._folder / name, contents[name])

    def _digest(self, name: str) -> str:
        path = self._folder / name
        return _digest(path.read_bytes()) if path.exists() else ""

    def _remember(self, digests: dict[str, list[str]]) -> None:
        replace_file(self._folder / _DIGESTS_FILE, _render(digests))

    def _remembered(self) -> dict[str, list[str]]:
        try:
            return msgspec.json.decode(
                (self._folder / _DIGESTS_FILE).read_bytes(), type=dict[str, list[str]]
            )
        except (FileNotFoundError, ValueError, msgspec.MsgspecError):
            return {}


def _render(value: Any) -> bytes:
    text = json.dumps(to_jsonable(value), indent=2, ensure_ascii=False)
    return text.encode(errors="backslashreplace") + b"\n"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
