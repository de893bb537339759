"""Another process with the store open, which does as it is asked.

It can be one of version 0.1, so at first it imports only what that has too.
"""

import json
import os
import sys

import eventstore
import eventstore_projections as projections
from support.faults.children import Spawned

NEW_PID_NAMESPACE = ("unshare", "--map-root-user", "--pid", "--fork", "--kill-child")


def _say(answer):
    print(json.dumps(answer), flush=True)


class _Peer:
    def __init__(self, store):
        self.store = store

    def serve(self):
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            if name == "leave":
                return
            _say(getattr(self, name)(*arguments))

    def _serve_within(self):
        _say("inside")
        self.serve()

    def who(self):
        return {"pid": os.getpid(), "source": eventstore.__file__}

    def append(self, stream, count=1, size_bytes=10):
        return [self.store.append(stream, "T", os.urandom(size_bytes)).offset for _ in range(count)]

    def hashes(self):
        return [event.hash for event in self.store.read()]

    def compact(self):
        self.store.compact()

    def close(self):
        self.store.close()

    def enter_write(self):
        """It stays within the transaction until it is asked to ``leave``."""
        self.store.atomically(lambda: (self.append("held"), self._serve_within()))

    def enter_read(self):
        self.store._log.read(lambda _: self._serve_within())

    def enter_compaction(self, step):
        """It stops before that method of the store's own folder."""
        from eventstore.backends.lmdb.folder import Folder

        def stop(folder, *arguments):
            is_ours = folder.path == self.store.location
            return self._serve_within() if is_ours else method(folder, *arguments)

        method = getattr(Folder, step)
        setattr(Folder, step, stop)
        self.compact()

    def enter_session(self, id, folder):
        with projections.Sessions(self.store).run("work", id=id, directory=folder, quiet=True):
            self._serve_within()

    def recover(self):
        return [session.id for session in projections.Sessions(self.store).recover()]


def _serve(path, readonly):
    peer = _Peer(eventstore.open(path, readonly=readonly))
    _say("open")
    peer.serve()


def start_peer(path, *, readonly=False, **options):
    peer = Spawned(_serve, path, readonly, **options)
    assert peer.hear() == "open"
    return peer
