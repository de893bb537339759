"""MongoDB, through pymongo.

A key is kept as Latin-1 text, since binary data sorts by length first. A value too large for a
document is kept in chunks, in a collection of their own.

Updating the head locks it, but a second writer is refused, not queued: it tries again. And a
transaction outlives its connection, so those who wait end the transactions that have gone silent.
"""

from __future__ import annotations

import contextlib
import random
import re
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from pymongo import MongoClient, ReadPreference, ReplaceOne, ReturnDocument, WriteConcern, errors
from pymongo.common import URI_OPTIONS_VALIDATOR_MAP
from pymongo.read_concern import ReadConcern
from pymongo.uri_parser import split_options

from eventstore._errors import (
    CorruptionError,
    FormatError,
    InvalidInputError,
    StorageError,
    closed_error,
)
from eventstore.backends.interface import Item
from eventstore.backends.server.address import Endpoint
from eventstore.backends.server.driver import (
    CONNECT_SECONDS,
    LISTEN_SLICE_SECONDS,
    Head,
    Interrupted,
    Lock,
    Range,
    Unreachable,
    head_is_gone,
    lock_timed_out,
    one_line,
    refused,
)

Document = dict[str, Any]

_APPLICATION = "eventstore"
_CHUNK_BYTES = 4 * 1024 * 1024
_ALL_AT_ONCE = 1 << 20  # a batch size; the default would cost a second request after 101 documents
_LONGEST_LOCK_PAUSE_SECONDS = 0.02
_DURABLE = WriteConcern("majority", wtimeout=30_000, j=True)
_DEFAULTS = {
    "connectTimeoutMS": 1000 * CONNECT_SECONDS,
    "serverSelectionTimeoutMS": 1000 * CONNECT_SECONDS,
    "socketTimeoutMS": 60_000,
}
_WRITE_CONFLICT, _TOO_LARGE_FOR_CACHE = 112, 388
# Codes of an operation that was killed or timed out, or whose snapshot or transaction is gone.
_TRANSIENT = {24, 43, 50, 64, 91, 175, 189, 237, 239, 246, 251, 262, 290, 11600, 11601, 11602}
_TRANSIENT_LABELS = ("TransientTransactionError", "UnknownTransactionCommitResult")


def _check_names(query: str) -> None:
    """The client would not name an unknown option, and it may be a misspelt ``log``."""
    for option in filter(None, re.split("[&;]", query)):
        if (name := option.partition("=")[0]).lower() not in URI_OPTIONS_VALIDATOR_MAP:
            raise InvalidInputError(f"The store's URL is wrong: it has no option {name!r:.60}.")


