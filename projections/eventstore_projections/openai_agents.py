"""Conversation memory for the OpenAI Agents SDK.

$conversation/<session id>    $ItemAdded (the data is the item), $ItemPopped (the data is the
                              offset of the item), $ItemsCleared
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from eventstore import Event, InvalidInputError, MissingExtraError, NewEvent, Store, stream_name
from eventstore.toolkit import Aio, check_name
from eventstore_projections._kit.arguments import check_store
from eventstore_projections._kit.attribution import attributed

try:
    from agents.memory import (
        SessionSettings,
        await_session_mutation,
        coerce_session_settings,
        resolve_session_limit,
    )
except ImportError as error:
    raise MissingExtraError("The OpenAI Agents SDK's session", "openai-agents") from error

if TYPE_CHECKING:
    from agents import TResponseInputItem

__all__ = ["EventLogSession"]

_ADDED, _POPPED, _CLEARED = "$ItemAdded", "$ItemPopped", "$ItemsCleared"


class EventLogSession:
    """The SDK's ``Session``: ``Runner.run(agent, "Hi", session=EventLogSession(store, "ana"))``.

    What is popped or cleared stays in the log, until ``store.erase(session.stream)``.
    """

    def __init__(
        self,
        store: Store,
        session_id: str,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        check_store(store)
        self.session_id = check_name(session_id, "A session id")
        self.session_settings: SessionSettings | None = coerce_session_settings(
            session_settings or {}
        )
        self.stream = stream_name("conversation", session_id)
        self._conversation = Aio(_Conversation(store, self.stream))

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The items, oldest first; with a ``limit``, the latest so many."""
        limit = resolve_session_limit(limit, self.session_settings)
        items: list[TResponseInputItem] = await self._conversation.latest(limit)
        return items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Add all of the items, or none."""
        await await_session_mutation(self._conversation.add(items))

    async def pop_item(self) -> TResponseInputItem | None:
        """Take out the latest item, if there is one."""
        item: TResponseInputItem | None = await await_session_mutation(self._conversation.pop())
        return item

    async def clear_session(self) -> None:
        """Start the conversation afresh."""
        await await_session_mutation(self._conversation.clear())


class _Conversation:
    def __init__(self, store: Store, stream: str) -> None:
        self._store = store
        self._stream = stream

    def latest(self, limit: int | None) -> list[Any]:
        events = islice(self._newest_first(), None if limit is None else max(limit, 0))
        return [event.data for event in events][::-1]

    def add(self, items: list[Any]) -> None:
        if not isinstance(items, list | tuple):
            raise InvalidInputError(f"items must be a list, not {type(items).__name__}.")
        meta = attributed()
        self._store.append_many(NewEvent(self._stream, _ADDED, item, meta=meta) for item in items)

    def pop(self) -> Any:
        def pop_last() -> Any:
            if (last := next(self._newest_first(), None)) is None:
                return None
            self._store.append(self._stream, _POPPED, last.offset, meta=attributed())
            return last.data

        return self._store.atomically(pop_last)

    def clear(self) -> None:
        self._store.append(self._stream, _CLEARED, meta=attributed())

    def _newest_first(self) -> Iterator[Event]:
        popped: set[int] = set()
        for event in self._store.read(self._stream, reverse=True):
            if event.type == _CLEARED:
                return
            if event.type == _POPPED:
                popped.add(event.data)
            elif event.offset not in popped:
                yield event
