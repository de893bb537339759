"""PostgreSQL, through psycopg.

Statements that need no answer wait, and travel in one message with the next that does. Nothing is
prepared or set beyond a transaction, so any pooler can stand in between.

A server that is silent for long is taken to be hung, so a healthy one must never be. Work on a
range goes a page at a time, and the server ends a wait for a lock in time to say so.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from eventstore._errors import FormatError, StorageError
from eventstore.backends.interface import Item
from eventstore.backends.server.address import Endpoint
from eventstore.backends.server.driver import (
    LISTEN_SLICE_SECONDS,
    Busy,
    Head,
    Interrupted,
    Lock,
    Range,
    head_is_gone,
    refused,
)
from eventstore.backends.server.postgres_pool import Connection, Pool

_TABLES = """
    CREATE TABLE IF NOT EXISTS eventstore_logs (
        id bytea PRIMARY KEY, name text NOT NULL, format integer NOT NULL,
        token bytea, previous_token bytea);
    CREATE TABLE IF NOT EXISTS eventstore_items (key bytea PRIMARY KEY, value bytea NOT NULL)"""
_CREATION_LOCK = int.from_bytes(b"evtstore")

_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
# Stale statistics must not make a page of a range cost a sort of all of it.
_BY_INDEX = {"enable_sort": "off", "enable_seqscan": "off", "jit": "off"}
# It fails on a standby. Each transaction asks, as a pooler can change servers under a connection.
_INSIST_ON_PRIMARY = "CASE WHEN pg_is_in_recovery() THEN pg_current_wal_lsn() END"
_LIMIT_STATEMENTS = (
    "CASE WHEN current_setting('statement_timeout')::interval NOT BETWEEN '1ms' AND '{0}ms' "
    "THEN set_config('statement_timeout', '{0}', true) END"
)
_INSIST_ON_SYNC = (
    "CASE current_setting('synchronous_commit') "
    "WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
_NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
_LAST = (
    "SELECT key, value FROM eventstore_items WHERE key >= {} AND key < {} ORDER BY key DESC LIMIT 1"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_PAGE_KEYS = 20_000
_SLICES_UNTIL_NEXT_LOOK = 120

# SQLSTATEs of a lost connection, a rolled-back or stalled transaction, and a server going down.
_TRANSIENT = ("08", "40", "25P03", "57P")
_LOCK_NOT_AVAILABLE, _NO_TABLE, _NO_COLUMN = "55P03", "42P01", "42703"
_IN_RECOVERY, _READ_ONLY = "55000", "25006"


class _NoTables(StorageError):
    pass


class Postgres:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.pool = Pool(endpoint)
        self.lock_slice_ms = round(1000 * endpoint.answer_seconds / 2)

    def close(self) -> None:
        self.pool.close()

    def translate(self, error: psycopg.Error) -> BaseException:
        if (state := error.sqlstate) is None:
            return Interrupted(error)
        cause = f"{error.diag.message_primary} (SQLSTATE {state})"
        if state == _IN_RECOVERY:
            cause = f"it is a standby: {cause}"
            return (
                refused(self.endpoint, cause) if self.pool.accepts_standby else Interrupted(cause)
            )
        if state.startswith(_TRANSIENT):
            return Interrupted(cause)
        if state == _LOCK_NOT_AVAILABLE:
            return Busy()
        if state == _NO_TABLE:
            return _NoTables(f"The store's tables are missing from {self.endpoint.url}.")
        if state == _NO_COLUMN:
            return FormatError(f"The tables at {self.endpoint.url} are not a store's: {cause}.")
        return refused(self.endpoint, cause)

    def session(self, *, write: bool) -> _Session:
        set_up = f"SELECT {_set_local(**_BY_INDEX, lock_timeout=self.lock_slice_ms)}"
        if write or not self.pool.accepts_standby:
            set_up += f", {_INSIST_ON_PRIMARY}"
        return _Session(self, [_BEGIN_WRITE if write else _BEGIN_READ, set_up])

    def find(self, log_id: bytes) -> Head | None:
        try:
            found = self.session(write=False).run(
                f"SELECT name, format FROM eventstore_logs WHERE id = {_hex(log_id)}"
            )
        except _NoTables:
            return None
        return Head(*found[0]) if found else None

    def create(self, log_id: bytes, head: Head) -> None:
        values = f"{_hex(log_id)}, convert_from({_hex(head.name.encode())}, 'UTF8'), {head.format}"
        insert = f"INSERT INTO eventstore_logs VALUES ({values}) ON CONFLICT DO NOTHING; COMMIT"
        try:
            self.session(write=True).run(insert)
        except _NoTables:  # only now, as a user who may not create tables can still add a log
            self.session(write=True).run(
                f"SELECT pg_advisory_xact_lock({_CREATION_LOCK}); {_TABLES}; {insert}"
            )

    def reclaim(self) -> None:
        """If it takes long it goes on without us. If the server won't do it, autovacuum will."""
        with contextlib.suppress(Interrupted, StorageError):
            _Session(self, []).run("VACUUM (SKIP_LOCKED) eventstore_items")

    def listen(self) -> Iterator[bytes | None]:
        """A standby cannot listen, and a pooler would pass what we hear to its other clients."""
        with contextlib.closing(self.pool.connect()) as connection:
            if not (connection.is_pooled or connection.is_standby):
                yield from self._notices(connection)
        for _ in range(_SLICES_UNTIL_NEXT_LOOK):
            time.sleep(LISTEN_SLICE_SECONDS)
            yield None

    def _notices(self, connection: Connection) -> Iterator[bytes | None]:
        try:
            connection.execute("LISTEN eventstore")
            while True:
                for notice in connection.notifies(timeout=LISTEN_SLICE_SECONDS):
                    with contextlib.suppress(ValueError):  # anybody can use the channel
                        yield bytes.fromhex(notice.payload)
                yield None
        except psycopg.Error as error:
            raise self.translate(error) from error