class Mongo:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        query = endpoint.url.partition("?")[2]
        try:
            _check_names(query)
            given = split_options(query, warn=False) if query else {}
            options: dict[str, Any] = {k: v for k, v in _DEFAULTS.items() if k not in given}
            options.update(endpoint.secrets)
            self.client: MongoClient[Document] = MongoClient(
                endpoint.url,
                connect=False,
                appname=_APPLICATION,
                maxPoolSize=endpoint.pool_size + 1,  # one listens
                **options,
            )
            database = self.client.get_default_database(
                "eventstore", read_preference=ReadPreference.PRIMARY, write_concern=_DURABLE
            )
        except (errors.PyMongoError, ValueError, OSError) as error:
            raise InvalidInputError(f"The store's URL is wrong: {one_line(error)}.") from None
        self.logs = database.eventstore_logs
        self.items = database.eventstore_items
        self.chunks = database.eventstore_chunks
        self._is_closed = False

    @contextlib.contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except errors.PyMongoError as error:
            raise self._translate(error) from None  # it may quote the command, and so the data

    def _translate(self, error: errors.PyMongoError) -> BaseException:
        if self._is_closed:
            return closed_error()
        details = getattr(error, "details", None) or {}
        details = next(iter(details.get("writeErrors", ())), details)
        cause = re.split(r" \(configured |, Timeout: ", str(error))[0]
        if isinstance(error, errors.ServerSelectionTimeoutError):
            if "RSGhost" in str(error):
                return Unreachable("its replica set has not been started with rs.initiate()")
            return Unreachable(cause)
        if details.get("code") == _TOO_LARGE_FOR_CACHE:
            return StorageError(
                f"The write is too large for the cache of the MongoDB at {self.endpoint.url}. "
                "Write less at once, or raise the server's wiredTigerCacheSizeGB."
            )
        cause = str(details.get("errmsg", cause)).partition(" to execute command")[0]
        if (
            isinstance(error, errors.ConnectionFailure)
            or details.get("code") in _TRANSIENT
            or any(map(error.has_error_label, _TRANSIENT_LABELS))
        ):
            return Interrupted(cause)
        return refused(self.endpoint, cause)

    def find(self, log_id: bytes) -> Head | None:
        with self.translating():
            if "setName" not in self.client.admin.command("hello"):
                raise StorageError(
                    f"The MongoDB at {self.endpoint.url} is not a replica set, which transactions "
                    "need. One node is enough: start it with --replSet, and run rs.initiate()."
                )
            found = self.logs.find_one(log_id.hex())
        if found is not None and not found.keys() >= set(Head._fields):
            raise FormatError(f"The collections at {self.endpoint.url} are not a store's.")
        return None if found is None else Head(found["name"], found["format"])

    def create(self, log_id: bytes, head: Head) -> None:
        with self.translating():
            if self.logs.find_one() is None:  # making an index makes its collection
                self.items.create_index("_id")
                self.chunks.create_index([("key", 1), ("n", 1)])
            with contextlib.suppress(errors.DuplicateKeyError):
                self.logs.insert_one({"_id": log_id.hex(), **head._asdict()})

    def session(self, *, write: bool) -> _Session:
        with self.translating():
            return _Session(self, write)

    def end_stalled(self, silent_since: dict[object, float]) -> None:
        """End this user's transactions that were seen to do nothing for ``stall_timeout``."""
        idle = {"appName": _APPLICATION, "active": False, "transaction": {"$exists": True}}
        before, now = dict(silent_since), time.monotonic()
        silent_since.clear()
        # Where that is forbidden, the server's transactionLifetimeLimitSeconds ends them.
        with contextlib.suppress(errors.OperationFailure):
            for found in self.client.admin.aggregate([{"$currentOp": {}}, {"$match": idle}]):
                session_id, work = found["lsid"]["id"], found["transaction"]
                state = session_id, work["parameters"]["txnNumber"], work["timeActiveMicros"]
                silent_since[state] = before.get(state, now)
                if now - silent_since[state] >= self.endpoint.stall_seconds:
                    self.client.admin.command("killSessions", [{"id": session_id}])

    def listen(self) -> Iterator[bytes | None]:
        wanted: list[Document] = [
            {"$match": {"operationType": "update"}},
            {"$project": {"documentKey": True}},
        ]
        slice_ms = round(1000 * LISTEN_SLICE_SECONDS)
        with self.translating(), self.logs.watch(wanted, max_await_time_ms=slice_ms) as changes:
            while changes.alive:
                change = changes.try_next()
                yield None if change is None else bytes.fromhex(change["documentKey"]["_id"])

    def reclaim(self) -> None:
        """MongoDB reuses the space unasked, and its ``compact`` is for administrators."""

    def close(self) -> None:
        self._is_closed = True
        self.client.close()


