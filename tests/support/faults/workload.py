"""A program that uses a store in every way, tells what it was promised, and the check of that."""

import io
import itertools
import os
import threading
import time
from collections import Counter
from pathlib import Path

import eventstore
from eventstore import NewEvent
from eventstore_projections import Keys, Retention
from eventstore_projections._keys.events import to_save
from support.audit import ByType, Count
from support.faults.places import place

STORE, BACKUP = "data/store", "backups/store"


class Workload:
    """Each step can be repeated after a failure. ``tell`` is given each promise."""

    def __init__(self, root, rng, tell):
        self._root, self._rng, self._tell = Path(root), rng, tell
        self.store = None

    def _acknowledge(self, events, name=STORE):
        self._tell("has", name, _facts(events))

    def _batch(self, stream, size):
        meta = {"batch": os.urandom(8), "size": size}
        sizes = [self._rng.choice([10, 400, 3000, 9000]) for _ in range(size)]
        return [NewEvent(stream, "T", self._rng.randbytes(n), meta=meta) for n in sizes]

    def create(self):
        self.store = eventstore.open(place(self._root / STORE))
        self.store.register(ByType())

    def append(self):
        self._acknowledge(self.store.append_many(self._batch("user", 1)))

    def append_many(self):
        self._acknowledge(self.store.append_many(self._batch("user", self._rng.randint(2, 9))))

    def group_commit(self):
        failures = []

        def write(batch):
            try:
                self._acknowledge(self.store.append_many(batch))
            except eventstore.EventStoreError as error:
                failures.append(error)

        batches = [self._batch(f"thread-{n}", 2) for n in range(6)]
        threads = [threading.Thread(target=write, args=[batch]) for batch in batches]

        def gather():  # behind the lock, so that they must share commits
            for thread in threads:
                if thread.ident is None:
                    thread.start()
            time.sleep(0.01)

        self.store.atomically(gather)
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]

    def restore(self):
        """The three keys are always equal, unless a part of a commit is lost."""
        keys, head = Keys(self.store), self.store.head
        for value in (self._rng.random(), "a bad step"):
            keys.store.append_many([to_save(self.store, key, value) for key in "abc"])
            if value != "a bad step":
                point = self.store.checkpoint()
        assert len(keys.restore(point)) == 3
        self._acknowledge(self.store.read(after=head))

    def erase(self):
        name = f"secret-{os.urandom(4).hex()}"
        self._acknowledge(self.store.append_many(self._batch(name, 4)))
        self._tell("may lack", name)
        self.store.erase(name)
        self._tell("lacks", STORE, name)

    def snapshot(self):
        self.store.snapshot(Count())
        if self.store.head:
            self._tell("has snapshot", STORE)

    def compact(self):
        self.store.compact()

    def backup(self):
        if not _is_store(place(self._root / BACKUP)):
            self._tell("is absent or has", BACKUP, _facts(self.store.read()))
        self.store.backup(place(self._root / BACKUP))
        self._acknowledge(self.store.read(), BACKUP)

    def archive(self):
        """It prunes the old versions of the keys."""
        name, events = self._new_copy("archives")
        self._tell("may move", name)
        Retention().archive(self.store, place(self._root / name))
        self._acknowledge(events, name)

    def import_log(self):
        name, events = self._new_copy("imports")
        self.store.export(exported := io.BytesIO(), plain=True)
        eventstore.import_log(io.BytesIO(exported.getvalue()), place(self._root / name))
        self._acknowledge(events, name)

    def _new_copy(self, folder):
        """Its name is that of the last attempt, unless that one got far enough to be a store."""
        names = (f"{folder}/{number}" for number in itertools.count())
        name = next(name for name in names if not _is_store(place(self._root / name)))
        events = list(self.store.read())
        self._tell("is absent or has", name, _facts(events))
        return name, events

    def close(self):
        if self.store is not None:
            self.store.close()


def _facts(events):
    return [[event.offset, event.stream, event.hash] for event in events]


def _is_store(path):
    try:
        eventstore.open(path, readonly=True).close()
    except eventstore.StoreNotFoundError:
        return False
    return True


def check(root, promises):
    """Each store opens, verifies, keeps every promise, holds no part of a batch, takes a write."""
    copies = dict.fromkeys(p[1] for p in promises if p[0] == "is absent or has")
    archives, moved = [p[1] for p in promises if p[0] == "may move"], {}
    for name in (*copies, STORE):
        try:
            store = eventstore.open(place(Path(root) / name), readonly=True)
        except eventstore.StoreNotFoundError:
            assert not any(p[:2] == ["has", name] for p in promises), f"lost: all of {name}"
            if name == STORE:
                eventstore.open(place(Path(root) / name)).close()
            continue
        with store, eventstore.open(place(Path(root) / name)) as writable:
            hashes = _check_store(store, name, promises, moved if name == STORE else {})
            moved |= hashes if name in archives else {}
            assert writable.append("afterwards", "T").offset == store.head


def _check_store(store, name, promises, moved):
    """Returns its hashes by offset. An old version of a key may have ``moved`` to an archive."""
    report = store.verify(projections=[ByType(), Count()])
    assert report.ok, f"{name}: {report}"
    events = list(store.read())
    hashes = {event.offset: event.hash for event in events}
    streams = set(store.streams())
    gone = {promise[1] for promise in promises if promise[0] == "may lack"} - streams
    for kind, _, *details in (promise for promise in promises if promise[1] == name):
        if kind in ("has", "is absent or has"):
            for offset, stream, hash in details[0]:
                found = hashes.get(offset, moved.get(offset) if stream[0] == "$" else None)
                assert found == hash or stream in gone, f"lost: {offset} of {name}"
        elif kind == "has snapshot":
            assert Count.name in report.checked, "lost: a snapshot"
        elif kind == "lacks":
            assert details[0] not in streams, "an erased stream is back"
    batches = Counter((e.meta["batch"], e.meta["size"]) for e in events if "batch" in e.meta)
    assert all(size == found for (_, size), found in batches.items()), "a part of a batch"
    assert len({Keys(store).load(key) for key in "abc"}) == 1, "a part of a restore"
    return hashes
