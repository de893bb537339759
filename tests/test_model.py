"""The store and StateManager beside a plain in-memory model, on every backend."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import eventstore
from eventstore import DuplicateIdError, NewEvent, VersionConflictError
from eventstore_projections import Keys, StateManager
from support.servers import ALSO_ENCRYPTED
from support.values import exactly, values

NAMES = [(namespace, key) for namespace in ("a", "a:b", "ab") for key in ("k", "b:k")]
names = st.sampled_from(NAMES)
streams = st.sampled_from(["s", "t"])


class Trail(eventstore.Projection):
    """A fold that shows any event that is missed, repeated or out of order."""

    name = "trail"
    snapshot_every = 7

    def initial(self):
        return []

    def apply(self, state, event):
        return [*state, (event.offset, event.stream)]


class Machine(RuleBasedStateMachine):
    def __init__(self, location):
        super().__init__()
        self.location = location
        self.log = []  # (stream, data) at each offset; None for the log's own events
        self.states = [{}]  # the keys at each offset, or None in the middle of a commit
        self.ids = {}
        self.checkpoints = {}
        self.open()

    def open(self):
        self.store = eventstore.open(self.location)
        self.store.register(Trail())
        self.state = StateManager({"checkpoint_interval": 0}, store=self.store)

    @property
    def keys(self):
        return self.states[-1]

    def note(self, entry):
        self.log.append(entry)
        self.states.append(self.keys)

    def note_keys(self, keys, count):
        """A commit of ``count`` changes, whose order the model leaves open."""
        self.log += [("$key", None)] * count
        self.states += [None] * (count - 1) + [keys] * bool(count)
        assert self.store.head == len(self.log)

    def points(self):
        return st.sampled_from([n for n, keys in enumerate(self.states) if keys is not None])

    @rule(name=names, value=values)
    def save(self, name, value):
        self.state.save_state(name[1], value, name[0])
        self.note_keys(self.keys | {name: exactly(value)}, 1)

    @rule(name=names)
    def delete(self, name):
        self.state.delete_state(name[1], name[0])
        self.note_keys({n: v for n, v in self.keys.items() if n != name}, int(name in self.keys))

    @rule()
    def clear(self):
        self.state.clear_namespace("a")
        left = {name: value for name, value in self.keys.items() if name[0] == "ab"}
        self.note_keys(left, len(self.keys) - len(left))

    @rule(batch=st.lists(st.tuples(streams, st.none() | st.integers(0, 4)), min_size=1, max_size=3))
    def append_expecting(self, batch):
        versions = {name: sum(e is not None and e[0] == name for e in self.log) for name in "st"}
        is_right = True
        for stream, expected in batch:
            is_right &= expected in (None, versions[stream])
            versions[stream] += 1
        events = [NewEvent(stream, "T", 0, expected_version=version) for stream, version in batch]
        if is_right:
            self.store.append_many(events)
            for stream, _ in batch:
                self.note((stream, 0))
        else:
            with pytest.raises(VersionConflictError):
                self.store.append_many(events)

    @rule(id=st.sampled_from("xyz"), entry=st.tuples(streams, st.integers(1, 2)))
    def append_or_retry(self, id, entry):
        if id not in self.ids:
            self.note(entry)
            self.ids[id] = len(self.log)
        if self.log[self.ids[id] - 1] == entry:
            assert self.store.append(entry[0], "T", entry[1], id=id).offset == self.ids[id]
        else:
            with pytest.raises(DuplicateIdError):
                self.store.append(entry[0], "T", entry[1], id=id)

    @rule()
    def checkpoint(self):
        self.checkpoints[self.state.checkpoint()] = len(self.log)
        self.note(None)

    @precondition(lambda self: self.checkpoints)
    @rule(data=st.data())
    def restore_a_checkpoint(self, data):
        id = list(self.checkpoints)[data.draw(st.integers(0, len(self.checkpoints) - 1))]
        self.restore(id, self.checkpoints[id])

    @rule(data=st.data())
    def restore_an_offset(self, data):
        offset = data.draw(self.points())
        self.restore(offset, offset)

    def restore(self, point, offset):
        wanted = self.states[offset]
        self.state.restore(point)
        self.note_keys(wanted, sum(wanted.get(name) != self.keys.get(name) for name in NAMES))

    @rule(data=st.data())
    def read_the_past(self, data):
        at = data.draw(self.points())
        for namespace, key in NAMES:
            loaded = exactly(self.state.load_state(key, ..., namespace, at))
            assert loaded == self.states[at].get((namespace, key), exactly(...))

    @rule(data=st.data())
    def snapshot(self, data):
        self.store.snapshot(Trail(), data.draw(self.points()))

    @rule()
    def reopen(self):
        self.state.close()
        self.store.close()
        self.open()

    def teardown(self):
        with self.store as store:
            assert store.head == len(self.log)
            current = {(c.namespace, c.key): exactly(c.value) for c in Keys(store).current()}
            assert current == self.keys
            assert {c.id: c.offset for c in store.checkpoints()} == self.checkpoints
            for name in "st":
                expected = [(n, e[1]) for n, e in enumerate(self.log, 1) if e and e[0] == name]
                assert [(e.offset, e.data) for e in store.read(name)] == expected
            replayed = [(e.offset, e.stream) for e in store.read() if self.log[e.offset - 1]]
            for at in range(store.head + 1):
                assert store.project(Trail(), at) == [step for step in replayed if step[0] <= at]
            assert store.verify().ok


@ALSO_ENCRYPTED
def test_the_store_answers_as_the_model_does(new_location, backend_name):
    examples = settings.default.max_examples // (2 if backend_name == "lmdb" else 8)
    run_state_machine_as_test(
        lambda: Machine(new_location()), settings=settings(max_examples=examples)
    )
