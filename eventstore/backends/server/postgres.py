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
from operator import itemgetter
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from eventstore._errors import FormatError, StorageError
from eventstore.backends.interface import LOG
from eventstore.backends.server.address import Endpoint
from eventstore.backends.server.driver import (
    LISTEN_SLICE_SECONDS,
    Answer,
    Busy,
    Change,
    Head,
    Interrupted,
    Range,
    Scan,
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
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_PAGE_KEYS = 20_000
_ITEM, _HEAD = -1, -2  # a row of an answer that belongs to no scan
# How far an optimistic writer's time may be from the server's.
_MAX_AHEAD, _MAX_BEHIND = timedelta(milliseconds=20), timedelta(seconds=1)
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

    def session(self, log_id: bytes, *, write: bool) -> _Session:
        set_up = f"SELECT {_set_local(**_BY_INDEX, lock_timeout=self.lock_slice_ms)}"
        if write or not self.pool.accepts_standby:
            set_up += f", {_INSIST_ON_PRIMARY}"
        return _Session(self, log_id, set_up, _BEGIN_WRITE if write else None)

    def find(self, log_id: bytes) -> Head | None:
        try:
            (session := self.session(log_id, write=False)).hold()  # which a pooler may not allow
            found = session.run(
                f"SELECT name, format FROM eventstore_logs WHERE id = {_hex(log_id)}"
            )
        except _NoTables:
            return None
        return Head(*found[0]) if found else None

    def create(self, log_id: bytes, head: Head) -> None:
        values = f"{_hex(log_id)}, convert_from({_hex(head.name.encode())}, 'UTF8'), {head.format}"
        insert = f"INSERT INTO eventstore_logs VALUES ({values}) ON CONFLICT DO NOTHING; COMMIT"
        try:
            self.session(log_id, write=True).run(insert)
        except _NoTables:  # only now, as a user who may not create tables can still add a log
            self.session(log_id, write=True).run(
                f"SELECT pg_advisory_xact_lock({_CREATION_LOCK}); {_TABLES}; {insert}"
            )

    def reclaim(self) -> None:
        """If it takes long it goes on without us. If the server won't do it, autovacuum will."""
        with contextlib.suppress(Interrupted, StorageError):
            _Session(self, b"", "", None).run("VACUUM (SKIP_LOCKED) eventstore_items")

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
    """Until it has begun, each message is a transaction of its own, which needs no ending."""

    has_one_message_fetch = True

    def __init__(self, driver: Postgres, log_id: bytes, set_up: str, begin: str | None) -> None:
        self._driver = driver
        self._log_id = log_id
        self._is_ours = f"id = {_hex(log_id)}"
        self._set_up = set_up
        self._begin = begin
        self._connection: Connection | None = None
        self._waiting: list[str] = []
        self._has_begun = self._has_waiting_change = self._is_locking = self._is_writer = False

    def _send(self, statements: str, answering: int = -1) -> list[tuple[Any, ...]]:
        """The rows of one statement, counted from the end."""
        if self._connection is None:
            self._connection = self._driver.pool.take()
        started, is_locking, self._is_locking = time.monotonic(), self._is_locking, False
        try:
            cursor = self._connection.execute(statements.encode())
            results: list[list[tuple[Any, ...]]] = []
            while not results or cursor.nextset():
                results.append(cursor.fetchall() if cursor.rownumber is not None else [])
            return results[answering]
        except psycopg.Error as error:
            if error.sqlstate in (_IN_RECOVERY, _READ_ONLY):
                self._connection.close()  # the next may reach a server that takes writes
            is_slow = 1000 * (time.monotonic() - started) >= self._driver.lock_slice_ms
            if is_locking and is_slow and isinstance(error, psycopg.errors.QueryCanceled):
                raise Busy from None
            raise self._driver.translate(error) from error

    def ask(self, statement: str, answering: int = -1) -> list[tuple[Any, ...]]:
        opening = [] if self._has_begun else [self._begin, self._set_up]
        waiting, self._waiting, self._has_waiting_change = self._waiting, [], False
        self._has_begun = self._begin is not None
        return self._send("; ".join(filter(None, [*opening, *waiting, statement])), answering)

    def run(self, statements: str) -> list[tuple[Any, ...]]:
        """Ask once, and end."""
        try:
            return self.ask(statements)
        finally:
            self.end()

    def hold(self) -> None:
        self._begin = self._begin or _BEGIN_READ

    def lock(self, token: bytes, condition: str = "true") -> None:
        endpoint, slice_ms = self._driver.endpoint, self._driver.lock_slice_ms
        stall_ms = round(1000 * endpoint.stall_seconds)
        limits = _set_local(idle_in_transaction_session_timeout=stall_ms, tcp_user_timeout=stall_ms)
        self._is_locking = self._is_writer = True
        # lock_timeout begins anew with each writer that is ahead, so the statement is limited.
        # The next one takes a snapshot of its own, which holds the previous writer's commit.
        self._waiting += [
            f"SELECT {limits}, {_LIMIT_STATEMENTS.format(slice_ms)}",
            f"UPDATE eventstore_logs SET previous_token = token, token = {_hex(token)} "
            f"WHERE {self._is_ours} AND {condition} RETURNING {_INSIST_ON_SYNC}",
            "SET LOCAL statement_timeout TO DEFAULT",
        ]

    def now(self) -> datetime:
        return _time(self._send(f"SELECT {_NOW}")[0][0])

    def fetch(self, keys: Sequence[bytes], scans: Sequence[Scan]) -> Answer:
        token = "previous_token" if self._is_writer else "token"
        head = (
            f"SELECT {_HEAD}, {token}, int8send({_NOW}) FROM eventstore_logs WHERE {self._is_ours}"
        )
        answer = Answer({}, [[] for _ in scans])
        for n, key, value in self.ask(_query(head, self._log_id + LOG.to_bytes(), keys, scans)):
            if n == _HEAD:
                answer = answer._replace(token=key, time=_time(int.from_bytes(value)))
            elif n == _ITEM:
                answer.items[key] = value
            else:
                answer.scans[n].append((key, value))
        if self._is_writer and answer.time is None:
            raise head_is_gone(self._driver.endpoint)
        for scan, items in zip(scans, answer.scans, strict=True):
            items.sort(key=itemgetter(0), reverse=scan.reverse)
        return answer

    def size_bytes(self, low: bytes, high: bytes) -> int:
        size, total = "coalesce(sum(pg_column_size(key) + pg_column_size(value)), 0)", 0
        while low < high:
            page, end = _first_page(low, high)
            ((more, low),) = self.ask(f"SELECT {size}, {end} FROM eventstore_items WHERE {page}")
            total += int(more)
        return total

    def change(self, change: Change) -> None:
        if change.cleared:
            self._clear(change.cleared)
        if self._has_waiting_change:  # so that a message holds one change, whose size is bounded
            self.ask("")
        self._has_waiting_change = True
        self._waiting += _changes(change, "true")

    def _clear(self, ranges: Sequence[Range]) -> None:
        """In one statement if they hold few keys in all, and else a page at a time."""
        bounds = ", ".join(f"({_hex(low)}, {_hex(high)})" for low, high in ranges)
        ((count,),) = self.ask(
            "WITH deleted AS (DELETE FROM eventstore_items WHERE key = ANY (ARRAY("
            f"SELECT key FROM (VALUES {bounds}) ranges (low, high), LATERAL (SELECT key FROM "
            f"eventstore_items WHERE key >= low AND key < high OFFSET 0) keys LIMIT {_PAGE_KEYS}"
            ")) RETURNING 1) SELECT count(*) FROM deleted"
        )
        for low, high in ranges if count == _PAGE_KEYS else ():
            while low < high:
                page, end = _first_page(low, high)
                delete = f"DELETE FROM eventstore_items WHERE {page}"
                ((low,),) = self.ask(f"WITH deleted AS ({delete}) SELECT {end}")

    def commit(self) -> None:
        self._commit()

    def _commit(self, answering: int = -1) -> list[tuple[Any, ...]]:
        # Within the transaction, NOTIFY would hold a lock of the whole server while the disk syncs.
        found = self.ask(f"COMMIT; NOTIFY eventstore, '{self._log_id.hex()}'", answering)
        self._has_begun = False
        return found

    def commit_if(
        self, previous: bytes, token: bytes, time: datetime, change: Change
    ) -> datetime | None:
        """Each statement is conditional. An error would do, but the server would log our data."""
        is_timely = f"{_NOW} BETWEEN {_us(time - _MAX_AHEAD)} AND {_us(time + _MAX_BEHIND)}"
        self.lock(token, f"token = {_hex(previous)} AND {is_timely}")
        if_locked = f"FROM eventstore_logs WHERE {self._is_ours} AND token = {_hex(token)}"
        self._waiting += _changes(change, f"EXISTS (SELECT {if_locked})")
        self._waiting.append(f"SELECT {_NOW}, pg_sleep(({_us(time)} - {_NOW}) / 1e6) {if_locked}")
        found = self._commit(answering=-3)
        return _time(found[0][0]) if found else None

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


def _query(head: str, records: bytes, keys: Sequence[bytes], scans: Sequence[Scan]) -> str:
    """One statement, and so one snapshot. Each row is a scan's number, a key and a value."""
    parts, scanned = [head], []
    if keys:
        parts.append(f"SELECT {_ITEM}, key, value FROM eventstore_items WHERE {_among(keys)}")
    for reverse in {scan.reverse for scan in scans}:
        bounds = ", ".join(
            f"({n}, {_hex(it.low)}, {_hex(it.high)}, {it.limit:d}, {it.follow}, {it.keys_only})"
            for n, it in enumerate(scans)
            if it.reverse == reverse
        )
        scanned.append(
            "SELECT n, key, CASE WHEN bare THEN '' ELSE value END AS value, follow "
            f"FROM (VALUES {bounds}) scans (n, low, high, most, follow, bare), LATERAL ("
            "SELECT key, value FROM eventstore_items WHERE key >= low AND key < high "
            f"ORDER BY key {'DESC' if reverse else 'ASC'} LIMIT most) items"
        )
    if not scans:
        return " UNION ALL ".join(parts)
    parts.append("SELECT n, key, value FROM found")
    if any(scan.follow for scan in scans):
        named = f"SELECT {_hex(records)} || substr(key, length(key) - 7) FROM found WHERE follow"
        parts.append(
            f"SELECT {_ITEM}, key, value FROM eventstore_items WHERE key = ANY (ARRAY({named}))"
        )
    return f"WITH found AS ({' UNION ALL '.join(scanned)}) {' UNION ALL '.join(parts)}"


def _changes(change: Change, condition: str) -> Iterator[str]:
    if change.deleted:
        yield f"DELETE FROM eventstore_items WHERE {_among(change.deleted)} AND {condition}"
    if change.items:
        rows = ", ".join(f"({_hex(key)}, {_hex(value)})" for key, value in change.items)
        yield (
            f"INSERT INTO eventstore_items SELECT * FROM (VALUES {rows}) items WHERE {condition} "
            "ON CONFLICT (key) DO UPDATE SET value = excluded.value"
        )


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


def _us(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def _time(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)
