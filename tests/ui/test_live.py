"""Live is live, and a redraw takes nothing from the reader."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta

import pytest
from playwright.sync_api import expect

import eventstore
from eventstore import NewEvent
from eventstore_projections import Keys, WorkQueue
from ui.test_page import row_of

pytestmark = pytest.mark.slow

AGENT = """
import sys, eventstore
from eventstore_projections import Keys, Sessions
store = eventstore.open(sys.argv[1])
with Sessions(store).run("Long task", id="long", directory=None, quiet=True):
    print(Keys(store).save("own", 1).offset, flush=True)
    input()
"""


@contextmanager
def agent_to_be_killed(location):
    """It gives the offset of its last write."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", AGENT, location], **pipes) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def test_a_selection_neither_freezes_the_view_nor_is_lost(store, visit):
    keys = Keys(store)
    keys.save("quote", "steady")
    keys.save("count", 1)
    page = visit()
    row_of(page, "quote").locator(".value").select_text()
    keys.save("count", 2)
    expect(row_of(page, "count").locator(".value")).to_have_text("2")
    assert page.evaluate("String(getSelection())") == '"steady"'
    page.locator(".command code").click()
    keys.save("count", 3)
    expect(row_of(page, "count").locator(".value")).to_have_text("3")


def test_time_alone_expires_keys_and_stalls_jobs(store, visit, monkeypatch):
    Keys(store).save("token", "fresh", ttl=3600)
    queue = WorkQueue(store, "ci")
    queue.submit("build", None)
    queue.claim(timeout=0)
    state, jobs = visit(), visit("jobs")
    expect(row_of(state, "token")).to_contain_text("fresh")
    expect(jobs.locator("td .badge")).to_have_text("running")
    later = store.now() + timedelta(hours=2)
    monkeypatch.setattr(eventstore.Store, "now", lambda _: later)
    expect(row_of(state, "token")).not_to_contain_text("fresh")
    expect(jobs.locator("td .badge")).to_have_text("stalled")


def test_a_killed_session_stops_running_without_an_event(store, path, visit):
    with agent_to_be_killed(path):
        page = visit("sessions?find=running")
        expect(page.locator("td .badge")).to_have_text("running")
    expect(page.get_by_text("No session matches")).to_be_visible()
    expect(page.locator(".band.bad")).to_have_count(1)
    page.locator("#toolbar input").fill("interrupted")
    expect(page.locator("td .badge")).to_have_text("interrupted")


def test_storage_drops_an_erased_name(store, visit):
    Keys(store).save("ana@example.test", 1)
    Keys(store).save("kept", 1)
    page = visit("storage")
    expect(page.locator(".share", has_text="ana@")).to_be_visible()
    Keys(store).erase("ana@example.test")
    expect(page.locator(".figures")).to_contain_text("1 removed")
    expect(page.locator("main")).not_to_contain_text("ana@")


def test_a_search_says_how_far_it_reached_and_can_be_repeated(store, visit):
    store.append("zoo", "Fed", "walrus")
    page = visit("search?find=walrus")
    store.append("zoo", "Washed", "a walrus")
    expect(page.locator(".scope")).to_have_text("Searched from #1 back.")
    page.get_by_label("Search everything").press("Enter")
    expect(page.locator(".hit")).to_have_count(2)


def test_a_store_that_is_made_again_is_shown_anew(store, path, visit):
    Keys(store).save("name", {"is": "old"})
    store.close()
    page = visit("state?at=1")
    row_of(page, "name").locator(".value").click()
    expect(page.locator(".children")).to_contain_text("old")
    path.rename(path.with_name("deleted"))
    shutil.rmtree(path.with_name("deleted"))
    expect(page.locator("#problem")).to_contain_text("There is no store")
    expect(page.locator("main")).not_to_contain_text('"old"')
    expect(page.locator("#live")).to_be_disabled()
    with eventstore.open(path) as again:
        Keys(again).save("name", {"is": "new"})
    expect(page.locator(".children")).to_contain_text("new")
    expect(page.locator("#problem")).to_be_empty()


def test_a_click_outlasts_a_redraw(store, visit):
    store.append("orders", "Clicked")
    page = visit("events")
    page.locator(".event").hover()
    page.mouse.down()
    with page.expect_response(lambda it: "about" in it.url and it.json()["head"] == 2):
        store.append("orders", "Later")
    page.wait_for_timeout(500)  # in which it would be redrawn
    page.mouse.up()
    expect(page).to_have_url(re.compile("event=1"))
    expect(page.locator(".event")).to_have_count(2)


def test_a_redraw_keeps_what_was_opened_and_scrolled_to(store, visit):
    keys = Keys(store)
    keys.save("rows", [*range(250)])
    page = visit()
    row_of(page, "rows").locator(".value").click()
    page.get_by_role("button", name="150 more").click()
    watched = page.locator(".children .value").nth(180)
    watched.scroll_into_view_if_needed()
    top = watched.bounding_box()["y"]
    keys.save("above", 1)
    expect(row_of(page, "above")).to_have_count(1)
    assert watched.bounding_box()["y"] == pytest.approx(top, abs=1)
    keys.save("rows", ["changed", *range(1, 250)])
    expect(page.locator(".children .value").first).to_have_text('"changed"')
    expect(watched).to_be_in_viewport()


def test_new_rows_do_not_push_away_those_being_read(store, visit):
    store.append_many([NewEvent("old", "Old")] * 70)
    page = visit("events")
    watched = page.locator(".event", has=page.get_by_text("#20", exact=True))
    watched.scroll_into_view_if_needed()
    top = watched.bounding_box()["y"]
    store.append_many([NewEvent("new", "New")] * 20)
    expect(page.locator(".event")).to_have_count(90)
    assert watched.bounding_box()["y"] == pytest.approx(top, abs=1)