class _Session:
    def __init__(self, driver: Mongo, write: bool) -> None:
        self._driver = driver
        self._session = driver.client.start_session(causal_consistency=False, snapshot=not write)
        self._head: Document = {}

    def lock(self, log_id: bytes, token: bytes, records: Range) -> Lock:
        endpoint, started = self._driver.endpoint, time.monotonic()
        silent_since: dict[object, float] = {}
        looked_at, pause = started, 0.002
        with self._driver.translating():
            while not self._try_lock(log_id, token):
                if (now := time.monotonic()) - started > endpoint.lock_wait_seconds:
                    raise lock_timed_out(endpoint)
                if now - looked_at > min(1, endpoint.stall_seconds / 4):
                    self._driver.end_stalled(silent_since)
                    looked_at = now
                time.sleep(random.uniform(0, pause))
                pause = min(2 * pause, _LONGEST_LOCK_PAUSE_SECONDS)
        return Lock(_in_utc(self._head["time"]), self._head.get("previous_token"))

    def _try_lock(self, log_id: bytes, token: bytes) -> bool:
        self._session.start_transaction(ReadConcern("snapshot"), _DURABLE, ReadPreference.PRIMARY)
        try:
            head = self._driver.logs.find_one_and_update(
                {"_id": log_id.hex()},
                [{"$set": {"previous_token": "$token", "token": token, "time": "$$NOW"}}],
                return_document=ReturnDocument.AFTER,
                session=self._session,
            )
        except errors.OperationFailure as error:
            if error.code != _WRITE_CONFLICT:
                raise
            self._session.abort_transaction()
            return False
        if head is None:
            raise head_is_gone(self._driver.endpoint)
        self._head = head
        return True

    def now(self) -> datetime:
        with self._driver.translating():
            return _in_utc(self._driver.client.admin.command("hello")["localTime"])

    def _find(self, ids: Document, **options: Any) -> list[Item]:
        with self._driver.translating():
            found = self._driver.items.find(
                {"_id": ids}, batch_size=_ALL_AT_ONCE, session=self._session, **options
            )
            return [self._item(document) for document in found]

    def _item(self, document: Document) -> Item:
        key, value = document["_id"], document.get("v")
        if value is None:
            chunks = self._driver.chunks.find({"key": key}, sort=[("n", 1)], session=self._session)
            value = b"".join(chunk["v"] for chunk in chunks)
            if len(value) != document.get("size"):
                raise CorruptionError("a chunk of a large value is missing")
        return key.encode("latin-1"), value

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return dict(self._find(_among(keys)))

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item]:
        return self._find(_within(low, high), sort=[("_id", -1 if reverse else 1)], limit=limit)

    def last_of(self, ranges: Sequence[Range]) -> list[Item | None]:
        if len(ranges) == 1:
            return [next(iter(self.scan(*ranges[0], 1, True)), None)]
        bounds = [{"low": _text(low), "high": _text(high)} for low, high in ranges]
        is_within = {"$and": [{"$gte": ["$_id", "$$low"]}, {"$lt": ["$_id", "$$high"]}]}
        look_up = {
            "from": self._driver.items.name,
            "let": {"low": "$range.low", "high": "$range.high"},
            "pipeline": [{"$match": {"$expr": is_within}}, {"$sort": {"_id": -1}}, {"$limit": 1}],
            "as": "last",
        }
        stages: list[Document] = [
            {"$limit": 1},  # any one document, to hang the ranges on
            {"$project": {"range": {"$literal": bounds}}},
            {"$unwind": "$range"},
            {"$lookup": look_up},
        ]
        with self._driver.translating():
            found = self._driver.logs.aggregate(stages, self._session, batchSize=_ALL_AT_ONCE)
            return [self._item(each["last"][0]) if each["last"] else None for each in found]

    def size_bytes(self, low: bytes, high: bytes) -> int:
        size = {"$add": [{"$bsonSize": "$$ROOT"}, {"$ifNull": ["$size", 0]}]}
        stages: list[Document] = [
            {"$match": {"_id": _within(low, high)}},
            {"$group": {"_id": None, "size": {"$sum": size}}},
        ]
        with self._driver.translating():
            return sum(each["size"] for each in self._driver.items.aggregate(stages, self._session))

    def change(self, items: Sequence[Item], deleted: Sequence[bytes]) -> None:
        with self._driver.translating():
            if deleted:
                self._delete(_among(deleted))
            if items:
                self._delete_chunks(_among([key for key, _ in items]))
                replacements = [
                    ReplaceOne({"_id": _text(key)}, self._document(key, value), upsert=True)
                    for key, value in items
                ]
                self._driver.items.bulk_write(replacements, session=self._session)

    def _document(self, key: bytes, value: bytes) -> Document:
        if len(value) <= _CHUNK_BYTES:
            return {"v": value}
        self._head["has_chunks"] = True
        self._driver.logs.replace_one({"_id": self._head["_id"]}, self._head, session=self._session)
        for n, start in enumerate(range(0, len(value), _CHUNK_BYTES)):
            chunk = {"key": _text(key), "n": n, "v": value[start : start + _CHUNK_BYTES]}
            self._driver.chunks.insert_one(chunk, session=self._session)
        return {"size": len(value)}

    def clear(self, low: bytes, high: bytes) -> None:
        with self._driver.translating():
            self._delete(_within(low, high))

    def _delete(self, ids: Document) -> None:
        self._driver.items.delete_many({"_id": ids}, session=self._session)
        self._delete_chunks(ids)

    def _delete_chunks(self, ids: Document) -> None:
        if self._head.get("has_chunks"):  # most logs never do, and are spared the request
            self._driver.chunks.delete_many({"key": ids}, session=self._session)

    def commit(self) -> None:
        with self._driver.translating():
            self._session.commit_transaction()

    def end(self) -> None:
        with contextlib.suppress(errors.PyMongoError):
            self._session.end_session()


def _text(key: bytes) -> str:
    return key.decode("latin-1")


def _among(keys: Sequence[bytes]) -> Document:
    return {"$in": [_text(key) for key in keys]}


def _within(low: bytes, high: bytes) -> Document:
    return {"$gte": _text(low), "$lt": _text(high)}


def _in_utc(time: datetime) -> datetime:
    return time.replace(tzinfo=UTC)
