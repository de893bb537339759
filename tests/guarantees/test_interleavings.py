"""A call that is made of several transactions stays right, whoever commits between two of them."""

import asyncio
import io
import operator
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

import pytest
from langgraph.checkpoint.base import empty_checkpoint

import eventstore
from eventstore import ConflictError, Index, Projection, Store
from eventstore.toolkit import RESERVED_PREFIX, first_rows
from eventstore_projections import (
    Accumulator,
    Cache,
    Episodes,
    Keys,
    Ledger,
    Recordings,
    Retention,
    Sessions,
    Settings,
    StateManager,
    UnknownSessionError,
    WorkQueue,
    check_health,
    measure_usage,
    messages,
    recorded,
)
from eventstore_projections.langgraph import EventLogMemoryStore, EventLogSaver
from eventstore_projections.threads import ThreadNotFoundError, Threads
from eventstore_tools.ui._app import _ANSWERS, ask
from eventstore_tools.ui._query import Query
from support.graphs import config
from support.interleaving import interleavings, no_background_tasks
from support.memories import Model

INSTANT = 1e-6
USER = ("users", "ana")


def large(store):
    """It is stored in pieces, which a read fetches in a transaction of their own."""
    return [f"{store.head} {n} " * 150 for n in range(4)]


# Each of these writes the next version of one kind of thing.


class Offsets(Projection):
    name, prefixes = "offsets", ("$own/",)

    def initial(self):
        return []

    def apply(self, state, event):
        return [*state, event.offset]


class Numbered(Index):
    name, prefixes = "numbered", ("$own/",)

    def rows(self, event):
        return [((n % 3, n), None) for n in range(9)]


def own(store):
    store.register(Numbered())
    store.append("$own/a", "T", large(store))


@dataclass
class Pair:
    a: int = 0
    b: int = 0


def keys(store):
    Settings(store, Pair, "default").update(a=store.head, b=store.head)
    Keys(store).save("large", large(store))
    Keys(store).save("lapsed", 1, "other", ttl=INSTANT)


@dataclass
class Notes:
    notes: Annotated[list[str], operator.add] = field(default_factory=list)


def notes(store):
    Accumulator(store, "notes", Notes).update(notes=large(store))


def episodes(store):
    Episodes(store).record(large(store))


def cache(store):
    Cache(store, {"kind": 3600}).set("kind", "query", large(store))


def jobs(store):
    (queue := WorkQueue(store, "q")).submit("a", large(store))
    queue.claim(timeout=0).complete(large(store))


def memory_of(store):
    return EventLogMemoryStore(store, index=Model().index())


def memories(store):
    for namespace in (USER, ("users", "bo")):
        memory_of(store).put(namespace, "name", {"text": str(store.head)})
    memory_of(store).put(("other",), "lapsed", {}, ttl=INSTANT / 60)


def threads(store):
    saver, first = EventLogSaver(store), config(checkpoint_ns="")
    last, values = saver.get_tuple(first), {"channel_values": {"notes": large(store)}}
    values["channel_values"]["messages"] = [{"role": "user", "content": "Hi", "id": "1"}]
    saved = saver.put(last.config if last else first, empty_checkpoint() | values, {}, {})
    saver.put_writes(saved, [("notes", large(store))], "task")


def sessions(store):
    def end_one_and_start_another():
        for session in Sessions(store).unfinished():
            session.end()
        Sessions(store).start("task", id=f"s{store.head}").update(notes=large(store))

    store.atomically(end_one_and_start_another)


def recordings(store):
    with Recordings(store).record(f"r{store.head}"):
        recorded(name="large")(lambda: large(store))()


def shared_state(store):
    from eventstore_projections.google_adk import EventLogSessionService

    create = EventLogSessionService(store).create_session
    return asyncio.run(create(app_name="a", user_id="u", state={"app:n": store.head}))


def items_of(store):
    from eventstore_projections.openai_agents import EventLogSession

    return EventLogSession(store, "chat")


def conversations(store):
    said = [{"role": "user", "content": "".join(large(store))}, {"role": "user", "content": "?"}]
    asyncio.run(items_of(store).add_items(said))


def transcripts(store):
    from eventstore_projections.claude_agent_sdk import EventLogSessionStore

    key = {"project_key": "p", "session_id": "s", "subpath": "helper"}
    asyncio.run(EventLogSessionStore(store).append(key, [{"type": "user"}]))


# Rivals


def prune(store):
    kept = "versions", "episodes", "thread_checkpoints", "memory_versions"
    Retention(**{f"keep_{name}": 1 for name in kept}, jobs_older_than=INSTANT).prune(store)
    store.prune(lambda _: [*store.offsets("$own/a")][:-1])
    store._orphans._sweep()


def drop_idle(store):
    kinds = "threads", "memories", "conversations", "recordings"
    Retention(limits={f"{kind}_idle_for": INSTANT for kind in kinds}).prune(store)


