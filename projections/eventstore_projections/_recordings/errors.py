"""What a recording raises, and how a call's own exception is stored and made again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from eventstore import EventStoreError, InvalidInputError
from eventstore_projections._errors import StateError
from eventstore_projections._kit.arguments import as_stored
from eventstore_projections._kit.diff import FieldChange


class UnknownRecordingError(StateError, LookupError):
    """No recording has that id."""


class DivergenceError(StateError):
    """The program made a call that is not the one on record, or left one out.

    ``number`` is that call's, and ``changes`` lead from its recorded arguments to the new ones.
    """

    def __init__(self, message: str, number: int = 0, changes: Sequence[FieldChange] = ()) -> None:
        super().__init__(message)
        self.number = number
        self.changes = list(changes)


class CallInDoubtError(StateError):
    """The ``once=True`` call ``number`` has no result, and may have had its effect."""

    def __init__(self, message: str, number: int = 0) -> None:
        super().__init__(message)
        self.number = number


class RecordedError(EventStoreError):
    """Stands for a recorded exception whose class, called ``type``, the program does not name."""

    def __init__(self, type: str, message: str) -> None:
        super().__init__(type, message)
        self.type = type
        self.message = message

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


def describe(error: BaseException) -> dict[str, Any]:
    """Of its arguments and attributes, only those that come back as they are."""
    try:
        message = str(error)
    except Exception:
        message = ""
    arguments = error.args if _is_plain(error.args) else (message,)
    names = [*vars(error), *(("filename", "filename2") if isinstance(error, OSError) else ())]
    attributes = {name: it for name in names if _is_plain(it := getattr(error, name))}
    return {
        "classes": _lineage(type(error)),
        "message": message,
        "arguments": arguments,
        "attributes": attributes,
    }


def _is_plain(value: Any) -> bool:
    try:
        return bool(as_stored(value) == value)
    except InvalidInputError:
        return False


def _lineage(cls: type) -> list[str]:
    """Without modules, since a script's classes are in ``__main__`` until a test imports it."""
    return [each.__name__ for each in cls.__mro__[:-1]]


def summary(described: dict[str, Any]) -> str:
    return ": ".join(filter(None, [described["classes"][0], described["message"]]))


def rebuild(described: dict[str, Any], named: Iterable[type[Exception]]) -> Exception:
    """As the nearest of the named classes that it was an instance of, or a ``RecordedError``."""
    classes, arguments = described["classes"], described["arguments"]
    fitting = [cls for cls in named if set(classes).issuperset(_lineage(cls))]
    if not fitting:
        stand_in = RecordedError(classes[0], described["message"])
        stand_in.add_note(f"To get it as its class, write @recorded(raises={classes[0]}).")
        return stand_in
    cls = max(fitting, key=lambda cls: len(cls.__mro__))
    try:
        error = cls(*arguments)
    except Exception:  # many a constructor takes other things than it keeps in ``args``
        try:
            error = cls.__new__(cls)
        except TypeError:  # a group, whose members are not kept
            return RecordedError(classes[0], described["message"])
    error.args = arguments
    for name, value in described["attributes"].items():
        if name[:2] != "__" and not (value is None and name.startswith("filename")):
            with suppress(AttributeError, TypeError):
                setattr(error, name, value)
    return error


def causes(error: BaseException) -> Iterator[BaseException]:
    """An exception, and all that led to it or that it holds."""
    seen: set[int] = set()
    left: list[BaseException | None] = [error]
    while left:
        if (each := left.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            yield each
            left += each.__cause__, each.__context__
            left += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
