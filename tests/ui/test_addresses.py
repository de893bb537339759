"""An address stays put, takes what the page prints, and opens on what it names."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from eventstore_projections import Episodes, Keys, Recordings, Sessions
from ui.test_absence import go_to
from ui.test_page import open_view
from ui.test_recordings import chat
from ui.test_server import ask

pytestmark = pytest.mark.slow

LOWEST_CONTRAST = """root => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (colours) => {
    for (const [colour, alpha] of colours) {
      Object.assign(canvas, { fillStyle: colour, globalAlpha: alpha }).fillRect(0, 0, 1, 1);
    }
    const linear = [...canvas.getImageData(0, 0, 1, 1).data]
      .map((it) => ((it / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
  };
  const texts = [...root.querySelectorAll("*")].filter((it) => it.firstChild instanceof Text);
  return Math.min(...texts.map((text) => {
    const styles = [];
    for (let it = text; it; it = it.parentElement) styles.unshift(getComputedStyle(it));
    const ground = styles.map((it) => [it.backgroundColor, 1]);
    const ink = [styles.at(-1).color, styles.reduce((all, it) => all * it.opacity, 1)];
    const ratio = light([...ground, ink]) / light(ground);
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def test_a_time_or_a_checkpoint_becomes_its_offset(store, visit):
    Keys(store).save("a", 1)
    store.checkpoint(id="release")
    page = visit("compare")
    expect(page).to_have_url(re.compile(r"from=1$"))
    go_to(page, "0s ago")
    expect(page).to_have_url(re.compile(r"at=2&from=1$"))
    go_to(page, "release")
    expect(page).to_have_url(re.compile(r"at=1&from=1$"))


def test_the_box_takes_what_the_page_prints(store, server, visit, monkeypatch):
    first = datetime(2026, 1, 16, 14, 31, 0, 500_000, UTC)
    for later in (0, 1, 86_400, 86_401):
        time = first + timedelta(seconds=later)
        monkeypatch.setattr(store._log.backend, "now", lambda time=time: time)
        store.append("s", "T")
    page = visit()
    typed = {"14:31:00": 3, "#2": 2, "14:31:00.500": 1, "0,004": 4, "2026-01-16 14:31:01 UTC": 2}
    for text, offset in typed.items():
        go_to(page, text)
        expect(page).to_have_url(re.compile(f"at={offset}$"))
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    assert "no such offset" in ask(server, "point", 400, at="#60,000")["message"]


def test_a_time_without_a_date_is_sought_within_the_log(store, server, monkeypatch):
    for hour in (6, 19, 20):
        time = datetime(2026, 1, 16, hour, tzinfo=UTC)
        monkeypatch.setattr(store._log.backend, "now", lambda time=time: time)
        store.append("s", "T")
    assert ask(server, "point", at="19:00:00", near=1)["offset"] == 2
    assert ask(server, "point", at="06:00:00", near=3)["offset"] == 1


def test_filters_take_quotes_and_backslashes(store, visit):
    odd = 'said "no" in C:\\temp/50%'
    for text in (odd, "other"):
        Episodes(store).record({"padding": "x" * 20_000, "text": text})
        Keys(store).save(text, 1)
        Sessions(store).start(text)
    page = visit()
    rows = {"episodes": ".difference", "events": ".event", "sessions": "td a", "state": ".label a"}
    for view, row in rows.items():
        page.goto(f"{page.url.partition('#')[0]}#/{view}")
        expect(page.locator(row).nth(1), view).to_be_visible()
        page.locator("#toolbar input").fill(odd)
        expect(page.locator(row)).to_have_count(1)


@pytest.mark.parametrize("width", [1280, 380])
def test_what_is_current_is_scrolled_into_view(store, visit, width):
    keys, sessions = Keys(store), Sessions(store)
    for version in range(60):
        keys.save("plan", {"step": version})
    store.atomically(lambda: [sessions.start(f"Task {n}").end() for n in range(60)])
    page = visit("key?key=plan&at=12", viewport={"width": width, "height": 700})
    current = page.locator(".step[aria-current]")
    expect(current).to_contain_text("version 12")
    expect(current).to_be_in_viewport(ratio=0.9)
    expect(page.locator(".tree")).to_be_in_viewport()
    page.get_by_role("navigation").get_by_role("link", name="State").click()
    expect(current).to_contain_text("default / plan")
    expect(current).to_be_in_viewport(ratio=0.9)
    expect(page.locator(".changed > .line")).to_be_in_viewport()
    page.goto(page.url.partition("#")[0] + "#/ledger")
    expect(page.locator(".ledger")).to_contain_text("Task 59")
    assert 600 < page.locator(".ledger").evaluate("it => it.getBoundingClientRect().bottom") <= 700


def test_a_keys_history_has_dates_and_a_filter_by_field(store, visit):
    for count in range(40):
        Keys(store).save("http", {"calls": count, "retry": {"attempts": int(count > 4)}})
    page = visit("key?key=http")
    expect(page.locator(".step time").first).to_have_text(f"{store.time_at(40):%Y-%m-%d %H:%M:%S}")
    page.get_by_label("Filter by field").fill("retry.attempts")
    expect(page.locator(".step .name")).to_have_text(["version 6", "version 1"])
    expect(page.locator(".field").first).to_have_text("retry.attempts0→1")


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_all_text_can_be_read_though_it_is_dimmed(demo, store, visit, theme):
    for id in ("one", "other"):
        with Recordings(store).record(id):
            chat("The same", id)
    page = visit(f"state?at={demo.bad_step}", color_scheme=theme)
    expect(page.locator(".step.later")).to_have_count(2)
    assert page.locator("main").evaluate(LOWEST_CONTRAST) >= 4.5
    open_view(page, "recording-pair?id=one&other=other")
    expect(page.locator(".alike")).to_have_count(1)
    assert page.locator("main").evaluate(LOWEST_CONTRAST) >= 4.5
