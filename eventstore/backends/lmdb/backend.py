"""The embedded backend.

LMDB's default flags are kept: they alone make a returned commit survive a power cut. Whatever
makes an environment unfit (a full or outgrown map, a failed commit, a fork, a new generation) has
one remedy: it is closed once no transaction uses it, and the next transaction opens it again.

Writers take turns by a lock on the store's folder. LMDB's own lock is not enough: a process loses
it by closing any descriptor of ``lock.mdb``, as a ``copytree`` does, and a wait for it ignores
Ctrl-C.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar, cast

import lmdb

from eventstore._diagnostics import diagnose
from eventstore._errors import (
    CorruptionError,
    StorageError,
    closed_error,
    reentry_error,
)
from eventstore._os import WINDOWS
from eventstore._os.files import sync
from eventstore._os.locks import FileLock
from eventstore._os.scheduler import Task
from eventstore.backends.interface import Backend, Enter, Item, Reader, Writer
from eventstore.backends.lmdb.data_file import DataFile, on_file
from eventstore.backends.lmdb.environment import (
    RETIRED,
    Environment,
    MapFull,
    PackingTransaction,
    SuspectFileError,
    Transaction,
    packed_bytes,
    translate,
)
from eventstore.backends.lmdb.folder import Folder
from eventstore.backends.lmdb.meta_pages import check_last_commit, undo_failed_commit
from eventstore.backends.lmdb.page_check import check_every_page
from eventstore.backends.rwlock import ReadWriteLock
from eventstore.backends.sharing import OpenBackends, open_backends
from eventstore.backends.sleepers import Sleepers

T = TypeVar("T")

_ATTEMPTS = range(64)  # each doubles the map, or follows another process's change
_POLL_SECONDS = 0.025
_WATCH_SECONDS = 0.5
_READER_CHECK_COMMITS = 128

_backends: OpenBackends[LmdbBackend] = open_backends
_inherited: list[Environment] = []  # never closed: they are the parent's


class _Retired(Exception):
    """Another generation has taken this one's place."""


