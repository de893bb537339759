"""``PersistenceLayer``, and the one that keeps the older JSON layout."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from blake3 import blake3

from eventstore.toolkit import replace_file, temporary_lock, to_jsonable
from eventstore_projections._kit.arguments import check_limit
from eventstore_projections._kit.text_files import FilePath, problem, read_json
from eventstore_projections._manager.json_import import (
    CHECKPOINTS_FOLDER,
    EPISODES_FILE,
    STATE_FILE,
)


class PersistenceLayer(ABC):
    """Storage of your own, which ``StateManager(config, persistence=layer)`` keeps up to date.

    A key is ``"{namespace}:{key}"``. Calls come one at a time, from any thread, and may repeat.
    """

    @property
    def identity(self) -> str:
        """What the log knows this layer by: the class's name, unless you say otherwise."""
        return type(self).__qualname__

    @abstractmethod
    def save(self, key: str, value: Any) -> None:
        """Add or replace a key."""

    @abstractmethod
    def load(self, key: str) -> Any:
        """A key's value, or ``None``."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove a key, if it is there."""

    @abstractmethod
    def load_all_state(self) -> dict[str, Any]:
        """Every key, with its value."""

    @abstractmethod
    def save_episode(self, episode: dict[str, Any]) -> None:
        """Add one, which has ``episode_id``, ``timestamp`` and ``data``."""

    @abstractmethod
    def load_episodes(self, limit: int | None = None) -> list[dict[str, Any]]:
        """All episodes, or the newest ``limit``, oldest first."""

    @abstractmethod
    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add or replace one. Its ``memory_store`` is shaped as ``load_all_state`` returns."""

    @abstractmethod
    def load_checkpoint(self, checkpoint_id: str) -> dict[str, Any] | None:
        """A checkpoint, or ``None``."""


class JSONPersistence(PersistenceLayer):
    """``state.json``, ``episodes.json`` and ``checkpoints/`` in a folder, in plain JSON."""

    def __init__(self, data_dir: FilePath) -> None:
        self.data_dir = Path(data_dir).expanduser().resolve()

    @property
    def identity(self) -> str:
        """Its class and its folder."""
        return f"{type(self).__qualname__} {self.data_dir}"

    def save(self, key: str, value: Any) -> None:
        with self._changing(STATE_FILE, {}) as state:
            state[key] = value

    def load(self, key: str) -> Any:
        return self.load_all_state().get(key)

    def delete(self, key: str) -> None:
        with self._changing(STATE_FILE, {}) as state:
            state.pop(key, None)

    def load_all_state(self) -> dict[str, Any]:
        return dict(self._read(STATE_FILE, {}))

    def save_episode(self, episode: dict[str, Any]) -> None:
        with self._changing(EPISODES_FILE, []) as episodes:
            episodes.append(episode)

    def load_episodes(self, limit: int | None = None) -> list[dict[str, Any]]:
        return list(self._read(EPISODES_FILE, [])[::-1][: check_limit(limit)][::-1])

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._write(checkpoint_file(checkpoint["checkpoint_id"]), render(checkpoint))

    def load_checkpoint(self, checkpoint_id: str) -> dict[str, Any] | None:
        return dict(self._read(checkpoint_file(checkpoint_id), {})) or None

    def _read(self, name: str, empty: Any) -> Any:
        path = self.data_dir / name
        content = read_json(path) if path.exists() else empty
        if not isinstance(content, type(empty)):
            kind = "list" if empty == [] else "object"
            raise problem(path, None, f"the file must hold a JSON {kind}")
        return content

    def _write(self, name: str, content: bytes) -> None:
        (path := self.data_dir / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, content)

    @contextmanager
    def _changing(self, name: str, empty: Any) -> Iterator[Any]:
        self.data_dir.mkdir(parents=True, exist_ok=True)
        with temporary_lock(self.data_dir / f".{name}.lock"):
            yield (content := self._read(name, empty))
            self._write(name, render(content))


def checkpoint_file(checkpoint_id: str) -> str:
    """An id can be any text, and a file's name cannot."""
    name = quote(checkpoint_id, safe="", errors="surrogatepass")
    if len(name) > 100 or name.startswith("."):
        name = blake3(name.encode()).hexdigest(16)
    return f"{CHECKPOINTS_FOLDER}/{name}.json"


def render(value: Any) -> bytes:
    text = json.dumps(to_jsonable(value), indent=2, ensure_ascii=False)
    return text.encode(errors="backslashreplace") + b"\n"