def erase(store):
    store.erase(*(name for name in store.streams() if not name.startswith(RESERVED_PREFIX)))


def forget_checkpoints(store):
    for checkpoint in store.checkpoints():
        store.delete_checkpoint(checkpoint.id)


def rivals_of(write):
    """Each is a list of steps."""
    shielded = [Store.checkpoint, write, drop_idle, forget_checkpoints]
    return [write, prune], shielded, [erase], [Store.rebuild]


def fill(store, write):
    for _ in range(2):
        write(store)


@pytest.fixture
def backend_name():
    return "lmdb"


@pytest.fixture
def race(new_location):
    """Yields a call's answers, each with what ``look`` saw before and after the rival's steps."""

    def race(write, call, rivals, look=lambda store: None):
        def rival(steps, store):
            moments = [look(store)]
            for step in steps:
                step(store)
                moments.append(look(store))
            return moments

        with eventstore.open() as original:
            fill(original, write)
            for steps in rivals:
                yield from interleavings(original, new_location, call, partial(rival, steps))

    with no_background_tasks():
        yield race


def cases(table):
    params = [
        pytest.param(write, call, id=f"{write.__name__}-{name}")
        for write, calls in table.items()
        for name, call in calls.items()
    ]
    return pytest.mark.parametrize(("write", "call"), params)


def or_absent(call, store):
    try:
        return call(store)
    except (ThreadNotFoundError, UnknownSessionError):
        return "absent"


def plain(found):
    return [session and session.as_dict() for session in found]


def hits(found):
    return [(item.namespace, item.value, item.score) for item in found]


READS = {
    own: {
        "last": lambda s: s.last("$own/a"),
        "project": lambda s: s.project(Offsets()),
    },
    keys: {
        "load": lambda s: Keys(s).load("large"),
        "as_dict": lambda s: Keys(s).as_dict(),
        "settings": lambda s: Settings(s, Pair, "default").get(),
    },
    notes: {"get": lambda s: Accumulator(s, "notes", Notes).get()},
    episodes: {
        "recent": lambda s: Episodes(s).recent(),
        "count": lambda s: Episodes(s).count(),
    },
    cache: {"get": lambda s: Cache(s, {"kind": 3600}).get("kind", "query")},
    memories: {
        "get": lambda s: memory_of(s).get(USER, "name"),
        "search": lambda s: hits(memory_of(s).search(USER)),
        "filter": lambda s: hits(memory_of(s).search(USER, filter={"text": {"$ne": ""}})),
        "namespaces": lambda s: memory_of(s).list_namespaces(prefix=("users",)),
    },
    threads: {
        "get_tuple": lambda s: EventLogSaver(s).get_tuple(config()),
        "newest": lambda s: [*EventLogSaver(s).list(config(), limit=1)],
        "list": lambda s: Threads(s).list(),
        "history": lambda s: Threads(s).history("t"),
        "state": lambda s: Threads(s).state("t"),
        "changes": lambda s: Threads(s).changes("t", "notes"),
        "usage": lambda s: Threads(s).usage("t").checkpoints,
        "messages": lambda s: [row.text for row in messages(s, thread="t")],
    },
    conversations: {
        "items": lambda s: asyncio.run(items_of(s).get_items()),
        "messages": lambda s: [*messages(s, conversation="chat")],
    },
    sessions: {
        "get": lambda s: plain([Sessions(s).get("s0")]),
        "list": lambda s: plain(Sessions(s).list()),
        "unfinished": lambda s: plain(Sessions(s).unfinished()),
        "spans_of": lambda s: Sessions(s).spans_of("s0"),
        "summary": lambda s: Sessions(s).summary(),
    },
}


@cases(READS)
def test_an_answer_was_true_at_some_moment(race, write, call):
    call = partial(or_absent, call)
    for answer, moments in race(write, call, rivals_of(write), look=call):
        assert answer in moments


@pytest.mark.slow
@pytest.mark.parametrize("backend_name", ["postgresql"])
@cases({memories: {"search": READS[memories]["search"]}, threads: READS[threads]})
def test_on_a_server_too(race, write, call):
    for answer, moments in race(write, call, [[write, prune]], look=call):
        assert answer in moments


LISTINGS = {
    own: {
        "read": lambda s: [*s.read("$own/a")],
        "query": lambda s: [*s.query(Numbered())],
    },
    keys: {
        "current": lambda s: [*Keys(s).current()],
        "diff": lambda s: [*Keys(s).diff(2, on_pruned=lambda *name: None)],
        "statistics": lambda s: StateManager(s).get_statistics()["namespaces"],
    },
    jobs: {"jobs": lambda s: [*WorkQueue(s, "q").jobs()]},
    threads: {"list": lambda s: [*EventLogSaver(s).list(None)]},
    recordings: {"list": lambda s: [(it.id, it.status) for it in Recordings(s).list()]},
}


