"""Memory by meaning."""

import asyncio
import math
import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.embeddings import Embeddings
from langgraph.store.base import GetOp, ListNamespacesOp, PutOp, SearchOp

import eventstore
from eventstore import InvalidInputError
from eventstore.backends.server.view import View
from eventstore_projections import Retention
from eventstore_projections._memories.vectors import PROBE
from eventstore_projections.kinds import kind_of
from eventstore_projections.langgraph import EventLogMemoryStore
from support.audit import all_bytes
from support.memories import Model, Reference, timeless

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ANA = ("users", "ana")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
MINI_LM = CACHE / "eventstore" / "models" / "all-MiniLM-L6-v2"

words = st.sampled_from(["tea", "rain", "Bergen", "", "é\0"])
places = st.sampled_from([("a",), ("a", "b"), ("c",)])
keys = st.sampled_from("wxyz")
values = st.fixed_dictionaries(
    {"n": st.integers(0, 2)}, optional={"text": words, "tags": st.lists(words, max_size=3)}
)
fields = st.sampled_from([["text"], ["tags[*]", "text"], ["{n,text}"], []])
puts = st.builds(PutOp, places, keys, values, st.none() | st.just(False) | fields, st.none())
searches = st.builds(
    SearchOp,
    st.just(()) | places,
    st.sampled_from([None, {"n": 1}, {"n": {"$gt": 0}}]),
    st.just(99),
    st.just(0),
    words,
)
deletes = st.builds(PutOp, places, keys, st.none(), st.none(), st.none())


@settings(max_examples=40)
@given(
    st.none() | fields,
    st.lists(puts, min_size=4, max_size=10),
    st.lists(puts | deletes | searches, max_size=10),
    st.integers(1, 4),
)
def test_it_ranks_as_in_memory_store_does(fields, first, ops, limit):
    index = Model().index(fields=fields)
    with eventstore.open() as store:
        ours, theirs = EventLogMemoryStore(store, index=index), Reference(index=index)
        for batch in [first, *([op] for op in ops), [SearchOp((), limit=99, query="tea")]]:
            (found, *_), (wanted, *_) = ours.batch(batch), theirs.batch(batch)
            if isinstance(op := batch[0], SearchOp):
                assert timeless(found) == timeless(wanted)
                assert scores(found) == pytest.approx(scores(wanted), abs=1e-6)
                pages = [op._replace(limit=limit, offset=n) for n in range(0, 12, limit)]
                assert [item for page in ours.batch(pages) for item in page] == found


def scores(found):
    return [item.score for item in found]


def best(memory, query, **options):
    (item,) = memory.search((), query=query, limit=1, **options)
    assert item.score == pytest.approx(1, abs=0.01)
    return item.key


def vector_events(store):
    return [event.offset for event in store.read(types="$MemoryEmbedded")]


@pytest.fixture
def model():
    return Model(dims=200)


@pytest.fixture
def memory(store, model):
    return EventLogMemoryStore(store, index=model.index())


