"""Writes format1/: a store with every kind of event, its export, and the answers that it gives.

    python tests/guarantees/make_format1.py

Those files stand for the stores that users have. Once a release has written format 1, never make
them again: put new kinds of event in a second store beside this one.
"""

import asyncio
import contextlib
import json
import math
import shutil
import tempfile
import time
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from unittest import mock
from uuid import UUID, uuid4

import msgspec
from blake3 import blake3
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

import eventstore
import eventstore_projections as projections
from eventstore.toolkit import to_jsonable
from eventstore_projections.langgraph import EventLogMemoryStore, EventLogSaver
from eventstore_projections.openai_agents import EventLogSession
from eventstore_projections.threads import Threads, import_sqlite

FOLDER = Path(__file__).with_name("format1")
LONG_NAME = "long-" * 90

# By name: a value, and its encoding as docs/format.md gives it.
VALUES = {
    "none": (None, "c0"),
    "bool": (True, "c3"),
    "int": (-129, "d1ff7f"),
    "largest plain int": (2**64 - 1, "cfffffffffffffffff"),
    "big int": (2**64, "c70904010000000000000000"),
    "big negative int": (-(2**63) - 1, "c70904ff7fffffffffffffff"),
    "float": (1.5, "cb3ff8000000000000"),
    "negative zero": (-0.0, "cb8000000000000000"),
    "infinity": (math.inf, "cb7ff0000000000000"),
    "nan": (math.nan, "cb7ff8000000000000"),
    "str": ("é\0", "a3c3a900"),
    "surrogate": ("\ud800", "c70305eda080"),
    "bytes": (b"\xff", "c401ff"),
    "list": ([1, [2]], "92019102"),
    "dict": ({"b": 1, 2: None}, "82a1620102c0"),
    "dict like a tag": ({"$set": 1}, "81a42473657401"),
    "tuple": ((1, 2), "c70301920102"),
    "set": ({"a", 2, 1}, "c70502930102a161"),
    "frozenset": (frozenset({1}), "d5039101"),
    "naive datetime": (datetime(1, 1, 1, 0, 0, 1, fold=1), "d70693ce000f4240c001"),
    "aware datetime": (
        datetime(1, 1, 2, tzinfo=timezone(timedelta(hours=1))),
        "d80693cf000000141dd76000ced693a40000",
    ),
    "date": (date(1, 1, 2), "d40702"),
    "timedelta": (timedelta(-1, 2, 3), "d60893ff0203"),
    "decimal": (Decimal("1.0e+3"), "c70609312e30452b33"),
    "uuid": (UUID(int=1), "d80a" + "00" * 15 + "01"),
}


def noise(seed, size):
    return blake3(seed.encode()).digest(size)


def words(seed, count):
    return " ".join(f"word{byte % 40}" for byte in noise(seed, count))


# Each meets another of the rules by which a value is cut.
LARGE_VALUES = {
    "least that is cut": "x" * 510,
    "text": words("text", 9000),
    "text with no cut in it": "a" * 70_000,
    "many bytes": noise("bytes", 6000),
    "run of small elements": list(range(4000)),
    "messages": [{"id": n, "content": words(str(n), 30)} for n in range(40)],
    "map": {f"key {n}": words(f"map {n}", 10 + 150 * n) for n in range(4)},
    "elements at the limits": [
        *("e" * size for size in (125, 126, 7997, 7998)),
        *([7] * size for size in (253, 254)),
        *({"k": "v" * size} for size in (2042, 2043)),
    ],
    "tuple and set": (frozenset(range(400)), tuple(words(str(n), 30) for n in range(6))),
    "too many open parts": [["p" * 120, "q" * 120, str(n) * 130] for n in range(4)],
    "surrogates": "\udc80" * 1000,
}


class Totals(eventstore.Projection):
    name = "totals"
    streams = ("orders",)

    def initial(self):
        return {}

    def apply(self, state, event):
        return state | {event.data["item"]: state.get(event.data["item"], 0) + event.data["count"]}


class ByItem(eventstore.Index):
    name = "by-item"
    streams = ("orders",)

    def rows(self, event):
        item, count = event.data["item"], event.data["count"]
        return [((item, -count, b"\0\1", datetime(2026, 1, count, tzinfo=UTC)), count)]


class Story(msgspec.Struct):
    place: str = ""
    clues: list[str] = []
    id: UUID = msgspec.field(default_factory=uuid4)


class Preferences(msgspec.Struct):
    theme: str = "light"
    font: str = "serif"


