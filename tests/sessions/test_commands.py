import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

import eventstore
from support.cli import COMMAND, run, run_json, spawn
from support.platforms import KILLED, posix

WAIT = ["sh", "-c", "echo ready; read line"]


def results(progress):
    return re.findall(r"-> (\w+)$", progress.read_text(), re.MULTILINE)


def test_sessions_by_hand(path, progress, monkeypatch):
    started = run(path, "session", "start", "--task", "a\x1b[2J", "--metadata", "n=1")
    id = started.stdout.strip()
    assert started.stderr.startswith("Phase:")
    assert [s["status"] for s in run_json(path, "status")["unfinished"]] == ["open"]
    run(path, "session", "end", "--result", "blocked")
    assert run(path, "session", "continue").stdout.strip() == id
    run(path, "session", "start", "--task", "b", "--id", "b")
    run(path, "session", "end", status=2)
    monkeypatch.setenv("EVENTSTORE_SESSION", id)
    run(path, "session", "end")
    assert results(progress) == ["blocked", "success"]
    assert run_json(path, "session", "show", id)["metadata"] == {"n": 1}
    for words in ["status"], ["session", "list"], ["session", "show", id], ["ledger", "--stdout"]:
        assert r"a\u001b[2J" in run(path, *words).stdout
    run(path, "session", "delete", id)
    assert [s["session_id"] for s in run_json(path, "session", "list")] == ["b"]
    for verb in "show", "end", "continue", "delete":
        assert "no session" in run(path, "session", verb, id, status=1).stderr


def test_the_ledger_command(path, folder):
    run(path, "session", "start", "--task", "a", "--dir", "sub")
    run(path, "session", "end", "--dir", "sub")
    file = folder / "sub" / "PROGRESS.md"
    text = file.read_text()
    assert run(path, "ledger", "--stdout").stdout == text
    assert run_json(path, "ledger", "--check", "--dir", "sub") == {"ok": True, "findings": []}
    file.write_text(text.replace("success", "failure"))
    assert "line 1: altered" in run(path, "ledger", "--check", "--dir", "sub", status=1).stdout
    assert os.listdir(folder) == ["sub"]
    run(path, "ledger")
    assert (folder / "PROGRESS.md").read_text() == text


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("status", 1),
        ("ledger", 1),
        ("ledger --check", 1),
        ("session list", 1),
        ("session start --task t --mode=", 2),
        ("run true", 2),
        ("run --task t", 2),
        ("run --task t --id= true", 2),
        ("run --continue a true", 1),
    ],
)
def test_no_store_is_made_for_reading_or_bad_input(path, folder, words, status):
    run(path, *words.split(), status=status)
    assert not path.exists() and not os.listdir(folder)