class LmdbBackend(Backend):
    is_remote = False

    @classmethod
    def open(cls, path: str, *, readonly: bool) -> LmdbBackend:
        try:
            folder = Folder(path, create=not readonly)
            status = os.stat(folder.path)
            with _backends.lock:
                backend = _backends.by_place.get((status.st_dev, status.st_ino))
                if backend is None or backend.location != folder.path:
                    backend = _backends.by_place[status.st_dev, status.st_ino] = cls(folder)
                backend._users += 1
            try:
                backend._prepare(readonly)
            except BaseException:
                backend.close()
                raise
        except (lmdb.Error, OSError) as error:
            raise translate(error, path) from error
        return backend

    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self.location = folder.path
        self._folder = folder
        self._lock = FileLock(folder.path)
        self.rwlock = ReadWriteLock()
        self._sleepers = Sleepers()
        self._environment: Environment | None = None
        self._closing: Environment | None = None
        self._synced: str | None = None
        self._outgrown_bytes = 0
        self._writable = False
        self._users = 0
        self._transaction_type = Transaction
        self._watch = Task(self._leave_if_retired, _WATCH_SECONDS)

    def _prepare(self, readonly: bool) -> None:
        if self._folder.generation() is None:
            if readonly:
                raise self._folder.not_found()
            self._lock.hold(self._create)
        self._writable |= not readonly
        if (shared := self._environment) and not shared.is_in_place() and not self.is_reentered():
            self._reopen(shared, is_locked=False)  # the store was deleted, and made again
        self.read(lambda _: None)

    def _leave_if_retired(self) -> None:
        """On Windows a compaction cannot delete the old files while an idle process has them."""
        if (environment := self._environment) and not self._is_current(environment):
            self._close_if_current(environment)

    def _create(self) -> None:
        if self._folder.generation() is not None:
            return  # another process was first
        self._folder.point_to(None)
        for unfinished in self._folder.generations():
            shutil.rmtree(unfinished)
            diagnose("warning", "recovered", what="an unfinished store")
        generation = self._folder.new_generation()
        environment = Environment(generation, writable=True, is_locked=True, create=True)
        environment.close()
        sync(environment.data_path)
        sync(generation)
        self._folder.point_to(generation)
        self._folder.sync_path_to(generation)
        self._synced = generation

    def _sync(self, generation: str) -> None:
        if generation != self._synced:
            on_file(os.path.join(generation, "data.mdb"), undo_failed_commit, "r+b")
            self._folder.sync_path_to(generation)
            self._synced = generation

    def is_reentered(self) -> bool:
        return self._lock.has_this_thread() or self.rwlock.has_this_thread()

    def _read(self, enter: Enter[T], work: Callable[[Reader], T]) -> T:
        rwlock, token = self.rwlock, object()
        for _ in _ATTEMPTS:
            try:
                rwlock.acquire_shared(token)
                if (environment := self._environment) is not None:
                    with environment.read() as txn:
                        if txn.get(RETIRED) is None or self._is_current(environment):
                            return enter(work, Transaction(environment, txn))
            except (lmdb.MapResizedError, lmdb.BadRslotError):
                pass
            except lmdb.ReadersFullError:
                _await_a_slot(environment)
                continue
            except lmdb.Error as error:
                raise translate(error, self.location) from error
            finally:
                rwlock.holders.pop(token, None)
            try:
                self._reopen(environment, is_locked=False)
            except SuspectFileError:
                self._lock.hold(lambda: self._reopen(None, is_locked=True))
        raise self._keeps_changing()

    def _write(self, enter: Enter[T], work: Callable[[Writer], T]) -> T:
        if self.rwlock.has_this_thread():
            raise reentry_error()
        self._check_open()
        result = self._lock.hold(lambda: self._write_locked(enter, work))
        self._sleepers.wake()
        return result

    def _write_locked(self, enter: Enter[T], work: Callable[[Writer], T]) -> T:
        rwlock, token = self.rwlock, object()
        for _ in _ATTEMPTS:
            failure = None
            try:
                rwlock.acquire_shared(token)
                environment = self._environment
                if environment is not None and environment.writable and environment.is_in_place():
                    return environment.write(partial(self._commit, environment, enter, work))
            except (MapFull, lmdb.MapFullError):
                self._outgrown_bytes = environment.map_bytes if environment else 0
            except (lmdb.MapResizedError, _Retired):
                pass
            except lmdb.Error as error:
                failure = error
            finally:
                rwlock.holders.pop(token, None)
            if failure is not None:
                self._recover(environment)
                raise translate(failure, self.location) from failure
            self._reopen(environment, is_locked=True)
        raise self._keeps_changing()

    def _recover(self, failed: Environment | None) -> None:
        """After a failed sync, LMDB would carry on regardless."""
        self._synced = None  # if it cannot be synced now, it must be before our next write
        self._close_if_current(failed)
        if failed is not None:
            with contextlib.suppress(OSError, CorruptionError):
                self._sync(failed.path)

    def _commit(
        self,
        environment: Environment,
        enter: Enter[T],
        work: Callable[[Writer], T],
        txn: lmdb.Transaction[bytes],
    ) -> T:
        if txn.pop(RETIRED) is not None and not self._is_current(environment):
            raise _Retired
        transaction = self._transaction_type(environment, txn)
        if txn.id() % _READER_CHECK_COMMITS == 0:
            environment.clear_dead_readers()
        result = enter(work, transaction)
        txn.commit()  # leaving a ``with`` would say nothing if the transaction was invalidated
        if transaction.has_deleted:
            with contextlib.suppress(OSError):  # the commit stands, and opening copes without
                environment.pad()
        return result

    def _is_current(self, environment: Environment) -> bool:
        """A generation marked as retired stays current if its compaction was killed."""
        try:
            return self._folder.generation() == environment.path
        except OSError as error:
            raise translate(error, self.location) from error

    def _check_open(self) -> None:
        if not self._users:
            raise closed_error()

    def _close_if_current(self, unfit: Environment | None) -> None:
        def close() -> None:
            if unfit is not None and unfit is self._environment:
                self._environment, self._closing = None, unfit
                if WINDOWS:
                    self._watch.stop()
            if self._closing is not None:  # perhaps an earlier one, if Ctrl-C came just here
                self._closing.close()
                self._closing = None

        self.rwlock.exclusively(close)

    def close_environment(self) -> None:
        self._close_if_current(self._environment)

    def reset_in_child(self) -> bool:
        self.rwlock, self._sleepers = ReadWriteLock(), Sleepers()
        if self._environment is None:
            return True
        # The fork came from within a transaction of the parent's: here the store counts as closed.
        Backend.__init__(self)
        _inherited.append(self._environment)
        self._environment, self._users = None, 0
        return False

    def _reopen(self, unfit: Environment | None, *, is_locked: bool) -> None:
        def reopen() -> None:
            self._close_if_current(unfit)
            self._check_open()
            if self._environment is None:
                try:
                    self._environment = self._open_current(is_locked)
                except (lmdb.Error, OSError) as error:
                    self._outgrown_bytes = 0
                    raise translate(error, self.location) from error
                if WINDOWS:
                    self._watch.repeat()

        if self.rwlock.has_this_thread():
            raise reentry_error()
        self.rwlock.exclusively(reopen)

    def _open_current(self, is_locked: bool) -> Environment | None:
        """``None`` if another process changed the store meanwhile."""
        generation = self._folder.generation()
        if generation is None:
            raise self._folder.not_found()
        try:
            if self._writable and is_locked:
                self._sync(generation)
            # Opening for writing takes LMDB's lock, so it waits for the first write and our lock.
            return Environment(
                generation,
                writable=self._writable and is_locked,
                is_locked=is_locked,
                outgrown_bytes=self._outgrown_bytes,
            )
        except lmdb.MapResizedError:
            return None
        except lmdb.ReadersFullError:
            _await_a_slot(None)
            return None
        except (lmdb.Error, OSError) as error:
            if self._folder.generation() != generation:
                return None
            if isinstance(error, FileNotFoundError):
                raise CorruptionError(f"{error.filename} is missing") from error
            raise

    def _keeps_changing(self) -> StorageError:
        return StorageError(
            f"The store at {self.location} kept changing as it was opened, or has too many "
            "readers at once. Retry."
        )

    def now(self) -> datetime:
        return datetime.now(UTC)

    def wait(self, after: int, timeout_seconds: float) -> None:
        self._sleepers.wait(self, after, timeout_seconds)

    def check_integrity(self, *, thorough: bool) -> None:
        def check_trees(txn: Any) -> None:
            txn.check_trees()

        if thorough:  # first, since a damaged page can crash LMDB as it walks a tree
            self._check_file(check_every_page)
        self.read(check_trees)
        self._check_file(check_last_commit)

    def _check_file(self, check: Callable[[DataFile], None]) -> None:
        """A commit or a compaction can look like damage, so that is confirmed under the lock."""

        def look(_: object = None) -> None:
            on_file(self._data_path(), check)

        try:
            try:
                self.read(look)
            except (CorruptionError, FileNotFoundError):
                if self.is_reentered():
                    raise
                self._lock.hold(look)
        except OSError as error:
            raise translate(error, self.location) from error

    def _data_path(self) -> str:
        return os.path.join(self._folder.generation() or "", "data.mdb")

    def size_bytes(self) -> int:
        if WINDOWS:  # where the file is as long as the map, and sparse
            return self.read(lambda txn: cast(Transaction, txn).environment.used_bytes())
        try:
            return os.path.getsize(self._data_path())
        except OSError as error:
            raise translate(error, self.location) from error

    def gauges(self) -> dict[str, int]:
        def look(txn: Any) -> dict[str, int]:
            free_bytes = shutil.disk_usage(self.location).free
            return {"free_bytes": free_bytes, "stale_readers": txn.environment.stale_readers()}

        try:
            return self.read(look)
        except OSError as error:
            raise translate(error, self.location) from error

    def packed_bytes(self, items: Iterable[Item]) -> int:
        return packed_bytes(items)

    def replace(self, fill: Callable[[Backend], Callable[[], object]]) -> None:
        """Until the marker is replaced, a kill leaves the old generation, and after it the new."""

        def retire(txn: Any) -> None:
            txn.retire()  # from now on, everyone looks at the marker first

        def switch() -> None:
            self._write_locked(self._enter, lambda _: finish())
            generation = self._folder.adopt(successor._finished())
            self._write_locked(self._enter, retire)
            self._folder.point_to(generation)

        with _successor(self._folder) as successor:
            self._folder.discard_old_generations()
            finish = fill(successor)
            try:
                self._lock.hold(switch)
                self.read(lambda _: None)  # the old file's space is free once nobody has it open
            finally:
                self._folder.discard_old_generations()

    @classmethod
    def build(cls, folder: Folder, fill: Callable[[Backend], object]) -> None:
        """Make a store in a vacant folder, all at once."""

        def move_in() -> None:
            if folder.generation() is not None:
                raise StorageError(f"Another process has just made a store at {folder.path}.")
            generation = folder.adopt(successor._finished())
            folder.point_to(generation)
            folder.sync_path_to(generation)
            folder.discard_old_generations()

        with _successor(folder) as successor, contextlib.closing(FileLock(folder.path)) as lock:
            fill(successor)
            lock.hold(move_in)

    def _finished(self) -> str:
        """Let go of the generation, so that it can be moved, and return its path."""
        self.close_environment()
        return self._folder.generation() or ""

    def close(self) -> None:
        with _backends.lock:
            self._users -= 1
            if not self._users and not self.is_reentered():
                self._writable = False  # whoever comes next may only mean to read
        # From within a call, as from a signal handler, the files stay open until this is dropped.
        if not self._users and not self.is_reentered():
            self.close_environment()
            self._synced = None  # anything may be done to the files before they are opened again
            self._lock.close()


def _await_a_slot(environment: Environment | None) -> None:
    """Reads are short, so if no reader is dead, one is about to finish."""
    if environment is None or not environment.clear_dead_readers():
        time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def _successor(folder: Folder) -> Iterator[LmdbBackend]:
    try:
        with folder.staging() as staging:
            successor = LmdbBackend.open(os.path.join(staging, "store"), readonly=False)
            successor._transaction_type = PackingTransaction
            with contextlib.closing(successor):
                yield successor
    except OSError as error:
        raise translate(error, folder.path) from error
