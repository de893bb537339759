"""The store and StateManager beside a plain in-memory model, with their features mixed.

The model is a list of the events that were asked for, each with what became of it. The store
chooses their offsets, since it adds events of its own. Every answer must follow from that list.
"""

import sys
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from hashlib import shake_128

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import eventstore
from eventstore import (
    DuplicateIdError,
    EventStoreError,
    HistoryPrunedError,
    NewEvent,
    ProjectionError,
    VersionConflictError,
    stream_name,
)
from eventstore_projections import Keys, Retention, Sessions, StateManager
from support.servers import ALSO_ENCRYPTED
from support.values import exactly, values

KEYS = {
    stream_name("key", namespace, key): (key, namespace)
    for namespace, key in [("a", "b:k"), ("a:b", "k"), ("ab", "k")]
}
OWN = ["s", "t"]
ABSENT = exactly(None)  # what a delete holds, and so no save does
LARGE = [shake_128(bytes([n])).hexdigest(400) for n in range(60)]  # a tree of several levels
LIMITS = [{"keep_versions": 1}, {"versions_older_than": 0}]

keys = st.sampled_from(list(KEYS))
streams = st.sampled_from(OWN)
states = (
    st.integers(0, 3)
    | st.integers(1, len(LARGE)).map(lambda length: LARGE[:length])
    | values.filter(lambda value: value is not None)
)
choices = st.integers(0, 1) | st.integers(0, 10**6)  # of whatever there is by then
steps = st.recursive(
    st.tuples(st.just("save"), keys, states)
    | st.tuples(st.just("delete"), keys)
    | st.tuples(st.sampled_from(["append", "refuse", "derive"]), streams),
    lambda inner: st.tuples(
        st.just("nest"), st.lists(inner, min_size=1, max_size=4), st.booleans()
    ),
    max_leaves=6,
)


class Trail(eventstore.Projection):
    """A fold that shows any event that is missed, repeated or out of order."""

    name = "trail"
    prefixes = (*OWN, "$key/")
    needs_data = False
    snapshot_every = 5

    def __init__(self, start):
        self.start = start

    def initial(self):
        return []

    def apply(self, state, event):
        return state + [event.offset] * event.stream.startswith(self.start)


class ByNumber(eventstore.Index):
    name = "by-number"
    streams = OWN

    def rows(self, event):
        yield (event.data % 3,), event.stream


@dataclass(eq=False)
class Entry:
    stream: str
    value: object
    session: str | None
    offset: int = 0
    fate: str = "kept"  # or pruned, or erased


class Abandon(Exception):
    pass


def one_of(things, choice):
    return things[-1 - choice % len(things)]  # small choices are the commonest, so the newest


