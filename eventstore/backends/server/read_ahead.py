"""What is likely to be read next. A wrong guess costs bytes, and never changes an answer."""

from __future__ import annotations

from functools import lru_cache

from eventstore._format import rows
from eventstore._format.names import REMOVALS_STREAM
from eventstore.backends.interface import LOG, ROWS
from eventstore.backends.server.address import LOG_ID_BYTES
from eventstore.backends.server.driver import Scan

_FIRST_PAGE = 16
_AHEAD = 256
_AHEAD_IN_ALL = 4096
_BEHIND = 8
_MAX_INDEXES = 64
_STREAM_BYTES = LOG_ID_BYTES + 2 + rows.STREAM_ID_BYTES
_NO_END = (1 << 62).to_bytes(8)


def widened(scan: Scan, scans: int, is_shared: bool) -> Scan:
    """``scan`` is one of so many in its request."""
    low, limit = scan.low[LOG_ID_BYTES:], scan.limit
    if low[0] != ROWS or (kind := low[1:2]) == rows.SNAPSHOT:
        return scan
    if not is_shared:  # only the read of one stream's last event goes on in the same view
        return scan._replace(follow=kind == rows.STREAM_ENTRY and scans == limit == 1)
    if kind == rows.INDEX_ROW:
        return scan._replace(follow=limit <= _FIRST_PAGE)
    if not scan.reverse and limit >= _FIRST_PAGE:
        limit = max(limit, min(_AHEAD, _AHEAD_IN_ALL // scans))
    elif kind == rows.STREAM_ENTRY:
        limit = max(limit, min(_BEHIND, _AHEAD // scans))
    return scan._replace(limit=limit, follow=kind == rows.STREAM_ENTRY)


def beyond(scan: Scan, head_key: bytes) -> Scan | None:
    """If a scan of a stream's entries ends past the head, a scan of the rest, which is empty.

    Knowing that, a view can answer for any later end too.
    """
    stream, end = scan.high[:-8], scan.high[-8:]
    is_of_entries = stream[LOG_ID_BYTES : LOG_ID_BYTES + 2] == ROWS.to_bytes() + rows.STREAM_ENTRY
    if is_of_entries and len(stream) == _STREAM_BYTES and head_key[-8:] < end < _NO_END:
        return scan._replace(low=scan.high, high=rows.past(stream), follow=False)
    return None


def head(log_id: bytes) -> Scan:
    records = log_id + LOG.to_bytes()
    return Scan(records, records + b"\xff" * 9, 1, reverse=True)


@lru_cache(maxsize=64)
def usual(log_id: bytes) -> tuple[Scan, ...]:
    """What most longer reads need: the head, the last removal and the indexes' progress."""
    removals = log_id + ROWS.to_bytes() + rows.STREAM_ENTRY + rows.name_id(REMOVALS_STREAM)
    progress = log_id + ROWS.to_bytes() + rows.PROGRESS
    return (
        head(log_id),
        Scan(removals, rows.past(removals), 1, reverse=True, follow=True),
        Scan(progress, rows.past(progress), _MAX_INDEXES),
    )
