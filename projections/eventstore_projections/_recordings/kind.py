"""Recordings, as upkeep and the tools see them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from eventstore import Event, Index, Store, stream_parts
from eventstore.toolkit import read_distinct
from eventstore_projections._kit.chunks import join_chunks, joined_texts
from eventstore_projections._kit.idle import drop_idle
from eventstore_projections._kit.kind import Kind, Limit, Pruner, Selection, Selector
from eventstore_projections._kit.malformed import unless_malformed
from eventstore_projections._kit.messages import Message, Said
from eventstore_projections._kit.said import may_be_a_mapping, messages_within, names_a_chat
from eventstore_projections._recordings.forking import Forks
from eventstore_projections._recordings.journal import CALLED, PREFIX, STATUSES, recording_stream


class RecordingKind(Kind):
    name, plural = "recording", "recordings"
    roots = ("$recording",)
    grouped_by = "recording"
    limits = (
        Limit("recordings_idle_for", "Drop recordings not written for so long.", is_age=True),
    )
    selectors = (Selector("recording", "A recording."),)

    def content(self, store: Store, event: Event) -> tuple[Any, Any]:
        data = event.data
        if event.type in STATUSES and "items" in data:  # a phrase may span several of a stream's
            for whole in store.events_at([event.offset]):
                data = data | {"joined": joined_texts(whole.data["items"])}
        return data, {k: it for k, it in event.meta.items() if k in ("function", "key")}

    def projections(self, store: Store) -> list[Index]:
        return [Forks()]

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        if limits:  # what a checkpoint keeps of one is refused, as its versions have a gap
            drop_idle(pruner, "$recordings", PREFIX, limits["recordings_idle_for"], lambda *_: None)

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        stream = recording_stream(given["recording"])
        if not store.version(stream):
            return Selection()
        traces = [f"the calls that its fork {id!r:.200} has copied" for id in _forks(store, stream)]
        return Selection([stream], traces=traces)

    def messages(
        self, store: Store, streams: list[str], on_unreadable: Callable[[str, bytes], object]
    ) -> Iterator[tuple[str, list[Said]]]:
        for stream in streams:
            transcript = _Transcript()
            for event in read_distinct(store, store.offsets(stream), whole=bool):
                unless_malformed(transcript.apply, event, on_unreadable)
            yield stream, transcript.said


def _forks(store: Store, stream: str) -> Iterator[str]:
    """And the forks of those."""
    for first in store.read(stream, limit=1, data=False):
        offsets = [row.offset for row in store.query(Forks(), (first.offset,))]
        for fork in store.events_at(offsets, data=False):
            yield stream_parts(fork.stream)[0]
            yield from _forks(store, fork.stream)


class _Transcript:
    """A message counts once, though every later call is given it again.

    Calls of several chats may come between each other, so the call before says little. Instead, the
    third "yes" within one value is taken for the third that the recording has. Only in the result
    of a call that made no others is a message new for sure, unless the call was given it too.
    """

    def __init__(self) -> None:
        self.said: list[Said] = []
        self._counts: Counter[Any] = Counter()
        self._lists: dict[tuple[str, str], tuple[list[Any], Counter[Any]]] = {}
        self._functions: dict[int, str] = {}
        self._parents: set[int | None] = set()
        self._given: dict[int, list[Counter[Any]]] = defaultdict(list)

    def apply(self, event: Event) -> None:
        if event.type == CALLED:
            self._add_call(event)
        elif event.type in STATUSES:
            self._add_outcome(event)

    def _add_call(self, event: Event) -> None:
        number, function = event.meta["call"], event.meta["function"]
        self._functions[number] = function
        self._parents.add(event.meta.get("parent"))
        for name, value in event.data.items():
            new, seen = value, Counter[Any]()
            if isinstance(value, list):  # one that has only grown costs what is new
                known = self._lists.get((function, name))
                if known and not may_be_a_mapping(known[0]) and value[: len(known[0])] == known[0]:
                    new, seen = value[len(known[0]) :], known[1]
                self._lists[function, name] = value, seen
            is_chat = bool(seen) or names_a_chat(name)
            self._add(event, [*messages_within(new, is_chat=is_chat)], seen)
            self._given[number].append(seen)

    def _add_outcome(self, event: Event) -> None:
        number = event.meta["call"]
        given = self._given.pop(number, [])
        items = join_chunks(event.data.get("items"))
        found = [*messages_within([items, event.data.get("result")])]
        is_echo = len(found) > 1 and any(_likeness(found[0]) in seen for seen in given)
        self._add(event, found, Counter() if is_echo or number in self._parents else None)

    def _add(self, event: Event, messages: list[Message], seen: Counter[Any] | None) -> None:
        number = event.meta["call"]
        for message in messages:
            likeness = _likeness(message)
            if seen is not None:
                seen[likeness] += 1
            if seen is None or seen[likeness] > self._counts[likeness]:
                self._counts[likeness] += 1
                function = self._functions.get(number)
                self.said.append(
                    Said(message, event.offset, event.time, "current", number, function)
                )


def _likeness(message: Message) -> Any:
    calls = tuple((call["id"], call["name"]) for call in message.tool_calls)
    return message.role, message.text, message.tool_call_id, calls
