"""Searching every kind at once, with no index.

Hits come newest first, and yet a text that many versions repeat is one hit, at its first. Those
pull in opposite directions, so there are two scans. One goes back through the log. It only asks
whether an event has a match, and need not decode what it has met in a later version. When a version
has one, its stream is scanned forward, once, which finds where each text first stood. Those hits
wait until the scan back has passed their offsets.

So memory holds what ``read_distinct`` remembers, which is bounded, and the hits that wait.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import lru_cache
from itertools import chain, count, islice
from typing import Any, NamedTuple

from blake3 import blake3

from eventstore import Event, Point, Store
from eventstore.toolkit import REMOVALS_STREAM, read_distinct
from eventstore_projections._kit.arguments import check_limit
from eventstore_projections._kit.malformed import unless_malformed
from eventstore_projections._kit.selection import newest_first
from eventstore_projections._upkeep.asking import UnreadableCount, chosen, offset_of
from eventstore_projections._upkeep.matching import (
    Matcher,
    Path,
    Span,
    paths_in,
    snippet_of,
    texts_in,
)
from eventstore_projections.kinds import Selection, reader_of

_FACT_MAX_BYTES = 4096  # a user's own event that is larger is taken for a version of a value

_Content = tuple[Any, Any, str | None]
_ROOTS = (), ("$meta",), ("$type",)


class Hit(NamedTuple):
    """A text that matches, where it first stood."""

    kind: str
    name: str
    offset: int
    time: datetime
    path: tuple[Any, ...]
    """Keys and positions within the event's data; or under ``$name``, ``$type`` or ``$meta``."""
    snippet: str
    span: tuple[int, int]
    """Where in ``snippet`` the match begins and ends."""
    stream: str


def search(
    store: Store,
    text: str,
    selection: Selection | None = None,
    *,
    regex: bool = False,
    case_sensitive: bool = False,
    every: bool = False,
    after: Point = 0,
    until: Point | None = None,
    limit: int | None = None,
    on_unreadable: Callable[[str], object] | None = None,
    progress: Callable[[int, int], object] | None = None,
    **selectors: Any,
) -> Iterator[Hit]:
    """Hits in names, values and messages, newest first, as they are found.

    A text that several versions of a thing hold is one hit; with ``every``, one in each.
    ``selectors`` are as for ``kinds.select``, and add to ``selection``. ``on_unreadable`` is called
    with the stream of each value that cannot be read; without it, there is a warning.
    """
    matcher, limit = Matcher(text, regex, case_sensitive), check_limit(limit)
    selection = chosen(store, selection, selectors)
    span = range(offset_of(store, until), offset_of(store, after), -1)
    scan = _Scan(store, matcher, selection, span, every, UnreadableCount(on_unreadable))
    return scan.hits(limit, progress or (lambda done, total: None))


