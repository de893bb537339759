"""The last events of many streams, in as many requests as for one."""

from __future__ import annotations

from eventstore._event import Event
from eventstore._format import rows
from eventstore._log import streams
from eventstore._log.log import Log
from eventstore.backends import Reader


def last_events(log: Log, names: list[str], at: int | None, with_data: bool) -> dict[str, Event]:
    def look_up(txn: Reader) -> dict[str, Event]:
        ids = [rows.name_id(name) for name in names]
        entries = streams.last_entries(txn, ids, streams.END if at is None else at)
        offsets = []
        for name, entry in zip(names, entries, strict=True):
            if entry is not None and not entry.is_gap:
                offsets.append(entry.offset)
            elif entry is not None and at is not None and entry.hides(at):
                log.last(name, at, with_data=False)  # raises, as that past is pruned
        found = log.at_offsets(offsets, with_data, first_page=len(offsets))
        return {event.stream: event for event in found}

    return log.read(look_up) if names else {}
