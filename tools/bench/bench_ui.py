"""The page in Chromium: on a short log and a long one, and with a small value and a huge one."""

from __future__ import annotations

import random
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import SMALL_VALUE, Figures, Options, compare, prose, scratch
from playwright.sync_api import Browser, Page, sync_playwright

import eventstore
from eventstore_projections import Keys, Sessions
from eventstore_projections._keys.events import to_save

_KEYS, _SESSIONS = 1000, 100
_BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chromium-headless-shell")
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]

# `drawn()` resolves once the view is complete and the frame that shows it has been made.
_PROBES = """
window.drawn = () => new Promise((resolve) => {
  const observer = new MutationObserver(() => {
    if (document.querySelector("main")?.ariaBusy !== "false") return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  });
  observer.observe(document, { subtree: true, attributeFilter: ["aria-busy"] });
});
window.firstView = drawn();
"""
_WATCH_PAUSES = """() => {
  let tick = performance.now();
  window.longestPause = 0;
  setInterval(() => {
    longestPause = Math.max(longestPause, performance.now() - tick);
    tick = performance.now();
  }, 5);
  return tick;
}"""
_STEP = """async (offset) => {
  const [start, end] = [performance.now(), drawn()];
  const arrow = new KeyboardEvent("keydown", { key: "ArrowLeft", bubbles: true });
  if (offset) location.hash = `#/state?at=${offset}`;
  else document.body.dispatchEvent(arrow);
  return (await end) - start;
}"""


def run(options: Options) -> None:
    program = next(filter(None, map(shutil.which, _BROWSERS)), None)
    if program is None:
        print("\nThe page\n  Not measured: it needs Chromium on the PATH.")
        return
    steps = options.size(40, 2)
    with scratch() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE)

        def measure(
            title: str, stores: Mapping[str, Path], work: Callable[[Page], Figures]
        ) -> None:
            contenders = {name: partial(_visit, browser, at, work) for name, at in stores.items()}
            compare(title, contenders, options.rounds)

        sizes = [2000] if options.quick else [10_000, 1_000_000]
        logs = {f"{n:,} events": _long_log(folder / f"log-{n}", n) for n in sizes}
        measure("The first view, and steps of the timeline", logs, partial(_scrub, steps=steps))
        sizes = [600_000] if options.quick else [600_000, 50_000_000]
        values = {f"{n / 1e6:g} MB": _large_value(folder / f"value-{n}", n) for n in sizes}
        measure("Opening a large value", values, _open_value)


def _long_log(path: Path, size: int) -> Path:
    with eventstore.open(path) as store:
        sessions = Sessions(store)
        each = max(size // _SESSIONS, _KEYS)
        for number in range(size // each):
            session = sessions.start(f"Task {number}")
            value = SMALL_VALUE | {"count": number}
            store.append_many(
                [to_save(store, f"key-{n}", value) for n in range(_KEYS)] * (each // _KEYS)
            )
            session.end()
            store.checkpoint()
    return path


def _large_value(path: Path, size_bytes: int) -> Path:
    text = prose(random.Random(1), 1000)
    with eventstore.open(path) as store:
        Keys(store).save("rows", [{"id": n, "text": text} for n in range(size_bytes // 1000)])
    return path


@contextmanager
def _serving(path: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "eventstore_tools", "--store", path, "ui", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().decode().strip()
        finally:
            process.terminate()


def _visit(browser: Browser, path: Path, work: Callable[[Page], Figures]) -> Figures:
    """With a server that has just started, and a browser that has nothing cached."""
    with _serving(path) as address, browser.new_context() as window:
        page = window.new_page()
        page.add_init_script(_PROBES)
        page.goto(address)
        first_view_ms = page.evaluate("firstView")
        page.locator(".namespace").wait_for()  # and not an error, however quick
        return {"ms first view": first_view_ms, **work(page)}


def _scrub(page: Page, steps: int) -> Figures:
    head, rng = int(page.locator("#point").input_value()), random.Random(2)
    arrows = [page.evaluate(_STEP, None) for _ in range(steps)]
    jumps = [
        page.evaluate(_STEP, offset) for offset in rng.sample(range(_KEYS, head - steps), steps)
    ]
    return {
        "ms an arrow key": statistics.median(arrows),
        "ms a jump": statistics.median(jumps),
        "ms the slowest": max(arrows + jumps),
    }


def _open_value(page: Page) -> Figures:
    started = page.evaluate(_WATCH_PAUSES)
    page.get_by_text("read when opened").click()
    page.locator(".children .more").wait_for()
    elapsed_ms = page.evaluate("performance.now()") - started
    return {"ms to open": elapsed_ms, "ms longest pause": page.evaluate("longestPause")}
