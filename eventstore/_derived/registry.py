"""The folds and indexes whose code one open store has been given."""

from __future__ import annotations

from eventstore._derived.definition import Definition
from eventstore._derived.indexes import IndexWriter
from eventstore._log.log import Log
from eventstore._projection import Index

_MAX_FOLDS = 64

_Key = tuple[str, bytes]  # a name and arguments: a new version takes the place of an old one


class Registry:
    """Appends keep its indexes up to date, and checkpoints snapshot its folds."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._folds: dict[_Key, Definition] = {}
        self._indexes: dict[_Key, IndexWriter] = {}

    def add_fold(self, definition: Definition) -> None:
        """Only those used most lately are kept: a program may make a fold for each stream."""
        self._folds.pop(_key(definition), None)
        self._folds[_key(definition)] = definition
        for oldest in list(self._folds)[:-_MAX_FOLDS]:
            self._folds.pop(oldest, None)

    def add_index(self, definition: Definition) -> None:
        self._indexes[_key(definition)] = IndexWriter(self._log, definition)

    def forget_fold(self, derived_id: bytes) -> None:
        for definition in self.folds():
            if definition.id == derived_id:
                self._folds.pop(_key(definition), None)

    def registered(self, index: Index) -> Definition | None:
        return next(
            (w.definition for w in self.index_writers() if w.definition.code is index), None
        )

    def folds(self) -> list[Definition]:
        return list(self._folds.values())

    def index_writers(self) -> list[IndexWriter]:
        return list(self._indexes.values())

    def definitions(self) -> list[Definition]:
        return [*(writer.definition for writer in self.index_writers()), *self.folds()]


def _key(definition: Definition) -> _Key:
    return definition.description.name, definition.arguments.digest