class _Session:
    def __init__(self, driver: Postgres, begin: list[str]) -> None:
        self._driver = driver
        self._connection: Connection | None = None
        self._waiting = begin
        self._has_waiting_change = False
        self._log_id = b""

    def _send(self, statements: str) -> list[tuple[Any, ...]]:
        """The rows of the last statement."""
        if self._connection is None:
            self._connection = self._driver.pool.take()
        try:
            cursor = self._connection.execute(statements.encode())
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.rownumber is not None else []
        except psycopg.Error as error:
            if error.sqlstate in (_IN_RECOVERY, _READ_ONLY):
                self._connection.close()  # the next may reach a server that takes writes
            raise self._driver.translate(error) from error

    def ask(self, statement: str) -> list[tuple[Any, ...]]:
        waiting, self._waiting, self._has_waiting_change = self._waiting, [], False
        return self._send("; ".join([*waiting, statement]))

    def run(self, statements: str) -> list[tuple[Any, ...]]:
        """Ask once, and end."""
        try:
            return self.ask(statements)
        finally:
            self.end()

    def lock(self, log_id: bytes, token: bytes, records: Range) -> Lock:
        self._log_id, endpoint, slice_ms = log_id, self._driver.endpoint, self._driver.lock_slice_ms
        stall_ms, is_ours = round(1000 * endpoint.stall_seconds), f"id = {_hex(log_id)}"
        limits = _set_local(idle_in_transaction_session_timeout=stall_ms, tcp_user_timeout=stall_ms)
        started = time.monotonic()
        try:
            # lock_timeout begins anew with each writer that is ahead, so the statement is limited.
            # The last one takes a snapshot of its own, which holds the previous writer's commit.
            found = self.ask(
                f"SELECT {limits}, {_LIMIT_STATEMENTS.format(slice_ms)}; "
                f"UPDATE eventstore_logs SET previous_token = token, token = {_hex(token)} "
                f"WHERE {is_ours} RETURNING {_INSIST_ON_SYNC}; "
                "SET LOCAL statement_timeout TO DEFAULT; "
                f"SELECT {_NOW}, previous_token, key, value FROM eventstore_logs "
                f"LEFT JOIN ({_LAST.format(*map(_hex, records))}) last ON true WHERE {is_ours}"
            )
        except StorageError as error:
            is_cancelled = isinstance(error.__cause__, psycopg.errors.QueryCanceled)
            if is_cancelled and 1000 * (time.monotonic() - started) >= slice_ms:
                raise Busy from None
            raise
        if not found:
            raise head_is_gone(endpoint)
        time_us, previous_token, key, value = found[0]
        return Lock(_time(time_us), previous_token, key and (key, value))

    def now(self) -> datetime:
        return _time(self._send(f"SELECT {_NOW}")[0][0])

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return dict(self.ask(f"SELECT key, value FROM eventstore_items WHERE {_among(keys)}"))

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item]:
        return self.ask(
            f"SELECT key, value FROM eventstore_items WHERE {_within(low, high)} "
            f"ORDER BY key {'DESC' if reverse else 'ASC'} LIMIT {limit:d}"
        )

    def last_of(self, ranges: Sequence[Range]) -> list[Item | None]:
        rows = ", ".join(
            f"({n}, {_hex(low)}, {_hex(high)})" for n, (low, high) in enumerate(ranges)
        )
        found: list[Item | None] = [None] * len(ranges)
        for n, key, value in self.ask(
            f"SELECT n, key, value FROM (VALUES {rows}) ranges (n, low, high), "
            f"LATERAL ({_LAST.format('low', 'high')}) last"
        ):
            found[n] = key, value
        return found

    def size_bytes(self, low: bytes, high: bytes) -> int:
        size, total = "coalesce(sum(pg_column_size(key) + pg_column_size(value)), 0)", 0
        while low < high:
            page, end = _first_page(low, high)
            ((more, low),) = self.ask(f"SELECT {size}, {end} FROM eventstore_items WHERE {page}")
            total += int(more)
        return total

    def change(self, items: Sequence[Item], deleted: Sequence[bytes]) -> None:
        if self._has_waiting_change:  # so that a message holds one change, whose size is bounded
            self.ask("")
        self._has_waiting_change = True
        if deleted:
            self._waiting.append(f"DELETE FROM eventstore_items WHERE {_among(deleted)}")
        if items:
            rows = ", ".join(f"({_hex(key)}, {_hex(value)})" for key, value in items)
            self._waiting.append(
                f"INSERT INTO eventstore_items VALUES {rows} "
                "ON CONFLICT (key) DO UPDATE SET value = excluded.value"
            )

    def clear(self, low: bytes, high: bytes) -> None:
        while low < high:
            page, end = _first_page(low, high)
            delete = f"DELETE FROM eventstore_items WHERE {page}"
            ((low,),) = self.ask(f"WITH deleted AS ({delete}) SELECT {end}")

    def commit(self) -> None:
        # Within the transaction, NOTIFY would hold a lock of the whole server while the disk syncs.
        self.ask(f"COMMIT; NOTIFY eventstore, '{self._log_id.hex()}'")

    def end(self) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        try:
            status = connection.pgconn.transaction_status
            if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with contextlib.suppress(psycopg.Error):
                    connection.rollback()
        finally:
            self._driver.pool.give_back(connection)


def _set_local(**settings: object) -> str:
    """Expressions, since one statement costs less than a ``SET LOCAL`` for each."""
    return ", ".join(f"set_config('{name}', '{value}', true)" for name, value in settings.items())


def _hex(data: bytes) -> str:
    """The only way that data enters a statement. Whatever it holds, it is digits there."""
    return rf"E'\\x{data.hex()}'::bytea"


def _among(keys: Sequence[bytes]) -> str:
    return f"key IN ({', '.join(map(_hex, keys))})"


def _within(low: bytes, high: bytes) -> str:
    return f"key >= {_hex(low)} AND key < {_hex(high)}"


def _first_page(low: bytes, high: bytes) -> tuple[str, str]:
    """A condition for the first keys of a range, and an expression for where the rest begin."""
    keys = f"SELECT key FROM eventstore_items WHERE {_within(low, high)} ORDER BY key"
    end = f"coalesce(({keys} OFFSET {_PAGE_KEYS} LIMIT 1), {_hex(high)})"
    return f"key >= {_hex(low)} AND key < {end}", end


def _time(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)
