"""One marker, as every kind of name and value, through all that writes to a disk."""

import io
import random

from langgraph.store.base import PutOp

import eventstore
from eventstore_projections import Cache, Retention, Sessions, StateManager, WorkQueue
from eventstore_projections.langgraph import EventLogMemoryStore, EventLogSaver
from support.graphs import chat, say


def use_everything(folder, marker):
    class Fold(eventstore.Projection):
        name = marker

        def initial(self):
            return marker

        def apply(self, state, event):
            return state

    class Index(eventstore.Index):
        name = marker

        def rows(self, event):
            yield (marker, event.offset), marker

    # Too random to be compressed, and too large for SQLite to compact in its cache.
    noise = random.Random(0).randbytes
    large = b"".join(marker.encode() + noise(2000) for _ in range(5000))
    location = f"sqlite:///{folder}/store.db"
    with eventstore.open(location) as store, StateManager(store) as state:
        store.register(Fold(), Index())
        store.append(marker, marker, {marker: marker}, meta={marker: marker}, id=marker)
        store.checkpoint(id=marker, meta={marker: marker})
        next(store.subscribe(consumer=marker))
        state.save_state(marker, marker, marker, meta={marker: marker})
        state.record_episode({marker: marker})
        Sessions(store).start(marker, id=marker, metadata={marker: marker})
        WorkQueue(store, marker).submit(marker, marker)
        Cache(store, ttls={marker: 60}).set(marker, marker, marker)
        say(chat(EventLogSaver(store)), marker, marker)
        EventLogMemoryStore(store).batch([PutOp((marker,), marker, {marker: marker})])
        store.snapshot(Fold())
        for _ in range(2):
            store.append("other", "T", marker)
            store.backup(f"sqlite:///{folder}/backup.db")
        Retention().archive(store, f"sqlite:///{folder}/archive.db")
        store.export(exported := io.BytesIO(), plain=True)
        store.export(io.BytesIO(), streams=[marker], plain=True)
        eventstore.import_log(io.BytesIO(exported.getvalue()), f"sqlite:///{folder}/imported.db")
        with eventstore.open(None) as temporary:
            temporary.append(marker, marker, marker)
        store.append("large", "T", large)
        store.erase("other", reason=marker)
        store.compact()
        store.rebuild()
        assert store.verify().ok
