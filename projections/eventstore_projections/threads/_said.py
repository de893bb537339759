"""Every message of a thread, once.

A message is stored many times: in a task's write, in each later state, in a subgraph's states and
on each fork. But it may also be in no write (a manual update, ``durability="exit"``) or in no state
(a DeltaChannel, a step that never finished). So both are read, step by step.

A message with an id is known again by that id and its text. This needs no second look at what an
earlier event had, so the cost follows the distinct content. One without an id is known only by its
place, since a user may say "yes" twice: it is paired off, in order, with those of the step before.
That needs whole states, so from the first such message on, they are read whole.

LangGraph stores a tuple as a list, so ``("user", "hi")`` looks like an item of a mapping. Since
lists are read item by item, the channel decides: it is no chat if its latest value has no message.

A graph's first node copies the input into the state. An ``@entrypoint`` has no such node, and its
whole run is one step. So there the input counts first, then its tasks' results, and then the rest.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from eventstore import Event, HistoryPrunedError, Store
from eventstore.toolkit import read_distinct, read_together
from eventstore_projections._kit.malformed import OnUnreadable, is_from_shape, unless_malformed
from eventstore_projections._kit.messages import Message, Said
from eventstore_projections._kit.said import grew, messages_within, names_a_chat, pair_off
from eventstore_projections.threads import _events as events
from eventstore_projections.threads import _history as history
from eventstore_projections.threads._content import content_of, extra_of, stored_values, with_names
from eventstore_projections.threads._events import LIST, SNAPSHOT, TRANSCRIPT, Value, Write, typed
from eventstore_projections.threads._index import Entry, Key, ThreadIndex
from eventstore_projections.threads._plain import Unreadable, readable
from eventstore_projections.threads._reducers import as_items

_INPUT = "__start__"
_TASK_RESULT, _RESULT = "__return__", "__end__"
_TURN = {_TASK_RESULT: -1, _RESULT: 1}
_ONLY_COPIES = (_INPUT, history.SENDS, "__interrupt__", "__error__")
# deepagents leaves what it summarizes in the state, and notes from where the model still sees it.
_SUMMARY, _CUTOFF = "_summarization_event", "cutoff_index"

_Idless = dict[str, list[Said]]
"""By channel, a state's messages that have no id."""


def said_in_thread(store: Store, stream: str, on_unreadable: OnUnreadable) -> list[Said]:
    """To try each event alone costs its whole size, so that is done only after a failure."""
    try:
        return _said_in(store, stream, on_unreadable, ())
    except Exception as error:
        if not is_from_shape(error):
            raise
    check = partial(_check, ThreadIndex(store, stream))
    odd = {it.offset for it in store.read(stream) if not unless_malformed(check, it, on_unreadable)}
    return _said_in(store, stream, on_unreadable, odd)


def _check(index: ThreadIndex, event: Event) -> bool:
    """Raises if the event is malformed."""
    index.apply(event)
    content_of(index.store, event)
    if event.type == events.CHECKPOINT:
        events.Saved.from_event(event)
    return True


def _said_in(
    store: Store, stream: str, on_unreadable: OnUnreadable, left_out: Container[int]
) -> list[Said]:
    def read() -> list[Said]:
        sound = [it for it in store.read(stream, data=False) if it.offset not in left_out]
        return _Reader(ThreadIndex(store, stream), sound, unreadable.append).read()

    unreadable: list[bytes] = []
    said = read_together(store, read)
    for value in unreadable:  # outside the transaction, since a listener may write
        on_unreadable(stream, value)
    return said


