"""Recordings: their list, the calls of one, and two of them side by side."""

from __future__ import annotations

from itertools import islice

from eventstore import Store
from eventstore_projections import Call, CallPair, FieldChange, Recording, Recordings
from eventstore_tools.ui import _values as values
from eventstore_tools.ui._changes import rows
from eventstore_tools.ui._messages import gist
from eventstore_tools.ui._query import NotFoundError, Query, widened
from eventstore_tools.ui._values import Json

_ROWS, _CALLS, _OTHERS = 50, 100, 20
_ERROR_CHARACTERS = 2000


def recordings(store: Store, query: Query) -> Json:
    page, next_start = query.page(Recordings(store).list(query.text("find")), _ROWS)
    return {"recordings": [*map(_summary, page)], "next": next_start}


def _summary(recording: Recording) -> Json:
    names = ("id", "status", "updated_at", "forked_from", "forked_before")
    error, most = recording.error or "", widened(_ERROR_CHARACTERS)
    return {name: getattr(recording, name) for name in names} | {
        "calls": len(recording.calls),
        "error": error[:most],
        "is_cut": len(error) > most,
    }


def recording(store: Store, query: Query) -> Json:
    """The page of calls that has the chosen one: by its number, by an event, or else the last."""
    reader = Recordings(store)
    found = reader.get(query.text("id"))
    others = [it.id for it in islice(reader.list(), widened(_OTHERS) + 1)]
    shown: Json = _summary(found) | {"rows": [], "call": None, "earlier": None, "later": None}
    related = [*([] if found.forked_from is None else [found.forked_from]), *others]
    shown["others"] = [id for id in dict.fromkeys(related) if id != found.id]
    shown["has_more_others"] = len(others) > widened(_OTHERS)
    if not (calls := found.calls):
        return shown
    number, event = query.number("call"), query.number("event")
    places = (
        n
        for n, it in enumerate(calls)
        if it.number == number or event in (it.offset, it.end_offset)
    )
    if (place := next(places, None if number else len(calls) - 1)) is None:
        raise NotFoundError(f"The recording has no call {number}.")
    start = place - place % _CALLS
    return shown | {
        "rows": [_row(store, call) for call in calls[start : start + _CALLS]],
        "earlier": calls[start - 1].number if start else None,
        "later": next((it.number for it in calls[start + _CALLS :]), None),
        "call": _details(store, calls[place]),
    }


def _is_large(store: Store, offset: int | None) -> bool:
    return bool(
        offset and values.event_at(store, offset, data=False).size_bytes > values.LARGE_BYTES
    )


def _row(store: Store, call: Call) -> Json:
    names = ("number", "parent", "status", "attempts", "seconds")
    if _is_large(store, call.end_offset):
        outcome = "A large value"
    else:
        outcome = (
            values.preview(gist(call.result)) if call.status == "returned" else call.error or ""
        )
    return {name: getattr(call, name) for name in names} | {
        "function": values.label(call.function),
        "outcome": outcome[:_ERROR_CHARACTERS],
    }


def _changes(changes: list[FieldChange]) -> Json:
    return rows(it._replace(before=gist(it.before), after=gist(it.after)) for it in changes)


def _details(store: Store, call: Call) -> Json:
    def value(offset: int | None) -> Json | None:
        if offset is None:
            return None
        header = values.event_at(store, offset, data=False)
        return {"offset": offset, "node": values.data_node(store, header)}

    return _row(store, call) | {
        "time": call.time,
        "idempotency_key": call.idempotency_key,
        "new": _changes(call.changes()),
        "arguments": value(call.offset),
        "ending": value(call.end_offset),
    }


def comparison(store: Store, query: Query) -> Json:
    """It opens at the page on which the two part."""
    reader = Recordings(store)
    one, other = reader.get(query.text("id")), reader.get(query.text("other"))
    pairs = one.compare(other)
    parting = next((n for n, pair in enumerate(pairs) if pair.difference), None)
    start = query.number("start", (parting or 0) // _CALLS * _CALLS)
    page = pairs[start : start + _CALLS]
    return {
        "recordings": [_summary(one), _summary(other)],
        "is_same": parting is None,
        "pairs": [_pair(store, pair, n == parting) for n, pair in enumerate(page, start)],
        "earlier": max(start - _CALLS, 0) if start else None,
        "later": start + _CALLS if start + _CALLS < len(pairs) else None,
    }


def _pair(store: Store, pair: CallPair, is_parting: bool) -> Json:
    return {
        "calls": [call and _row(store, call) for call in (pair.one, pair.other)],
        "difference": pair.difference,
        "parting": _changes(pair.changes()) if is_parting else None,
    }
