"""All that the saver knows of LangGraph's and Pydantic's internals.

Neither promises these, so each is checked when this module is loaded. If one has changed, the cost
is speed or a single feature: never the import, and never a wrong message.

| What | If the check fails |
|---|---|
| A message can be built from its fields, without validation | each is decoded and encoded in full |
| The class of a DeltaChannel's snapshot | stored whole; reading an older one is an error |
| The classes of the TranscriptChannel | a graph that uses one gets an error |
"""

from __future__ import annotations

from collections.abc import Set
from importlib import import_module
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

from langchain_core import messages
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from eventstore import EventStoreError

__all__ = [
    "MESSAGE_CLASSES",
    "DeltaSnapshot",
    "Transcript",
    "TranscriptConflictError",
    "TranscriptEntry",
    "TranscriptRef",
    "TranscriptWrite",
    "build_message",
    "extra_fields_of",
    "fields_of",
    "fields_set_of",
]

_set = object.__setattr__

fields_of = attrgetter("__dict__")
fields_set_of = attrgetter("__pydantic_fields_set__")
extra_fields_of = attrgetter("__pydantic_extra__")


def build_message(kind: type, fields: dict[str, Any], fields_set: Set[str]) -> Any:
    """For one of ``MESSAGE_CLASSES``. It takes a tenth of the time of validating the fields."""
    message: Any = object.__new__(kind)
    _set(message, "__dict__", fields)
    _set(message, "__pydantic_fields_set__", {*fields_set})
    _set(message, "__pydantic_extra__", {})
    _set(message, "__pydantic_private__", None)
    return message


def _can_be_built(kind: Any) -> bool:
    """Whether its fields are all of a message's state, and extra fields are where we look."""
    try:
        real = kind(content="text", id="1", tool_call_id="2")
        has_extra = "tool_call_id" not in fields_of(real)
        if bool(extra_fields_of(real)) != has_extra:
            return False
        real = kind(content="text", id="1") if has_extra else real
        built = build_message(kind, dict(fields_of(real)), fields_set_of(real))
        is_whole = object.__getstate__(built) == object.__getstate__(real)  # with every slot
        return bool(is_whole and built == real and built.model_dump() == real.model_dump())
    except Exception:
        return False


# Not their subclasses, which may have validators, private state or serializers of their own.
MESSAGE_CLASSES: frozenset[type] = frozenset(
    filter(
        _can_be_built,
        [messages.AIMessage, messages.HumanMessage, messages.SystemMessage, messages.ToolMessage],
    )
)


def _unavailable(feature: str) -> Any:
    """A class of which nothing is an instance, and which says why none can be made."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise EventStoreError(
            f"This release of LangGraph has changed {feature}. Upgrade agent-eventstore, or go "
            "back to the LangGraph that it was tested with."
        )

    return type("Unavailable", (Exception,), {"__new__": refuse})


def _snapshot_class() -> Any:
    """Found through LangGraph's stored format, which is steadier than the class's name."""
    try:
        sample = JsonPlusSerializer().loads_typed(("msgpack", b"\xd4\x07\x2a"))  # extension 7, 42
        if sample._fields == ("value",) and sample.value == 42:
            return type(sample)
    except Exception:
        pass
    return _unavailable("how a DeltaChannel's snapshots are kept")


def _transcript_classes() -> list[Any]:
    """All of them, or none."""
    fields = {
        "_Transcript": "transcript_id entries has_later_entries",
        "_TranscriptEntry": "seq message_id value search_text",
        "_TranscriptRef": "transcript_id head",
        "_TranscriptWrite": "transcript_id base head entries parent_transcript_id fork_seq",
    }
    try:
        types = import_module("langgraph.checkpoint.serde.types")
        found = [getattr(types, name) for name in fields]
        if [" ".join(each._fields) for each in found] == list(fields.values()):
            return [*found, import_module("langgraph.checkpoint.base").TranscriptConflictError]
    except (AttributeError, ImportError):
        pass
    return [_unavailable("the TranscriptChannel")] * (len(fields) + 1)


DeltaSnapshot = _snapshot_class()

if TYPE_CHECKING:
    from langgraph.checkpoint.base import TranscriptConflictError
    from langgraph.checkpoint.serde.types import _Transcript as Transcript
    from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
    from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
    from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite
else:
    Transcript, TranscriptEntry, TranscriptRef, TranscriptWrite, TranscriptConflictError = (
        _transcript_classes()
    )
