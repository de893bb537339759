"""The server without a browser: who is answered, and what it makes of odd requests and stores."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest

import eventstore
import eventstore_tools.ui
from eventstore_projections import Keys, Sessions
from eventstore_projections._keys.events import to_save
from eventstore_tools.ui._app import _ANSWERS
from eventstore_tools.ui._commands import program
from support.cli import run, spawn


def request(address, path="", method="GET", host=None):
    """A path that begins with a slash leaves the token out."""
    parts = urlsplit(address)
    connection = HTTPConnection(parts.netloc, timeout=60)
    try:
        target = path if path.startswith("/") else parts.path + path
        connection.request(method, target, headers={} if host is None else {"Host": host})
        response = connection.getresponse()
        return response.status, response.headers, response.read()
    finally:
        connection.close()


def ask(server, name, status=200, **parameters):
    found, _, body = request(server.address, f"api/{name}?{urlencode(parameters)}")
    assert found == status, body
    return json.loads(body)


class TestAnEncryptedStore:
    @pytest.fixture
    def path(self, tmp_path, monkeypatch):
        monkeypatch.setenv("EVENTSTORE_KEY", "5e" * 32)
        return f"sqlite:///{tmp_path}/state.db"

    def test_an_offered_command_names_the_key_file(self, server, store, tmp_path, monkeypatch):
        Keys(store).save("a", 1)
        (tmp_path / "the key").write_text(os.environ["EVENTSTORE_KEY"])
        with monkeypatch.context() as shell:
            shell.delenv("EVENTSTORE_KEY")
            shell.setenv("EVENTSTORE_KEY_FILE", str(tmp_path / "the key"))
            undo = shlex.split(ask(server, "state")["undo"])
            shell.delenv("EVENTSTORE_KEY_FILE")
            run(*undo[2:])
        assert Keys(store).as_dict() == {}

    def test_the_page_reads_it(self, server, store, demo):
        assert "http" in json.dumps(ask(server, "state"))
        for name in _ANSWERS:
            status, _, body = request(server.address, f"api/{name}")
            assert status < 500 and b"5e5e5e" * 4 not in body


def test_without_the_token_nothing_is_served(server, store):
    Keys(store).save("secret", "hunter2")
    token = urlsplit(server.address).path.strip("/")
    for start in ("", "/" + "0" * 32, f"/{token[:-1]}", f"/{token}0", "/%C3%A9"):
        for rest in ("/", "/main.js", "/api/state"):
            status, _, body = request(server.address, start + rest)
            assert status == 403
            assert b"hunter2" not in body and token.encode() not in body
    assert b"hunter2" in request(server.address, "api/state")[2]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("[::1]:8000", 200),
        ("127.0.0.1", 200),
        ("example.test", 403),
        ("localhost.example.test", 403),
        ("127.0.0.1.example.test:80", 403),
        ("", 403),
    ],
)
def test_the_host_must_be_this_machine(server, host, status):
    assert request(server.address, "api/about", host=host)[0] == status


def test_it_only_reads(server, store, demo):
    before = store.fingerprint()
    for method in ("POST", "PUT", "DELETE", "PATCH"):
        assert request(server.address, "api/state", method)[0] == 405
    for name in _ANSWERS:
        assert request(server.address, f"api/{name}")[0] < 500
    assert store.fingerprint() == before


def test_every_answer_carries_the_policy(server):
    for path in ("", "main.js", "api/about", "missing", "/"):
        headers = request(server.address, path)[1]
        policy = headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert headers["Referrer-Policy"] == "no-referrer"


def test_only_assets_are_files(server):
    assert request(server.address, "../_server.py")[0] == 404


def test_the_assets_make_no_markup_from_text():
    assets = Path(eventstore_tools.ui.__file__).parent / "assets"
    scripts = [file.read_text() for file in assets.rglob("*.js")]
    assert scripts
    assert not re.search(r"HTML\b|\beval\(|\.style\b|document\.write", "".join(scripts))


@pytest.mark.parametrize("odd", ["", "-1", "x", "9" * 40, '"', "\\ud800", "0001-01-01", "1.2.3"])
def test_odd_parameters_get_an_answer_or_a_clear_error(server, demo, odd):
    names = ["at", "from", "start", "offset", "path", "id", "key", "state", "until", "low", "step"]
    for answer in _ANSWERS.keys() - {"verify", "usage"}:
        for name in names:
            query = urlencode({"offset": demo.bad_step, name: odd})
            status, _, body = request(server.address, f"api/{answer}?{query}")
            assert status == 200 or (status < 500 and json.loads(body)["message"]), (answer, name)


def test_a_large_value_is_sent_a_page_at_a_time(server, store):
    text = "".join(f"{n} " for n in range(200_000))
    offset = Keys(store).save("large", {"rows": list(range(50_000)), "text": text}).offset
    for name in ("state", "events", "compare", f"event?offset={offset}", "key?key=large"):
        status, _, body = request(server.address, f"api/{name}")
        assert status == 200 and len(body) < 5000
    rows = ask(server, "value", offset=offset, path="0", start=49_998)
    assert [item["text"] for item in rows["items"]] == ["49998", "49999"]
    piece = ask(server, "value", offset=offset, path="1", start=1000)
    assert piece["text"] == text[1000 : piece["end"]] and piece["end"] < len(text)


def test_values_are_shown_exactly(server, store):
    offset = store.append("s", "T", {1: 2**70, "1": b"\x00", (1, 2): float("nan"), "": None}).offset
    items = ask(server, "value", offset=offset)["items"]
    assert [(item["label"], item["text"]) for item in items] == [
        ("1", "1180591620717411303424"),
        ("1", "b'\\x00'"),
        ("[1, 2]", "NaN"),
        ('""', "null"),
    ]


def test_a_change_deep_in_a_long_text_is_shown(server, store):
    for ending in ("yes", "no"):
        Keys(store).save("prompt", "word " * 1000 + ending)
    (field,) = ask(server, "state")["steps"][0]["fields"]
    assert field["before"].endswith('yes"') and field["after"].endswith('no"')


def test_the_key_that_changed_is_shown_whatever_its_page(server, store):
    keys = Keys(store)
    keys.store.append_many(to_save(keys.store, f"key-{n:03}", n) for n in range(250))
    first, last = ask(server, "state"), ask(server, "state", start=200)
    assert [key["key"] for key in first["keys"][-2:]] == ["key-049", "key-249"]
    assert (first["next"], len(last["keys"]), last["next"]) == (50, 50, None)


def test_paging_events_misses_none(server, store):
    keys = Keys(store)
    keys.store.append_many(to_save(keys.store, f"key-{n % 2}", n) for n in range(450))
    for wanted in ({"find": "KEY-1"}, {"stream": "$key/default/key-1"}):
        seen, until = [], store.head
        while until:
            page = ask(server, "events", until=until, **wanted)
            seen, until = seen + [event["offset"] for event in page["events"]], page["older"]
        assert seen == list(range(450, 0, -2))


def test_the_timeline_has_each_stretch_of_a_session(server, store):
    sessions = Sessions(store)
    sessions.start("first", id="a").end("failure")
    sessions.start("gone", id="b").end()
    sessions.delete("b")
    sessions.resume("a")
    again, first = ask(server, "timeline")["sessions"]
    assert (first["task"], first["result"], first["start"]) == ("first", "failure", 1)
    assert (again["task"], again["end"]) == ("first", None) and again["start"] > first["end"]


def test_what_is_erased_is_gone_at_once(server, store):
    offset = Keys(store).save("secret", "hunter2").offset
    assert ask(server, "value", offset=offset)["text"] == "hunter2"
    Keys(store).erase("secret")
    assert "erased" in ask(server, "value", 404, offset=offset)["message"]
    assert ask(server, "state", at=offset)["keys"] == []


def test_the_command_prints_its_address_and_stops_quietly(store, path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    restore_interrupts = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with spawn(path, "ui", "--no-browser", preexec_fn=restore_interrupts, **pipes) as process:
        try:
            address = process.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[0-9a-f]{32}/", address)
            assert b"<title>eventstore" in request(address)[2]
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 0


def test_a_port_in_use_is_explained(server, path):
    result = run(path, "ui", "--no-browser", "--port", urlsplit(server.address).port, status=2)
    assert "Choose another" in result.stderr


def test_a_missing_store_is_not_created(path):
    run(path, "ui", "--no-browser", status=1)
    assert not path.exists()


def without(modules, script):
    hidden = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
    return subprocess.run([sys.executable, "-c", hidden + script], capture_output=True, text=True)


def test_a_missing_extra_is_one_line(store, path):
    arguments = ["--store", str(path), "ui"]
    done = without(["uvicorn"], f"from eventstore_tools.cli import cli; cli({arguments})")
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "[ui]" in done.stderr


def test_it_needs_no_langgraph():
    done = without(["langgraph", "langchain_core"], "import eventstore_tools.ui._server")
    assert done.returncode == 0, done.stderr


def test_long_bytes_come_in_pages(server, store):
    offset = store.append("s", "T", b"\x00" * 20_000 + b"the end").offset
    page = ask(server, "event", offset=offset)["data"]["page"]
    assert page["text"] == r"\x00" * 20_000
    assert ask(server, "value", offset=offset, start=page["end"])["text"] == "the end"


def test_the_undo_command_undoes_the_change(server, store):
    keys = Keys(store)
    keys.save("timeout", 30)
    keys.save("timeout", 0)
    undo = shlex.split(ask(server, "state")["undo"])
    run(store.location, *undo[3:])
    assert keys.get("timeout").value == 30
    assert ask(server, "state", at=2)["undo"] is None
    store.append("other", "Noise")
    assert ask(server, "state")["undo"] is None


@pytest.mark.parametrize("home", ["home", "elsewhere"])
def test_a_shell_reads_the_location_in_a_command(tmp_path, monkeypatch, home):
    monkeypatch.setenv("HOME", str(tmp_path / home))
    with eventstore.open(tmp_path / "home" / "it's $HOME; a store") as store:
        command = program(store)
        words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True)
        assert words.splitlines() == ["eventstore", "--store", store.location]
    assert ("--store ~/" in command) == (home == "home")


def test_a_restore_stays_one_when_a_key_of_it_is_erased(server, store):
    keys = Keys(store)
    for value in (1, 2):
        keys.store.append_many(to_save(keys.store, name, value) for name in "abc")
    run(store.location, "restore", "3")
    run(store.location, "erase", "--key", "b", "--yes")
    assert ask(server, "restores", until=store.head) == [
        {"source": 3, "offset": keys.get("c").offset}
    ]
