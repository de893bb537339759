"""MongoDB, through pymongo.

A key is kept as Latin-1 text, since binary data sorts by length first. A value too large for a
document is kept in chunks, in a collection of their own.

Updating the head locks it, but a second writer is refused, not queued: it tries again.

A read sees what the server knows a majority to have. A new primary can know less than the old one
did, until a write of its own term has reached a majority. So after each election, we wait for
that. The client hears of elections unasked, so this costs no request in between.

The server's clock counts milliseconds. A writer takes the end of its millisecond for its time, and
lets that pass before it commits. So a time tells any two commits apart, and ``now`` from the next.
"""

from __future__ import annotations

import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from bson.errors import BSONError
from pymongo import DeleteMany, ReadPreference, ReplaceOne, ReturnDocument, errors
from pymongo.read_concern import ReadConcern

from eventstore._errors import CorruptionError, FormatError, StorageError, closed_error
from eventstore.backends.interface import Item
from eventstore.backends.server.address import Endpoint
from eventstore.backends.server.driver import (
    LISTEN_SLICE_SECONDS,
    Answer,
    Change,
    Head,
    Interrupted,
    Scan,
    Unreachable,
    head_is_gone,
    lock_timed_out,
)
from eventstore.backends.server.mongo_client import (
    DATABASE_OPTIONS,
    DURABLE,
    NOT_STARTED,
    Document,
    connect,
    drop_connections,
    is_from_starting_server,
    translate,
)
from eventstore.backends.server.mongo_stalls import StallWatch, label

_CHUNK_BYTES = 4 * 1024 * 1024
_ALL_AT_ONCE = 1 << 20  # a batch size; the default would cost a second request after 101 documents
_LONGEST_LOCK_PAUSE_SECONDS = 0.02
_TICK_SECONDS, _END_OF_TICK = 0.001, timedelta(microseconds=999)
_WRITE_CONFLICT = 112
_UNKNOWN = object()


