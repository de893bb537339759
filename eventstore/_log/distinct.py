"""Reading many events at the cost of their distinct content.

Records come a page at a time. Then the pieces that a page needs, and that have not been met, come
in one request for each level of their trees. If they are too many to hold, the page is cut short.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import force_setattr

from eventstore._errors import CorruptionError
from eventstore._event import Event
from eventstore._format import rows
from eventstore._format.pieces import Piece, expand, open_piece, references, wrong_size
from eventstore._format.records import Body
from eventstore._format.runs import open_records
from eventstore._format.sparse import SparseDecoder
from eventstore._format.split import INLINE_MAX_BYTES, NODE
from eventstore._format.values import DECODING_FAILURES, MAX_VALUE_BYTES, decode
from eventstore._log.log import Log
from eventstore._log.tables import LARGEST_PAGE, batches, records_at
from eventstore.backends import PIECES

_MAX_PIECES = 4096  # in a request, and of up to 8 kB each

Test = Callable[[Event], object]


class DistinctReader:
    def __init__(self, log: Log, wanted: Test, whole: Test) -> None:
        self._log = log
        self._wanted = wanted
        self._whole = whole
        self._pieces: dict[bytes, Piece] = {}
        self._stream_id = b""
        self._decoder = SparseDecoder(self._piece, self._join)

    def read(self, offsets: Iterable[int]) -> Iterator[Event]:
        count = LARGEST_PAGE
        for page in batches(offsets):
            left = [pair for pair in self._headers(page) if self._wanted(pair[0])]
            while left:
                some = [body for _, body in left[:count]]
                fitting = self._fetch_ahead(some)
                count = fitting if fitting < len(some) else min(count * 5 // 4 + 1, LARGEST_PAGE)
                for event, body in left[:fitting]:
                    if self._wanted(event):
                        yield from self._with_data(event, body)
                del left[:fitting]

    def _headers(self, page: list[int]) -> list[tuple[Event, Body]]:
        log, rising = self._log, sorted(set(page))  # only so can whole runs be checked at once
        records = open_records(rising, log.read(partial(records_at, offsets=rising)))
        found = {body.offset: (log.to_event(body, hash, False), body) for body, hash in records}
        return [found[offset] for offset in page if offset in found]

    def _fetch_ahead(self, bodies: list[Body]) -> int:
        """Fetch the new pieces of as many of these as there is room for, and say how many."""
        if len(self._pieces) > _MAX_PIECES:
            self._pieces = {}
        pieces, met, count = self._pieces, self._decoder.met, len(bodies)
        level = [
            (number, rows.name_id(body.stream), body.value)
            for number, body in enumerate(bodies)
            if body.size > INLINE_MAX_BYTES
        ]
        asked: set[bytes] = set()
        while level:
            new: list[tuple[int, bytes, bytes]] = []
            for number, stream_id, parts in level:
                if number and len(new) >= _MAX_PIECES:
                    count = number
                    break
                for part in parts:
                    if part[0] and (key := stream_id + part) not in asked and key not in met:
                        asked.add(key)
                        new.append((number, stream_id, part))
            try:
                self._fetch([(stream_id, part) for _, stream_id, part in new if part not in pieces])
            except CorruptionError:
                break  # the event that needs the piece will find out
            level = [(n, id, pieces[part]) for n, id, part in new if part.startswith(NODE)]
        return count

    def _fetch(self, wanted: list[tuple[bytes, bytes]]) -> None:
        if keys := [stream_id + part for stream_id, part in wanted]:
            found = self._log.read(lambda txn: txn.get_many(PIECES, keys))
            for (_, part), stored in zip(wanted, found, strict=True):
                self._pieces[part] = open_piece(part, stored)[0]

    def _with_data(self, event: Event, body: Body) -> Iterable[Event]:
        data = body.value
        if body.size > INLINE_MAX_BYTES:
            self._stream_id = rows.name_id(body.stream)
            try:
                if self._whole(event):
                    data = decode(self._join(body.value, body.size))
                else:
                    data = self._decoder.decode(self._stream_id, body.value)
            except (CorruptionError, *DECODING_FAILURES):  # oddly cut, just removed, or damaged
                self._decoder = SparseDecoder(self._piece, self._join)  # it met what nobody got
                return self._log.at_offsets([event.offset], with_data=True)
        force_setattr(event, "data", data)
        return (event,)

    def _piece(self, part: bytes) -> Piece:
        if part not in self._pieces:
            self._fetch([(self._stream_id, part)])
        return self._pieces[part]

    def _join(self, parts: list[bytes], size: int) -> bytes:
        if size > MAX_VALUE_BYTES:
            raise wrong_size()
        pieces = self._pieces
        leaves: list[Any] = [pieces.get(part) if part[0] else part[1:] for part in parts]
        if {*map(type, leaves)} == {bytes} and sum(map(len, leaves)) == size:
            return b"".join(leaves)
        level, met = set(references(parts)), set[bytes]()
        while level:
            self._fetch([(self._stream_id, part) for part in level if part not in pieces])
            met |= level
            nodes = [piece for part in level if isinstance(piece := pieces[part], list)]
            level = set(references(part for node in nodes for part in node)) - met
        return b"".join(expand(parts, pieces, size)[0])
