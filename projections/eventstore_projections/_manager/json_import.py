"""Moving in from JSON files: one object, one list, or a folder of the older layout.

Everything is read and checked first, and then written in one commit. The source is only read.
"""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from eventstore import Event, InvalidInputError, NewEvent, Store, stream_parts
from eventstore.toolkit import is_identical
from eventstore_projections._episodes.episodes import EPISODES
from eventstore_projections._errors import FileContentError
from eventstore_projections._keys.events import (
    DELETED,
    PREFIX,
    SAVED,
    is_live,
    namespace_prefixes,
    to_delete,
    to_save,
)
from eventstore_projections._keys.joined import to_joined_save
from eventstore_projections._keys.keys import write
from eventstore_projections._keys.worktree import WorktreeKeyTable
from eventstore_projections._kit.deadlines import deadline_of
from eventstore_projections._kit.text_files import FilePath, problem, read_json
from eventstore_projections._kit.times import time_or
from eventstore_projections._sessions.ledger.state_file import MARK, NAMESPACE, StateFile

SOURCE = "$source"  # a user's own metadata may well have a "source"
_FOLDER = "state.json/"  # as a source; no file has this name
_LIST = "/list"  # ends the source of a file that is a list
STATE_FILE, EPISODES_FILE, CHECKPOINTS_FOLDER = "state.json", "episodes.json", "checkpoints"
_CHECKPOINT_FIELDS = ("checkpoint_id", "timestamp", "episode_count", "memory_store")
_EARLIEST = datetime.min.replace(tzinfo=UTC)

Saves = dict[str, NewEvent]  # by stream


class JsonImport(msgspec.Struct):
    """What an import recorded."""

    saved: int = 0
    deleted: int = 0
    episodes: int = 0
    checkpoints: int = 0
    left_out: list[str] = []
    """In words, what of a folder is no part of its layout."""

    def _count(self, changes: Iterable[Event]) -> None:
        types = Counter(event.type for event in changes)
        self.saved += types[SAVED]
        self.deleted += types[DELETED]


def import_json(store: Store, path: FilePath, namespace: str = "agent") -> JsonImport:
    """Make a JSON object the keys of a namespace, recording what changed since the last import.

    A key that is not in the file is deleted if an import wrote it, and otherwise stays. Of this
    log's own ``STATE.json``, only hand edits are taken. A file that is a list becomes one key,
    named as the file is without its suffix.
    """
    source = os.path.basename(path)
    meta, imported = {SOURCE: source}, JsonImport()
    with _blaming(path):
        content = read_json(path)
        if isinstance(content, list):
            content, source = {Path(path).stem: content}, source + _LIST
            meta = {SOURCE: source}
        elif not isinstance(content, dict):
            raise problem(path, None, "the file must hold a JSON object or a list")
        if isinstance(mark := content.get(MARK), dict) and "digests" in mark:
            file = StateFile(store, Path(path))
            if namespace == NAMESPACE and (found := file.read()).offset is not None:
                imported._count(store.atomically(lambda: file.take(found)))
                return imported
            del content[MARK]
        namespace = WorktreeKeyTable(store).stored_as(namespace)
        saves = [to_save(store, key, value, namespace, meta) for key, value in content.items()]
    (prefix,) = namespace_prefixes(namespace, nested=False)

    def record() -> tuple[JsonImport, list[Event]]:
        imported = JsonImport()
        by_stream = {new.stream: new for new in saves}
        return imported, _record_changes(store, by_stream, prefix, source, imported)

    imported, undone = store.atomically(record)
    if others := [event for event in undone if event.meta[SOURCE] != source]:
        keys = ", ".join(stream_parts(event.stream)[1] for event in others)
        warnings.warn(
            f"{source} took the place of {others[0].meta[SOURCE]} in the namespace {namespace!r}, "
            f"so these keys were deleted: {keys:.500}. To keep both, give each its own namespace.",
            stacklevel=2,
        )
    return imported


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


def _record_changes(
    store: Store, saves: Saves, prefix: str, source: str, imported: JsonImport
) -> list[Event]:
    """Record how ``saves`` differ from what was last imported under ``prefix``.

    Returns the earlier imports of the keys that it deletes.
    """
    changes, now, undone = dict(saves), store.now(), []
    for last in store.latest(prefix, data=False):
        earlier = _last_import(store, last.stream, source)
        if (new := saves.get(last.stream)) is not None:
            (known,) = store.events_at([(earlier or last).offset])
            if (
                known.type == SAVED
                and not deadline_of(known)
                and is_identical(known.data, new.data)
            ):
                del changes[last.stream]
        elif earlier is not None and earlier.type == SAVED and is_live(last, now):
            namespace, key = stream_parts(last.stream)
            changes[last.stream] = to_delete(store, key, namespace, meta={SOURCE: source})
            undone.append(earlier)
    imported._count(write(store, changes.values()))
    return undone


def _last_import(store: Store, stream: str, source: str) -> Event | None:
    marked = (e for e in store.read(stream, reverse=True, data=False) if SOURCE in e.meta)
    return next((e for e in marked if _owner(e.meta[SOURCE]) == _owner(source)), None)


def _owner(source: str) -> str:
    """A folder and each list have their own keys. Objects share theirs, as one may be renamed."""
    return source if source == _FOLDER or source.endswith(_LIST) else ""


class _OldCheckpoint(NamedTuple):
    id: str
    timestamp: str
    episode_count: int
    saves: Saves


