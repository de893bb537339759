"""Checks for the numbers, durations and times that callers pass."""

import math
import re
from datetime import UTC, datetime, timedelta

from eventstore._errors import InvalidInputError, UnknownPointError

Duration = float | timedelta

_MAX_DURATION_SECONDS = 1000 * 365 * 86_400  # so that any deadline is still a datetime
# Python would read the offset in 2026-01-16+02:00 as a time of day, and 14.31 as 14:00:00.31.
_MISREAD_TIME = re.compile(r"\d{4}-?\d\d-?\d\d([+-]|.\d\d(:?\d\d)?[.,])")


def to_seconds(duration: Duration, what: str = "A duration") -> float:
    """Read seconds or a ``timedelta`` as seconds; ``what`` names the argument in an error."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        seconds = math.nan
    if not 0 <= seconds <= _MAX_DURATION_SECONDS:
        raise InvalidInputError(
            f"{what} must be seconds or a timedelta, from 0 to 1,000 years, not {duration!r}."
        )
    return float(seconds)


def parse_time(text: str) -> datetime:
    """Read an ISO 8601 time, which is UTC unless it says otherwise."""
    try:
        time = datetime.fromisoformat("" if _MISREAD_TIME.match(text) else text)
    except (TypeError, ValueError):
        raise InvalidInputError(f"{text!r:.100} is not a time such as 2026-01-16T14:31.") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def check_count(number: int, what: str, least: int = 0) -> int:
    """Return ``number`` if it is a whole number from ``least`` up; ``what`` names it."""
    if isinstance(number, bool) or not isinstance(number, int) or not least <= number < 1 << 63:
        raise InvalidInputError(f"{what} must be a whole number from {least} up, not {number!r}.")
    return number


def check_offset(offset: int, head: int) -> int:
    if isinstance(offset, bool) or not isinstance(offset, int) or not 1 <= offset <= head:
        raise UnknownPointError(f"No event has the offset {offset!r}; the head is {head}.")
    return offset
