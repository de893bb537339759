"""A command that the page offers works, and does what it says."""

import shlex

import pytest
from playwright.sync_api import expect

from eventstore_projections import Keys, Sessions
from state.test_commits import transfer
from support.cli import run, spawn

pytestmark = pytest.mark.slow


def paste(page, title):
    command = page.locator(".command", has_text=title).locator("code").inner_text()
    program, option, location, *words = shlex.split(command)
    assert (program, option) == ("eventstore", "--store")
    run(location, *words)


@pytest.mark.parametrize("at", [3, 4])
def test_undo_takes_a_whole_commit_and_nothing_else(store, visit, at):
    keys = transfer(store)
    keys.save("notes", "good work")
    page = visit(f"state?at={at}")
    expect(page.get_by_text("inside a commit")).to_have_count(int(at == 3))
    paste(page, "To undo this commit, in default/a, default/b alone")
    assert keys.as_dict() == {"a": 100, "b": 0, "notes": "good work"}
    expect(page.get_by_text("undone already")).to_be_visible()
    paste(page, "To bring all keys back to #4")
    assert keys.as_dict() == {"a": 40, "b": 60}


def test_a_sessions_undo_names_the_later_work_that_it_would_cost(store, visit):
    keys = Keys(store)
    with Sessions(store).run("Break it", id="bad", directory=None, quiet=True):
        keys.save("plan", "bad")
    keys.save("plan", "better")
    keys.save("notes", "good work")
    page = visit("session?id=bad")
    expect(page.locator(".loss")).to_have_text("This also undoes later changes of default/plan.")
    paste(page, "To undo")
    assert keys.as_dict() == {"notes": "good work"}


def test_a_sessions_undo_names_what_others_did_meanwhile(store, path, visit):
    with Sessions(store).run("Break it", id="bad", directory=None, quiet=True):
        Keys(store).save("plan", "bad")
        for name in "abcd":
            assert spawn(path, "set", name, 1).wait() == 0
    page = visit("session?id=bad")
    expect(page.locator(".loss")).to_contain_text("others meanwhile did to default/a, default/b")
    page.locator(".loss").get_by_role("link", name="1 more").click()
    expect(page.locator(".loss")).to_contain_text("default/c, default/d.")


def test_a_comparison_offers_to_undo_only_what_it_shows(store, visit):
    keys = transfer(store)
    keys.save("notes", "good work")
    keys.save("notes", "good work")
    page = visit("compare?from=2&at=4")
    paste(page, "To undo this difference, in default/a, default/b alone")
    assert keys.as_dict() == {"a": 100, "b": 0, "notes": "good work"}
    expect(page.get_by_text("undone already")).to_be_visible()
    expect(visit("state?at=6").get_by_text("as they were before this commit")).to_be_visible()


def test_on_the_demo_what_was_undone_is_not_offered_again(demo, visit):
    page = visit()
    page.get_by_role("link", name="See what it changed").click()
    expect(page.get_by_text("undone already")).to_be_visible()
    expect(page.locator(".command code")).to_have_count(0)


def test_nothing_is_offered_that_pruning_has_made_impossible(store, visit):
    keys = Keys(store)
    for key, value in zip("abbab", range(5), strict=True):
        keys.save(key, value)
    store.prune(lambda _: [1, 2], reason="test")
    page = visit("state?at=3")
    expect(page.locator(".ways-back .command")).to_contain_text(["Pruning", "cannot be restored"])
    expect(page.locator(".command code")).to_have_count(0)
    page.keyboard.press("c")
    expect(page.locator(".notice.warn")).to_contain_text("1 key left out")
    expect(page.locator(".command code")).to_have_count(0)
