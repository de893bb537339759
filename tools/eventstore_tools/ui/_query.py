"""A request's parameters. Each is escaped as the inside of a JSON string, so any name fits."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TypeVar

from eventstore import EventStoreError, InvalidInputError, Point, Store
from eventstore_tools._points import parse_point

T = TypeVar("T")

_NUMBER = re.compile(r"[0-9]{1,15}")


class NotFoundError(EventStoreError, LookupError):
    """An address names something that the store does not hold."""


class Query:
    def __init__(self, parameters: Mapping[str, str], store: Store) -> None:
        self._parameters = parameters
        self._store = store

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
        return parse_point(text) if (text := self.text(name)) else None

    def offset(self, name: str = "at") -> int:
        """The head, unless a point is given."""
        point = self.point(name)
        return self._store.head if point is None else self._store.offset_at(point)

    def page(self, items: Iterable[T], size: int) -> tuple[list[T], int | None]:
        """The items from ``start``, and where the next page starts if there is one."""
        start = self.number("start")
        found = list(islice(items, start, start + size + 1))
        return found[:size], start + size if len(found) > size else None


def _number(name: str, text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise InvalidInputError(f"{name} must be a whole number from 0 up, not {text!r:.50}.")
    return int(text)