def write_log(store):
    store.register(ByItem())
    for name, (value, _) in VALUES.items():
        store.append("values", name, value)
    for name, value in LARGE_VALUES.items():
        store.append("large", name, value)
    store.append("orders", "Ordered", {"item": "tea", "count": 2}, id="first", meta={"by": "web"})
    store.append("orders", "Ordered", {"item": "rye " * 30, "count": 1})
    store.snapshot(Totals())
    store.append("orders", "Ordered", {"item": "tea", "count": 3})
    store.append(LONG_NAME, "\udfff", id="\ud800")
    store.append("private", "Noted", words("private", 200))
    store.erase("private")


def write_state(store):
    keys = projections.Keys(store)
    for phase in ("plan", "build", "test"):
        keys.save("phase", phase, "agent")
    keys.save("a/b%", (1, 2), "nested/space", ttl=3600)
    keys.save("brief", 1, ttl=0.001)
    keys.save("dropped", 1)
    keys.delete("dropped")
    time.sleep(0.01)
    projections.Retention(keep_versions=2).archive(store, "archive")
    store.checkpoint(id="kept", meta={"why": "release"})
    store.delete_checkpoint(store.checkpoint(id="passing"))
    keys.save("phase", "astray", "agent")
    keys.restore("kept")
    projections.Episodes(store).record({"action": "search", "reward": 1})
    projections.Introspections(store).record({"thought": "slow down"})
    projections.Settings(store, Preferences).update(theme="dark")
    story = projections.Accumulator(store, "story", Story)
    story.update(place="cellar", clues=["key"])
    story.update(clues=["map"])
    Path("older").mkdir()
    Path("older/state.json").write_text('{"user:ana:prefs": "dark"}')
    projections.import_json_folder(store, "older")
    # The JSON backend has to open its own store, so its mark is carried over.
    with projections.StateManager({"backend": "json", "data_dir": "json"}) as manager:
        for event in manager.store.read(types="$MovedIn"):
            store.append(event.stream, event.type, event.data, meta=event.meta)


def write_sessions(store):
    sessions, ledger = projections.Sessions(store), projections.Ledger(store)
    Path("old.md").write_text("# Progress\n[2025-01-02 03:04:05] Session old: Begin [x] -> ok\n")
    ledger.import_file("old.md")
    sessions.start("Review\nall", id="review", metadata={"model": "small"})
    sessions.update("review", metadata={"turns": 3})
    sessions.end("review", "blocked")
    sessions.resume("review")
    sessions.end("review")
    sessions.start("Mistake", id="mistake")
    sessions.delete("mistake")
    sessions.start("Go on", id="open")
    ledger.update()
    progress, state = Path("PROGRESS.md"), Path("STATE.json")
    progress.write_text(progress.read_text().replace("blocked", "fine") + "A note.\n")
    state.write_text(json.dumps(json.loads(state.read_text()) | {"last_updated": "now", "n": 1}))
    ledger.update()


def write_work(store):
    cache = projections.Cache(store, {"search": 3600})
    cache.get_or_compute("search", {"q": ["tea", 1]}, lambda: ["found"])
    with contextlib.suppress(ZeroDivisionError):
        cache.get_or_compute("search", "broken", lambda: 1 / 0)
    cache.set("search", "stale", 1)
    cache.invalidate("search", "stale")
    queue = projections.WorkQueue(store, "mail", max_attempts=1, actor="worker")
    queue.submit("sent", {"to": "team"})
    queue.submit("sent", {"to": "team"})
    job = queue.claim(timeout=0)
    job.extend()
    job.complete("done")
    queue.submit("bounced")
    queue.claim(timeout=0).fail("no such address")
    queue.submit("running")
    queue.claim(3600, timeout=0)
    queue.submit("waiting", 4)


async def write_conversation(store):
    conversation = EventLogSession(store, "chat")
    await conversation.add_items([{"role": "user", "content": "forget this"}])
    await conversation.clear_session()
    await conversation.add_items([{"role": "user", "content": text} for text in ("hi", "oops")])
    await conversation.pop_item()


def chat(store):
    def reply(state):
        last = state["messages"][-1]
        return {"messages": [AIMessage(f"re: {last.content}", id=f"re-{last.id}")]}

    builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    return builder.compile(checkpointer=EventLogSaver(store))


def thread(id):
    return {"configurable": {"thread_id": id}}


