"""Search, in Python and as a command."""

import asyncio
import datetime
import json
import random
import re
import signal
import subprocess
import uuid
from typing import Any, TypedDict

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState

import eventstore
import eventstore_projections
from eventstore import InvalidInputError, NewEvent, stream_name
from eventstore.toolkit import Aio
from eventstore_projections import Episodes, Keys, Retention, Sessions, WorkQueue, search
from eventstore_projections._upkeep import search as searching
from eventstore_projections.kinds import select
from eventstore_projections.langgraph import EventLogMemoryStore, EventLogSaver
from eventstore_projections.threads import Threads
from eventstore_tools.cli import cli
from support.cli import run, spawn
from support.graphs import TranscriptState, chain, chat, config, delta_state, say
from support.versions import versions_of


class Anything(TypedDict):
    value: Any


def marked(hit):
    return hit.snippet[slice(*hit.span)]


def texts(value, path=()):
    """Each key and scalar of a value that was read whole."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(value, dict):
                yield (*path, key), str(key)
            yield from texts(item, (*path, key))
    elif value is not None:
        yield path, value.decode() if isinstance(value, bytes) else str(value)


def plain_scan(store, is_match):
    """Where each matching text first stood: in a key once, and in each episode."""
    met = set()
    for event in store.read():
        scope = event.offset if event.stream == "$episodes" else event.stream
        for path, text in texts(event.data):
            if is_match(text) and (scope, text) not in met:
                met.add((scope, text))
                yield event.offset, path


QUERIES = [
    ("ORDER 4711", False, lambda text: "order 4711" in text.lower()),
    ("STRASSE", False, lambda text: "Straße" in text),
    ("471", False, lambda text: "471" in text),
    ("Заказ", False, lambda text: "заказ" in text),
    (r"^order \d+$|οδος 1", True, re.compile(r"(?im)^order \d+$|ΟΔΟΣ 1").search),
]


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_search_equals_a_plain_scan(seed):
    rng = random.Random(seed)
    with eventstore.open() as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr(searching._Met, "replace", lambda *_: "")  # edits have tests of their own
        keys, episodes = Keys(store), Episodes(store)
        saves = [lambda it: keys.save("a", it), lambda it: keys.save("b", it), episodes.record]
        values = [(rng.choices(saves, [3, 3, 1])[0], it) for it in versions_of(rng, 10)]
        store.atomically(lambda: [save(it) for save, it in values])
        store.erase(offsets=[rng.randint(1, store.head)])
        for wanted, regex, is_match in rng.sample(QUERIES, 2):
            hits = [hit for hit in search(store, wanted, regex=regex) if hit.path[:1] != ("$meta",)]
            expected = [it for it in plain_scan(store, is_match) if it[0] < store.head]
            assert [(h.offset, h.path) for h in hits] == sorted(expected, key=lambda it: -it[0])
            assert all(is_match(marked(hit)) for hit in hits)


@pytest.mark.parametrize("state", [MessagesState, delta_state(7), TranscriptState])
@settings(max_examples=2)
@given(seed=st.integers(0, 2**32))
def test_search_of_threads_equals_a_scan_of_their_states(state, seed):
    rng = random.Random(seed)
    with eventstore.open() as store:
        graph, said = chat(EventLogSaver(store), state), set()
        for turn in range(12):
            text = f"{turn} {'… ' * rng.choice([0, 100, 5000])}{rng.choice(['Refund', 'other'])}"
            say(graph, text, thread := rng.choice("ab"))
            said |= {(thread, it) for it in (text, f"re: {text}") if "Refund" in it}
        hits = [hit for hit in search(store, "refund") if hit.path[-1] == "content"]
        assert sorted(hit.name for hit in hits) == sorted(thread for thread, _ in said)
        assert [hit.offset for hit in hits] == sorted({hit.offset for hit in hits}, reverse=True)


@pytest.mark.parametrize(
    "version",
    [
        lambda n: {"note": "for Order 4711", "n": n},
        lambda n: ["for Order 4711 " * 20, *(f"{k} " * 50 for k in range(n))],
        lambda n: "for Order 4711\n" + "".join(f"line {k}\n" for k in range(n)),
        lambda n: {"text": "word " * 50 + "Order 4711" + " and" * n},
        lambda n: {"text": f"{n}\n" + "word " * 5000 + "Order 4711" + " word" * 5000},
    ],
)
def test_a_text_in_500_versions_is_one_hit_at_its_first(store, version):
    keys = Keys(store)
    keys.save("k", "nothing yet")
    store.atomically(lambda: [keys.save("k", version(n)).offset for n in range(500)])
    assert [(hit.kind, hit.name, hit.offset) for hit in search(store, "order 4711")] == [
        ("key", "k", 2)
    ]
    assert [hit.offset for hit in search(store, "order 4711", after=300)] == [301]
    assert [hit.offset for hit in search(store, "order 4711", every=True, limit=2)] == [501, 500]


def test_a_new_mention_in_an_edited_text_is_a_new_hit(store):
    keys = Keys(store)
    for text in (
        "Order 1 is late\n",
        "Order 1 is late\nOrder 2 too\n",
        "Order 1 came\nOrder 2 too",
    ):
        keys.save("notes", text)
    hits = search(store, r"order.*", regex=True)
    assert [*map(marked, hits)] == ["Order 1 came", "Order 2 too", "Order 1 is late"]


def test_your_small_events_each_count_and_your_large_ones_are_versions(store):
    for number in range(3):
        store.append("orders", "Placed", {"by": "ana", "number": number})
        store.append("report", "Saved", {"by": "ana", "rows": [*range(3000 + number)]})
    assert [(hit.name, hit.offset) for hit in search(store, "ana")] == [
        ("orders", 5),
        ("orders", 3),
        ("report", 2),
        ("orders", 1),
    ]


def test_a_match_across_the_pieces_of_a_long_text_is_found(store):
    words = [f"ж{n:04}" for n in range(4000)]
    Keys(store).save("long", " ".join(words))
    for start in range(0, 3900, 97):  # these overlap, so that every cut lies within one
        wanted = " ".join(words[start : start + 100])
        (hit,) = search(store, wanted.upper())
        assert wanted.startswith(marked(hit))


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [
        ("Straße", "STRASSE"),
        ("STRASSE", "straße"),
        ("ΟΔΟΣ", "οδος"),
        ("İSTANBUL", "istanbul"),
        ("ılık", "ILIK"),
        ("Jose\u0301", "JOSÉ"),
        ("José", "jose\u0301"),
        ("ПРИВЕТ", "привет"),
        ("a.*(b", "A.*(B"),
        ("\0\ud800", "\0\ud800"),
    ],
)
def test_case_is_ignored_in_any_script_and_the_match_is_marked(store, stored, wanted):
    Keys(store).save("k", "Maße e\u0301 İ " * 200 + stored + " ß end")
    assert [*map(marked, search(store, wanted))] == [stored]
    assert len([*search(store, wanted, case_sensitive=True)]) == (wanted == stored)


@pytest.mark.parametrize("regex", [False, True])
@pytest.mark.parametrize("name", ["José", "東京", "café 😀"])
def test_what_a_tool_has_escaped_in_its_json_is_found(store, name, regex):
    Keys(store).save("result", escaped := json.dumps({"note": "für", "name": name}))
    assert [*map(marked, search(store, name.upper(), regex=regex))] == [name]
    assert [*map(marked, search(store, escaped[-9:]))] == [escaped[-9:]]


def test_the_bookkeeping_of_memories_is_not_found(store):
    index = {"dims": 1, "embed": lambda texts: [[1]] * len(texts)}
    memory = EventLogMemoryStore(store, index=index)
    memory.put(("users",), "a", {"text": "flies first class"}, index=["text"], ttl=5)
    memory.put(("users",), "b", {})
    hits = search(store, r"first|created|_|index|vector|\d", regex=True)
    assert [(hit.name, hit.path) for hit in hits] == [("users/a", ("text",))]


def test_scalars_are_found_as_they_are_written(store):
    id, day = uuid.uuid4(), datetime.date(2031, 5, 17)
    value = {"id": id, "day": day, "number": 987654321, "raw": "né".encode()}
    Keys(store).save("k", value)
    chain(EventLogSaver(store), Anything, put=lambda _: {"value": value}).invoke({}, config())
    for wanted in (str(id), "2031-05-17", "987654321", "NÉ"):
        assert [hit.kind for hit in search(store, wanted)] == ["thread", "key"]


def test_every_kind_is_searched_on_every_backend(location):
    with eventstore.open(location) as store:
        Keys(store).save("k", "a Walrus", "user:ana")
        Episodes(store).record({"saw": "walrus"})
        say(chat(EventLogSaver(store)), "…" * 300 + "walrus", "ana:1")
        Sessions(store).start("Feed the walrus", id="s1").end()
        WorkQueue(store, "zoo").submit("feed", {"who": "walrus"})
        EventLogMemoryStore(store).put(("users", "ana"), "likes", {"text": "walruses"})
        store.append(stream_name("conversation", "c"), "$ItemAdded", {"content": "walrus"})
        store.append("zoo", "Fed", "walrus")
        assert [*dict.fromkeys((hit.kind, hit.name) for hit in search(store, "WALRUS"))] == [
            ("stream", "zoo"),
            ("conversation", "c"),
            ("memory", "users/ana/likes"),
            ("job", "zoo/feed"),
            ("session", "s1"),
            ("thread", "ana:1"),
            ("episode", "episodes"),
            ("key", "user:ana/k"),
        ]


def test_names_types_and_metadata_are_searched(store):
    for number in range(3):
        Keys(store).save("walrus", number)
    store.append("zoo", "WalrusFed", meta={"by": "walrus keeper"})
    say(chat(EventLogSaver(store)), "hello", config("t", user_id="walrus-7"))
    assert [(hit.offset, hit.path) for hit in search(store, "walrus")] == [
        (5, ("$meta", "user_id")),
        (4, ("$meta", "by")),
        (4, ("$type",)),
        (1, ("$name",)),
    ]
    assert [*search(store, "branch:to")] == []


def test_a_selection_and_a_time_narrow_it(store):
    keys, episodes = Keys(store), Episodes(store)
    for user in ("ana", "anabel"):
        keys.save("k", "walrus", f"user:{user}")
        episodes.record({"user": user, "saw": "walrus"})
    middle = store.now()
    store.append("zoo", "Fed", "walrus")

    def offsets(*selection, **options):
        return [hit.offset for hit in search(store, "walrus", *selection, **options)]

    assert offsets(namespace="user:ana", episodes={"user": "ana"}) == [2, 1]
    assert offsets(select(store, stream="zoo"), episodes={"user": "anabel"}) == [5, 4]
    assert offsets(thread="nobody") == []
    assert (offsets(after=middle), offsets(after=1, until=3), offsets(limit=1)) == (
        [5],
        [3, 2],
        [5],
    )


def test_what_was_erased_or_pruned_is_never_found(store):
    keys, shared = Keys(store), ["kept " * 100] * 3
    first = keys.save("k", [*shared, "secret " * 100]).offset
    keys.save("k", shared)
    keys.save("k", shared)
    say(chat(EventLogSaver(store)), "secret")
    assert len({hit.name for hit in search(store, "secret")}) == 2
    store.erase(offsets=[first])  # its pieces stay until a compaction
    Threads(store).delete("t")
    Retention(keep_versions=1).prune(store)
    assert [*search(store, "secret")] == []
    assert [hit.offset for hit in search(store, "kept")] == [3]


class Secret:
    text = "walrus"


def test_what_cannot_be_read_is_counted_and_said(store, path):
    encrypted = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    say(chat(EventLogSaver(store, serde=encrypted)), "walrus", "encrypted")
    pickling = EventLogSaver(store, serde=JsonPlusSerializer(pickle_fallback=True))
    chain(pickling, Anything, put=lambda _: {"value": Secret()}).invoke({}, config("pickled"))
    Keys(store).save("image", b"\x89PNG\xff")
    streams = []
    assert [*search(store, "walrus", on_unreadable=streams.append)] == []
    assert {*streams} == {"$thread/encrypted", "$thread/pickled", "$key/default/image"}
    assert streams.count("$thread/pickled") == 1
    with pytest.warns(UserWarning, match=f"Left out {len(streams)} values"):
        list(search(store, "walrus"))
    said = run(path, "search", "walrus", status=1).stderr
    assert f"Could not read {len(streams)} values" in said and "3 of the keys and threads" in said


def test_the_first_hit_comes_before_the_rest_is_read(store):
    store.append_many(NewEvent("s", "T", "walrus") for _ in range(3000))
    done = []
    assert next(search(store, "walrus", progress=lambda n, _: done.append(n))).offset == 3000
    assert done == [0]


def test_it_has_an_asyncio_form(store):
    say(chat(EventLogSaver(store)), "walrus")

    async def main():
        ask = Aio(eventstore_projections)
        return [hit async for hit in ask.search(store, "walrus")], await ask.messages(store)

    hits, rows = asyncio.run(main())
    assert (hits, len(rows)) == ([*search(store, "walrus")], 2)


@pytest.mark.parametrize(
    "options",
    [{"text": ""}, {"text": 7}, {"text": "(", "regex": True}, {"text": "a", "thred": "t"}],
)
def test_bad_arguments_are_refused_at_the_call(store, options):
    with pytest.raises(InvalidInputError):
        search(store, **options)


def test_the_command(store, path):
    graph = chain(EventLogSaver(store), MessagesState, a=lambda _: {"messages": AIMessage("Hi")})
    graph.invoke({"messages": [HumanMessage("Where is \x1b[2J Order 4711?")]}, config("ana:1"))
    Keys(store).save("k", "order 4712")
    (line,) = run(path, "search", "ORDER 4711", "--json", "--threads", "ana:").stdout.splitlines()
    assert json.loads(line) == {
        "kind": "thread",
        "name": "ana:1",
        "offset": 1,
        "time": next(store.read()).time.isoformat(),
        "path": ["__start__", "messages", 0, "content"],
        "snippet": "Where is \x1b[2J Order 4711?",
    }
    words = ["--store", str(path), "search", "-E", r"order \d+", "--limit", "2"]
    key, thread = CliRunner().invoke(cli, words, color=True).stdout.splitlines()
    assert key.endswith("key k  \x1b[31m\x1b[1morder 4712\x1b[0m") and "\\u001b[2J" in thread
    assert run(path, "search", "order", "--since", store.head, status=1).output == ""
    assert "no regular expression" in run(path, "search", "-E", "(", status=2).stderr
    assert "Nothing matches --thread" in run(path, "search", "a", "--thread", "x", status=1).stderr


def test_ctrl_c_ends_even_a_pathological_expression(store, path):
    store.append("s", "T", "a" * 60 + "!")
    store.append("s", "T", "aa")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with spawn(path, "search", "-E", "^(a+)+$", **pipes) as process:
        try:
            assert process.stdout.readline().endswith("aa\n")
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 1
