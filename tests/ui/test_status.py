"""Threads, sessions and jobs stand as their frameworks have them."""

import re
import sys

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from playwright.sync_api import expect

from eventstore_projections import Keys, Sessions, WorkQueue
from eventstore_projections.langgraph import EventLogSaver
from langgraph_saver.test_status import CONFIG, State, asks, works
from support.cli import spawn
from ui.test_live import agent_to_be_killed

pytestmark = pytest.mark.slow


def test_an_answered_interrupt_waits_no_more(store, visit):
    def fails(state):
        raise ValueError(interrupt("B?"))

    builder = StateGraph(State).add_node("a", asks("A?")).add_node("b", fails)
    graph = builder.add_edge(START, "a").add_edge(START, "b").compile(EventLogSaver(store))
    ids = {it.value: it.id for it in graph.invoke({"log": []}, CONFIG)["__interrupt__"]}
    graph.invoke(Command(resume={ids["A?"]: "yes"}), CONFIG)
    page = visit("thread?id=t")
    expect(page.locator(".halt:not(.warn)")).to_have_text("a asked this, and was answeredA?")
    expect(page.locator(".halt.warn")).to_have_text("b is waiting for an answerB?")
    with pytest.raises(ValueError, match="no"):
        graph.invoke(Command(resume={ids["B?"]: "no"}), CONFIG)
    expect(page.locator(".halt.bad")).to_contain_text("b failed")
    expect(page.locator(".halt.warn")).to_have_count(0)


def test_a_stopped_or_edited_thread_names_its_next_node(store, visit):
    builder = StateGraph(State).add_sequence([works, ("ask", asks("Go?"))]).add_edge(START, "works")
    graph = builder.compile(EventLogSaver(store))
    graph.invoke({"log": []}, CONFIG, interrupt_before=["ask"])
    page = visit("threads")
    expect(page.locator("td .badge")).to_have_text("next: ask")
    page.get_by_role("link", name="t", exact=True).click()
    expect(page.locator(".due")).to_have_text("Not finished. Next to run: ask")
    graph.invoke(None, CONFIG)
    earlier = [*graph.get_state_history(CONFIG)][1].config
    graph.update_state(earlier, {"log": ["edited"]}, as_node="works")
    expect(page.locator(".turn[aria-current]")).to_contain_text("manual update")
    expect(page.locator(".due")).to_have_text("Not finished. Next to run: ask")
    page.keyboard.press("k")
    expect(page.locator(".halt")).to_contain_text("the thread went on without an answer")
    expect(page.locator(".halt.warn, .due")).to_have_count(0)


def test_a_continued_session_has_the_outcome_of_its_last_run(store, path, tmp_path, visit):
    words = "run", "--task", "Retry", "--id", "s", "--quiet", "--", sys.executable, "-c", "exit(3)"
    assert spawn(path, *words, cwd=tmp_path).wait() == 3
    page = visit("session?id=s")
    expect(page.locator("main .facts")).to_contain_text("exit_status3")
    with Sessions(store).run(id="s", directory=None, quiet=True):
        pass
    expect(page.locator("main .facts .badge")).to_have_text(["success", "failure", "success"])
    expect(page.locator("main .facts")).not_to_contain_text("exit_status")


def test_a_killed_session_ends_where_it_last_wrote(store, path, visit):
    with agent_to_be_killed(path) as last:
        pass
    Keys(store).save("somebody else's", 1)
    Sessions(store).recover()
    page = visit("session?id=long")
    expect(page.locator("main .facts")).to_contain_text(re.compile(f"Last wrote[^#]*#{last}Took"))
    seconds = (store.time_at(last) - store.time_at(1)).total_seconds()
    assert page.evaluate("fetch('api/session?id=long').then(it => it.json())")["seconds"] == seconds
    page.get_by_role("link", name="Compare before and after").click()
    expect(page.locator(".difference .name")).to_have_text(["default / own"])


def test_a_failure_shows_its_error(store, visit):
    with pytest.raises(TimeoutError), Sessions(store).run("T", id="s", directory=None, quiet=True):
        raise TimeoutError
    queue = WorkQueue(store, "ci")
    queue.submit("build", "the payload")
    queue.claim(timeout=0).fail("Traceback:\n  in the linker\nthe compiler crashed\n")
    facts = visit("session?id=s").locator("main .facts")
    expect(facts).to_contain_text("ExceptionTimeoutError (its message is not stored)")
    page = visit("jobs")
    expect(page.get_by_text('"the compiler crashed"')).to_be_visible()
    page.locator("td a").click()
    expect(page.locator(".tree").first).to_contain_text("in the linker")