@pytest.mark.slow
@cases(LISTINGS)
def test_a_listing_invents_nothing(race, write, call):
    for listed, moments in race(write, call, rivals_of(write), look=call):
        assert all(any(item in moment for moment in moments) for item in listed)


WRITES = {  # a stream, and how many events each write adds to it
    own: ("$own/a", 1),
    keys: ("$key/default/large", 1),
    notes: ("notes", 1),
    episodes: ("$episodes", 1),
    memories: ("$memory/users/ana/name", 2),
    sessions: ("$sessions", 2),
}


@pytest.mark.parametrize("write", WRITES)
def test_neither_of_two_writes_is_lost(race, write):
    stream, events = WRITES[write]

    def growth(store):
        write(store)
        return store.version(stream) - before

    with eventstore.open() as alone:
        fill(alone, write)
        before = alone.version(stream)
    assert {grown for grown, _ in race(write, growth, [[write]])} == {2 * events}


def is_exported(store):
    lost = store.export(file := io.BytesIO()).lost_count
    with eventstore.open() as copy:
        eventstore.import_log(io.BytesIO(file.getvalue()), copy.location)
        return not lost and copy.verify().ok


def is_backed_up(store):
    with eventstore.open() as copy:
        store.backup(copy.location)
        return copy.verify().ok


AUDITS = {
    "verify": lambda s: s.verify(projections=[Numbered()]).ok,
    "health": lambda s: check_health(s, min_free_bytes=0).ok,
    "export": is_exported,
    "backup": is_backed_up,
}


@pytest.mark.slow
@pytest.mark.parametrize("audit", AUDITS)
def test_there_is_no_false_alarm(race, audit):
    assert all(ok for ok, _ in race(own, AUDITS[audit], [[own, prune], [erase, Store.rebuild]]))


def is_copied_or_refused(store):
    try:
        EventLogSaver(store).copy_thread("t", "copy")
    except ConflictError:
        return True
    return store.version("$thread/copy") > 0


def versions(store):
    for n in range(2):
        Keys(store).save("small", n)


def keeps_two_versions(store):
    Retention(keep_versions=2).prune(store)
    return len([*Keys(store).history("small")]) == 2


def prunes_all_jobs(store):
    Retention(jobs_older_than=INSTANT).prune(store)
    return not any(job.id < 7 for job in WorkQueue(store, "q").jobs())


def drops_transcripts(store):
    drop_idle(store)
    return not any(store.read(prefix="$claude/"))


def lists_what_waits(store):
    (queue := WorkQueue(store, "q")).submit("waits")
    return [job.key for job in queue.jobs("waiting")] == ["waits"]


CLAIMS = {  # how the store is filled, what must be true of a call, and the rival's steps
    "every key": (keys, lambda s: len([*Keys(s).current("default")]) == 3, [keys, prune]),
    "every row": (own, lambda s: len([*s.query(Numbered())]) == 18, [Store.rebuild]),
    "every group": (own, lambda s: len([*first_rows(s, Numbered(), (), ())]) == 3, [Store.rebuild]),
    "waiting jobs": (jobs, lists_what_waits, [Store.rebuild]),
    "a copy": (threads, is_copied_or_refused, [threads, prune]),
    "kept versions": (versions, keeps_two_versions, [keeps_two_versions]),
    "old jobs": (jobs, prunes_all_jobs, [jobs, prune]),
    "idle transcripts": (transcripts, drops_transcripts, [drop_idle]),
    "no removal": (own, lambda s: not measure_usage(s).removed_events, [own]),
    "shared state": (shared_state, shared_state, [shared_state, drop_idle]),
}


@pytest.mark.parametrize("claim", CLAIMS)
def test_a_call_does_what_it_says(race, claim):
    write, holds, steps = CLAIMS[claim]
    assert all(answer for answer, _ in race(write, holds, [steps]))


def test_a_memory_comes_with_its_own_score(race):
    def rank(store):
        return hits(memory_of(store).search(USER, query="name"))

    for answer, moments in race(memories, rank, [[memories]], look=rank):
        assert answer in moments


def test_a_new_note_is_not_taken_for_overwritten(race, tmp_path):
    def note(store):
        Ledger(store, tmp_path).note(f"At {store.head}.")

    for lost, _ in race(note, lambda store: Ledger(store, tmp_path).overwritten(), [[note]]):
        assert lost == []


@pytest.mark.parametrize(
    ("write", "name"), [(episodes, "episodes"), (threads, "threads"), (sessions, "timeline")]
)
def test_the_page_takes_nothing_for_gone_that_was_only_replaced(race, write, name):
    def look(store):
        return ask(_ANSWERS[name], store, Query({}, store, store.location))

    assert all(answer for answer, _ in race(write, look, [[write, prune]], look=look))
