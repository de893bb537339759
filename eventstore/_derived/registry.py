"""The folds and indexes whose code one open store has been given."""

from __future__ import annotations

from eventstore._derived.definition import Definition
from eventstore._derived.indexes import IndexWriter
from eventstore._log.log import Log

_MAX_FOLDS = 64


class Registry:
    """Appends keep its indexes up to date, and checkpoints snapshot its folds."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._folds: dict[str, Definition] = {}
        self._indexes: dict[str, IndexWriter] = {}

    def add_fold(self, definition: Definition) -> None:
        """Only those used most lately are kept: a program may make a fold for each stream."""
        name = definition.description.name
        self._folds.pop(name, None)
        self._folds[name] = definition
        for oldest in list(self._folds)[:-_MAX_FOLDS]:
            self._folds.pop(oldest, None)

    def add_index(self, definition: Definition) -> None:
        self._indexes[definition.description.name] = IndexWriter(self._log, definition)

    def remove(self, name: str) -> None:
        self._folds.pop(name, None)
        self._indexes.pop(name, None)

    def folds(self) -> list[Definition]:
        return list(self._folds.values())

    def index_writers(self) -> list[IndexWriter]:
        return list(self._indexes.values())

    def definitions(self) -> list[Definition]:
        return [*(writer.definition for writer in self.index_writers()), *self.folds()]
