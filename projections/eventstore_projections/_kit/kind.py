"""What a kind says of itself, so that upkeep, search, the command and the page need not know it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from eventstore import Event, Index, Projection, Removal, Store, stream_parts
from eventstore.toolkit import read_distinct
from eventstore_projections._kit.malformed import unless_malformed
from eventstore_projections._kit.messages import Message, Said
from eventstore_projections._kit.said import (
    decoded,
    messages_within,
    said_in,
    streams_with_messages,
)
from eventstore_projections._kit.selection import Selection as Selection


@dataclass(frozen=True)
class Limit:
    """A retention limit: a key of ``Retention(limits=...)``, and an option of ``prune``."""

    name: str
    help: str
    is_age: bool = False
    """Whether it is a duration, which the kind gets as a ``timedelta``, and not a count."""
    least: int = 1
    suggested: int | None = None
    """If given, ``stats`` says what pruning with this value would free."""


@dataclass(frozen=True)
class Selector:
    """A way to name things: a keyword of ``select``, and an option of the commands that select."""

    name: str
    help: str
    takes_criteria: bool = False
    """Whether it is a dict of values to match, and not a name."""
    short: str | None = None
    """A flag of one letter, such as ``-n``."""


class Pruner:
    """One run of retention, as a kind sees it.

    Nothing after the offset ``until`` may go, and the state at ``needed_points`` must stay
    readable.
    """

    def __init__(self, _store: Store, _until: int, _needed: list[int], _dry_run: bool) -> None:
        self.store = _store
        self.until = _until
        self.needed_points = _needed
        self.dry_run = _dry_run
        self.removals: dict[str, Removal] = {}
        self._counted: set[int] = set()  # in a dry run, what was named once is still there

    def prune(self, reason: str, offsets: Iterable[int], *, blocks_restore: bool = False) -> None:
        """Prune events, oldest first within a stream, as ``store.prune`` does."""

        def allowed(_: Store) -> Iterator[int]:
            for offset in offsets:
                if offset <= self.until and offset not in self._counted:
                    if self.dry_run:
                        self._counted.add(offset)
                    yield offset

        removal = self.store.prune(
            allowed, reason=reason, dry_run=self.dry_run, blocks_restore=blocks_restore
        )
        self.count(reason, removal)

    def count(self, reason: str, removal: Removal) -> None:
        """Add to the result what a kind has pruned by itself."""
        total = self.removals.setdefault(reason.lstrip("$"), Removal())
        total.events += removal.events
        total.size_bytes += removal.size_bytes
        total.spared += removal.spared


class Kind:
    """One sort of thing in the log, such as keys or threads. A subclass overrides what applies."""

    name: str
    """What one of them is called."""
    plural: str
    roots: Sequence[str]
    """Its streams are those with one of these before the first slash, such as ``$key``."""
    grouped_by: str | None = None
    """What the first part of a stream's name is, if usage should be added up by it."""
    limits: Sequence[Limit] = ()
    selectors: Sequence[Selector] = ()
    has_versions: bool | None = True
    """Whether a stream's events are versions of one thing, so that what they repeat counts once.

    ``None`` if that cannot be known, as of your own streams.
    """

    def name_of(self, stream: str) -> str:
        """What the thing in one of its streams is called."""
        return "/".join(stream_parts(stream)) or stream.removeprefix("$")

    def content(self, store: Store, event: Event) -> tuple[Any, Any]:
        """An event's data and metadata, as they should be searched and read.

        Bytes that are not UTF-8 count as unreadable. If the kind has versions, the data may lack
        what another version had, as ``eventstore.toolkit.read_distinct`` says.
        """
        return event.data, event.meta

    def messages(
        self, store: Store, streams: list[str], on_unreadable: Callable[[str, bytes], object]
    ) -> Iterator[tuple[str, list[Said]]]:
        """Each stream with all that was said in it. By default, the messages within ``content``."""

        def read(event: Event) -> Iterator[Message] | None:
            def on_bytes(value: bytes) -> None:
                if decoded(value) is None:
                    on_unreadable(event.stream, value)

            content = unless_malformed(partial(self.content, store), event, on_unreadable)
            data = content[0] if content else None
            return None if data is None else messages_within(data, on_bytes)

        for stream in streams_with_messages(store, streams, read):
            events = read_distinct(store, store.offsets(stream), whole=bool)
            yield stream, said_in(events, read, self.has_versions)

    def projections(self, store: Store) -> Iterable[Projection[Any] | Index]:
        """The folds and indexes that it keeps, for ``verify`` and ``rebuild``."""
        return ()

    def needed_points(self, store: Store) -> Iterable[int]:
        """Offsets at which it reads other kinds' state, which pruning must therefore spare."""
        return ()

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        """Prune what has expired, and what is past those of its limits that were given."""

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        """What these of its selectors name. At least one is given."""
        return Selection()

    def breakdown(self, store: Store, group: str) -> dict[str, int] | None:
        """The bytes of one group's parts, the largest first, if it can tell."""
        return None


class StreamKind(Kind):
    """Stands for every stream that no kind has: users' own, and the log's."""

    name, plural = "stream", "streams"
    roots = ()
    selectors = (Selector("stream", "A stream, by its whole name."),)
    has_versions = None

    def name_of(self, stream: str) -> str:
        return stream

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        return Selection([*filter(store.version, [given["stream"]])])
