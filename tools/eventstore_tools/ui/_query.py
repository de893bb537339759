"""A request's parameters. Each is escaped as the inside of a JSON string, so any name fits."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice
from typing import TypeVar

from eventstore import EventStoreError, InvalidInputError, Point, Store
from eventstore_tools._points import parse_point

T = TypeVar("T")

_NUMBER = re.compile(r"[0-9]{1,15}")
_PRINTED_OFFSET = re.compile(r"#?([0-9]{1,15}|[0-9]{1,3}(,[0-9]{3}){1,4})")
_PRINTED_TIME = re.compile(r"(\d{4}-\d\d-\d\d )?(\d\d:\d\d(?::\d\d(?:\.\d{3})?)?)(?: UTC)?")
_UNIT_SECONDS = {len("14:31"): 60, len("14:31:00"): 1, len("14:31:00.000"): 0.001}
_MOST_DETAIL = 7

_detail = ContextVar("detail", default=0)


def widened(limit: int) -> int:
    """A limit on what is shown. Each press of "Show more" makes it ten times as large."""
    return int(limit * 10 ** _detail.get())


class NoSuchPageError(EventStoreError, LookupError):
    """A list has become too short for the page that was asked for. It is not empty for that."""


class NotFoundError(EventStoreError, LookupError):
    """An address names something that the store does not hold."""


class Query:
    def __init__(self, parameters: Mapping[str, str], store: Store, location: str) -> None:
        self.location = location
        """Where another process opens the store, password and all."""
        self._parameters = parameters
        self._store = store
        _detail.set(min(self.number("detail"), _MOST_DETAIL))

    def text(self, name: str, default: str = "") -> str:
        raw = self._parameters.get(name)
        try:
            return default if raw is None else str(json.loads(f'"{raw}"'))
        except ValueError:
            return raw or ""

    def number(self, name: str, default: int = 0) -> int:
        return _number(name, text) if (text := self.text(name)) else default

    def path(self) -> list[int]:
        """Positions, from a value's root down."""
        return [_number("path", step) for step in self.text("path").split(".") if step]

    def point(self, name: str = "at") -> Point | None:
        """Whatever the command takes, and whatever the page prints."""
        if not (text := self.text(name)):
            return None
        if not text.isdecimal() and any(kept.id == text for kept in self._store.checkpoints()):
            return text
        if found := _PRINTED_OFFSET.fullmatch(text.strip()):
            return int(found[1].replace(",", ""))
        if found := _PRINTED_TIME.fullmatch(text.strip()):
            with suppress(ValueError, OverflowError):
                return self._printed_time(found[1], found[2])
        return parse_point(text)

    def _printed_time(self, day: str | None, clock: str) -> datetime:
        """Up to the end of its last digit.

        With no date, it is on the day nearest the offset ``near``, within the log if it can be.
        """
        store, of_day = self._store, time.fromisoformat(clock).replace(tzinfo=UTC)
        rest = timedelta(seconds=_UNIT_SECONDS[len(clock)], microseconds=-1)
        if day:
            return datetime.combine(date.fromisoformat(day.strip()), of_day) + rest
        near = store.time_at(min(self.number("near") or store.head, store.head))
        that_day = datetime.combine(near.date(), of_day) + rest
        first, last = store.time_at(min(1, store.head)), store.time_at(store.head)
        days = (that_day + timedelta(days=n) for n in (-1, 0, 1))
        return min(days, key=lambda it: (not first <= it <= last + rest, abs(it - near)))

    def offset(self, name: str = "at") -> int:
        """The head, unless a point is given."""
        point = self.point(name)
        return self._store.head if point is None else self._store.offset_at(point)

    def page(self, items: Iterable[T], size: int) -> tuple[list[T], int | None]:
        """The items from ``start``, and where the next page starts if there is one."""
        start = self.number("start")
        found = list(islice(items, start, start + size + 1))
        check_page(start, bool(found))
        return found[:size], start + size if len(found) > size else None


def check_page(start: int, has_items: bool) -> None:
    if start and not has_items:
        raise NoSuchPageError("The list has no such page.")


def _number(name: str, text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise InvalidInputError(f"{name} must be a whole number from 0 up, not {text!r:.50}.")
    return int(text)
