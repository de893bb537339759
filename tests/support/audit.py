"""A log with something of everything in it, and access to its stored bytes."""

import random

import eventstore
from eventstore import NewEvent
from eventstore._audit import walk
from eventstore._format import rows
from eventstore._format.compression import decompress
from eventstore._format.records import encoded_body, is_hole
from eventstore.backends import LOG, PIECES, ROWS


class Count(eventstore.Projection):
    name = "count"

    def initial(self):
        return 0

    def apply(self, state, event):
        return state + 1


class ByType(eventstore.Index):
    name = "by-type"
    needs_data = False

    def rows(self, event):
        return [((event.type,), event.version)]


def large(seed, parts=12):
    rng = random.Random(seed)
    return [rng.randbytes(300).hex() for _ in range(parts)]


def furnish(store):
    """1-3 user, 4-5 $gone (pruned), 6-8 $doc (6 pruned), 9 erased, 10 with an id, 11-13 our own."""
    store.register(ByType())
    store.append_many(NewEvent("user", "T", n, meta={"n": n}) for n in range(3))
    store.append_many(NewEvent("$gone", "T", large(n)) for n in range(2))
    store.append_many(NewEvent("$doc", "U", large(9) + large(10 + n)) for n in range(3))
    store.append("secret", "T", large(20))
    store.append("n" * 500, "T", {1, 2}, id="request")
    store.prune(lambda _: [4, 5, 6])
    store.erase("secret")
    store.checkpoint(id="kept")
    store.snapshot(Count())
    store.subscribe(consumer="mailer", after=13)
    return store


def table(store, number):
    return dict(walk.items(store._log, number, rows.FIRST_KEY, rows.PAST_ALL_KEYS))


def change(store, number, puts=(), deletes=()):
    """Change stored bytes behind the log's back."""

    def work(txn):
        txn.delete(number, list(deletes))
        txn.put(number, list(dict(puts).items()))

    store._log.write(work)


def stored(store):
    return table(store, LOG), table(store, PIECES), table(store, ROWS)


def observed(store):
    """All that a reader can learn, at every point."""

    def last(name, at):
        try:
            return store.last(name, at)
        except eventstore.HistoryPrunedError:
            return "pruned"

    names, points = store.streams(), range(store.head + 1)
    past = {name: (store.version(name), [last(name, at) for at in points]) for name in names}
    return list(store.read()), past, store.consumers(), store.checkpoints(), store.fingerprint()


def all_bytes(folder):
    """Every file of a store, and what is compressed in them."""
    with eventstore.open(folder, readonly=True) as store:
        log, pieces, rows = stored(store)
    found = [content for content in files(folder).values() if content]
    found += [encoded_body(0, record) for record in log.values() if not is_hole(record)]
    snapshots = [value[:-4] for key, value in rows.items() if key.startswith(b"f")]
    return b"".join(found + [decompress(each, 1 << 24) for each in (*pieces.values(), *snapshots)])


def files(folder):
    found = (file for file in folder.rglob("*") if file.name != "lock.mdb")
    return {str(f.relative_to(folder)): f.is_file() and f.read_bytes() for f in found}