class Machine(RuleBasedStateMachine):
    def __init__(self, new_location):
        super().__init__()
        self.new_location, self.location = new_location, new_location()
        self.log, self.unwritten = [], []
        self.head = 0
        self.points = [0]
        self.ids = {}
        self.checkpoints = {}
        self.shielded = {}  # by checkpoint, the entries that no prune may take
        self.session, self.in_session = None, ExitStack()
        self.ended_at = 0  # the ledger needs the state at the last session's end

    @initialize(is_buffered=st.booleans(), is_registered=st.booleans())
    def open(self, is_buffered, is_registered):
        self.store = eventstore.open(self.location)
        self.is_registered = is_registered
        if is_registered:
            self.store.register(Trail(""), ByNumber())
        persistence = {"async_writes": is_buffered, "batch_size": 3, "flush_interval": 3600}
        config = {"checkpoint_interval": 0, "persistence": persistence}
        self.state = StateManager(config, store=self.store)

    # The model

    def expect(self, stream, value):
        self.unwritten.append(entry := Entry(stream, exactly(value), self.session))
        return entry

    def take_in(self):
        """Give offsets to the entries that have been written. Nothing else may have been."""
        for event in self.store.read(OWN, prefix="$key/", after=self.head):
            entry = next(it for it in self.unwritten if it.stream == event.stream)
            assert exactly(event.data) == entry.value
            if event.stream in KEYS:
                assert event.meta.get("session") == entry.session
            self.unwritten.remove(entry)
            entry.offset = event.offset
            self.log.append(entry)
        self.head = self.store.head
        self.points += [self.head] * (self.head != self.points[-1])

    def flush(self):
        self.state.flush()
        self.take_in()
        assert not self.unwritten

    def entries(self, start="", at=None, fates=("kept",)):
        chosen = (it for it in self.log if it.stream.startswith(start) and it.fate in fates)
        return [it for it in chosen if at is None or it.offset <= at]

    def last(self, stream, at=None):
        return next(reversed(self.entries(stream, at, ("kept", "pruned"))), None)

    def value(self, stream):
        entry = next((it for it in self.unwritten[::-1] if it.stream == stream), self.last(stream))
        return entry.value if entry and entry.fate == "kept" else ABSENT

    def is_pruned(self, stream, at):
        return (entry := self.last(stream, at)) is not None and entry.fate == "pruned"

    def value_at(self, stream, at):
        """A pruned value may read as absent only if it was a delete, or its successor is erased."""
        if (entry := self.last(stream, at)) is None:
            return ABSENT
        if entry.fate == "kept":
            return entry.value
        is_replaced = any(it.offset > entry.offset for it in self.entries(stream, at, ["erased"]))
        return ABSENT if is_replaced or entry.value == ABSENT else "pruned"

    # Keys

    @rule(stream=keys, value=states)
    def save(self, stream, value):
        key, namespace = KEYS[stream]
        self.state.save_state(key, value, namespace)
        self.expect(stream, value)

    @rule(stream=keys, lengths=st.lists(st.integers(1, len(LARGE)), min_size=2, max_size=4))
    def grow(self, stream, lengths):
        for length in sorted(lengths):
            self.save(stream, LARGE[:length])
            self.take_in()

    @rule(stream=keys)
    def delete(self, stream):
        self.state.delete_state(*KEYS[stream])
        if self.value(stream) != ABSENT:
            self.expect(stream, None)

    @rule()
    def clear(self):
        self.state.clear_namespace("a")
        for stream, (_, namespace) in KEYS.items():
            if namespace != "ab" and self.value(stream) != ABSENT:
                self.expect(stream, None)

    # The user's own streams

    @rule(stream=streams, count=st.sampled_from([1, 6, 70, 70, 1100]), is_stale=st.booleans())
    def append(self, stream, count=1, is_stale=False):
        """The counts are past those for a snapshot, a run's checksum and an index's stored tail."""
        count = count if len(self.log) < 1000 else min(count, 6)
        version = self.store.version(stream)
        events = [NewEvent(stream, "T", n, expected_version=version + n) for n in range(count)]
        if is_stale and count < 10:
            with pytest.raises(VersionConflictError):
                self.store.append_many([*events, events[0]])
        else:
            self.store.append_many(events)
            for n in range(count):
                self.expect(stream, n)

    @rule(id=st.sampled_from("xy"), stream=streams)
    def append_or_retry(self, id, stream):
        first = self.ids.get(id)
        if first is None or first.fate == "erased":
            self.store.append(stream, "T", 1, id=id)
            self.ids[id] = self.expect(stream, 1)
        elif first.stream == stream:
            assert self.store.append(stream, "T", 1, id=id).offset == first.offset
        else:
            with pytest.raises(DuplicateIdError):
                self.store.append(stream, "T", 1, id=id)

    def refuse(self, stream):
        with pytest.raises(VersionConflictError):
            self.store.append(stream, "T", 1, expected_version=10**6)
        if self.is_registered:
            with pytest.raises(ProjectionError):
                self.store.append(stream, "T", "no number")
        if self.session:
            with pytest.raises(EventStoreError, match=self.session):
                Sessions(self.store).start("Again", id=self.session)

    # Transactions and sessions

    @rule(inner=st.lists(steps, min_size=1, max_size=4), is_abandoned=st.booleans())
    def transact(self, inner, is_abandoned):
        self.flush()
        self.is_doomed = False
        try:
            self.state.atomically(partial(self.perform, inner, is_abandoned))
        except Abandon:
            assert is_abandoned or self.is_doomed
            self.unwritten.clear()
        else:
            assert not self.is_doomed

    def perform(self, inner, is_abandoned):
        for name, *arguments in inner:
            getattr(self, name)(*arguments)
            self.keys_are_as_the_model_has_them()
        if is_abandoned:
            raise Abandon

    def nest(self, inner, is_abandoned):
        """What it wrote cannot be undone alone, so to abandon that dooms the whole."""
        before = len(self.unwritten)
        with suppress(Abandon):
            self.state.atomically(partial(self.perform, inner, is_abandoned))
        self.is_doomed |= is_abandoned and len(self.unwritten) > before

    def derive(self, stream):
        """Within a transaction, where it may store what is then abandoned."""
        count = len(self.entries(stream)) + sum(it.stream == stream for it in self.unwritten)
        assert len(self.store.project(Trail(stream))) == count
        assert sum(row.value == stream for row in self.store.query(ByNumber())) == count

    @rule()
    def start_or_end_a_session(self):
        if self.session is None:
            block = self.state.session("Task", directory=None, quiet=True)
            self.session = self.in_session.enter_context(block).id
        else:
            self.in_session.close()
            assert Sessions(self.store).get(self.session).result == "success"
            self.session, self.ended_at = None, self.store.head

    # Checkpoints and restores

    @rule(choice=st.none() | choices)
    def checkpoint(self, choice):
        self.flush()
        at = self.head if choice is None else one_of(self.points, choice)
        id = self.state.checkpoint() if choice is None else self.store.checkpoint(at)
        self.checkpoints[id] = at
        lasts = (self.last(stream, at) for stream in KEYS)
        self.shielded[id] = [entry for entry in lasts if entry and entry.fate == "kept"]

    @precondition(lambda self: self.checkpoints)
    @rule(choice=choices)
    def delete_a_checkpoint(self, choice):
        self.state.delete_checkpoint(id := one_of([*self.checkpoints], choice))
        del self.checkpoints[id], self.shielded[id]

    @rule(choice=choices, is_to_a_checkpoint=st.booleans())
    def restore(self, choice, is_to_a_checkpoint):
        self.flush()
        point = one_of((is_to_a_checkpoint and [*self.checkpoints]) or self.points, choice)
        at = self.checkpoints.get(point, point)
        wanted = {stream: self.value_at(stream, at) for stream in KEYS}
        try:
            self.state.restore(point)
        except HistoryPrunedError:
            assert any(self.is_pruned(stream, at) for stream in KEYS)
            return
        for stream, value in wanted.items():
            assert value != "pruned"
            if value != self.value(stream):
                self.unwritten.append(Entry(stream, value, self.session))

    # Removals

    @rule(limit=st.sampled_from(LIMITS))
    def prune(self, limit):
        self.flush()
        needed = [*map(self.last, KEYS), *(it for its in self.shielded.values() for it in its)]
        points = [*self.checkpoints.values(), self.ended_at]
        pinned = [self.last(stream, at) for stream in KEYS for at in points]
        Retention(**limit).prune(self.store)
        left = {event.offset for event in self.store.read(prefix="$key/", data=False)}
        for entry in self.entries("$key/"):
            if entry.offset not in left:
                assert entry.value == ABSENT or entry not in needed
                entry.fate = "pruned"
            elif entry.value != ABSENT and entry is not self.entries(entry.stream)[-1]:
                assert entry in needed or entry in pinned

    @rule(stream=keys | streams)
    def erase_a_stream(self, stream):
        self.flush()
        if stream in KEYS:
            self.state.erase_state(*KEYS[stream])
        else:
            self.store.erase(stream)
        for entry in self.entries(stream, fates=("kept", "pruned")):
            entry.fate = "erased"
        assert self.store.version(stream) == 0

    @rule(stream=keys | streams, choice=choices)
    def erase_an_event(self, stream, choice):
        self.flush()
        if entries := self.entries(stream):
            (entry := one_of(entries, choice)).fate = "erased"
            assert self.store.erase(offsets=[entry.offset]).events == 1

    @rule(stream=keys, random=st.randoms(use_true_random=True))
    def work_on_one_key(self, stream, random):
        """Chance alone would seldom line these up."""
        actions = [
            lambda: self.checkpoint(random.choice([None, random.randrange(6)])),
            lambda: self.grow(stream, random.sample(range(1, 9), 2)),
            lambda: self.delete(stream),
            lambda: self.prune(random.choice(LIMITS)),
            lambda: self.erase_an_event(stream, 0),
            lambda: self.restore(random.randrange(3), is_to_a_checkpoint=True),
        ]
        for action in actions * 2:
            if random.random() < 0.7:
                action()
                self.all_is_as_the_model_has_it()

    @rule(what=st.sampled_from(["compact", "rebuild"]))
    def tidy(self, what):
        getattr(self.store, what)()

    @rule(is_buffered=st.booleans(), is_registered=st.booleans())
    def reopen(self, is_buffered, is_registered):
        self.close()
        self.open(is_buffered, is_registered)

    def close(self):
        if self.session:
            self.start_or_end_a_session()
        self.state.close()
        self.store.close()

    # Answers

    def keys_are_as_the_model_has_them(self):
        for stream, (key, namespace) in KEYS.items():
            assert exactly(self.state.load_state(key, None, namespace)) == self.value(stream)

    @invariant()
    def all_is_as_the_model_has_it(self):
        self.take_in()
        self.keys_are_as_the_model_has_them()

    @rule(choice=choices, start=st.sampled_from(["", "s", "$key/"]))
    def read_the_past(self, choice, start):
        self.check(self.store, at := one_of(self.points, choice), start)
        self.store.snapshot(Trail(start), at)

    @rule(start=st.sampled_from(["", "s", "$key/"]))
    def read_the_present(self, start):
        self.check(self.store, None, start)

    def check(self, store, at, start):
        assert store.project(Trail(start), at) == [it.offset for it in self.entries(start, at)]
        own = [it for stream in OWN for it in self.entries(stream, at)]
        rows = sorted((int(it.value[1]) % 3, it.offset, it.stream) for it in own)
        assert [(*r.key, r.offset, r.value) for r in store.query(ByNumber(), at=at)] == rows
        if at is None:
            found = {(c.key, c.namespace): exactly(c.value) for c in Keys(store).current()}
            lasts = [it for it in map(self.last, KEYS) if it and it.fate == "kept"]
            assert found == {KEYS[it.stream]: it.value for it in lasts if it.value != ABSENT}
            return
        for stream, (key, namespace) in KEYS.items():
            # A miss also looks at the key that an import of "a:b:k" would have made.
            is_miss = namespace == "a:b" and self.value_at(stream, at) == ABSENT
            may_raise = self.is_pruned(stream, at) or (is_miss and self.is_pruned("$key/a/b:k", at))
            with suppress(HistoryPrunedError) if may_raise else nullcontext():
                loaded = Keys(store).load(key, None, namespace, at)
                assert exactly(loaded) == self.value_at(stream, at)

    def teardown(self):
        try:
            if sys.exception():  # a second failure would hide the first
                return
            self.flush()
            self.store.backup(copy_location := self.new_location())
        finally:
            self.close()
        for location in (self.location, copy_location):
            with eventstore.open(location, readonly=True) as store:
                assert {it.id: it.offset for it in store.checkpoints()} == self.checkpoints
                events = [(e.offset, exactly(e.data)) for e in store.read(OWN, prefix="$key/")]
                assert events == [(it.offset, it.value) for it in self.entries()]
                for at in (None, *self.checkpoints.values(), *self.points[::8]):
                    self.check(store, at, "")
                folds = [Trail(start) for start in ("", "$key/", *OWN)]
                assert store.verify(projections=[*folds, ByNumber()]).ok


@ALSO_ENCRYPTED
def test_the_store_answers_as_the_model_does(new_location, backend_name):
    share, step_count = (5, 50) if backend_name == "lmdb" else (50, 20)
    examples = max(settings.default.max_examples // share, 2)
    run_state_machine_as_test(
        partial(Machine, new_location),
        settings=settings(max_examples=examples, stateful_step_count=step_count),
    )
