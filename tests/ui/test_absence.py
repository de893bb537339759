"""What is pruned, on another page, in the future or cut short is not shown as nothing."""

import re
from decimal import Decimal

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt
from playwright.sync_api import expect

import eventstore
from eventstore_projections import Episodes, Keys, Recordings, Sessions, WorkQueue
from eventstore_projections._keys.events import to_save
from eventstore_projections.langgraph import EventLogSaver
from langgraph_saver.test_status import CONFIG, State, works
from ui.test_page import booking_agent, open_tab, open_view

pytestmark = pytest.mark.slow

USER = {"role": "user", "content": "Hi"}


def go_to(page, point):
    page.locator("#point").fill(str(point))
    page.keyboard.press("Enter")


def test_what_was_pruned_is_not_said_never_to_have_been(store, visit):
    Episodes(store).record({"goal": "gone"})
    Keys(store).save("plan", "old")
    Keys(store).save("plan", "new")
    store.prune(lambda _: [1, 2], reason="test")
    page = visit("episodes")
    expect(page.locator(".empty")).to_contain_text("Some episodes have been pruned")
    go_to(page, 2)
    open_tab(page, "Events")
    expect(page.locator(".empty")).to_contain_text("have been pruned or erased")
    page.keyboard.press("c")
    expect(page.locator("main h2")).to_have_text("It is not known what changed between #2 and #4")


def test_no_list_takes_what_was_removed_for_nothing(store, visit):
    with Sessions(store).run("Gone", directory=None, quiet=True), Recordings(store).record("gone"):
        WorkQueue(store, "ci").submit("gone", None)
    said = [store.append("$conversation/c", "$ItemAdded", asked) for asked in [USER] * 2]
    for stream in [*store.streams("$recording/"), *store.streams("$session/"), "$job/ci/gone"]:
        store.erase(stream)
    store.prune(lambda _: [said[0].offset], reason="test")
    page = visit()
    conversation = f"conversation?id=$conversation/c&at={said[0].offset}"
    for view in ("recordings", "sessions", "jobs", "search?find=nowhere", conversation):
        open_view(page, view)
        expect(page.locator("main"), view).to_contain_text("pruned or erased")
        expect(page.locator("main"), view).not_to_contain_text(re.compile("yet|Nothing was said"))


class TestAnExtract:
    @pytest.fixture
    def path(self, path, tmp_path):
        with eventstore.open() as whole, open(tmp_path / "extract.jsonl", "wb") as file:
            Episodes(whole).record({"goal": "left out"})
            Keys(whole).save("kept", 1)
            whole.export(file, streams=["$key/default/kept"])
        eventstore.import_log(tmp_path / "extract.jsonl", path)
        return path

    def test_it_says_that_it_is_one(self, visit):
        expect(visit("episodes").locator("#toolbar")).to_contain_text("An extract")


def test_a_page_that_the_point_has_left_behind_gives_way_to_the_first(store, visit):
    store.append_many(to_save(store, f"key-{n}", n) for n in range(60))
    store.atomically(lambda: [Episodes(store).record({"n": n}) for n in range(60)])
    page = visit("episodes?start=50")
    go_to(page, 63)
    expect(page.locator(".difference")).to_have_count(3)
    page = visit("compare?from=0&start=50")
    go_to(page, 2)
    expect(page.locator("main h2")).to_have_text("2 keys changed between #0 and #2")


def test_sessions_and_threads_are_as_they_were_at_the_point(store, visit):
    first = Sessions(store).start("Early")
    point = store.head
    first.end("failure")
    Sessions(store).start("Late")
    booking_agent(store).invoke({"messages": ["Paris"]}, CONFIG, durability="sync")
    page = visit(f"sessions?at={point}")
    expect(page.locator("tbody tr")).to_have_text([re.compile("^openEarly")])
    open_tab(page, "Threads")
    expect(page.get_by_text("No threads yet")).to_be_visible()
    go_to(page, store.head - 1)
    expect(page.locator("td .badge")).to_have_text("next: confirm")
    page.keyboard.press("ArrowRight")
    expect(page.locator("td .badge")).to_have_text("interrupted")
    open_tab(page, "Jobs")
    expect(page.locator(".present")).to_contain_text("As it is now")


def test_the_rest_of_a_long_change_can_be_seen(store, visit):
    for word in ("old", "new"):
        fields = {f"field-{n}": word for n in range(150)}
        Keys(store).save("wide", {"text": f"{word} " * 400 + "the end", **fields})
    for view in ("compare?from=1", "events?event=2"):
        page = visit(view)
        expect(page.get_by_text("and 51 more fields")).to_be_visible()
        page.get_by_role("link", name="Show more").click()
        expect(page.locator(".field")).to_have_count(151)
        expect(page.locator("ins").first).to_contain_text("the end")


def test_a_change_of_type_names_the_types(store, visit):
    Keys(store).save("price", {"net": 1.5, "tags": [1]})
    Keys(store).save("price", {"net": Decimal("1.5"), "tags": (1,)})
    changes = ["net1.5 (float)→1.5 (Decimal)", "tags[1] (list)→[1] (tuple)"]
    page = visit()
    expect(page.locator(".step[aria-current] .field")).to_have_text(changes)
    expect(page.locator(".changed > .line")).to_contain_text(changes)


def test_a_long_request_and_every_run_of_a_subgraph_can_be_seen(store, visit):
    inner = StateGraph(State).add_node(works).add_edge(START, "works").compile()
    builder = StateGraph(State).add_node("inner", inner)
    builder.add_node("ask", lambda _: interrupt("word " * 1000 + "and drop the table?"))
    builder.add_conditional_edges(START, lambda state: [Send("inner", state)] * 52)
    graph = builder.add_edge("inner", "ask").compile(EventLogSaver(store))
    graph.invoke({"log": []}, CONFIG)
    page = visit("thread?id=t")
    expect(page.get_by_role("link", name="2 more runs of subgraphs")).to_be_visible()
    page.locator(".halt").get_by_role("link", name="Show more").click()
    expect(page.locator(".halt")).to_contain_text("and drop the table?")
    expect(page.locator(".graphs a")).to_have_count(53)


def test_each_fork_has_a_lane(store, visit):
    graph = StateGraph(State).add_node(works).add_edge(START, "works").compile(EventLogSaver(store))
    graph.invoke({"log": []}, CONFIG)
    origin = graph.get_state(CONFIG).config
    for number in range(12):
        graph.update_state(origin, {"log": [number]})
    dots = visit("thread?id=t").locator(".graph circle")
    assert len(set(dots.evaluate_all("all => all.map(it => it.getAttribute('cx'))"))) == 12
