"""Filling a new store, so that a failure or a kill leaves nothing that passes for a whole one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TypeVar

from eventstore._audit import walk
from eventstore._errors import ConflictError, EventStoreError, InvalidInputError, StoreNotFoundError
from eventstore._format import rows
from eventstore._format.records import offset_key
from eventstore._log.log import Log
from eventstore.backends import LOG, PIECES, ROWS, Backend, Location, Writer, open_backend
from eventstore.backends.interface import Rewritable

T = TypeVar("T")

_CACHE_BYTES = 16 * 1024 * 1024
_FILLER = walk.UNFINISHED + b"by"  # the row that tells one unfinished copy from another


def as_log(backend: Backend) -> Log:
    return Log(backend, readonly=False, cache_bytes=_CACHE_BYTES)


@contextlib.contextmanager
def existing(location: Location) -> Iterator[Log | None]:
    """The store at a destination, or ``None`` for a folder that holds none yet."""
    if _is_folder_without_store(location):
        yield None
    else:
        with contextlib.closing(open_backend(location, readonly=False)) as backend:
            yield as_log(backend)


def _is_folder_without_store(location: Location) -> bool:
    try:
        open_backend(location, readonly=True).close()
    except StoreNotFoundError:
        return "://" not in os.fspath(location)
    return False


def is_empty(log: Log) -> bool:
    """Whether it holds no event, or only those of an unfinished copy."""
    return log.read(lambda txn: log.head() == int.from_bytes(rows.get(txn, walk.UNFINISHED) or b""))


def create(location: Location, fill: Callable[[Log], object]) -> str:
    """Have ``fill`` fill a store that is new or empty, and return its location as it is shown."""
    with existing(location) as log:
        if log is None:
            return _build(os.fspath(location), fill)
        _check_empty(log)

        def fill_successor(successor: Backend) -> Callable[[], None]:
            fill(as_log(successor))
            return lambda: _check_empty(log)

        if isinstance(log.backend, Rewritable):
            log.backend.rewrite(fill_successor)
        else:
            _InPlace(log.backend).fill(fill)
        return log.backend.location


def _check_empty(log: Log) -> None:
    if not is_empty(log):
        raise InvalidInputError(
            f"The store at {log.backend.location} is not empty. Give a new or an empty one."
        )


def _build(path: str, fill: Callable[[Log], object]) -> str:
    from pathlib import Path

    from eventstore.backends.lmdb.backend import LmdbBackend
    from eventstore.backends.lmdb.environment import translate
    from eventstore.backends.lmdb.folder import Folder

    resolved = Path(os.path.realpath(os.path.expanduser(path)))
    made = [folder for folder in (resolved, *resolved.parents) if not os.path.exists(folder)]
    try:
        folder = Folder(path, create=True)
        if not folder.is_vacant():
            raise InvalidInputError(
                f"{folder.path} is not empty, and holds no store. Give a new or an empty folder."
            )
        LmdbBackend.build(folder, lambda backend: fill(as_log(backend)))
    except OSError as error:
        raise translate(error, path) from error
    finally:
        with contextlib.suppress(OSError):  # as it will be, if the store is there
            for empty in made:
                empty.rmdir()
    return folder.path


class _InPlace(Log):
    """A server's store, filled in many commits. A row says how far, until it is whole.

    So whatever is thrown away is known to be ours, and not an event that another appended.
    """

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend, readonly=False, cache_bytes=_CACHE_BYTES)
        self._token = os.urandom(8)

    def fill(self, fill: Callable[[Log], object]) -> None:
        super().write(self._start)
        try:
            fill(self)
        except BaseException:
            with contextlib.suppress(EventStoreError):
                super().write(self._abandon)
            raise
        super().write(self._finish)

    def _start(self, txn: Writer) -> None:
        _check_empty(self)
        _clear(txn)
        rows.put(txn, [(walk.UNFINISHED, offset_key(0)), (_FILLER, self._token)])

    def _abandon(self, txn: Writer) -> None:
        self._check_ours(txn)
        _clear(txn)

    def _finish(self, txn: Writer) -> None:
        self._check_ours(txn)
        txn.delete(ROWS, [walk.UNFINISHED, _FILLER])

    def _check_ours(self, txn: Writer) -> None:
        if rows.get(txn, _FILLER) != self._token or not is_empty(self):
            raise ConflictError(
                f"Another process wrote to {self.backend.location} while it was being filled. "
                "Copy to a store that nothing else uses."
            )

    def write(self, work: Callable[[Writer], T]) -> T:
        def noted(txn: Writer) -> T:
            self._check_ours(txn)
            result = work(txn)
            rows.put(txn, [(walk.UNFINISHED, offset_key(self.head()))])
            return result

        return super().write(noted)


def _clear(txn: Writer) -> None:
    for table in (LOG, PIECES, ROWS):
        txn.clear(table, walk.FIRST_KEY, walk.PAST_ALL_KEYS)