@posix
def test_run_passes_streams_and_status_and_attributes_writes(path, keys, progress):
    script = 'cd /; "$@" set phase 1 -n agent; cat; echo oops >&2; exit 7'
    words = ["run", "--task", "t", "--id", "a", "--", "sh", "-c", script, "sh", *COMMAND]
    process = spawn(os.path.relpath(path), *words, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    out, err = process.communicate(b"in\0put")
    assert (process.returncode, out) == (7, b"in\0put")
    assert err.startswith(b"Phase: none\n") and err.endswith(b"oops\n")
    assert keys.get("phase", "agent").session == "a"
    assert results(progress) == ["failure"]
    assert json.loads(progress.with_name("STATE.json").read_text())["phase"] == 1


@posix
@pytest.mark.parametrize(
    ("words", "status", "result"),
    [
        (["true"], 0, "success"),
        (["no-such-program"], 127, "failure"),
        (["/"], 126, "failure"),
        (["sh", "-c", "kill -9 $$"], 137, "failure"),
        (["sh", "-c", "kill -PIPE $$"], 141, "failure"),
        (["sh", "-c", "echo { > STATE.json"], 0, "success"),
        ([*COMMAND, "session", "end", "--result", "blocked"], 0, "blocked"),
    ],
)
def test_how_a_run_ends(path, progress, words, status, result):
    run(path, "run", "--task", "t", "--", *words, status=status)
    assert results(progress) == [result]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_child_has_none_of_the_stores_files(path):
    process = spawn(path, "run", "--task", "t", "ls", "-l", "/proc/self/fd/", stdout=PIPE)
    listing = process.communicate()[0].decode()
    assert "pipe:" in listing and str(path) not in listing


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGHUP", 129), ("SIGINT", -2)])
def test_a_signal_reaches_the_child(path, progress, name, status):
    with spawn(path, "run", "--task", "t", *WAIT, stdin=PIPE, stdout=PIPE) as process:
        process.stdout.readline()
        process.send_signal(getattr(signal, name))
        assert process.wait(30) == status
    assert results(progress) == ["failure"]


ON_A_TERMINAL = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", all(map(os.isatty, range(3))), os.tcgetpgrp(0) == os.getpgrp(), flush=True)
print("got", input(), flush=True)
signal.sigwait([signal.SIGINT])
print("interrupted", flush=True)
import time; time.sleep(0.5)
print("again", signal.SIGINT in signal.sigpending(), flush=True)
"""


@posix
def test_the_child_has_the_terminal_and_gets_ctrl_c_once(path, progress):
    ours, theirs = os.openpty()
    log_in = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    words = [*COMMAND, "--store", path, "run", "--task", "t", sys.executable, "-c", ON_A_TERMINAL]
    process = subprocess.Popen([sys.executable, "-c", log_in, *words], stdin=theirs)
    os.close(theirs)
    with open(ours, "r+b", buffering=0) as terminal:

        def line_with(word):
            return next(line for line in terminal if word in line).strip()

        assert line_with(b"ready") == b"ready True True"
        terminal.write(b"hello\n")
        assert line_with(b"got") == b"got hello"
        terminal.write(b"\x03")
        assert line_with(b"again") == b"again False"
        assert process.wait(30) == 0
    assert results(progress) == ["success"]


@posix
def test_a_killed_run_is_found_at_once(path, store, progress, work):
    with spawn(path, "run", "--task", "t", *WAIT, stdin=PIPE, stdout=PIPE) as process:
        process.stdout.readline()
        work("while-it-lives")
        assert "(running," in run(path, "status").stdout
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # a zombie is dead too
        head = store.head
        assert "(interrupted," in run(path, "status").stdout and store.head == head
    work("later")
    assert results(progress) == ["success", "interrupted", "success"]


MANY = """
import sys, eventstore, eventstore_projections
sessions = eventstore_projections.Sessions(eventstore.open(sys.argv[1]))
for n in range(int(sys.argv[2])):
    with sessions.run("t", quiet=True) as session:
        with open("PROGRESS.md", "a") as file:
            file.write(f"note {session.id}\\n")
    print(session.id, flush=True)
"""


def test_many_end_at_once_while_some_are_killed(path, store, ledger, progress):
    counts = [15, 15, 10**6, 10**6]
    processes = [
        subprocess.Popen([sys.executable, "-c", MANY, path, str(n)], stdout=PIPE, text=True)
        for n in counts
    ]
    finished = []
    try:
        for lines, process in enumerate(processes[2:], 3):
            finished += [process.stdout.readline().strip() for _ in range(lines)]
            process.kill()
    finally:
        for process in processes[2:]:
            process.kill()
    for process in processes:
        finished += process.communicate()[0].split()
    assert [process.returncode for process in processes] == [0, 0, KILLED, KILLED]
    run(path, "ledger")
    text = progress.read_text()
    in_log = [event.meta["session"] for event in store.read(types="$SessionEnded")]
    assert re.findall(r"Session (\w+):", text) == in_log
    assert len(in_log) == len(store.streams("$session/")) and set(finished) <= set(in_log)
    assert all(text.count(f"note {id}\n") == 1 for id in finished)
    assert ledger.text() == text and ledger.check() == []


def test_erasing_a_session_takes_every_imported_one_with_that_id(store, path, sessions, ledger):
    ids = ["null", "other", "null", "null~9", "null"]
    lines = [f"[2026-01-0{n + 1} 10:00:00] Session {id}: T [m] -> ok\n" for n, id in enumerate(ids)]
    Path("old.md").write_text("".join(lines))
    ledger.import_file("old.md")
    assert sessions.erase("null~2", dry_run=True).events == 1
    assert "$session/null~3" in run(path, "erase", "--session", "null", "--yes").stdout
    assert [session.id for session in sessions.list()] == ["other", "null~9"]
    assert ledger.text() == lines[1] + lines[3]
    run(path, "erase", "--session", "null", "--yes", status=1)


def test_erasing_a_session_says_that_its_id_stays_on_its_writes(path, sessions, keys):
    with sessions.run("Secret", id="s1", quiet=True):
        keys.save("k", 1)
    assert "the session's id, in the metadata" in run(path, "erase", "--session", "s1", "-y").stdout
    assert (sessions.get("s1"), keys.get("k").session) == (None, "s1")


def test_a_project_whose_store_is_an_extract_says_so(main, store, tmp_path):
    store.append("ana", "T", 1)
    with open(tmp_path / "ana.jsonl", "wb") as file:
        store.export(file, streams=["ana"])
    shutil.rmtree(location := main.path / ".git" / "eventstore")
    eventstore.import_log(tmp_path / "ana.jsonl", location)
    assert "This store is an extract" in main.run("log").stderr
