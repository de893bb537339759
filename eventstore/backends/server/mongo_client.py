"""A pymongo client for a URL, and what its errors mean.

The URL decides how to reach the server. It has no say in where reads go, in what makes a write
durable, or in how replies are decoded: the log's promises depend on those.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, unquote_plus

from bson import CodecOptions
from pymongo import MongoClient, ReadPreference, WriteConcern, errors
from pymongo.common import URI_OPTIONS_VALIDATOR_MAP
from pymongo.read_concern import ReadConcern
from pymongo.uri_parser import split_options

from eventstore._errors import InvalidInputError, StorageError
from eventstore.backends.server.address import Endpoint
from eventstore.backends.server.driver import (
    CONNECT_SECONDS,
    Interrupted,
    Unreachable,
    refused,
    wrong_url,
)

Document = dict[str, Any]
Client = MongoClient[Document]

APPLICATION = "eventstore"
DURABLE = WriteConcern("majority", wtimeout=30_000, j=True)
DATABASE_OPTIONS: dict[str, Any] = {
    "codec_options": CodecOptions(),
    "read_preference": ReadPreference.PRIMARY,
    "read_concern": ReadConcern(),
    "write_concern": DURABLE,
}
NOT_STARTED = "it is starting, or its replica set has not been started with rs.initiate()"

_ANSWER_SECONDS = 60  # longer than a commit may wait for its majority
_AUTHENTICATION_FAILED = (18, 8000)
_TOO_LARGE_FOR_CACHE = 388
# Codes of an operation that was killed or timed out, whose snapshot or transaction is gone, or that
# came too soon after a restart.
_TRANSIENT = {24, 43, 50, 64, 91, 134, 175, 189, 211, 237, 239, 246, 251, 262, 290}
_TRANSIENT |= {11600, 11601, 11602}
_TRANSIENT_LABELS = ("TransientTransactionError", "UnknownTransactionCommitResult")
_NOISE = re.compile(
    r" \(configured [^)]*\)|, (Timeout: |full error: ).*| to execute command.*", re.S
)


def connect(endpoint: Endpoint) -> Client:
    """pymongo reads a ``+`` in a password as a space. If that is refused, it is tried as a plus."""
    if not any("+" in value for _, value in endpoint.secrets):
        return _client(endpoint, unquote)
    try:
        client = _client(endpoint, unquote_plus)
    except InvalidInputError:  # as when it is the password of a key file
        return _client(endpoint, unquote)
    try:
        client.admin.command("ping")
    except errors.PyMongoError as error:
        client.close()
        if getattr(error, "code", None) in _AUTHENTICATION_FAILED:
            return _client(endpoint, unquote)
        raise translate(endpoint, error) from None
    return client


def _client(endpoint: Endpoint, decode: Callable[[str], str]) -> Client:
    query = endpoint.url.partition("?")[2]
    for option in filter(None, query.split("&")):
        # The client would not name an unknown option, and it may be a misspelt ``log``.
        if (name := option.partition("=")[0]).lower() not in URI_OPTIONS_VALIDATOR_MAP:
            raise wrong_url(f"it has no option {name!r:.60}")
    try:
        given: Any = split_options(query, warn=False) if query else {}
        defaults = {
            "appName": APPLICATION,
            "connectTimeoutMS": 1000 * CONNECT_SECONDS,
            "serverSelectionTimeoutMS": 1000 * CONNECT_SECONDS,
            "socketTimeoutMS": 1000 * max(_ANSWER_SECONDS, endpoint.answer_seconds),
            "maxPoolSize": max(endpoint.pool_size + 1, given.get("minPoolSize", 0)),
        }
        options: dict[str, Any] = {k: v for k, v in defaults.items() if k not in given}
        if given.get("maxPoolSize") == 1:
            options["maxPoolSize"] = 2  # one listens
        for name, value in endpoint.secrets:  # the client itself decodes the properties
            options[name] = value if name.lower() == "authmechanismproperties" else decode(value)
        return MongoClient(endpoint.url, connect=False, **options)
    except (errors.PyMongoError, ValueError, TypeError, OSError) as error:
        raise _failed_lookup(error) or wrong_url(error) from None


def _failed_lookup(error: Exception) -> Unreachable | None:
    """pymongo reports all that goes wrong in looking up a ``+srv`` name as a wrong setting."""
    if type(error.__context__).__module__.startswith("dns."):
        return Unreachable(f"the DNS lookup failed: {error}")
    return None


def is_from_starting_server(error: Exception) -> bool:
    """A member has no sessions until it has joined its set."""
    return str(error).startswith("Sessions are not supported")


def drop_connections(client: Client) -> None:
    """One that was made to a starting server is taken to have no sessions for as long as it lives.

    pymongo has no public call for this, short of closing the client under its other users.
    """
    with suppress(AttributeError):
        for server in [*client._topology._servers.values()]:
            server.pool.reset_without_pause()


def translate(endpoint: Endpoint, error: Exception) -> BaseException:
    details = getattr(error, "details", None) or {}
    details = next(iter(details.get("writeErrors", ())), details)
    cause = _NOISE.sub("", str(details.get("errmsg", error)))
    if "codeName" in details:
        cause = f"{cause.rstrip('.')} ({details['codeName']})"
    if isinstance(error, errors.ServerSelectionTimeoutError):
        if "RSGhost" in str(error):
            return Unreachable(NOT_STARTED)
        return Unreachable(cause)
    if details.get("code") in _AUTHENTICATION_FAILED and "auth" in cause.lower():
        return Unreachable(cause)
    if details.get("code") == _TOO_LARGE_FOR_CACHE:
        return StorageError(
            f"The write is too large for the cache of the MongoDB at {endpoint.url}. "
            "Write less at once, or raise the server's wiredTigerCacheSizeGB."
        )
    if is_from_starting_server(error):
        return Interrupted("the server is starting up")
    if (
        isinstance(error, errors.ConnectionFailure)
        or details.get("code") in _TRANSIENT
        or (
            isinstance(error, errors.PyMongoError)
            and any(map(error.has_error_label, _TRANSIENT_LABELS))
        )
    ):
        return Interrupted(cause)
    return _failed_lookup(error) or refused(endpoint, cause)