def test_a_real_model_finds_the_peanuts(path):
    if not (MINI_LM / "onnx" / "model.onnx").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs a model: run .ci/install-model"
        )
    import onnxruntime
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(MINI_LM / "tokenizer.json")).compile()
    session = onnxruntime.InferenceSession(MINI_LM / "onnx" / "model.onnx")

    def embed_one(text):
        encoded = tokenizer.encode(text)
        ids, mask = np.array([encoded.ids], np.int64), np.array([encoded.attention_mask], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        return session.run(None, inputs)[0][mask == 1].mean(axis=0)

    index = {"dims": 384, "embed": lambda texts: [*map(embed_one, texts)], "fields": ["text"]}
    facts = ["likes window seats", "allergic to peanuts", "has a dog called Rex", "lives in Oslo"]
    with EventLogMemoryStore.from_conn_string(path, index=index) as memory:
        memory.batch(PutOp(ANA, fact, {"text": fact}) for fact in facts)
    with EventLogMemoryStore.from_conn_string(path, index=index) as memory:
        for query, fact in [
            ("which foods must she avoid?", "allergic to peanuts"),
            ("where to sit on a plane", "likes window seats"),
            ("any pets?", "has a dog called Rex"),
        ]:
            assert memory.search(ANA, query=query)[0].key == fact


def test_each_text_is_embedded_once_and_never_under_the_write_lock(store, path, clock):
    class Checked(Model):
        def __call__(self, texts):
            assert not store.in_transaction
            return super().__call__(texts)

    model = Checked()
    memory = EventLogMemoryStore(store, index=model.index())
    memory.batch(PutOp(ANA, key, {"text": "tea"}, ttl=100) for key in "ab")
    memory.put(ANA, "c", {"text": "tea"})
    memory.put(ANA, "d", {"text": "rain"}, index=False)
    clock.advance(3000)
    memory.get(ANA, "a")
    assert model.asked == [PROBE, "tea"]
    with eventstore.open(path) as reopened:
        memory = EventLogMemoryStore(reopened, index=model.index())
        memory.put(ANA, "a", {"text": "tea", "more": "rain"}, index=["text", "more"])
        assert (memory.reindex(), best(memory, "rain")) == (0, "a")
    assert model.asked[2:] == [PROBE, "rain", "rain"]


def test_a_model_may_be_async_or_treat_queries_apart(store, model):
    class Apart(Embeddings):
        def embed_documents(self, texts):
            return model(texts)

        def embed_query(self, text):
            return model.vector(text.removesuffix("?"))

    async def embed(texts):
        await asyncio.sleep(0)
        return model(texts)

    async def main():
        memory = EventLogMemoryStore(store, index=model.index(embed=embed))
        await asyncio.gather(*(memory.aput(ANA, key, {"text": key}) for key in "abc"))
        assert await memory.areindex() == 1
        return await memory.asearch(ANA, query="old", limit=1)

    EventLogMemoryStore(store).put(ANA, "old", {"text": "old"})
    assert asyncio.run(main())[0].key == "old"
    assert best(EventLogMemoryStore(store, index=model.index(embed=Apart())), "b?") == "b"


@pytest.mark.parametrize(
    "earlier",
    [
        None,
        Model("another", 200).index(),
        Model(dims=8).index(),
        Model(dims=200).index(fields=["title"]),
        Model(dims=200).index(model="named"),
    ],
    ids=["no index", "another model", "other dims", "other fields", "another name"],
)
def test_items_without_this_models_vectors_are_named_until_reindexed(store, memory, earlier):
    old = EventLogMemoryStore(store, index=earlier)
    old.batch(PutOp(ANA, str(n), {"text": f"old {n}", "title": "t"}, ttl=60) for n in range(130))
    old.put(ANA, "private", {"text": "old 7"}, index=False)
    memory.put(ANA, "new", {"text": "new"})
    before = memory.search((), limit=200)
    with pytest.warns(UserWarning, match="130 had no vectors.*reindex"):
        assert scores(memory.search((), query="new", limit=2)) == [pytest.approx(1), None]
    assert (memory.reindex(("other",)), memory.reindex(), memory.reindex()) == (0, 130, 0)
    assert best(memory, "old 7") == "7"
    assert memory.search((), query="old 7", limit=200)[-1].key == "private"
    assert memory.search((), limit=200) == before


def test_a_model_whose_last_digits_vary_is_the_same_model(store):
    model = Model(dims=384, noise=0.02)
    for n in range(20):
        memory = EventLogMemoryStore(store, index=model.index())
        memory.put(ANA, str(n), {"text": f"fact {n}"})
    assert best(memory, "fact 3") == "3"


def test_a_write_during_a_reindex_is_not_undone(store, model):
    plain = EventLogMemoryStore(store)
    plain.put(ANA, "changed", {"text": "old"})
    plain.put(ANA, "deleted", {"text": "gone"})

    def embed(texts):
        if "old" in texts:
            plain.put(ANA, "changed", {"text": "new"})
            plain.delete(ANA, "deleted")
        return model(texts)

    memory = EventLogMemoryStore(store, index=model.index(embed=embed))
    assert memory.reindex() == 1
    assert best(memory, "new") == "changed" and len(memory.search(())) == 1


def test_vectors_go_with_their_own_item_and_no_other(
    store, path, memory, model, clock, finish_tasks
):
    memory.put(ANA, "erased", {"text": "same"})
    memory.put(("users", "bo"), "kept", {"text": "same"})
    memory.put(ANA, "deleted", {"text": "secret"})
    memory.delete(ANA, "deleted")
    memory.put(("tmp",), "expires", {"text": "brief"}, ttl=1)
    memory.put(("tmp",), "replaced", {"text": "draft"}, ttl=1)
    memory.put(("tmp",), "replaced", {"text": "final"})
    memory.put(("tmp",), "read", {"text": "often"}, ttl=1)
    assert best(memory, "same", refresh_ttl=False) == "erased"
    finish_tasks()
    memory.erase(ANA)
    for _ in range(2):
        clock.advance(40)
        memory.get(("tmp",), "read")
    found = memory.search((), query="brief", refresh_ttl=False)
    assert sorted(item.key for item in found) == ["kept", "read", "replaced"]
    memory.sweep_ttl()
    assert (best(memory, "same"), best(memory, "often")) == ("kept", "read")
    store.compact()
    stored = all_bytes(path)
    texts = ["same", "secret", "brief", "draft", "final", "often"]
    kept = [text for text in texts if np.array(model.vector(text), "<f4").tobytes() in stored]
    assert kept == ["same", "final", "often"]


def test_the_past_is_ranked_by_the_vectors_that_it_had(store, memory, clock):
    memory.put(ANA, "a", {"text": "tea"}, ttl=1)
    memory.put(ANA, "b", {"text": "rain"})
    then = store.checkpoint()
    for text in ("snow", "tea"):
        memory.put(ANA, "b", {"text": text})
    within_a_put = vector_events(store)[-1]
    assert memory.get(ANA, "b", at=within_a_put).value == {"text": "snow"}
    assert best(memory, "snow", at=within_a_put) == "b"
    clock.advance(61)
    Retention(keep_memory_versions=1).prune(store)
    assert len(vector_events(store)) == 3
    assert [best(memory, text, at=then) for text in ("tea", "rain")] == ["a", "b"]
    assert best(memory, "tea") == "b"


def test_a_warm_search_sees_what_others_did(location, model):
    with eventstore.open(location) as one, eventstore.open(location) as other:
        ours, theirs = (EventLogMemoryStore(s, index=model.index()) for s in (one, other))
        theirs.batch(PutOp(ANA, key, {"text": key}) for key in "abc")
        assert best(ours, "a") == "a"
        theirs.put(ANA, "b", {"text": "a"})
        theirs.erase(ANA, "a")
        assert best(ours, "a") == "b"
        other.erase(offsets=vector_events(other)[-1:])
        with pytest.warns(UserWarning, match="1 had no vectors"):
            assert [item.key for item in ours.search((), query="a")] == ["c", "b"]
        other.append_many(eventstore.NewEvent("other", "T") for _ in range(300))
        assert (theirs.reindex(), best(ours, "a")) == (1, "b")
        Retention(keep_memory_versions=1).prune(other)
        other.erase(offsets=[other.last("$memory/users/ana/b").offset])
        assert [item.key for item in ours.search((), query="a")] == ["c"]


def test_threads_find_what_they_have_just_put(memory):
    def work(n):
        memory.put(("u", str(n % 5)), str(n), {"text": f"fact {n}"})
        assert best(memory, f"fact {n}") == str(n)
        if n % 2:
            memory.erase(("u", str(n % 5)), str(n))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(60)))
    assert len(memory.search((), query="x", limit=99)) == 30


