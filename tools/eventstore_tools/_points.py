"""Points and durations, as people type them."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import click

import eventstore
from eventstore.toolkit import parse_time

_UNIT_SECONDS = {
    **dict.fromkeys(["s", "sec", "second"], 1),
    **dict.fromkeys(["m", "min", "minute"], 60),
    **dict.fromkeys(["h", "hr", "hour"], 3600),
    **dict.fromkeys(["d", "day"], 86_400),
    **dict.fromkeys(["w", "week"], 604_800),
}
_DURATION = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?) *([a-z]+?)??s?")


def parse_duration(text: str) -> timedelta | None:
    """Seconds, or a number with a unit: ``90``, ``10m``, ``2 days``."""
    if found := _DURATION.fullmatch(text.strip().lower()):
        seconds = _UNIT_SECONDS.get(found[2] or "s")
        if seconds and float(found[1]) * seconds < 1e10 and not text.lower().endswith("ms"):
            return timedelta(seconds=float(found[1]) * seconds)
    return None


def parse_point(text: str) -> eventstore.Point:
    """An offset, ``10m ago``, an ISO time (UTC unless it says otherwise) or a checkpoint id."""
    word = text.strip()
    if re.fullmatch(r"-?[0-9]{1,30}", word):
        return int(word)
    if word == "now":
        return datetime.now(UTC)
    if word.endswith("ago") and (duration := parse_duration(word[:-3])) is not None:
        return datetime.now(UTC) - duration
    try:
        return parse_time(word)
    except eventstore.InvalidInputError:
        return text


class PointType(click.ParamType[eventstore.Point]):
    name = "point"

    def convert(self, value: Any, param: Any, ctx: Any) -> eventstore.Point:
        return parse_point(value) if isinstance(value, str) else value


class DurationType(click.ParamType[timedelta]):
    name = "duration"

    def convert(self, value: Any, param: Any, ctx: Any) -> timedelta:
        duration = value if isinstance(value, timedelta) else parse_duration(str(value))
        if duration is None:
            self.fail(f"{value!r} is not a duration such as 90, 10m, 12h or 30d.", param, ctx)
        return duration
