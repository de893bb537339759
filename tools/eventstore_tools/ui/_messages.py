"""Messages as the page shows them, and all that a thread has said."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from eventstore import Store, stream_name
from eventstore.toolkit import REMOVALS_STREAM, cache_section, store_local
from eventstore_projections import Message, MessageRow, messages, read_messages
from eventstore_tools.ui import _values as values
from eventstore_tools.ui._values import Json

_CHARACTERS, _ASIDE_CHARACTERS, _PARTS = 1500, 400, 50
_LABEL_CHARACTERS = 200
_ROW_BYTES = 500  # about what one takes besides its text
_TEXT, _BLOCKS, _CALLS = range(3)


class Spoken(NamedTuple):
    rows: list[MessageRow]
    is_partial: bool
    """Whether some values could not be read."""

    def until(self, offset: int) -> Spoken:
        return self._replace(rows=[row for row in self.rows if row.offset <= offset])

    def totals(self) -> Json:
        errors = [row.offset for row in self.rows if row.is_error]
        return {
            "input_tokens": sum(row.input_tokens for row in self.rows),
            "output_tokens": sum(row.output_tokens for row in self.rows),
            "errors": len(errors),
            "first_error": next(iter(errors), None),
            "is_partial": self.is_partial,
        }


def spoken_in(store: Store, thread_id: str) -> Spoken:
    return spoken_in_stream(store, stream_name("thread", thread_id))


def spoken_in_stream(store: Store, stream: str) -> Spoken:
    """Remembered until the stream is written or anything is removed."""
    cache = store_local(store, spoken_in, partial(cache_section, store))
    state = store.version(stream), store.version(REMOVALS_STREAM)
    if (known := cache.get(stream)) is None or known[0] != state:
        unreadable: list[str] = []
        rows = [*messages(store, stream=stream, on_unreadable=unreadable.append)]
        known = state, Spoken(rows, bool(unreadable))
        cache.put(stream, known, sum(_ROW_BYTES + len(_line(row)) for row in rows))
    spoken: Spoken = known[1]
    return spoken


def _line(row: MessageRow) -> str:
    calls = (f"{call['name']}({call['arguments']})" for call in row.tool_calls)
    return " ".join(filter(None, [row.text, *calls]))


def label_of(rows: list[MessageRow]) -> Json:
    """For the step at which these were said: the first error, or else the last of them."""
    shown = next((row for row in rows if row.is_error), rows[-1])
    return {
        "role": shown.role,
        "text": _line(shown)[:_LABEL_CHARACTERS],
        "is_error": shown.is_error,
    }


def opening_words(rows: list[MessageRow]) -> str:
    """What the user first asked."""
    return next((row.text[:_LABEL_CHARACTERS] for row in rows if row.role == "user"), "")


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(read_messages, value))


def has_only_unanswered_pairs(conversation: list[Any]) -> bool:
    """As ``[["user", "ana"]]`` has, which may as well be a mapping."""
    return all(type(it) is list and read_messages(it)[0].role != "assistant" for it in conversation)


def parts_of(message: Message) -> list[Any]:
    """What the paths that ``readable`` gives lead into."""
    return [message.text, message.blocks, [call["arguments"] for call in message.tool_calls]]


def readable(message: Message, path: list[int]) -> Json:
    """``path`` leads to its ``parts_of``, so that the page can ask for the rest of a long text."""
    characters = _CHARACTERS if message.role in ("user", "assistant") else _ASIDE_CHARACTERS
    parts: list[tuple[list[int], Any]] = [([_TEXT], message.text)] if message.text else []
    parts += [([_BLOCKS, n], block) for n, block in enumerate(message.blocks)]
    return {
        "role": values.label(message.role),
        "name": message.name and values.label(message.name),
        "is_error": message.is_error,
        "parts": [
            {"path": [*path, *where], "page": values.page(part, characters=characters)}
            for where, part in parts
        ],
        "calls": [_call(call, [*path, _CALLS, n]) for n, call in enumerate(message.tool_calls)],
    }


def _call(call: dict[str, Any], path: list[int]) -> Json:
    given = call["arguments"]
    arguments: list[tuple[str | None, list[int], Any]] = [(None, path, given)]
    if isinstance(given, dict) and len(given) <= _PARTS:
        arguments = [(values.label(k), [*path, n], it) for n, (k, it) in enumerate(given.items())]
    return {
        "name": values.label(call["name"]),
        "arguments": [
            {"label": name, "path": where, "page": values.page(it, characters=_ASIDE_CHARACTERS)}
            for name, where, it in arguments
        ],
    }


def gist(value: Any) -> Any:
    """Messages without their ids and empty fields, which would crowd out what they say."""
    if is_conversation(value):
        return [gist(message) for message in value]
    said = [*map(_gist, read_messages(value))] if isinstance(value, dict) else []
    return said[0] if len(said) == 1 else said or value


def _gist(message: Message) -> Json:
    content = message.text or message.blocks
    fields = {"name": message.name, "content": content, "tool_calls": message.tool_calls}
    return {"role": message.role, **{name: it for name, it in fields.items() if it}}
