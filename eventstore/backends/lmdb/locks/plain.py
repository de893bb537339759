"""LMDB's locks as they are. The other kinds build on this."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol, TypeAlias, TypeVar

import lmdb

if TYPE_CHECKING:
    Txn: TypeAlias = lmdb.Transaction[bytes]
else:
    Txn = lmdb.Transaction

T = TypeVar("T")


class Opener(Protocol):
    def __call__(self, path: str, *, subdir: bool = True) -> lmdb.Environment: ...


class LockFile:
    environment: lmdb.Environment

    def __init__(self, folder: str, readers: int) -> None:
        self._folder = folder
        self._readers = readers

    def open(self, opener: Opener) -> None:
        self.environment = opener(self._folder)

    def reader(self) -> Callable[[], AbstractContextManager[Txn]]:
        """The function that begins a read."""
        return self.environment.begin

    def as_reader(self, call: Callable[[], T]) -> T:
        """For a call within which LMDB reads by itself."""
        return call()

    def write(self, work: Callable[[Txn], T]) -> T:
        """The caller holds the write lock. Unless ``work`` commits, nothing is written."""
        txn = self.environment.begin(write=True)
        try:
            return work(txn)
        finally:
            txn.abort()

    def clear_dead_readers(self) -> int:
        return self.environment.reader_check()

    def commits_being_read(self) -> list[int]:
        return [int(commit) for _, commit in self._slots() if commit.isdecimal()]

    def _slots(self) -> list[tuple[int, str]]:
        rows = map(str.split, self.environment.readers().splitlines())
        return [(int(row[0]), row[-1]) for row in rows if row[0].isdecimal()]

    def close(self) -> None:
        """It may be called again, as after a Ctrl-C."""
        if hasattr(self, "environment"):
            self.environment.close()
