"""The page in Chromium, used as a person would use it."""

import os
import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from playwright.sync_api import expect

from eventstore_projections import Episodes, Keys, Recordings, Sessions, WorkQueue, recorded
from eventstore_projections._keys.events import to_save
from eventstore_projections.langgraph import EventLogSaver
from eventstore_projections.threads import Threads
from support.cli import run
from support.toy_kind import paint

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b id=injected>&amp;\"'#?/%"
TABS = [
    "State",
    "Compare",
    "Events",
    "Sessions",
    "Threads",
    "Recordings",
    "Conversations",
    "Episodes",
    "Jobs",
    "Storage",
]


def row_of(page, key):
    return page.locator(".namespace .line", has=page.get_by_role("link", name=key, exact=True))


def open_tab(page, title):
    page.get_by_role("navigation").get_by_role("link", name=title).click()
    expect(page).to_have_title(f"{title} · eventstore")
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def open_view(page, view):
    page.goto(f"{page.url.partition('#')[0]}#/{view}")
    page.reload()  # so that nothing is left of the view before
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def booking_agent(store):
    """It looks a flight up with a tool, and asks before it books."""

    def agent(state):
        call = {"name": "search", "args": {"to": state["messages"][-1].content}, "id": "1"}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    def tools(state):
        return {"messages": [ToolMessage("2 flights", tool_call_id="1", name="search")]}

    def confirm(state):
        return {"messages": [AIMessage(interrupt(f"Book {state['messages'][0].content}?"))]}

    graph = StateGraph(MessagesState).add_sequence([agent, tools, confirm])
    return graph.add_edge(START, "agent").compile(checkpointer=EventLogSaver(store))


def test_a_newcomer_gets_to_the_bad_step_in_two_clicks(demo, visit):
    page = visit()
    page.get_by_role("link", name="See what it changed").click()
    expect(page.locator(".task")).to_have_text("Make the tests faster")
    page.locator(".step", has_text="timeout_seconds").click()
    expect(page.locator("#point")).to_have_value(str(demo.bad_step))
    changed = page.locator(".changed > .line")
    expect(changed).to_have_text(["timeout_seconds30→0", "attempts3→0"])
    expect(page.get_by_text("this commit was undone already")).to_be_in_viewport()
    expect(page.locator(".command code")).to_have_text([re.compile(f"restore {demo.bad_step}$")])


def test_the_keyboard_reaches_any_row_of_a_list(demo, visit):
    page = visit("sessions")
    for key in ("j", "j", "j", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".task")).to_have_text("Make the tests faster")
    for key in ("j", "j", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#point")).to_have_value(str(demo.bad_step))


def test_the_timeline_marks_sessions_checkpoints_and_restores(demo, visit):
    page = visit()
    expect(page.locator(".band")).to_have_count(3)
    expect(page.locator(".band.bad")).to_contain_text("Make the tests faster")
    expect(page.locator(".checkpoint")).to_contain_text(demo.checkpoint_id)
    expect(page.locator(".restore")).to_have_count(1)


def test_scrubbing_by_mouse_and_by_keys(store, visit):
    keys = Keys(store)
    keys.store.append_many(to_save(keys.store, "counter", n) for n in range(1, 101))
    store.append("other", "Noise")
    page = visit()
    value = row_of(page, "counter").locator(".value")
    box = page.locator("#timeline").bounding_box()
    page.mouse.move(box["width"] * 0.9, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["width"] / 2, box["y"] + 50, steps=15)
    expect(value).to_have_text("51")
    page.mouse.up()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowLeft")
    expect(value).to_have_text("49")
    expect(row_of(page, "counter").locator("del")).to_have_text("48")
    page.keyboard.press("+")
    expect(page.locator(".bar")).to_have_count(25)
    expect(page).to_have_url(re.compile(r"at=49&zoom=37-62$"))
    page.reload()
    expect(value).to_have_text("49")
    page.keyboard.press("Home")
    expect(page.get_by_text("No keys at this point")).to_be_visible()
    page.keyboard.press("Shift+ArrowRight")
    expect(value).to_have_text("1")
    page.keyboard.press("End")
    expect(value).to_have_text("100")


def test_what_was_opened_stays_open_from_point_to_point(store, visit):
    keys = Keys(store)
    keys.save("plan", {"goal": "first"})
    keys.save("other", 1)
    keys.save("other", 2)
    page = visit()
    row_of(page, "plan").locator(".value").click()
    page.keyboard.press("ArrowLeft")
    expect(row_of(page, "other").locator(".value")).to_have_text("1")
    expect(page.locator(".children .value")).to_have_text('"first"')


def test_versions_that_look_alike_until_opened_are_told_apart(store, visit):
    for ending in ("first", "again"):
        Keys(store).save("notes", {"text": "word " * 100 + ending})
    page = visit("key?key=notes")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_text("Value at #1")).to_be_visible()
    page.get_by_role("button", name="Contents").press("Enter")
    expect(page.locator(".children .text")).to_contain_text("word first")


