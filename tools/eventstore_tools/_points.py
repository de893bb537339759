"""Points and durations, as people type them."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import click

import eventstore
from eventstore.toolkit import parse_time
from eventstore_tools._output import when

_UNIT_SECONDS = {
    **dict.fromkeys(["s", "sec", "second"], 1),
    **dict.fromkeys(["m", "min", "minute"], 60),
    **dict.fromkeys(["h", "hr", "hour"], 3600),
    **dict.fromkeys(["d", "day"], 86_400),
    **dict.fromkeys(["w", "week"], 604_800),
}
_UNIT_SECONDS |= {f"{unit}s": seconds for unit, seconds in _UNIT_SECONDS.items() if unit != "m"}
_DURATION = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?) *([A-Za-z]*)")
_OF_THE_CALENDAR = re.compile(r"(?i:mos?|mons?|mths?|months?|y|yrs?|years?)")
_DATE_DIGITS = 8


def parse_duration(text: str) -> timedelta | None:
    """Seconds, or a number with a unit: ``90``, ``10m``, ``2 days``."""
    if (found := _DURATION.fullmatch(text.strip())) and found[2] != "M":
        seconds = _UNIT_SECONDS.get(found[2].lower() or "s")
        if seconds and float(found[1]) * seconds < 1e10:
            return timedelta(seconds=float(found[1]) * seconds)
    return None


def _why_no_duration(text: str) -> str:
    found = _DURATION.fullmatch(text.strip())
    if found and found[2] == "M":
        return f"{text!r} could be minutes or months. Write {found[1]}m, or days such as 180d."
    if found and _OF_THE_CALENDAR.fullmatch(found[2]):
        return f"{text!r} has no fixed length. Write it in days, such as 180d."
    return f"{text!r} is not a duration such as 90, 10m, 12h or 30d."


def parse_point(text: str) -> eventstore.Point:
    """An offset, ``10m ago``, an ISO time (UTC unless it says otherwise) or a checkpoint id."""
    word = text.strip()
    if re.fullmatch(r"-?[0-9]{1,30}", word):
        return int(word)
    if word == "now":
        return datetime.now(UTC)
    if word.endswith("ago") and word[0].isdigit():
        return datetime.now(UTC) - _age(word[:-3].strip())
    try:
        return parse_time(word)
    except eventstore.InvalidInputError:
        return text


def _age(text: str) -> timedelta:
    if (age := parse_duration(text)) is None:
        raise eventstore.InvalidInputError(_why_no_duration(text))
    if text[-1].isdigit():
        raise eventstore.InvalidInputError(f"'{text} ago' needs a unit, as in '{text}m ago'.")
    return age


class PointType(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    """Unlike ``parse_point``, it asks the store where the text could mean two things."""

    name = "point"

    def convert(self, value: Any, param: Any, ctx: Any) -> eventstore.Point:
        if not isinstance(value, str):
            return value  # type: ignore[no-any-return]
        try:
            point = parse_point(value)
        except eventstore.InvalidInputError as error:
            if _ask(ctx, partial(_has_checkpoint, value)):
                return value
            self.fail(str(error), param, ctx)
        is_like_a_time = isinstance(point, str) and re.match(r"[0-9]+[-/.][0-9]+[-/.][0-9]", point)
        if is_like_a_time and _ask(ctx, lambda store: not _has_checkpoint(value, store)):
            self.fail(
                f"{value!r} is no checkpoint, nor a time such as 2026-01-16T14:31.", param, ctx
            )
        if isinstance(point, datetime):
            if _ask(ctx, partial(_has_checkpoint, value)):
                click.echo(f"{value!r} is read as the checkpoint of that id.", err=True)
                return value
            if _is_open_to_doubt(value, point):
                click.echo(f"{value!r} is read as {when(point)} UTC.", err=True)
        # As the end of a range, an offset past the head would be taken without a word.
        is_long = isinstance(point, int) and len(value.strip()) >= _DATE_DIGITS
        if is_long and _ask(ctx, lambda store: int(value) > store.head):
            self.fail(f"There is no offset {point}. Write a time as 2026-01-16T14:31.", param, ctx)
        return point


def _has_checkpoint(id: str, store: eventstore.Store) -> bool:
    return any(checkpoint.id == id for checkpoint in store.checkpoints())


def _ask(ctx: click.Context, question: Callable[[eventstore.Store], bool]) -> bool:
    """If the store cannot answer, the command will say why."""
    location = ctx.find_root().params["location"]
    with suppress(eventstore.EventStoreError), eventstore.open(location, readonly=True) as store:
        return question(store)
    return False


def _is_open_to_doubt(text: str, point: datetime) -> bool:
    """A day has a start and an end, and a time without a zone may have been meant as local."""
    try:
        written = datetime.fromisoformat(text.strip())
    except ValueError:
        return False
    is_day = len(text.strip()) <= len("2026-01-16")
    return written.tzinfo is None and (is_day or bool(time.localtime(point.timestamp()).tm_gmtoff))


class DurationType(click.ParamType):  # type: ignore[type-arg]
    name = "duration"

    def __init__(self, *, is_an_age: bool = False) -> None:
        """An age without a unit may have been meant as days."""
        self._is_an_age = is_an_age

    def convert(self, value: Any, param: Any, ctx: Any) -> timedelta:
        duration = value if isinstance(value, timedelta) else parse_duration(str(value))
        if duration is None:
            self.fail(_why_no_duration(str(value)), param, ctx)
        if duration and str(value).strip()[-1].isdigit() and self._is_an_age:
            click.echo(f"{value!r} is read as seconds. For days, write {value}d.", err=True)
        return duration
