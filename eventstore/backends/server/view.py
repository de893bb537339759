"""Reading from a server in few round trips.

The code above a backend reads as it would from a local disk: an index entry, then the record that
it names, and the same for the next key. Asked one by one, a distant server would make that slow.
Three things keep the requests few, and none of them shows in that code.

- A view remembers what it has read, and a request also brings what is likely to be read next.
- ``each`` runs the same work for many items. Where one meets something unknown, it is abandoned and
  the next is begun. One request then serves them all, and they are run again. So the requests
  follow the depth of the work, and not the number of items.
- A snapshot takes a round trip to end, so a short read holds none. Each answer names the log's last
  commit. While that stays the same, the answers agree as a snapshot's would. If it changes, the
  read is run again in a snapshot.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, TypeVar

from eventstore._errors import StoreClosedError
from eventstore.backends.interface import LOG, PIECES, ROWS, Item
from eventstore.backends.server import read_ahead
from eventstore.backends.server.address import LOG_ID_BYTES
from eventstore.backends.server.driver import Answer, Interrupted, Outdated, Range, Scan, Session
from eventstore.backends.server.range_cache import Ranges

T = TypeVar("T")

REQUEST_KEYS = 2048
_REQUEST_ITEMS = 65_536  # that the scans of one request may find
_FIRST_KEYS_PAGE, _KEYS_PAGE = 1024, 16_384
_PREFIX_BYTES = LOG_ID_BYTES + 1
_MAX_KNOWN_BYTES = 16 * 1024 * 1024
_MAX_PASSES = 16  # each repeats the work of those before it
_REQUESTS_WITHOUT_SNAPSHOT = 8


class Unknown(BaseException):
    """The work needs something that has not been asked for yet."""

    def __init__(self, keys: Sequence[bytes] = (), scans: Sequence[Scan] = ()) -> None:
        self.keys = dict.fromkeys(keys)
        self.scans = dict.fromkeys(scans)


class View:
    """The backend's ``Reader``. All logs of a database share one map, so each key gets a prefix."""

    def __init__(self, session: Session, log_id: bytes) -> None:
        self._session = session
        self._log_id = log_id
        self._process = os.getpid()
        self._failure: BaseException | None = None
        self._known = Ranges()
        self._first: Answer | None = None
        self._time: datetime | None = None
        self._requests = 0
        self._may_ask = True
        self.is_shared = False
        """Whether several reads use it, so that one may bring what another will want."""

    def _ask(self, request: Callable[[Session], T]) -> T:
        """A failure is final, even if the caller's code catches it and carries on."""
        if os.getpid() != self._process:
            raise StoreClosedError("This transaction belongs to the process that forked.")
        if self._failure is not None:
            raise self._failure
        try:
            return request(self._session)
        except BaseException as error:
            self._failure = error
            if isinstance(error, Interrupted):
                error.is_unwinding = True
            raise

    def end(self) -> None:
        if isinstance(self._failure, Interrupted):
            self._failure.is_unwinding = False
        if os.getpid() == self._process:
            self._session.end()

    def _prefix(self, table: int) -> bytes:
        return self._log_id + table.to_bytes()

    # What the code above calls

    def now(self) -> datetime:
        """Within one view, the time stands still."""
        if self._first is None and self.is_shared and self._session.has_one_message_fetch:
            self._fetch([], [])
        self._time = self._time or self._ask(lambda session: session.now())
        return self._time

    def size_bytes(self) -> int:
        tables = self._prefix(LOG), self._prefix(ROWS + 1)
        return self._ask(lambda session: session.size_bytes(*tables))

    def get_many(self, table: int, keys: Sequence[bytes]) -> list[bytes | None]:
        wanted = [*map(self._prefix(table).__add__, keys)]
        found: dict[bytes, bytes] = {}
        unknown = []
        for key in wanted:
            if (items := self._recall(key, key + b"\x00", 1, False)) is None:
                unknown.append(key)
            else:
                found.update(items)
        if unknown:
            found = self._fetch(unknown, []).items | found  # which may have unsent changes
        return [*map(found.get, wanted)]

    def scan(self, table: int, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item]:
        return self._scan_all(table, [(low, high)], limit, reverse)[0]

    def last_of(self, table: int, ranges: Sequence[Range]) -> list[Item | None]:
        return [found[0] if found else None for found in self._scan_all(table, ranges, 1, True)]

    def keys(self, table: int, low: bytes, high: bytes) -> list[bytes]:
        prefix, found = self._prefix(table), list[bytes]()
        while low < high:
            scan = Scan(prefix + low, prefix + high, _KEYS_PAGE, keys_only=True)
            (page,) = self._request([], [scan]).scans
            found += (key[_PREFIX_BYTES:] for key, _ in page)
            low = high if len(page) < _KEYS_PAGE else found[-1] + b"\x00"
        return found

    def keys_within(self, table: int, ranges: Sequence[Range]) -> list[bytes]:
        prefix, found = self._prefix(table), list[bytes]()
        scans = [Scan(prefix + a, prefix + b, _FIRST_KEYS_PAGE, keys_only=True) for a, b in ranges]
        pages = (page for _, some in _requests([], scans) for page in self._request([], some).scans)
        for page, (_, high) in zip(pages, ranges, strict=True):
            found += (key[_PREFIX_BYTES:] for key, _ in page)
            if len(page) == _FIRST_KEYS_PAGE:
                found += self.keys(table, found[-1] + b"\x00", high)
        return found

    def each(self, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        results: dict[int, T] = {}
        for _ in range(_MAX_PASSES):
            if (needed := self._pass(work, items, results)) is None:
                break
            if self._may_ask and self._known.size_bytes > 4 * _MAX_KNOWN_BYTES:
                break
            if not self._may_ask:  # an outer call asks, for its other items too
                raise needed
            self._fetch([*needed.keys], [*needed.scans], for_passes=True)
        return [results[n] if n in results else work(item) for n, item in enumerate(items)]

    # Asking

    def _pass(
        self, work: Callable[[Any], T], items: Sequence[Any], results: dict[int, T]
    ) -> Unknown | None:
        needed, might_ask, self._may_ask = Unknown(), self._may_ask, False
        try:
            for n, item in enumerate(items):
                try:
                    if n not in results:
                        results[n] = work(item)
                except Unknown as unknown:
                    needed.keys |= unknown.keys
                    needed.scans |= unknown.scans
        finally:
            self._may_ask = might_ask
        return needed if len(results) < len(items) else None

    def _scan_all(
        self, table: int, ranges: Sequence[Range], limit: int, reverse: bool
    ) -> list[list[Item]]:
        prefix = self._prefix(table)
        scans = [Scan(prefix + low, prefix + high, limit, reverse) for low, high in ranges]
        found = {it: self._recall(*it[:4]) if limit and it.low < it.high else [] for it in scans}
        if unknown := [scan for scan, items in found.items() if items is None]:
            found.update(zip(unknown, self._fetch([], unknown).scans, strict=False))
        return [
            [(key[_PREFIX_BYTES:], value) for key, value in (found[scan] or [])[:limit]]
            for scan in scans
        ]

    def _recall(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item] | None:
        return self._known.recall(low, high, limit, reverse)

    def _learn(self, low: bytes, high: bytes, items: Sequence[Item]) -> None:
        self._known.learn(low, high, items)

    def _forget_if_full(self) -> None:
        if self._known.size_bytes > _MAX_KNOWN_BYTES:
            self._known = Ranges()

    def _fetch(self, keys: list[bytes], scans: list[Scan], for_passes: bool = False) -> Answer:
        if not self._may_ask:
            raise Unknown(keys, scans)
        if not for_passes:
            self._forget_if_full()
        whole = Answer({}, [])
        for some_keys, some_scans in _requests(keys, self._widened(scans)):
            answer = self._request(some_keys, some_scans)
            self._learn_from(some_keys, some_scans, answer)
            whole.items.update(answer.items)
            whole.scans.extend(answer.scans)
        return whole

    def _widened(self, scans: list[Scan]) -> list[Scan]:
        """The same scans first, and then any that are added."""
        wider = [read_ahead.widened(scan, len(scans), self.is_shared) for scan in scans]
        if self.is_shared and (head := self._recall(*read_ahead.head(self._log_id)[:4])):
            wider += filter(None, [read_ahead.beyond(scan, head[0][0]) for scan in wider])
        usual = read_ahead.usual(self._log_id) if self.is_shared else ()
        unknown = [scan for scan in usual if self._recall(*scan[:4]) is None]
        if self._session.has_one_message_fetch:
            wider += unknown
        elif wider and wider[0].reverse:  # only a scan of the same shape is free
            wider += (it._replace(limit=wider[0].limit) for it in unknown if it.reverse)
        return wider

    def _learn_from(self, keys: list[bytes], scans: list[Scan], answer: Answer) -> None:
        for (low, high, limit, reverse, *_), items in zip(scans, answer.scans, strict=True):
            if len(items) == limit:
                low, high = (items[-1][0], high) if reverse else (low, items[-1][0] + b"\x00")
            self._learn(low, high, items[::-1] if reverse else items)
        if self.is_shared or scans:  # else it is a page of a long read, and not asked for again
            for key in sorted({*keys, *answer.items}):
                if self._recall(key, key + b"\x00", 1, False) is None:
                    value = answer.items.get(key)
                    self._learn(key, key + b"\x00", [] if value is None else [(key, value)])

    def _request(self, keys: list[bytes], scans: list[Scan]) -> Answer:
        def fetch(session: Session) -> Answer:
            self._requests += 1
            if self._requests == 1 + _REQUESTS_WITHOUT_SNAPSHOT:
                session.hold()
            answer = session.fetch(keys, scans)
            self._first = self._first or Answer({}, [], answer.token)
            self._time = self._time or answer.time
            if answer.token != self._first.token and not _is_timeless(keys, scans, answer):
                raise Outdated
            return answer

        return self._ask(fetch)


def _is_timeless(keys: list[bytes], scans: list[Scan], answer: Answer) -> bool:
    """A piece that is found is the same at any time, since its key is its hash."""
    return not scans and all(key[LOG_ID_BYTES] == PIECES and key in answer.items for key in keys)


def _requests(keys: list[bytes], scans: list[Scan]) -> Iterator[tuple[list[bytes], list[Scan]]]:
    """Each of a bounded size, and at least one."""
    some: list[Scan] = []
    room = _REQUEST_ITEMS
    for scan in scans:
        if some and (room < scan.limit or len(some) == 2 * REQUEST_KEYS):
            yield [], some
            some, room = [], _REQUEST_ITEMS
        some.append(scan)
        room -= scan.limit
    yield keys[:REQUEST_KEYS], some
    for start in range(REQUEST_KEYS, len(keys), REQUEST_KEYS):
        yield keys[start : start + REQUEST_KEYS], []