def test_comparing_two_points(demo, visit):
    page = visit(f"state?at={demo.checkpoint_id}")
    page.keyboard.press("c")
    page.get_by_label("to", exact=True).fill(str(demo.bad_step))
    page.keyboard.press("Enter")
    expect(page.locator(".difference .name")).to_have_text(["chat / messages", "config / http"])
    http = page.locator(".difference", has_text="http")
    expect(http.locator(".field")).to_have_text(["timeout_seconds30→0", "retry.attempts3→0"])
    page.get_by_role("button", name="Swap").click()
    expect(http.locator(".field").first).to_have_text("timeout_seconds0→30")


def test_following_a_live_append(store, visit):
    page = visit("events")
    expect(page.get_by_text("No events")).to_be_visible()
    page.locator("#toolbar").get_by_role("searchbox").fill("order")
    store.append("order-7", "Paid", {"sum": 5})
    store.append("noise", "Ignored")
    expect(page.locator("#head")).to_have_text("of 2")
    expect(page.locator(".event")).to_have_text([re.compile(r"Paidorder-7\{sum: 5\}")])
    expect(page.locator("#toolbar").get_by_role("searchbox")).to_be_focused()

    page.get_by_role("button", name="Live").click()
    store.append("order-8", "Paid")
    expect(page.locator("#head")).to_have_text("of 3")
    expect(page.locator(".event")).to_have_count(1)
    page.get_by_role("button", name="Live").click()
    expect(page.locator(".event")).to_have_count(2)


def test_a_forked_thread_with_a_pending_interrupt(store, visit):
    agent, config = booking_agent(store), Threads.config("trip")
    agent.invoke({"messages": [HumanMessage("Paris", id="ask")]}, config)
    agent.invoke(Command(resume="Booked Paris"), config)
    asked = next(it for it in agent.get_state_history(config) if it.next == ("agent",))
    agent.invoke(
        None, agent.update_state(asked.config, {"messages": [HumanMessage("Rome", id="ask")]})
    )

    page = visit("threads")
    expect(page.locator("tbody tr")).to_contain_text("interrupted")
    page.get_by_role("link", name="trip", exact=True).click()
    expect(page.locator(".message .role")).to_have_text(["user", "assistant", "tool"])
    expect(page.locator(".call")).to_have_text("callssearchtoRome")
    expect(page.locator(".halt.warn")).to_contain_text("Book Rome?")
    expect(page.locator(".turn", has_text="forks")).to_have_count(1)
    lanes = {dot.get_attribute("cx") for dot in page.locator(".graph circle").all()}
    assert len(lanes) == 2

    page.locator(".turn", has_text="manual update").click()
    expect(page.locator(".field")).to_have_text('messages[0].content"Paris"→"Rome"')
    page.keyboard.press("k")
    expect(page.locator(".message.fresh")).to_contain_text("Booked Paris")
    expect(page.locator(".halt")).to_have_count(0)


