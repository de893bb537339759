"""Recordings on the page."""

import pytest
from playwright.sync_api import expect

from eventstore_projections import Recordings, recorded


@recorded
def ask(messages):
    if messages[-1]["content"] == "Cancel it.":
        raise TimeoutError("The model is busy.")
    return {"role": "assistant", "content": f"Answer {len(messages) // 2 + 1}"}


def chat(*questions):
    said = []
    for question in questions:
        said.append({"role": "user", "content": question})
        said.append(ask(said))


def test_from_the_list_to_a_call_and_to_two_side_by_side(store, visit):
    recordings, questions = Recordings(store), [f"Question {n}" for n in range(1, 102)]
    with pytest.raises(TimeoutError), recordings.record("ticket"):
        chat(*questions, "Cancel it.")
    with recordings.fork("ticket", "retry", before=102):
        chat(*questions, "Refund it.")
    page = visit("recordings")
    expect(page.locator("tbody tr")).to_contain_text(["A fork of ticket", "The model is busy."])
    page.get_by_role("link", name="ticket", exact=True).click()
    expect(page.locator(".field")).to_contain_text(["Answer 101", "Cancel it."])
    expect(page.locator(".step[aria-current]")).to_contain_text("failed")
    page.get_by_role("link", name="Earlier").click()
    expect(page.locator(".step")).to_have_count(100)
    page.keyboard.press("k")
    expect(page.locator(".field")).to_contain_text(["Answer 98", "Question 99"])

    page.get_by_label("Compare with…").select_option("retry")
    expect(page.locator(".parting del")).to_have_text('"Cancel it."')
    expect(page.locator(".parting ins")).to_have_text('"Refund it."')
    expect(page.locator(".parting + .pair .step")).to_contain_text(["is busy", "Answer 102"])

    page.get_by_role("searchbox").first.fill("Refund")
    page.keyboard.press("Enter")
    page.locator(".hit").click()
    expect(page.get_by_role("heading", name="Call 102: ask")).to_be_visible()


def test_none_an_empty_one_and_an_unknown_one(store, visit):
    expect(visit("recordings").locator("main")).to_contain_text("No recordings yet")
    with Recordings(store).record("empty"):
        pass
    expect(visit("recording?id=empty").locator("main")).to_contain_text("No calls")
    expect(visit("recording?id=other").get_by_role("alert")).to_contain_text("Not found")
