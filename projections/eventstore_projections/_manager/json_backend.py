"""The mirror of a ``JSONPersistence``, which is all that ``backend: json`` is.

A file is rewritten whole however little has changed, so nothing is replayed, and no consumer is
needed. One that someone else changed is set aside, never overwritten.
"""

from __future__ import annotations

import hashlib
import warnings
from pathlib import Path

import msgspec

from eventstore import Store
from eventstore_projections._episodes.episodes import Episodes
from eventstore_projections._keys.events import PREFIX
from eventstore_projections._keys.keys import Keys
from eventstore_projections._manager.json_import import (
    EPISODES_FILE,
    STATE_FILE,
    has_json_layout,
    import_json_folder,
)
from eventstore_projections._manager.mirror import MOVED_IN, Mirror
from eventstore_projections._manager.older_layout import erasures
from eventstore_projections._manager.persistence import JSONPersistence, checkpoint_file, render

_OWN_FOLDER_STREAM = "$json-backend"
_WRITTEN_FILE, _CHECKPOINTS = ".written.json", "checkpoints"


class JsonMirror(Mirror):
    _layer: JSONPersistence

    def __init__(self, store: Store, episodes: Episodes, layer: JSONPersistence) -> None:
        self._folder = layer.data_dir
        super().__init__(store, episodes, layer)

    def _own_stream(self) -> str:
        is_beside = self._folder == Path(self._store.location)
        return _OWN_FOLDER_STREAM if is_beside else super()._own_stream()

    def _shown(self) -> str:
        return STATE_FILE

    def _move_in(self) -> None:
        """Into a log that has no keys yet, the checkpoints come too, as history."""
        store = self._store

        def import_folder() -> None:
            if has_json_layout(self._folder):
                import_json_folder(store, self._folder)
            store.append(self._stream, MOVED_IN)

        if not store.version(self._stream):
            self._remember({name: [self._digest(name)] for name in (STATE_FILE, EPISODES_FILE)})
            if self._stream == _OWN_FOLDER_STREAM or not store.streams(PREFIX):
                store.atomically(import_folder)
            else:
                super()._move_in()

    def _update_at_start(self) -> None:
        if self._stream != _OWN_FOLDER_STREAM:  # the backend json writes no file by opening
            super()._update_at_start()

    def _record(self, offset: int) -> None:
        pass

    def _may_differ(self) -> bool:
        return True  # by hand, too

    def _bring(self, known: int | None, head: int) -> None:
        saves = {f"{c.namespace}:{c.key}": c for c in Keys(self._store).current()}
        self._deadlines = {name: c.expires_at for name, c in saves.items() if c.expires_at}
        state = {name: change.value for name, change in saves.items()}
        self._write({STATE_FILE: render(state), EPISODES_FILE: render(self._episodes.recent(None))})
        self._write_checkpoints()
        if any(erasures(self._store, known or 0, head)):
            self._scrub_checkpoints()

    def _write(self, contents: dict[str, bytes]) -> None:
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
        self._remember(ours | {name: [found[name], _digest(contents[name])] for name in contents})
        for name in stale:
            self._layer._write(name, contents[name])

    def _write_checkpoints(self) -> None:
        """The file of one that was imported is not ours to write or to delete."""
        kept = {it.id: it for it in self._store.checkpoints() if "timestamp" not in it.meta}
        written = self._remembered()
        for id in set(written.get(_CHECKPOINTS, ())) - kept.keys():
            (self._folder / checkpoint_file(id)).unlink(missing_ok=True)
        if written.get(_CHECKPOINTS, []) != list(kept):
            self._remember(written | {_CHECKPOINTS: list(kept)})
        for id, checkpoint in kept.items():
            if not (self._folder / checkpoint_file(id)).exists():
                self._send_checkpoint(checkpoint)

    def _digest(self, name: str) -> str:
        path = self._folder / name
        return _digest(path.read_bytes()) if path.exists() else ""

    def _remember(self, written: dict[str, list[str]]) -> None:
        self._layer._write(_WRITTEN_FILE, render(written))

    def _remembered(self) -> dict[str, list[str]]:
        try:
            return msgspec.json.decode(
                (self._folder / _WRITTEN_FILE).read_bytes(), type=dict[str, list[str]]
            )
        except (FileNotFoundError, ValueError, msgspec.MsgspecError):
            return {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