def test_going_into_each_run_of_a_subgraph_and_back(store, visit):
    def look(state):
        return {"messages": [AIMessage(f"Found {state['messages'][-1].content}")]}

    def ask(state):
        return {"messages": [AIMessage(interrupt("Go on?"))]}

    inner = StateGraph(MessagesState).add_sequence([look, ask]).add_edge(START, "look").compile()
    outer = StateGraph(MessagesState).add_node("research", inner).add_edge(START, "research")
    agent, config = outer.compile(checkpointer=EventLogSaver(store)), Threads.config("trip")
    for given in ({"messages": ["Paris"]}, Command(resume="Yes"), {"messages": ["Rome"]}):
        agent.invoke(given, config, durability="sync")

    page = visit("thread?id=trip")
    graphs, last_said = page.locator(".graphs a"), page.locator(".said").last
    expect(graphs).to_have_text(["Main graph", *[re.compile(r"^#\d+ research$")] * 2])
    page.locator(".turn").first.click()  # a point before any subgraph began
    expect(page.locator(".message")).to_have_count(0)
    graphs.nth(1).click()
    expect(last_said).to_have_text("Yes")
    page.keyboard.press("k")
    expect(last_said).to_have_text("Found Paris")
    graphs.nth(2).click()
    expect(last_said).to_have_text("Found Rome")
    page.reload()
    expect(page.locator(".halt.warn")).to_contain_text("Go on?")
    expect(graphs.nth(2)).to_have_attribute("aria-current", "true")
    graphs.first.click()
    expect(last_said).to_have_text("Rome")
    expect(visit("thread?id=trip&namespace=other").locator(".failed")).to_contain_text("subgraph")


def test_markup_stays_text(store, visit):
    with Sessions(store).run(
        MARKUP, MARKUP, directory=store.location + "-ledger", quiet=True
    ) as it:
        Keys(store).save(MARKUP, {MARKUP: MARKUP}, MARKUP)
        Episodes(store).record({MARKUP: MARKUP})
        WorkQueue(store, MARKUP).submit(MARKUP, MARKUP)
        store.append(MARKUP, MARKUP, MARKUP, meta={MARKUP: MARKUP})
        it.result = MARKUP
    with Recordings(store).record(MARKUP):
        recorded(name=MARKUP)(lambda text: text)(MARKUP)
    store.append("$conversation/c", "$ItemAdded", {"role": "user", "content": MARKUP})
    store.checkpoint(id=MARKUP)
    booking_agent(store).invoke({"messages": [MARKUP]}, Threads.config(MARKUP))
    page = visit("compare?from=0")

    def check():
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        expect(page.locator("main")).to_contain_text("<img src=x onerror=alert(1)><b id=injected>")
        expect(page.locator("#injected, img[src=x], .failed")).to_have_count(0)

    check()
    inner = {"State": ".label a", "Events": ".event:has([data-kind=own])"}
    inner |= dict.fromkeys(["Sessions", "Threads", "Recordings", "Jobs"], "td a")
    for title in (tab for tab in TABS if tab != "Compare"):
        open_tab(page, title)
        check()
        if title in inner:
            before = page.url
            page.locator(inner[title]).first.click()
            expect(page).not_to_have_url(before)
            expect(page.locator(".split .facts, .halves")).to_be_visible()
            check()
    page.goto(page.url.partition("#")[0] + "#/ledger")
    expect(page.locator(".ledger")).to_be_visible()
    check()


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("a\ud800\x00\u202eb", r"a\ud800\u0000\u202eb"),
        ("a\r\u200b\u200f\U000e0041b", r"a\u000d\u200b\u200f\u{e0041}b"),
        ("語" * 4096, "語" * 4096),
    ],
    ids=["unprintable", "invisible", "longest"],
)
def test_any_name_has_an_address(store, visit, name, shown):
    Keys(store).save(name, "found", name)
    page = visit()
    expect(page.locator(".label a")).to_have_text(shown)
    page.locator(".label a").click()
    page.reload()
    expect(page.locator(".halves .tree")).to_have_text('"found"')


def test_a_pruned_past_is_said_to_be_so(store, visit):
    keys = Keys(store)
    keys.save("kept", "still here")
    first = keys.save("busy", "old").offset
    keys.save("busy", "new")
    store.prune(lambda _: [first], reason="test")
    page = visit(f"state?at={first}")
    expect(row_of(page, "busy")).to_contain_text("pruned at this point")
    expect(row_of(page, "kept")).to_contain_text("still here")
    expect(page.locator("#readout")).to_contain_text("pruned or erased")
    page.get_by_role("link", name="busy", exact=True).click()
    expect(page.get_by_text("Its value at this point has been pruned.")).to_be_visible()
    expect(page.get_by_text("Earlier versions have been pruned")).to_be_visible()
    open_tab(page, "Compare")
    expect(page.locator(".notice.warn")).to_have_text(re.compile("1 key left out.*default/busy"))
    expect(page.locator(".difference .name")).to_have_text(["default / kept"])