def write_graphs(store):
    with SqliteSaver.from_conn_string("old.db") as old:
        chat(store).builder.compile(checkpointer=old).invoke({"messages": ["Hi"]}, thread("old"))
    import_sqlite(store, "old.db")
    memory = EventLogMemoryStore(store)
    memory.put(("users", "1"), "likes", {"drink": "tea"}, ttl=60)
    memory.put(("users", "1"), "dropped", {})
    memory.delete(("users", "1"), "dropped")
    with mock.patch.object(store, "now", return_value=store.now() + timedelta(minutes=30)):
        memory.get(("users", "1"), "likes", refresh_ttl=True)
    for id, text in [("idle", "bye"), ("talk", "hello"), ("talk", "again")]:
        chat(store).invoke({"messages": [HumanMessage(text, id=text)]}, thread(id))
    store.checkpoint(id="shield")
    Threads(store).prune(idle=0, prefix="idle")


def write(store):
    for part in (write_log, write_state, write_sessions, write_work, write_graphs):
        part(store)
    asyncio.run(write_conversation(store))
    store.subscribe(consumer="mailer", after=3)


def fields(things, names):
    """Only the named fields, so that a class may gain others."""
    return [[getattr(thing, name) for name in names.split()] for thing in things]


def past(store, stream):
    def last(offset):
        try:
            return getattr(store.last(stream, offset), "offset", None)
        except eventstore.HistoryPrunedError:
            return "pruned"

    answers = [last(offset) for offset in range(store.head + 1)]
    return {at: now for at, now in enumerate(answers) if at == 0 or now != answers[at - 1]}


QUESTIONS = {
    "fingerprint": lambda store: store.fingerprint(),
    "events": lambda store: [
        f"{e.offset} {e.stream[:60]!a} {e.version} {e.type!a} {e.time} {e.id!a} {e.hash}"
        for e in store.read()
    ],
    "versions": lambda store: {name: store.version(name) for name in store.streams()},
    "the past of pruned and erased streams": lambda store: {
        name: past(store, name) for name in ("private", *store.streams("$key/"))
    },
    "consumers": lambda store: store.consumers(),
    "checkpoints": lambda store: fields(store.checkpoints(), "id offset time meta"),
    "fold": lambda store: store.project(Totals()),
    "index": lambda store: fields(store.query(ByItem()), "key value offset"),
    "keys": lambda store: fields(
        projections.Keys(store).current(), "namespace key value version expires_at restored_from"
    ),
    "keys at a checkpoint": lambda store: projections.Keys(store).as_dict("agent", "kept"),
    "an imported key": lambda store: fields(
        [projections.Keys(store).get("prefs", "user:ana")], "value meta"
    ),
    "episodes": lambda store: projections.Episodes(store).recent(),
    "introspections": lambda store: projections.Introspections(store).recent(),
    "settings": lambda store: projections.Settings(store, Preferences).get(),
    "accumulator": lambda store: projections.Accumulator(store, "story", Story).get(),
    "archives": projections.list_archives,
    "sessions": lambda store: fields(
        projections.Sessions(store).list(), "id task mode metadata started_at result status"
    ),
    "ledger": lambda store: projections.Ledger(store).text().splitlines(),
    "cache": lambda store: [
        projections.Cache(store, {"search": 1}).get("search", query)
        for query in ({"q": ["tea", 1]}, "broken", "stale")
    ],
    "queue": lambda store: fields(
        projections.WorkQueue(store, "mail").jobs(), "id key state asked_by payload result error"
    ),
    "conversation": lambda store: asyncio.run(EventLogSession(store, "chat").get_items()),
    "memory": lambda store: fields(
        EventLogMemoryStore(store).search(("users",), refresh_ttl=False),
        "namespace key value created_at updated_at",
    ),
    "threads": lambda store: fields(Threads(store).list(), "id checkpoints updated_at"),
    "a thread's history": lambda store: fields(
        Threads(store).history("talk"), "checkpoint_id parent_id step source nodes"
    ),
    "a thread's messages": lambda store: [
        message["content"] for message in Threads(store).state("talk").values["messages"]
    ],
    "a graph's states": lambda store: [
        [state.next, fields(state.values["messages"], "type id content")]
        for state in chat(store).get_state_history(thread("talk"))
    ],
}


def answer(store, question):
    """With the clock stopped at the last event, so that nothing expires as the years pass."""
    with mock.patch.object(store, "now", return_value=store.time_at(store.head)):
        return to_jsonable(QUESTIONS[question](store))


def main():
    folder = FOLDER.resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with eventstore.open("store") as store, open("export.jsonl", "wb") as export:
            write(store)
            answers = {question: answer(store, question) for question in QUESTIONS}
            store.compact()
            store.export(export)
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree("store", folder / "store", ignore=shutil.ignore_patterns("lock.mdb"))
        shutil.copy("export.jsonl", folder)
    (folder / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
    (folder / ".gitattributes").write_text("* -text\n")


if __name__ == "__main__":
    main()
