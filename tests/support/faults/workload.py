"""A program that uses a store in every way, tells what it was promised, and the check of that."""

import os
import threading
import time
from collections import Counter
from pathlib import Path

import eventstore
from eventstore import NewEvent
from eventstore_projections import Keys
from support.audit import ByType, Count

STORE, BACKUP = "data/store", "backups/store"


class Workload:
    """Each step can be repeated after a failure. ``tell`` is given each promise."""

    def __init__(self, root, rng, tell):
        self._root, self._rng, self._tell = Path(root), rng, tell
        self.store = None

    def _acknowledge(self, events):
        self._tell("has", STORE, [[event.offset, event.stream, event.hash] for event in events])

    def _batch(self, stream, size):
        meta = {"batch": os.urandom(8), "size": size}
        sizes = [self._rng.choice([10, 400, 3000, 9000]) for _ in range(size)]
        return [NewEvent(stream, "T", self._rng.randbytes(n), meta=meta) for n in sizes]

    def create(self):
        self.store = eventstore.open(self._root / STORE)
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
            keys.write([keys.to_save(key, value) for key in "abc"])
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

    def compact(self):
        self.store.compact()

    def backup(self):
        self.store.backup(self._root / BACKUP)
        self._tell("has", BACKUP, [[e.offset, e.stream, e.hash] for e in self.store.read()])

    def close(self):
        if self.store is not None:
            self.store.close()


def check(root, promises):
    """Both stores open, verify, keep every promise, hold no part of a batch, and take a write."""
    for name in (STORE, BACKUP):
        try:
            store = eventstore.open(Path(root) / name, readonly=True)
        except eventstore.StoreNotFoundError:
            assert not any(p[:2] == ["has", name] for p in promises), f"lost: all of {name}"
            if name == STORE:
                eventstore.open(Path(root) / name).close()
            continue
        with store, eventstore.open(Path(root) / name) as writable:
            _check_store(store, name, promises)
            assert writable.append("afterwards", "T").offset == store.head


def _check_store(store, name, promises):
    report = store.verify(projections=[ByType(), Count()])
    assert report.ok, f"{name}: {report}"
    events = list(store.read())
    hashes = {event.offset: event.hash for event in events}
    streams = set(store.streams())
    gone = {promise[1] for promise in promises if promise[0] == "may lack"} - streams
    for kind, *details in promises:
        if [kind, details[0]] == ["has", name]:
            for offset, stream, hash in details[1]:
                assert hashes.get(offset) == hash or stream in gone, f"lost: {offset} of {name}"
        elif [kind, details[0]] == ["lacks", name]:
            assert details[1] not in streams, "an erased stream is back"
    batches = Counter((e.meta["batch"], e.meta["size"]) for e in events if "batch" in e.meta)
    assert all(size == found for (_, size), found in batches.items()), "a part of a batch"
    assert len({Keys(store).load(key) for key in "abc"}) == 1, "a part of a restore"
