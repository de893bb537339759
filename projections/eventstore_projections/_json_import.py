"""Moving in from JSON files: one object, or a folder of the older layout.

Everything is read and checked first, and then written in one commit. The source is only read.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from eventstore import InvalidInputError, NewEvent, Store, is_identical, stream_parts
from eventstore_projections._deadlines import deadline_of
from eventstore_projections._episodes import Episodes
from eventstore_projections._errors import FileContentError
from eventstore_projections._key_streams import JOINED, PREFIX, SAVED, is_live, namespace_prefixes
from eventstore_projections._keys import Keys
from eventstore_projections._state_file import MARK
from eventstore_projections._text import FilePath, problem, read_json

SOURCE = "source"
STATE_FILE, EPISODES_FILE, CHECKPOINTS_FOLDER = "state.json", "episodes.json", "checkpoints"

Saves = dict[str, NewEvent]  # by stream


class Imported(msgspec.Struct):
    """What an import recorded."""

    saved: int = 0
    deleted: int = 0
    episodes: int = 0
    checkpoints: int = 0


def import_json(store: Store, path: FilePath, namespace: str = "agent") -> Imported:
    """Make a JSON object the keys of a namespace, recording only what changed.

    A key that is not in the file is deleted if an import ever wrote it, and otherwise stays.
    """
    keys, meta = Keys(store), {SOURCE: os.path.basename(path)}
    with _blaming(path):
        content = _object(read_json(path), path, "the file")
        content.pop(MARK, None)  # of a STATE.json that we wrote
        saves = [keys.to_save(key, value, namespace, meta=meta) for key, value in content.items()]
    (prefix,) = namespace_prefixes(namespace, nested=False)

    def record() -> Imported:
        imported = Imported()
        _record_changes(keys, {new.stream: new for new in saves}, prefix, SOURCE, imported)
        return imported

    return store.atomically(record)


@contextmanager
def _blaming(path: FilePath) -> Iterator[None]:
    """Name the file in which a limit was passed."""
    try:
        yield
    except FileContentError:
        raise
    except InvalidInputError as error:
        raise problem(path, None, str(error).rstrip(".")) from None


def _object(value: Any, path: FilePath, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise problem(path, None, f"{what} must hold a JSON object")
    return value


def _record_changes(keys: Keys, saves: Saves, prefix: str, mark: str, imported: Imported) -> None:
    """Bring the keys under ``prefix`` to ``saves``. Earlier imports have ``mark`` as metadata."""
    store, changes = keys.store, dict(saves)
    now = store.now()
    for event in store.latest(prefix):
        if not is_live(event, now):
            continue
        if (new := saves.get(event.stream)) is None:
            if any(mark in old.meta for old in store.read(event.stream, reverse=True, data=False)):
                namespace, key = stream_parts(event.stream)
                changes[event.stream] = keys.to_delete(key, namespace)
        elif is_identical(event.data, new.data) and deadline_of(event) is None:
            del changes[event.stream]
    keys.write(changes.values())
    saved = sum(new.type == SAVED for new in changes.values())
    imported.saved += saved
    imported.deleted += len(changes) - saved


class _OldCheckpoint(NamedTuple):
    id: str
    timestamp: str
    episode_count: int
    saves: Saves


def import_json_folder(store: Store, folder: FilePath) -> Imported:
    """Import ``state.json``, ``episodes.json`` and ``checkpoints/*.json``, whichever are there.

    The checkpoints become history, under their old ids. A second import adds only what is new.
    """
    keys, folder = Keys(store), Path(folder)
    if not has_json_layout(folder):
        cause = f"has no {STATE_FILE}, {EPISODES_FILE} or {CHECKPOINTS_FOLDER}/ to import"
        raise problem(folder, None, cause)
    state_file = folder / STATE_FILE
    state = _joined_saves(keys, read_json(state_file), state_file) if state_file.exists() else None
    episodes = _read_episodes(store, folder / EPISODES_FILE)
    checkpoints = _read_checkpoints(keys, folder / CHECKPOINTS_FOLDER)

    def record() -> Imported:
        imported = Imported()
        recorded = Counter(e.meta["id"] for e in store.read(Episodes.stream, data=False))
        known = {checkpoint.id for checkpoint in store.checkpoints()}
        done = 0
        for old in [old for old in checkpoints if old.id not in known]:
            _record_episodes(store, episodes[done : old.episode_count], recorded, imported)
            done = max(done, old.episode_count)
            _record_changes(keys, old.saves, PREFIX, JOINED, imported)
            meta = {"timestamp": old.timestamp, "episode_count": old.episode_count}
            store.checkpoint(id=old.id, meta=meta)
            imported.checkpoints += 1
        _record_episodes(store, episodes[done:], recorded, imported)
        if state is not None:
            _record_changes(keys, state, PREFIX, JOINED, imported)
        return imported

    return store.atomically(record)


def has_json_layout(folder: Path) -> bool:
    return any((folder / name).exists() for name in (STATE_FILE, EPISODES_FILE, CHECKPOINTS_FOLDER))


def _record_episodes(
    store: Store, episodes: list[NewEvent], recorded: Counter[str], imported: Imported
) -> None:
    """Ids repeat in real files, so each that the log has accounts for one of the file's."""
    fresh = []
    for new in episodes:
        if recorded[id := new.meta["id"]]:
            recorded[id] -= 1
        else:
            fresh.append(new)
    imported.episodes += len(store.append_many(fresh))


def _joined_saves(keys: Keys, content: Any, path: Path, what: str = "the file") -> Saves:
    saves: Saves = {}
    with _blaming(path):
        for name, value in _object(content, path, what).items():
            namespace, colon, key = name.partition(":")
            if not colon:
                namespace, key = "default", name
            new = keys.to_save(key, value, namespace, meta={JOINED: True})
            if saves.setdefault(new.stream, new) is not new:
                raise problem(path, None, f"has both {key!r:.80} and 'default:' before it")
    return saves


def _read_episodes(store: Store, path: Path) -> list[NewEvent]:
    found = read_json(path) if path.exists() else []
    if not isinstance(found, list):
        raise problem(path, None, "the file must hold a JSON list of episodes")
    episodes, events = Episodes(store), []
    with _blaming(path):
        for number, item in enumerate(found, 1):
            item = _object(item, path, f"episode {number}")
            id, timestamp = item.get("episode_id"), item.get("timestamp")
            is_wrapped = "data" in item and item.keys() <= {"episode_id", "timestamp", "data"}
            events.append(
                episodes.to_record(
                    item["data"] if is_wrapped else item,
                    id=f"episode-imported-{number}" if id is None else str(id),
                    timestamp=None if timestamp is None else str(timestamp),
                )
            )
    return events


def _read_checkpoints(keys: Keys, folder: Path) -> list[_OldCheckpoint]:
    found: dict[str, _OldCheckpoint] = {}
    for path in sorted(folder.glob("[!.]*.json")):
        content = _object(read_json(path), path, "the file")
        count = content.get("episode_count", 0)
        if type(count) is not int or count < 0:
            raise problem(path, None, "episode_count must be a whole number")
        saves = _joined_saves(keys, content.get("memory_store"), path, "memory_store")
        id = str(content.get("checkpoint_id") or path.stem)
        if id in found:
            raise problem(path, None, f"another file has the checkpoint id {id!r:.80} too")
        found[id] = _OldCheckpoint(id, str(content.get("timestamp") or ""), count, saves)
    return sorted(found.values(), key=lambda old: (_instant(old.timestamp), old.episode_count))


def _instant(timestamp: str) -> datetime:
    try:
        time = datetime.fromisoformat(timestamp)
    except ValueError:
        time = datetime.min
    return time if time.tzinfo else time.replace(tzinfo=UTC)