class _Reader:
    def __init__(
        self, index: ThreadIndex, headers: list[Event], on_unreadable: Callable[[bytes], object]
    ) -> None:
        self.index = index
        self._headers = {event.offset: event for event in headers}
        for event in headers:
            index.apply(event)
        self._on_unreadable = on_unreadable
        self._head = head = index.find("")
        self._values = _latest_values(index, head) if head else {}
        self._not_chats = {
            channel
            for channel, value in self._values.items()
            if value
            and not (channel.startswith("__") or names_a_chat(channel))
            and not any(messages_within(value))
        }
        self._said: dict[int, tuple[Said, Entry]] = {}  # by identity
        self._pending: list[Said] = []
        self._by_id: dict[tuple[str, str], Said] = {}
        self._charged: set[tuple[str | None, int, int]] = set()
        self._decoded: dict[tuple[bytes, bool], list[Message]] = {}
        self._needs_whole = False
        self._idless: dict[Key, _Idless] = {}
        self._latest: dict[str, _Idless] = {}  # by namespace
        self._sent_to: dict[Key, list[str | None]] = {}
        self._inputs: dict[Key, Value | None] = {}  # of the steps whose writes are yet to come
        self._nodes_before = lru_cache(1)(
            lambda key: next(history.steps(self.index, [self.index.entries[key]])).nodes
        )

    def read(self) -> list[Said]:
        index, plan = self.index, [*self._plan()]
        offsets = (offset for _, _, own in plan for offset in own)
        found = read_distinct(index.store, offsets, whole=lambda _: self._needs_whole)
        children_left = Counter(index.children)
        for entry, is_reached, own in plan:
            loaded = map(partial(self._next, found), own)
            if not is_reached:
                self._take_pending(entry, loaded)
                continue
            parent = index.parent_of(entry)
            self._take_step(entry, parent, loaded)
            if parent is not None:
                children_left[parent.key] -= 1
                if not children_left[parent.key]:
                    del self._idless[parent.key]
        self._mark()
        return [said for said, _ in self._said.values()]

    def _next(self, found: Iterator[Event], offset: int) -> Event:
        if (event := next(found, None)) is None or event.offset != offset:
            raise HistoryPrunedError("Some of the thread was removed while it was read.")
        return with_names(self.index.store, event)

    def _plan(self) -> Iterator[tuple[Entry, bool, list[int]]]:
        """Each step with the writes that led to it; and after it, those that led to none."""
        index, places = self.index, dict[Key, tuple[int, int, int]]()
        for entry in index.entries.values():  # a subgraph's step can be stored before its caller's
            callers = self._headers[entry.offsets[-1]].meta["metadata"].get("parents")
            above = [*map(index.entries.get, callers.items())] if type(callers) is dict else []
            floor = max((it.offsets[0] for it in above if it), default=0)
            if parent := index.parent_of(entry):
                floor = max(floor, places[parent.key][0])
            depth = entry.namespace.count("|") + bool(entry.namespace)
            places[entry.key] = max(floor, entry.offsets[0]), depth, entry.offsets[0]
        unread, last = dict(index.writes), []
        for entry in sorted(index.entries.values(), key=lambda entry: places[entry.key]):
            parent = index.parent_of(entry)
            yield entry, True, [*(unread.pop(parent.key, ()) if parent else ()), entry.offsets[-1]]
            if entry.key not in index.children and entry.key in unread:
                last.append((entry, False, unread.pop(entry.key)))
        yield from last

    def _take_step(self, entry: Entry, parent: Entry | None, loaded: Iterator[Event]) -> None:
        held = self._idless[parent.key] if parent else {}
        offered: list[Said] = []
        writes: list[Event] = []
        while (event := next(loaded)).type == events.WRITES:
            writes.append(event)
        for write, said in self._written(entry, parent, writes):
            if write.channel in self.index.delta_channels and write.channel in entry.absent:
                held[write.channel] = [*held.get(write.channel, ()), self._add(said, entry)]
            else:
                offered.append(said)
        now = {channel: own for channel, own in held.items() if channel in entry.absent}
        for channel, value in stored_values(event):
            if channel == history.SENDS:
                self._sent_to[entry.key] = _targets(readable(value))
            elif channel == _INPUT and value:
                if typed(value)[0] == LIST:
                    self._needs_whole = True  # its items are about to be written as they are
                if not entry.namespace:  # a caller has said the input of a subgraph
                    self._inputs[entry.key] = value
            elif channel not in _ONLY_COPIES:
                nearby = [*self._neighbours(entry), *chain(*now.values())]
                pools = held.get(channel, []), nearby, offered
                now[channel] = self._take_state(entry, self._messages_in(value, channel), pools)
        if isinstance(whole := extra_of(event).get("whole"), Unreadable):
            self._on_unreadable(whole)
        self._idless[entry.key] = self._latest[entry.namespace] = now

    def _neighbours(self, entry: Entry) -> Iterator[Said]:
        """Those without an id in the graph that called it, and in those that it has just called."""
        if not self._needs_whole:
            return
        own = entry.namespace
        for namespace in [it for it in self._latest if it and it.rpartition("|")[0] == own]:
            yield from chain(*self._latest.pop(namespace).values())
        if own and not any(self._latest.get(own, {}).values()):
            yield from chain(*self._latest.get(own.rpartition("|")[0], {}).values())

    def _written(
        self, entry: Entry, writer: Entry | None, stored: list[Event]
    ) -> Iterator[tuple[Write, Said]]:
        """Take in the messages that have an id, and yield the others."""
        sent_to = self._sent_to.get(writer.key, []) if writer else []
        writes = sorted(events.deduplicate(stored), key=lambda it: _TURN.get(it.channel, 0))
        inputs = self._take_input(entry, writer, writes) if writer else []
        for write in writes:
            if write.channel in _ONLY_COPIES:
                continue
            for message in self._messages_in(write.value, write.channel, is_write=True):
                if self._is_known(message):
                    continue
                if asked := next(pair_off([message], inputs)):
                    inputs = [it for it in inputs if it is not asked]
                    self._identify(asked, message)
                said = asked or self._place(message, entry, history.node_of(write, lambda: sent_to))
                if message.id is None:
                    yield write, said
                else:
                    self._add(said, entry)

    def _take_input(self, entry: Entry, writer: Entry, writes: list[Write]) -> list[Said]:
        """Take in what an entrypoint was given, and return those that have no id."""
        value = self._inputs.pop(writer.key, None)
        nodes = {history.node_of(write, list) for write in writes if value} - {None}
        if not nodes or _INPUT in nodes:
            return []
        messages = [it for it in self._messages_in(value, _INPUT) if not self._is_known(it)]
        chats = [own for own in self._idless[writer.key].values() if len(own) > 1]
        sent_again = max((len(own) for own in chats if grew(own, messages)), default=0)
        said = [self._add(self._place(it, entry, _INPUT), entry) for it in messages[sent_again:]]
        return [it for it in said if it.message.id is None]

    def _identify(self, said: Said, message: Message) -> None:
        """The same message has come again, perhaps with an id that it lacked."""
        if message.id is not None:
            said.message = replace(said.message, id=message.id)
            self._by_id[message.id, message.text] = said

    def _take_state(
        self, entry: Entry, messages: list[Message], pools: tuple[list[Said], ...]
    ) -> list[Said]:
        """Returns those that have no id."""
        messages = [it for it in messages if not self._is_known(it)]
        paired: list[Said | None] = [None] * len(messages)
        for pool in filter(None, pools):
            left = [number for number, said in enumerate(paired) if said is None]
            taken = {*map(id, paired)}
            free = [said for said in pool if id(said) not in taken]
            for number, said in zip(left, pair_off((messages[n] for n in left), free), strict=True):
                paired[number] = said
        idless = []
        for message, said in zip(messages, paired, strict=True):
            said = self._add(said or self._place(message, entry, None), entry)
            self._identify(said, message)
            if message.id is None:
                idless.append(said)
        return idless

    def _take_pending(self, entry: Entry, loaded: Iterator[Event]) -> None:
        """The writes of a step that has not finished, and perhaps never will."""
        count = len(self._said)
        written = [*self._written(entry, entry, [*loaded])]
        held = [*chain(*self._idless[entry.key].values())]
        known = [*pair_off((said.message for _, said in written), held)]
        is_copy = len(held) > 1 and all(known[: len(held)])  # a node may return the whole list
        for _, said in written[len(held) * is_copy :]:
            self._add(said, entry)
        if entry is self._head:
            self._pending = [said for said, _ in islice(self._said.values(), count, None)]

    def _messages_in(
        self, value: Value | None, channel: str, is_write: bool = False
    ) -> list[Message]:
        kind, content = typed(value or [LIST, None])
        if kind == SNAPSHOT:
            return self._messages_in(content, channel)
        is_delta = is_write and channel in self.index.delta_channels
        if kind not in (LIST, TRANSCRIPT):
            return self._decode(value, channel, is_delta, is_item=False)
        items = filter(None, content.values() if isinstance(content, dict) else content or ())
        stored = items if kind == LIST else filter(None, (pair[1] for pair in items))
        return [it for item in stored for it in self._decode(item, channel, is_delta, is_item=True)]

    def _decode(self, stored: Any, channel: str, is_delta: bool, is_item: bool) -> list[Message]:
        is_chat = channel not in self._not_chats
        if type(stored) is bytes and (known := self._decoded.get((stored, is_chat))):
            return known
        value = readable(stored)
        if isinstance(value, Unreadable):
            self._on_unreadable(value)
        value = [value] if is_item else value
        items = as_items(channel, value) if is_delta and is_chat else value
        found = [*messages_within(items, is_chat=is_chat)]
        if any(message.id is None for message in found):
            self._needs_whole = True
        if self._needs_whole and type(stored) is bytes and not is_delta:
            self._decoded[stored, is_chat] = found
        return found

    def _place(self, message: Message, entry: Entry, node: str | None) -> Said:
        header = self._headers[entry.offsets[-1]]
        if node is None and header.meta["metadata"].get("source") == "loop":
            nodes = self._nodes_before(entry.key)
            node = nodes[0] if len(nodes) == 1 else None
        if entry.namespace:
            callers = [part.partition(":")[0] for part in entry.namespace.split("|")]
            node = "/".join([*(it for it in callers if not it.isdecimal()), node or ""])
        step = header.meta["metadata"].get("step")
        return Said(message, entry.offsets[0], history.time_of(header), "removed", step, node)

    def _add(self, said: Said, entry: Entry) -> Said:
        if id(said) not in self._said:
            self._said[id(said)] = said, entry
            if (message := said.message).id is not None:
                self._by_id[message.id, message.text] = said
                said.message = self._charge(message, Message(""))
        return said

    def _is_known(self, message: Message) -> bool:
        """If so, it takes this form of it, such as a tool call that a person has edited."""
        if message.id is None or (said := self._by_id.get((message.id, message.text))) is None:
            return False
        said.message = self._charge(message, said.message)
        return True

    def _charge(self, message: Message, before: Message) -> Message:
        """An edited copy has the tokens of its original, which were spent once."""
        spent = message.id, message.input_tokens, message.output_tokens
        if any(spent[1:]) and spent not in self._charged:
            self._charged.add(spent)
            return message
        return replace(
            message, input_tokens=before.input_tokens, output_tokens=before.output_tokens
        )

    def _mark(self) -> None:
        index, head = self.index, self._head
        taken = {entry.key for entry in (head, *index.ancestors(head))} if head else set()
        for said, entry in self._said.values():
            if entry.key not in taken:
                said.status = "subagent" if entry.namespace else "abandoned"
        for said in chain(self._current(head) if head else (), self._pending):
            said.status = "current"

    def _current(self, head: Entry) -> Iterator[Said]:
        for channel, value in self._values.items():
            if channel in _ONLY_COPIES:
                continue
            found = [*messages_within(value, is_chat=channel not in self._not_chats)]
            yield from (self._by_id[it.id or "", it.text] for it in found if self._is_known(it))
            idless = [it for it in reversed(found) if it.id is None]
            yield from filter(None, pair_off(idless, self._idless[head.key].get(channel, [])[::-1]))


def _latest_values(index: ThreadIndex, head: Entry) -> dict[str, Any]:
    values = history.values_at(index, head, index.load(head)[0], read=readable)[0]
    summary, chat = values.get(_SUMMARY), values.get("messages")
    if type(summary) is dict and type(chat) is list and type(summary.get(_CUTOFF)) is int:
        values["messages"] = chat[summary[_CUTOFF] :]
    return values


def _targets(sends: Any) -> list[str | None]:
    """The node of each of a step's Sends."""
    if isinstance(sends, dict):
        sends = [*map(sends.get, range(max(sends, default=0) + 1))]
    return [str(it[0]) if it and type(it) is list else None for it in sends or ()]
