"""Where a store's bytes are."""

from __future__ import annotations

from collections import Counter

import msgspec

from eventstore._audit import walk
from eventstore._format import rows
from eventstore._format.records import is_hole, open_record
from eventstore._log import tables
from eventstore._log.log import Log
from eventstore._log.tables import WHOLE_LOG
from eventstore.backends import LOG, PIECES


class StreamUsage(msgspec.Struct):
    """What one stream holds."""

    events: int = 0
    stored_bytes: int = 0
    """Its records and pieces, as shared and compressed."""
    value_bytes: int = 0
    """What its values would take as full copies."""


def usage(log: Log, progress: walk.Progress) -> dict[str, StreamUsage]:
    streams: dict[str, StreamUsage] = {}
    head = log.head()
    for page, _, _ in tables.pages(log, LOG, WHOLE_LOG[0], (head + 1).to_bytes(8)):
        for key, record in page:
            if not is_hole(record):
                body, _ = open_record(int.from_bytes(key), record)
                used = streams.get(body.stream) or streams.setdefault(body.stream, StreamUsage())
                used.events += 1
                used.stored_bytes += len(key) + len(record)
                used.value_bytes += body.size
        if page:
            progress(int.from_bytes(page[-1][0]), head)
    piece_bytes: Counter[bytes] = Counter()
    for key, piece in walk.items(log, PIECES, rows.FIRST_KEY, rows.PAST_ALL_KEYS):
        piece_bytes[key[: rows.STREAM_ID_BYTES]] += len(key) + len(piece)
    for stream, used in streams.items():
        used.stored_bytes += piece_bytes[rows.name_id(stream)]
    return streams