def test_vectors_that_outgrow_the_cache_are_right_and_warned_of(path):
    with eventstore.open(path, cache_bytes=1 << 20) as store:
        memory = EventLogMemoryStore(store, index=Model(dims=3000).index())
        memory.batch(PutOp(ANA, str(n), {"text": str(n)}) for n in range(100))
        with pytest.warns(UserWarning, match="larger cache_bytes"):
            assert best(memory, "42") == "42"
        assert store.metrics().cache_bytes <= 1 << 20


def test_vectors_are_no_part_of_what_is_searched(store, memory):
    memory.put(ANA, "k", {"text": "tea"})
    vectors, put = (kind_of(event.stream).content(store, event) for event in store.read())
    assert (vectors, put[0]) == ((None, {}), {"text": "tea"}) and "embedded_by" not in put[1]


def test_values_that_json_lacks_are_embedded(store, model):
    @dataclass
    class Note:
        tags: tuple

    memory = EventLogMemoryStore(store, index=model.index(fields=["note.tags[*]", "$"]))
    memory.put(ANA, "k", {"note": Note(("tea",)), "on": date(2026, 1, 2)})
    assert best(memory, "tea") == "k"


@pytest.mark.parametrize(
    "answer", [[], [[1.0]], [[1.0, 2.0]] * 2, [[1.0, math.nan]], [[1e99, 0]], [["a", "b"]], None]
)
def test_a_models_bad_answer_is_refused_and_nothing_is_stored(store, answer):
    memory = EventLogMemoryStore(store, index={"dims": 2, "embed": lambda _: answer, "model": "m"})
    with pytest.raises(InvalidInputError, match="embed"):
        memory.put(ANA, "k", {"text": "tea"})
    assert store.head == 0


