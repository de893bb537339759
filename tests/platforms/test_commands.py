"""The command in processes of its own, with what differs by platform: children, pipes and paths."""

import json
import os
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

import eventstore
from eventstore_projections import Keys, Sessions
from eventstore_tools import _isolation
from support.cli import run, spawn
from support.faults.children import crash, exit_with_4
from support.platforms import windows

TEXT = "Zoë → 状態\r\n\x1a"  # in text mode, Windows changes line ends and stops at Ctrl-Z
NOT_UTF_8 = {"PYTHONUTF8": "0", "PYTHONIOENCODING": "cp1252"}


@pytest.fixture(autouse=True)
def folder(store, path, monkeypatch):
    monkeypatch.chdir(path.parent)


def piped(location, *words, input=b"", status=0):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = spawn(location, *words, env=os.environ | NOT_UTF_8, **pipes)
    output, errors = process.communicate(input)
    assert process.returncode == status, errors
    return output


def test_text_goes_whole_through_pipes_that_are_not_utf_8(store, path):
    piped(path, "set", "clé →", "-", input=json.dumps(TEXT, ensure_ascii=False).encode())
    assert Keys(store).load("clé →") == TEXT
    assert json.loads(piped(path, "get", "clé →")) == TEXT
    assert rb"\u2192" in piped(path, "show")
    path.with_name("log.jsonl").write_bytes(piped(path, "export"))
    run("copy", "import", "log.jsonl")
    with eventstore.open("copy") as copy:
        assert list(copy.read()) == list(store.read())


CHILD = """
import os, sys
sys.stdout.buffer.write(sys.stdin.buffer.read() + ascii(sys.argv[1:]).encode())
sys.exit(7 if os.environ["EVENTSTORE_SESSION"] == "a" else 8)
"""


def test_run_passes_arguments_streams_and_status(store, path):
    arguments = ['a "b" \\', "", "é&%PATH%"]
    words = ["run", "--task", "t", "--id", "a", "--", sys.executable, "-c", CHILD, *arguments]
    output = piped(path, *words, input=TEXT.encode(), status=7)
    assert output == TEXT.encode() + ascii(arguments).encode()
    run(path, "run", "--task", "t", "no-such-program", status=127)
    assert [session.result for session in Sessions(store).list()] == ["failure", "failure"]


@windows
def test_a_script_is_found_and_its_arguments_stay_arguments(path):
    path.with_name("my tool.cmd").write_text("@echo %1> said.txt\n@exit /b 3\n")
    run(path, "run", "--task", "t", "my tool", "a&b", status=3)
    assert path.with_name("said.txt").read_text().strip() == '"a&b"'
    assert "misread" in run(path, "run", "--task", "t", "my tool", "%PATH%", status=126).stderr


def test_a_crash_of_the_reader_is_told_from_its_exit():
    with pytest.raises(_isolation.CrashError):
        _isolation.in_child("Working", crash)
    with pytest.raises(_isolation.FailedError, match="exit status 4"):
        _isolation.in_child("Working", exit_with_4)


def test_the_page_answers_and_searches(store, path):
    Keys(store).save("animal", "a walrus")
    with spawn(path, "ui", "--no-browser", stdout=subprocess.PIPE, text=True) as server:
        try:
            address, browser = server.stdout.readline().strip(), build_opener(ProxyHandler({}))
            assert b"<html" in browser.open(address).read()
            assert json.load(browser.open(f"{address}api/about"))["head"] == 1
            while (found := json.load(browser.open(f"{address}api/search?find=walrus")))["ending"]:
                assert found["ending"] == "late"  # on a busy machine, its process is slow to start
            assert len(found["hits"]) == 1
        finally:
            server.kill()
