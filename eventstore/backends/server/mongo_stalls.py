"""Ending the transaction of a writer that has stalled with a log's lock.

On MongoDB a transaction outlives its connection, so those who wait must end it. Of an idle
transaction the server shows little but its session's id, which the client chooses. So a writer
labels that id with its log and its ``stall_timeout``, and is judged by its own timeout, as on
PostgreSQL. The label has one byte of the log's id, since the server keeps each session id for half
an hour. Logs that share the byte come to no harm: only a writer past its own timeout is ended.

Version 0.1 does not label its sessions. If no labelled one can hold the lock, one of those must,
and each is given the default timeout at least.
"""

from __future__ import annotations

import contextlib
import struct
import time

from bson import UUID_SUBTYPE, Binary
from pymongo import errors
from pymongo.client_session import ClientSession
from pymongo.database import Database

from eventstore.backends.server.address import DEFAULT_STALL_SECONDS
from eventstore.backends.server.mongo_client import APPLICATION, Document

# The log, the timeout, a byte that stays random, and the byte that holds a UUID's version.
_LABEL = struct.Struct(">BfBB")
_CUSTOM_VERSION = 0x80  # drivers make random UUIDs, which have version 4


def label(session: ClientSession, log_id: bytes, stall_seconds: float) -> None:
    """Before its first request. pymongo has no option for this, but sends the id that it shows."""
    ids: Document = session.session_id  # type: ignore[assignment]
    old = bytes(ids["id"])
    start = _LABEL.pack(log_id[0], stall_seconds, old[5], _CUSTOM_VERSION)
    ids["id"] = Binary(start + old[_LABEL.size :], UUID_SUBTYPE)


class StallWatch:
    """What one wait for a lock has seen of this user's transactions."""

    def __init__(self, admin: Database[Document], log_id: bytes, stall_seconds: float) -> None:
        self._admin = admin
        self._log_id = log_id
        self._unlabelled_seconds = max(stall_seconds, DEFAULT_STALL_SECONDS)
        self._silent_since: dict[object, float] = {}

    def end_stalled(self) -> None:
        before, self._silent_since, now = self._silent_since, {}, time.monotonic()
        # Where that is forbidden, the server's transactionLifetimeLimitSeconds ends them.
        with contextlib.suppress(errors.OperationFailure):
            for found, seconds in self._idle_holders():
                session_id, work = found["lsid"]["id"], found["transaction"]
                state = session_id, work["parameters"]["txnNumber"], work["timeActiveMicros"]
                self._silent_since[state] = since = before.get(state, now)
                if now - since >= seconds:
                    self._admin.command("killSessions", [{"id": session_id}])

    def _idle_holders(self) -> list[tuple[Document, float]]:
        """The idle transactions that may hold the lock, each with its timeout."""
        idle = {"active": False, "transaction": {"$exists": True}}
        labelled, others = [], []
        for found in self._admin.aggregate([{"$currentOp": {}}, {"$match": idle}]):
            log, seconds, _, version = _LABEL.unpack_from(found["lsid"]["id"])
            if version == _CUSTOM_VERSION and log == self._log_id[0]:
                labelled.append((found, seconds))
            elif version != _CUSTOM_VERSION and found.get("appName") == APPLICATION:
                others.append((found, self._unlabelled_seconds))
        return labelled or others