def test_a_bad_index_is_refused_before_the_model_is_asked(store, memory, model):
    for wrong in ({"dims": 0}, {"embed": 5}, {"fields": "text"}, {"distance_type": "l2"}):
        with pytest.raises(InvalidInputError):
            EventLogMemoryStore(store, index=model.index() | wrong)
    for value, index in [({"text": "a"}, "text"), ({"text": "a", "b": object()}, None)]:
        with pytest.raises(InvalidInputError):
            memory.put(ANA, "k", value, index)
    with pytest.raises(InvalidInputError, match="given an index"):
        EventLogMemoryStore(store).reindex()
    assert (model.asked, store.head) == ([], 0)


def test_a_vector_of_zeros_scores_nothing(store):
    index = {"dims": 2, "embed": lambda texts: [[len(text), 0] for text in texts], "fields": ["t"]}
    memory = EventLogMemoryStore(store, index=index)
    memory.batch(PutOp(ANA, text, {"t": text}) for text in ("", "a"))
    with warnings.catch_warnings(action="error"):
        assert scores(memory.search((), query="x")) == [1, 0]


@pytest.mark.slow
def test_only_an_index_needs_numpy():
    program = """import sys; sys.modules["numpy"] = None
import eventstore
from eventstore.backends.server.view import View
from eventstore_projections.langgraph import EventLogMemoryStore
memory = EventLogMemoryStore(store := eventstore.open())
memory.put(("a",), "k", {"v": 1})
print(len(memory.search((), filter={"v": 1})))
EventLogMemoryStore(store, index={"dims": 1, "embed": len})"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "1\n" and done.stderr.endswith("'agent-eventstore[vectors]'\n")


def test_requests_to_a_server_do_not_grow_with_a_batch(new_location, backend_name, monkeypatch):
    if backend_name in ("lmdb", "sqlite"):
        pytest.skip("no server")
    requests, model = [], Model(dims=200)

    def count(size):
        names = [(("u", str(n)), "k") for n in range(size)]
        batches = [
            [PutOp(*name, {"text": f"{name} {'long ' * 200}"}) for name in names],
            [GetOp(*name) for name in names],
            [SearchOp((), limit=size)],
            [SearchOp((), limit=size, query="tea")],
            [ListNamespacesOp(limit=size)],
            [PutOp(*name, {"text": "new"}) for name in names],
            [PutOp(*name, None) for name in names],
        ]
        location, counts = new_location(), []
        for batch in batches:
            with eventstore.open(location) as store:  # so that nothing is in its cache
                memory = EventLogMemoryStore(store, index=model.index())
                requests.clear()
                memory.batch(batch)
                counts.append(requests.count(threading.get_ident()))
        return counts

    def counted(method):
        return lambda *args: requests.append(threading.get_ident()) or method(*args)

    monkeypatch.setattr(View, "_request", counted(View._request))
    few, many = count(3), count(150)
    assert all(small > 0 and large <= small + 6 for small, large in zip(few, many, strict=True))