def test_what_is_erased_leaves_a_page_that_shows_the_past(store, visit):
    Keys(store).save("address", "1 Private Road")
    page = visit("state?at=1")
    expect(page.locator("main")).to_contain_text("Private Road")
    run(store.location, "erase", "--key", "address", "--yes")
    expect(page.locator("main")).not_to_contain_text("Private Road")


def test_a_large_value_is_read_when_opened(store, visit):
    Keys(store).save("rows", [f"row {n}" for n in range(100_000)])
    page = visit()
    page.get_by_text("read when opened").click()
    page.get_by_role("button", name="99,900 more").click()
    expect(page.locator(".children .value")).to_have_count(200)
    store.append("other", "Noise")
    expect(page.locator("#point")).to_have_value("2")
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    expect(page.locator(".children .value").last).to_have_text('"row 199"')


def test_storage_says_whether_the_log_verifies(demo, store, visit):
    page = visit("storage")
    expect(page.locator(".notice.good")).to_contain_text(store.fingerprint())
    expect(page.locator(".share", has_text="$key/config/http")).to_be_visible()


def test_storage_names_the_damage(store, path, visit):
    store.append("first", "Fine")
    store.append("second", "Altered", "needle")
    with open(next(path.rglob("data.mdb")), "r+b", buffering=0) as file:
        places = [found.start() for found in re.finditer(b"needle", file.read())]

        def overwrite(word):
            for place in places:
                os.pwrite(file.fileno(), word, place)

        overwrite(b"noodle")
        page = visit("storage")
        expect(page.locator(".notice.bad")).to_contain_text("The log does not verify at #2")
        expect(page.locator("#problem")).to_contain_text("The store is damaged")
        overwrite(b"needle")


def test_a_pruned_thread_shows_what_remains(store, visit):
    booking_agent(store).invoke({"messages": ["Paris"]}, Threads.config("trip"))
    Threads(store).prune(keep_last=1)
    page = visit("thread?id=trip")
    expect(page.locator(".message")).to_have_count(3)
    expect(page.locator(".message a.offset")).to_have_count(0)
    expect(page.get_by_text("The step before it has been pruned.")).to_be_visible()
    page.keyboard.press("Home")
    expect(page.get_by_text("No step up to this point")).to_be_visible()


def test_every_view_of_an_empty_store_gives_advice(visit):
    page = visit()
    expect(page.locator(".empty code")).to_have_text(re.compile(r"--store \S+/store set"))
    for title in TABS[:-1]:
        open_tab(page, title)
        expect(page.locator(".empty:not(.failed) p")).not_to_be_empty()


def test_a_narrow_dark_window(demo, visit):
    page = visit(viewport={"width": 380, "height": 700}, color_scheme="dark")
    for title in TABS:
        open_tab(page, title)
        assert page.evaluate("document.documentElement.scrollWidth") == 380
    expect(page.locator("body")).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_role("button", name="light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_the_tabs_keep_to_one_line_and_the_help_has_the_bars_colours(demo, visit):
    page = visit()
    for width in (1280, 1201, 1021, 1020, 768):
        page.set_viewport_size({"width": width, "height": 620})
        assert page.locator("#tabs").bounding_box()["height"] < 50, width
    colour = "it => getComputedStyle(it, '::before').backgroundColor"
    for kind in ("key", "job"):
        shown = page.locator(f"#help [data-kind={kind}]").evaluate(colour)
        expect(page.locator(f".bar[data-kind={kind}]").first).to_have_css("fill", shown)


def test_a_new_kind_is_measured_and_can_be_filtered_for(toys, store, visit):
    paint(store, "attic", "car", "red")
    store.append("orders", "Placed")
    page = visit("events")
    page.get_by_label("Kind of event").select_option(label="Toys")
    expect(page.locator(".event")).to_have_count(1)
    expect(page.locator(".event")).to_contain_text("$toy/attic/car")
    visit("storage").get_by_role("link", name=re.compile("^attic")).click()
