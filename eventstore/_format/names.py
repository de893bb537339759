"""Names of streams, and filtering events by those names.

Any text is a name. A stream that begins with ``$`` belongs to a projection and is made of
escaped parts, so that no two lists of parts give one name. ``$log/`` is the log's own.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from eventstore._errors import CorruptionError, InvalidInputError, LimitError

MAX_NAME_CHARACTERS = 4096
_MAX_COMPOSED_CHARACTERS = 16 * MAX_NAME_CHARACTERS  # five parts, every character escaped

RESERVED_PREFIX = "$log/"
CHECKPOINTS_STREAM = "$log/checkpoints"
REMOVALS_STREAM = "$log/removals"


def check_name(name: str, what: str, limit: int = MAX_NAME_CHARACTERS) -> str:
    """Return ``name`` as a plain ``str`` if it is within the limit; ``what`` names it."""
    if type(name) is not str:
        if not isinstance(name, str):
            raise InvalidInputError(f"{what} must be a str, not {type(name).__name__}.")
        name = str.__str__(name)
    if len(name) > limit:
        raise LimitError(f"{what} has {len(name):,} characters; the limit is {limit:,}.")
    return name


def check_stream(stream: str) -> str:
    if type(stream) is str and len(stream) <= MAX_NAME_CHARACTERS:
        return stream
    if isinstance(stream, str) and stream.startswith("$"):
        return check_name(stream, "A stream name", _MAX_COMPOSED_CHARACTERS)
    return check_name(stream, "A stream name")


def check_writable_stream(stream: str) -> str:
    stream = check_stream(stream)
    if stream.startswith(RESERVED_PREFIX):
        raise InvalidInputError(
            f"Streams under {RESERVED_PREFIX!r} are the log's own; choose another name."
        )
    return stream


def stream_name(kind: str, *parts: str) -> str:
    """Compose a projection's stream: ``stream_name("key", "a/b", "c")`` is ``$key/a%2Fb/c``.

    Escaping keeps prefixes, so a name whose last part is cut short is a prefix to search by.
    """
    name = "$" + kind
    for part in parts:
        name += "/" + check_name(part, "A name").replace("%", "%25").replace("/", "%2F")
    return name


def stream_parts(stream: str) -> list[str]:
    """The parts from which ``stream_name`` composed ``stream``, without the kind."""
    return [part.replace("%2F", "/").replace("%25", "%") for part in stream.split("/")[1:]]


def to_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogatepass")


def from_bytes(name: bytes) -> str:
    try:
        return name.decode("utf-8", "surrogatepass")
    except UnicodeError as error:
        raise CorruptionError("stored text is not UTF-8") from error


def name_tuple(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """One name, several or none, without repeats."""
    if names is None:
        return ()
    if isinstance(names, str) or not isinstance(names, Iterable):
        names = [names]
    return tuple(dict.fromkeys(check_stream(name) for name in names))


class StreamFilter(NamedTuple):
    """The events of some streams, named in full or by prefix, and perhaps of some types."""

    streams: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()
    types: tuple[str, ...] | None = None
    reserved: bool = True  # whether a prefix can match the log's own streams

    def has_stream(self, stream: str) -> bool:
        if stream.startswith(self.prefixes):
            return self.reserved or not stream.startswith(RESERVED_PREFIX)
        return stream in self.streams

    def has(self, stream: str, type: str) -> bool:
        return self.has_stream(stream) and (self.types is None or type in self.types)
