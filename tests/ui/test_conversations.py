"""The other frameworks' conversations on the page."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

import eventstore
from eventstore import NewEvent
from support.transcripts import asked, result
from ui.test_server import ask

EXPORT = Path(__file__).parent.parent / "guarantees" / "conversations1" / "export.jsonl"


@pytest.fixture
def path(path):
    eventstore.import_log(EXPORT, path)
    return path


def test_each_frameworks_conversation_is_listed_and_read(store, visit):
    long = "<b>walrus</b> " + "x" * 2000 + " the end"
    store.append("$conversation/a%2Fb", "$ItemAdded", {"role": "user", "content": long})
    page = visit("conversations")
    expect(page.locator("tbody a")).to_have_text(["a/b", "p/c", "shop/ana/s", "a", "b"])
    page.get_by_role("link", name="a", exact=True).click()
    expect(page.locator(".message .said")).to_contain_text(["Hi", "Hello"])
    expect(page.locator(".message .badge")).to_have_text(["abandoned"])
    page.go_back()
    page.get_by_role("link", name="p/c").click()
    expect(page.locator("main h2")).to_contain_text("Claude Agent SDK, 115 tokens")
    page.get_by_role("link", name="subagents/agent-1").click()
    expect(page.locator(".message .said")).to_have_text(["Mira"])

    page.keyboard.press("s")
    page.keyboard.type("walrus\n")
    page.locator(".hit").click()
    expect(page.locator(".message.marked")).to_contain_text("<b>walrus</b>")
    page.locator(".message button").click()
    expect(page.locator(".message")).to_contain_text("the end")


def test_a_long_conversation_is_paged_and_opens_at_an_event(store, server):
    said = [asked(str(n), str(n - 1), str(n)) for n in range(250)]
    said[-1]["message"]["content"] = [
        result("", "", call, call)["message"]["content"][0] for call in ("one", "two")
    ]
    events = store.append_many(NewEvent("$claude/p/long", "$ItemAdded", it) for it in said)

    def texts(**parameters):
        found = ask(server, "conversation", id="$claude/p/long", **parameters)
        return [it["parts"][0]["page"]["text"] for it in found["messages"]], found["next"]

    assert texts() == ([*map(str, range(151, 249)), "one", "two"], 100)
    assert texts(event=events[50].offset) == texts(start=200) == ([*map(str, range(51))], None)
    assert texts(at=events[1].offset) == (["0", "1"], None)
    assert ask(server, "conversation-value", offset=events[-1].offset, path="1.0")["text"] == "two"
    assert [it["name"] for it in ask(server, "conversations", find="LONG")["conversations"]] == [
        "p/long"
    ]
    ask(server, "conversation", 404, id="$adk-app/shop/app:open")


def test_every_sub_agent_can_be_reached(store, server):
    names = ["$claude/p/many", *(f"$claude/p/many/agent-{n}" for n in range(52))]
    store.append_many(NewEvent(name, "$ItemAdded", asked("1", None, "Hi")) for name in names)
    assert ask(server, "conversation", id=names[0])["more_parts"] == 2
    assert len(ask(server, "conversation", id=names[0], detail=1)["parts"]) == 53