class Mongo:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.client = connect(endpoint)
        self.admin = self.client.get_database("admin", **DATABASE_OPTIONS)
        database = self.client.get_default_database("eventstore", **DATABASE_OPTIONS)
        self.logs = database.eventstore_logs
        self.items = database.eventstore_items
        self.chunks = database.eventstore_chunks
        self._checked_election: object = _UNKNOWN
        self._is_closed = False

    @contextlib.contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except (errors.PyMongoError, BSONError) as error:
            if is_from_starting_server(error):
                drop_connections(self.client)
            # Not from the error, which may quote the command, and so the data.
            raise closed_error() if self._is_closed else translate(self.endpoint, error) from None

    def election(self) -> object:
        """The one that made the primary, as far as the client has heard; ``None`` without one."""
        servers = self.client.topology_description.known_servers
        return next((server.election_id for server in servers if server.is_writable), None)

    def _check_server(self) -> None:
        """A secondary is read only if the URL ties us to it, and it was one from the start."""
        hello = self.admin.command("hello")
        if hello.get("msg") == "isdbgrid":
            raise StorageError(
                f"The MongoDB at {self.endpoint.url} is a sharded cluster, which is not supported. "
                "Give the URL of a replica set."
            )
        if "setName" not in hello and not hello.get("isreplicaset"):
            raise StorageError(
                f"The MongoDB at {self.endpoint.url} is not a replica set, which transactions "
                "need. One node is enough: start it with --replSet, and run rs.initiate()."
            )
        if "setName" not in hello:
            raise Unreachable(NOT_STARTED)
        if hello.get("isWritablePrimary"):
            last = hello.get("lastWrite", {})
            if last.get("majorityOpTime", {}).get("t") != last.get("opTime", {}).get("t"):
                raise Interrupted("the new primary has no majority for its writes yet")
        elif self._checked_election not in (_UNKNOWN, None):
            raise Interrupted("the server is not the primary any more")
        self._checked_election = hello.get("electionId")

    def find(self, log_id: bytes) -> Head | None:
        with self.translating():
            self._check_server()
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

    def session(self, log_id: bytes, *, write: bool) -> _Session:
        with self.translating():
            if self.election() != self._checked_election:
                self._check_server()
            return _Session(self, log_id, write, self._checked_election)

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
    has_one_message_fetch = False

    def __init__(self, driver: Mongo, log_id: bytes, write: bool, election: object) -> None:
        self._driver = driver
        self._log_id = log_id
        self._session = driver.client.start_session(causal_consistency=False, snapshot=not write)
        self._election = _UNKNOWN if write else election
        self._head: Document = {}
        self._locked_at = 0.0

    def hold(self) -> None:
        """A snapshot costs no request here, so every read has one."""

    def lock(self, token: bytes) -> None:
        endpoint, log_id, started = self._driver.endpoint, self._log_id, time.monotonic()
        stalls = StallWatch(self._driver.admin, log_id, endpoint.stall_seconds)
        looked_at, pause = started, 0.002
        with self._driver.translating():
            label(self._session, log_id, endpoint.stall_seconds)
            while not self._try_lock(log_id, token):
                if (now := time.monotonic()) - started > endpoint.lock_wait_seconds:
                    raise lock_timed_out(endpoint)
                if now - looked_at > min(1, endpoint.stall_seconds / 4):
                    stalls.end_stalled()
                    looked_at = now
                time.sleep(random.uniform(0, pause))
                pause = min(2 * pause, _LONGEST_LOCK_PAUSE_SECONDS)
        self._locked_at = time.monotonic()

    def _try_lock(self, log_id: bytes, token: bytes) -> bool:
        self._session.start_transaction(ReadConcern("snapshot"), DURABLE, ReadPreference.PRIMARY)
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
            return _in_utc(self._driver.admin.command("hello")["localTime"])

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """The first read fixes the snapshot, and may have waited for another primary to do so."""
        with self._driver.translating():
            yield
        election, self._election = self._election, _UNKNOWN
        if election is not _UNKNOWN and election != self._driver.election():
            raise Interrupted("the replica set's primary has changed")

    def _find(self, ids: Document, **options: Any) -> list[Item]:
        with self._reading():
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

    def fetch(self, keys: Sequence[bytes], scans: Sequence[Scan]) -> Answer:
        """A request for the keys, and one for each shape of scan."""
        alike: defaultdict[tuple[int, bool, bool], list[Scan]] = defaultdict(list)
        for scan in scans:
            alike[scan.limit, scan.reverse, scan.keys_only].append(scan)
        found = {
            scan: items
            for group in alike.values()
            for scan, items in zip(group, self._scan(group), strict=True)
        }
        items = dict(self._find(_among(keys))) if keys else {}
        time = _in_utc(self._head["time"]) + _END_OF_TICK if self._head else None
        return Answer(items, [found[it] for it in scans], self._head.get("previous_token"), time)

    def _scan(self, scans: list[Scan]) -> list[list[Item]]:
        low, high, limit, reverse, _, keys_only = scans[0]
        order = {"_id": -1 if reverse else 1}
        shown = {"v": {"$literal": b""}} if keys_only else None
        if len(scans) == 1:
            return [
                self._find(_within(low, high), sort=[*order.items()], limit=limit, projection=shown)
            ]
        bounds = [{"low": _text(scan.low), "high": _text(scan.high)} for scan in scans]
        is_within = {"$and": [{"$gte": ["$_id", "$$low"]}, {"$lt": ["$_id", "$$high"]}]}
        of_each = [{"$match": {"$expr": is_within}}, {"$sort": order}, {"$limit": limit}]
        look_up = {
            "from": self._driver.items.name,
            "let": {"low": "$range.low", "high": "$range.high"},
            "pipeline": [*of_each, {"$project": shown}] if shown else of_each,
            "as": "item",
        }
        stages: list[Document] = [
            {"$limit": 1},  # any one document, to hang the ranges on
            {"$project": {"range": {"$literal": bounds}}},
            {"$unwind": {"path": "$range", "includeArrayIndex": "n"}},
            {"$lookup": look_up},
            {"$unwind": "$item"},
            {"$project": {"_id": False, "n": True, "item": True}},
        ]
        found: list[list[Item]] = [[] for _ in scans]
        with self._reading():
            for each in self._driver.logs.aggregate(stages, self._session, batchSize=_ALL_AT_ONCE):
                found[each["n"]].append(self._item(each["item"]))
        return found

    def size_bytes(self, low: bytes, high: bytes) -> int:
        size = {"$add": [{"$bsonSize": "$$ROOT"}, {"$ifNull": ["$size", 0]}]}
        stages: list[Document] = [
            {"$match": {"_id": _within(low, high)}},
            {"$group": {"_id": None, "size": {"$sum": size}}},
        ]
        with self._reading():
            return sum(each["size"] for each in self._driver.items.aggregate(stages, self._session))

    def change(self, change: Change) -> None:
        items, deleted, cleared = change
        gone = [_within(*each) for each in cleared] + ([_among(deleted)] if deleted else [])
        with self._driver.translating():
            if gone:
                deletes = [DeleteMany({"_id": ids}) for ids in gone]
                self._driver.items.bulk_write(deletes, session=self._session)
            if self._head.get("has_chunks"):  # most logs never do, and are spared the request
                replaced = _among([key for key, _ in items])
                deletes = [DeleteMany({"key": ids}) for ids in (*gone, replaced)]
                self._driver.chunks.bulk_write(deletes, session=self._session)
            if items:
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

    def commit(self) -> None:
        if (left := self._locked_at + _TICK_SECONDS - time.monotonic()) > 0:
            time.sleep(left)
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
