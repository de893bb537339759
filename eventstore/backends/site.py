"""Where a store is or could be: opening one, and creating one that is already filled.

A copy that fails or is killed must leave nothing that passes for a whole store. Where it can, a
backend builds the store elsewhere and then moves it into place. Any backend can instead be filled
in place, over many commits: until the last, a row marks the store as unfinished and says how far it
has got. So what a later attempt throws away is known to be ours, and not an event that another
appended.
"""

from __future__ import annotations

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar, cast

from eventstore._cache import Cache
from eventstore._errors import ConflictError, EventStoreError, InvalidInputError
from eventstore._format import rows
from eventstore.backends.interface import LOG, PIECES, ROWS, Backend, Reader, Replaceable, Writer

T = TypeVar("T")
Fill = Callable[[Backend], object]


class Site(ABC):
    """A location that has been parsed. Each backend has its own subclass."""

    @abstractmethod
    def open(self, *, readonly: bool, cache: Cache | None = None) -> Backend:
        """Open the store, creating an empty one unless ``readonly``."""

    def create(self, fill: Fill) -> None:
        """Have ``fill`` fill a store that is new or empty."""
        with contextlib.closing(self.open(readonly=False)) as backend:
            _check_empty(backend)

            def fill_successor(successor: Backend) -> Callable[[], None]:
                fill(successor)
                return lambda: _check_empty(backend)

            if isinstance(backend, Replaceable):
                backend.replace(fill_successor)
            else:
                _InPlace(backend).fill(fill)


def is_empty(backend: Backend) -> bool:
    """Whether it holds no event, or only those of an unfinished copy."""
    return backend.read(lambda txn: _head(txn) == int.from_bytes(_row(txn, rows.UNFINISHED)))


def _check_empty(backend: Backend) -> None:
    if not is_empty(backend):
        raise InvalidInputError(
            f"The store at {backend.location} is not empty. Give a new or an empty one."
        )


class _InPlace:
    """Stands in for a backend while that is filled, and marks each of its commits."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._token = os.urandom(8)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def fill(self, fill: Fill) -> None:
        self._backend.write(self._start)
        try:
            fill(cast(Backend, self))
        except BaseException:
            with contextlib.suppress(EventStoreError):
                self._backend.write(self._abandon)
            raise
        self._backend.write(self._finish)

    def write(self, work: Callable[[Writer], T]) -> T:
        def marked(txn: Writer) -> T:
            self._check_ours(txn)
            result = work(txn)
            _mark(txn)
            return result

        return self._backend.write(marked)

    def _start(self, txn: Writer) -> None:
        _check_empty(self._backend)
        _clear(txn)
        _mark(txn)
        txn.put(ROWS, [rows.add_crc(rows.FILLER, self._token)])

    def _abandon(self, txn: Writer) -> None:
        self._check_ours(txn)
        _clear(txn)

    def _finish(self, txn: Writer) -> None:
        self._check_ours(txn)
        txn.delete(ROWS, [rows.UNFINISHED, rows.FILLER])

    def _check_ours(self, txn: Writer) -> None:
        if _row(txn, rows.FILLER) != self._token or not is_empty(self._backend):
            raise ConflictError(
                f"Another process wrote to {self._backend.location} while it was being filled. "
                "Copy to a store that nothing else uses."
            )


def _head(txn: Reader) -> int:
    (last,) = txn.last_of(LOG, [(rows.FIRST_KEY, b"\xff" * 9)])
    return 0 if last is None else int.from_bytes(last[0])


def _row(txn: Reader, key: bytes) -> bytes:
    (stored,) = txn.get_many(ROWS, [key])
    return b"" if stored is None else rows.check_crc(key, stored)


def _mark(txn: Writer) -> None:
    txn.put(ROWS, [rows.add_crc(rows.UNFINISHED, _head(txn).to_bytes(8))])


def _clear(txn: Writer) -> None:
    for table in (LOG, PIECES, ROWS):
        txn.clear(table, rows.FIRST_KEY, rows.PAST_ALL_KEYS)