class _Scan:
    def __init__(
        self,
        store: Store,
        matcher: Matcher,
        selection: Selection | None,
        span: range,
        every: bool,
        unreadable: UnreadableCount,
    ) -> None:
        self._store = store
        self._matcher = matcher
        self._span = span
        self._every = every
        self._unreadable = unreadable
        self._offsets, self._is_selected = newest_first(store, selection, span.stop, span.start)
        self._kind_of = lru_cache(maxsize=4096)(reader_of)
        self._name_matches = lru_cache(maxsize=4096)(self._match_name)
        self._scanned: set[str] = set()
        self._named: set[str] = set()
        self._waiting: list[tuple[int, int, Hit]] = []
        self._order = count()

    def hits(self, limit: int | None, progress: Callable[[int, int], object]) -> Iterator[Hit]:
        yield from islice(self._go_back(progress), limit)
        self._unreadable.warn()

    def _go_back(self, progress: Callable[[int, int], object]) -> Iterator[Hit]:
        events = read_distinct(
            self._store, self._offsets, wanted=self._is_due, whole=self._is_alone
        )
        for event in events:
            if self._waiting:
                yield from self._release(event.offset)
            progress(self._span.start - event.offset, len(self._span))
            if event.stream not in self._named and self._name_matches(event.stream):
                self._find_name(event)
            if (content := self._content_with_match(event)) is not None:
                if self._is_alone(event) or event.version == 1:
                    self._find_texts(event, content, _Met())
                else:
                    self._go_forward(event)
                yield from self._release(event.offset - 1)
        yield from self._release(0)

    def _release(self, above: int) -> Iterator[Hit]:
        while self._waiting and self._waiting[0][2].offset > above:
            yield heapq.heappop(self._waiting)[2]

    def _is_due(self, event: Event) -> bool:
        is_done = event.stream in self._scanned and not self._is_alone(event)
        return not is_done and self._is_selected(event) and event.stream != REMOVALS_STREAM

    def _is_alone(self, event: Event) -> bool:
        """Whether it counts by itself, and not as a version."""
        has_versions = self._kind_of(event.stream).has_versions
        if has_versions is None:
            has_versions = event.size_bytes > _FACT_MAX_BYTES
        return self._every or not has_versions

    def _go_forward(self, last: Event) -> None:
        offsets = self._store.offsets(last.stream, after=self._span.stop, until=last.offset)
        met = _Met()
        for event in read_distinct(self._store, offsets, wanted=self._is_version):
            if (content := self._content_with_match(event)) is not None:
                self._find_texts(event, content, met)
        self._scanned.add(last.stream)

    def _is_version(self, event: Event) -> bool:
        return self._is_selected(event) and not self._is_alone(event)

    def _content_with_match(self, event: Event) -> _Content | None:
        read = unless_malformed(self._content, event, self._unreadable.add)
        data, meta = read or (event.data, event.meta)
        content = data, meta, None if event.type.startswith("$") else event.type
        texts, unreadable = texts_in(content)
        for value in unreadable:
            self._unreadable.add(event.stream, value)
        return content if self._matcher.may_be_in(texts) else None

    def _content(self, event: Event) -> tuple[Any, Any]:
        return self._kind_of(event.stream).content(self._store, event)

    def _find_texts(self, event: Event, content: _Content, met: _Met) -> None:
        for path, stored, is_key in chain.from_iterable(map(paths_in, content, _ROOTS)):
            text = self._matcher.unescaped(stored)
            if self._matcher.is_in(text) and met.is_new(text):
                before = "" if is_key else met.replace(path, text)
                if span := self._matcher.first_new(text, before):
                    self._add(event, path, text, span)

    def _match_name(self, stream: str) -> bool:
        has_name = "/" in stream or not stream.startswith("$")
        return has_name and self._matcher.is_in(self._kind_of(stream).name_of(stream))

    def _find_name(self, event: Event) -> None:
        first, name = event, self._kind_of(event.stream).name_of(event.stream)
        if event.version > 1:
            self._named.add(event.stream)
            events = self._store.read(event.stream, after=self._span.stop, data=False)
            first = next(filter(self._is_selected, events), event)
        if first.offset <= event.offset and (span := self._matcher.first_new(name, "")):
            self._add(first, ("$name",), name, span)

    def _add(self, event: Event, path: Path, text: str, span: Span) -> None:
        kind, stream = self._kind_of(event.stream), event.stream
        place = kind.name, kind.name_of(stream), event.offset, event.time, path
        hit = Hit(*place, *snippet_of(text, span), stream)
        heapq.heappush(self._waiting, (-event.offset, next(self._order), hit))


class _Met:
    """The matching texts of one stream's earlier versions."""

    def __init__(self) -> None:
        self._digests: set[bytes] = set()
        self._by_field: dict[Path, str] = {}

    def is_new(self, text: str) -> bool:
        size = len(self._digests)
        self._digests.add(blake3(text.encode(errors="surrogatepass")).digest(16))
        return len(self._digests) > size

    def replace(self, path: Path, text: str) -> str:
        """The last match at this path. A position in a list does not say which item it is."""
        if int in map(type, path):
            return ""
        before, self._by_field[path] = self._by_field.get(path, ""), text
        return before
