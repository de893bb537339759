"""The page in Firefox, through Selenium: Playwright drives only its own build of that."""

import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver import Keys as Keyboard
from selenium.webdriver.support.wait import WebDriverWait

from eventstore import NewEvent
from eventstore_projections import Keys
from eventstore_projections.threads import Threads
from ui.test_page import MARKUP, booking_agent

pytestmark = pytest.mark.slow

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


@pytest.fixture(scope="module")
def firefox():
    folders = os.pathsep.join([os.environ["PATH"], str(CACHE / "eventstore/geckodriver/bin")])
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    driver = shutil.which("geckodriver", path=folders)
    if program is None or driver is None:
        report = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        report("needs Firefox and geckodriver: run .ci/install-browser")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)
    options.set_preference("network.proxy.type", 0)
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.set_window_size(1280, 800)
        yield browser


class Page:
    def __init__(self, browser, address):
        self.browser, self._address = browser, address

    def open(self, view):
        self.browser.get(f"{self._address}#/{view}")

    def find(self, selector, text=""):
        """Waits for an element that has the text."""

        def first(_):
            found = self.browser.find_elements("css selector", selector)
            return next((it for it in found if text in it.get_property("textContent")), None)

        wait = WebDriverWait(self.browser, 20, 0.1, [StaleElementReferenceException])
        return wait.until(first, f"no {selector} with {text!r}")

    def press(self, key):
        ActionChains(self.browser).send_keys(key).perform()


@pytest.fixture
def page(firefox, server):
    yield Page(firefox, server.address)
    firefox.get("about:blank")


def test_finding_the_bad_step(demo, page):
    page.open("state")
    page.find("a", "See what it changed").click()
    page.find(".with-lead .step", "timeout_seconds").click()
    page.find(".changed > .line", "timeout_seconds30→0")
    page.press(Keyboard.LEFT)
    page.find(".step.later", "timeout_seconds")
    page.press("c")
    page.find("main h2", f"changed between #{demo.bad_step - 1} and")
    ActionChains(page.browser).click(page.find(".band.bad rect")).perform()  # it is in an SVG
    page.find(".task", "Make the tests faster")


def test_every_view_draws(demo, store, page):
    booking_agent(store).invoke({"messages": [MARKUP]}, Threads.config("trip"))
    views = {
        "events?event=29": "What changed",
        "sessions": "Go back to what worked",
        "ledger": "Make the tests faster",
        "key?namespace=config&key=http": "version 3",
        "threads": "interrupted",
        "thread?id=trip": f"Book {MARKUP}?",
        "conversations": "No conversations yet",
        "episodes": "It reads all 14 sample files.",
        "recordings": "No recordings yet",
        "jobs": "ci:lint,test",
        "search?find=backoff": "Three attempts",
        "storage": "The log verifies",
    }
    for view, text in views.items():
        page.open(view)
        page.find("main[aria-busy=false]", text)


def test_a_redraw_keeps_the_selection_and_the_place(store, page):
    store.append_many([NewEvent("old", "Old")] * 70)
    page.open("events")
    watched, run = page.find(".event .offset", "#20"), page.browser.execute_script
    run("arguments[0].scrollIntoView(); getSelection().selectAllChildren(arguments[0])", watched)
    top = watched.rect["y"]
    store.atomically(lambda: [Keys(store).save("new", n) for n in range(20)])
    page.find(".event .offset", "#90")
    assert run("return String(getSelection())").strip() == "#20"
    assert watched.rect["y"] == pytest.approx(top, abs=1)
