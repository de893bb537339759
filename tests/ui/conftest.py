import os
import shutil
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import eventstore
from eventstore_projections import StateManager
from eventstore_tools._demo import work
from eventstore_tools.ui._server import Server

# The first takes half the CPU time of a whole browser.
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]

expect.set_options(timeout=20_000)


@contextmanager
def serving(location):
    with (
        eventstore.open(location, readonly=True) as store,
        Server(store, location=str(location)) as server,
    ):
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            yield server
        finally:
            server.stop()
            thread.join()


@pytest.fixture
def server(store, path):
    """The page's server, on a read-only handle of the test's store."""
    with serving(path) as running:
        yield running


@pytest.fixture
def demo(store, tmp_path):
    """Fills the store as `eventstore demo` does, and gives the places that it points at."""
    with StateManager(store) as state:
        return work(state, Path(tmp_path), lambda line: None)


@pytest.fixture(scope="module")  # while Playwright runs, its thread cannot start an event loop
def browser():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None:
        report = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        report("needs Chromium on the PATH: run .ci/install-browser")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield launched
        launched.close()


@pytest.fixture
def visit(browser, server):
    """Opens a view in a new window. A script error, or a request to elsewhere, fails the test."""
    problems = []

    def check_message(message):
        if message.type == "error" and "status of 4" not in message.text:
            problems.append(message.text)

    def check_request(request):
        if not request.url.startswith(server.address):
            problems.append(request.url)

    with ExitStack() as windows:

        def open_view(view="", **options):
            page = windows.enter_context(browser.new_context(**options)).new_page()
            page.on("pageerror", lambda error: problems.append(error.message))
            page.on("console", check_message)
            page.on("request", check_request)
            page.goto(f"{server.address}#/{view}")
            expect(page.locator("main")).to_have_attribute("aria-busy", "false")
            return page

        yield open_view
        assert problems == []