def import_json_folder(store: Store, folder: FilePath) -> JsonImport:
    """Import ``state.json``, ``episodes.json`` and ``checkpoints/*.json``, whichever are there.

    The checkpoints become history, under their old ids. A second import adds only what is new.
    """
    folder = Path(folder)
    if not has_json_layout(folder):
        cause = f"has no {STATE_FILE}, {EPISODES_FILE} or {CHECKPOINTS_FOLDER}/ to import"
        raise problem(folder, None, cause)
    state_file = folder / STATE_FILE
    state = _joined_saves(store, read_json(state_file), state_file) if state_file.exists() else None
    episodes = _read_episodes(store, folder / EPISODES_FILE)
    left_out = _other_files(folder)
    checkpoints = _read_checkpoints(store, folder / CHECKPOINTS_FOLDER, left_out)

    def record() -> JsonImport:
        imported = JsonImport(left_out=left_out)
        recorded = Counter(e.meta["id"] for e in store.read(EPISODES.stream, data=False))
        known = {checkpoint.id for checkpoint in store.checkpoints()}
        done = 0
        for old in [old for old in checkpoints if old.id not in known]:
            _record_episodes(store, episodes[done : old.episode_count], recorded, imported)
            done = max(done, old.episode_count)
            _record_changes(store, old.saves, PREFIX, _FOLDER, imported)
            meta = {"timestamp": old.timestamp, "episode_count": old.episode_count}
            store.checkpoint(id=old.id, meta=meta)
            imported.checkpoints += 1
        _record_episodes(store, episodes[done:], recorded, imported)
        if state is not None:
            _record_changes(store, state, PREFIX, _FOLDER, imported)
        return imported

    return store.atomically(record)


def has_json_layout(folder: Path) -> bool:
    return any((folder / name).exists() for name in (STATE_FILE, EPISODES_FILE, CHECKPOINTS_FOLDER))


def _other_files(folder: Path) -> list[str]:
    """But for hidden ones, and for a store that is kept in the folder."""
    layout = [folder / name for name in (STATE_FILE, EPISODES_FILE, CHECKPOINTS_FOLDER)]
    layout += [*folder.glob(f"{CHECKPOINTS_FOLDER}/*.json"), *folder.glob("eventstore.json")]
    layout += [data.parent for data in folder.glob("log-*/data.mdb")]
    found = {*folder.glob("[!.]*"), *folder.glob(f"{CHECKPOINTS_FOLDER}/[!.]*")}.difference(layout)
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _record_episodes(
    store: Store, episodes: list[NewEvent], recorded: Counter[str], imported: JsonImport
) -> None:
    fresh = [new for new in episodes if not take_id(recorded, new)]
    imported.episodes += len(store.append_many(fresh))


def take_id(ids: Counter[str], episode: Event | NewEvent) -> bool:
    """Ids repeat in real files, so each that one side has accounts for one of the other's."""
    ids[episode.meta["id"]] -= 1
    return ids[episode.meta["id"]] >= 0


def _joined_saves(store: Store, content: Any, path: Path, what: str = "the file") -> Saves:
    saves: Saves = {}
    with _blaming(path):
        for name, value in _object(content, path, what).items():
            new = to_joined_save(store, name, value, {SOURCE: _FOLDER})
            if saves.setdefault(new.stream, new) is not new:
                key = stream_parts(new.stream)[1]
                raise problem(path, None, f"has both {key!r:.80} and 'default:' before it")
    return saves


def _read_episodes(store: Store, path: Path) -> list[NewEvent]:
    found = read_json(path) if path.exists() else []
    if not isinstance(found, list):
        raise problem(path, None, "the file must hold a JSON list of episodes")
    with _blaming(path):
        return to_episode_events(
            store, [_object(item, path, f"episode {n}") for n, item in enumerate(found, 1)]
        )


def to_episode_events(store: Store, episodes: Iterable[Mapping[str, Any]]) -> list[NewEvent]:
    events = []
    for number, item in enumerate(episodes, 1):
        id, timestamp = item.get("episode_id"), item.get("timestamp")
        is_wrapped = "data" in item and item.keys() <= {"episode_id", "timestamp", "data"}
        events.append(
            EPISODES.to_event(
                store,
                item["data"] if is_wrapped else item,
                id=f"episode-imported-{number}" if id is None else str(id),
                timestamp=None if timestamp is None else str(timestamp),
            )
        )
    return events


def _read_checkpoints(store: Store, folder: Path, left_out: list[str]) -> list[_OldCheckpoint]:
    found: dict[str, _OldCheckpoint] = {}
    for path in sorted(folder.glob("[!.]*.json")):
        content = _object(read_json(path), path, "the file")
        others = [name for name in content if name not in _CHECKPOINT_FIELDS]
        left_out += [f"the field {name!r:.80} of {folder.name}/{path.name}" for name in others]
        count = content.get("episode_count", 0)
        if type(count) is not int or count < 0:
            raise problem(path, None, "episode_count must be a whole number")
        saves = _joined_saves(store, content.get("memory_store"), path, "memory_store")
        id = str(content.get("checkpoint_id") or path.stem)
        if id in found:
            raise problem(path, None, f"another file has the checkpoint id {id!r:.80} too")
        found[id] = _OldCheckpoint(id, str(content.get("timestamp") or ""), count, saves)
    return sorted(found.values(), key=lambda c: (time_or(c.timestamp, _EARLIEST), c.episode_count))
