"""Search, tool errors and tokens on the page."""

import multiprocessing
import threading
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import MessagesState
from playwright.sync_api import expect

import eventstore
from eventstore import NewEvent
from eventstore_projections import Keys
from eventstore_projections.langgraph import EventLogSaver
from eventstore_tools.ui import _search
from support.graphs import Notes, chain, chat, config, delta_state, say
from support.toy_kind import paint
from ui.conftest import serving
from ui.test_server import ask


def refund(store, thread, result, state=MessagesState):
    usage = {"input_tokens": 1200, "output_tokens": 34, "total_tokens": 1234}
    call = {"id": "c", "name": "refund", "args": {"amount": 5}}
    asked = AIMessage("", id="asked", tool_calls=[call], usage_metadata=usage)
    answer = {"role": "tool", "content": result, "tool_call_id": "c", "id": "answer"}
    graph = chain(
        EventLogSaver(store),
        state,
        model=lambda _: {"messages": [asked]},
        approve=lambda _: {"messages": [asked]},
        tools=lambda _: {"messages": [answer]},
        reply=lambda _: {"messages": [AIMessage("Goodbye")]},
    )
    say(graph, "Refund me", thread)


def test_a_hit_opens_its_step_its_version_or_its_event(toys, store, visit):
    for value in ("none", "😀 <b>ZX9</b>", "later"):
        Keys(store).save("booking", value, "user:ana")
    refund(store, "ana:1", "Refunded zx9")
    paint(store, "attic", "car", "Zx9 red")
    store.append("raw", "Blob", b"\xff")
    page = visit()
    page.keyboard.press("s")
    page.keyboard.type("zx9\n")
    expect(page.locator(".hit .dot")).to_have_text(["toy", "thread", "key"])
    expect(page.locator(".hit mark")).to_have_text(["Zx9", "zx9", "ZX9"])
    expect(page.locator(".notice")).to_contain_text("Could not read 1 value")

    page.locator(".hit").nth(1).click()
    expect(page.locator(".message.fresh.marked")).to_contain_text("Refunded zx9")
    page.keyboard.press("j")
    expect(page.locator(".message.fresh")).to_contain_text("Goodbye")
    page.get_by_label("Search everything").press("Enter")
    page.locator(".hit").nth(2).click()
    expect(page.locator(".step[aria-current]")).to_contain_text("version 2")
    page.go_back()
    page.locator(".hit").first.click()
    expect(page.locator(".event[aria-current]")).to_contain_text("$toy/attic/car")


def test_the_pairs_of_a_mapping_are_not_shown_as_a_conversation(store, visit):
    graph = chain(EventLogSaver(store), Notes, note=lambda _: {"notes": [["user", "ana"]]})
    graph.invoke({}, config())
    page = visit("thread?id=t")
    expect(page.locator("main")).to_contain_text("ana")
    expect(page.locator(".message")).to_have_count(0)


def test_tool_errors_tokens_and_the_way_from_a_message_to_its_step(store, visit):
    refund(store, "failed", "Error: no such card", delta_state(50))
    refund(store, "fine", "Refunded")
    page = visit("threads")
    expect(page.locator("tbody .badge")).to_have_text(["1 tool error"])
    expect(page.locator("tbody tr").first).to_contain_text("1,234")
    page.get_by_label("Which threads").select_option(label="Only with tool errors")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="failed").click()
    expect(page.locator(".turn[aria-current]")).to_have_text("3toolsError: no such carderror")
    expect(page.locator(".message .role")).to_have_text(["user", "assistant", "tool"])
    expect(page.locator(".turn .gist")).to_have_text(
        ["Refund me", 'refund({"amount": 5})', "Error: no such card", "Goodbye"]
    )
    expect(page.locator(".unreduced")).to_have_count(0)
    page.get_by_role("link", name="step 1", exact=True).click()
    expect(page.locator(".turn[aria-current] .maker")).to_have_text("model")
    page.get_by_label("Which steps").select_option(label="Only with tool errors")
    expect(page.locator(".turn")).to_have_count(1)


def test_an_unreduced_channel_is_flagged(store, visit):
    class State(TypedDict):
        total: Annotated[int, DeltaChannel(lambda old, new: old + sum(new))]

    chain(EventLogSaver(store), State, add=lambda _: {"total": 2}).invoke({"total": 1}, config())
    expect(visit("thread?id=t").locator(".unreduced").first).to_contain_text("reducer of total")


def test_paging_hits_misses_none(server, store):
    store.append_many(NewEvent("s", "T", [f"walrus {n}", "walrus"]) for n in range(120))
    seen, until = [], store.head
    while until:
        page = ask(server, "search", find="WALRUS", until=until)
        seen, until = seen + [hit["offset"] for hit in page["hits"]], page["older"]
    assert seen == sorted([*range(1, 121)] * 2, reverse=True)
    store.append("s", "T", [f"walrus {n}" for n in range(600)])
    assert ask(server, "search", find="walrus")["ending"] == "cut"
    assert "no regular expression" in ask(server, "search", 400, find="(", regex=1)["message"]


@pytest.mark.slow
def test_the_child_that_searches_leaves_a_servers_connections_alone(location):
    with eventstore.open(location) as store, serving(location) as server:
        for count in (1, 2):
            store.append("s", "T", "walrus " * 200)
            assert len(ask(server, "search", find="walrus")["hits"]) == count
            assert ask(server, "about")["head"] == count


def test_a_pathological_expression_is_stopped_while_the_page_still_answers(
    server, store, monkeypatch
):
    monkeypatch.setattr(_search, "_SECONDS", 2)
    store.append("s", "T", "a" * 60 + "!")
    answers = []
    slow = threading.Thread(
        target=lambda: answers.append(ask(server, "search", find="^(a+)+$", regex=1))
    )
    slow.start()
    while slow.is_alive():
        assert ask(server, "about")["head"] == 1
        slow.join(0.1)
    assert (answers[0]["ending"], answers[0]["older"]) == ("late", 1)
    assert multiprocessing.active_children() == []


def test_a_long_message_comes_in_pages_and_a_changed_thread_is_read_again(server, store):
    graph, text = chat(EventLogSaver(store)), "word " * 1000
    say(graph, text)
    found = ask(server, "thread", id="t")
    (part,), step = found["messages"][0]["parts"], found["step"]["checkpoint_id"]
    path = ".".join(map(str, part["path"]))
    rest = ask(server, "thread-value", id="t", step=step, path=path, start=part["page"]["end"])
    assert part["page"]["text"] + rest["text"] == text
    assert ask(server, "threads")["threads"][0]["opening"] == text[:200]
    store.erase("$thread/t")
    say(graph, "afresh")
    assert ask(server, "threads")["threads"][0]["opening"] == "afresh"
