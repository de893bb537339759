"""A small agent at work, through the public API alone. It breaks something, and goes back."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from eventstore_projections import (
    DivergenceError,
    Recordings,
    Session,
    StateManager,
    WorkQueue,
    recorded,
)

RECORDING = "faster-tests"
_FEATURES = ["parser", "retries", "docs"]


class Story(NamedTuple):
    """The places in the log that the demo points at."""

    checkpoint_id: str
    bad_step: int


def work(state: StateManager, folder: Path, say: Callable[[str], None]) -> Story:
    """Three sessions: good work and a checkpoint, a bad step, and a restore."""

    def session(task: str, mode: str = "normal") -> AbstractContextManager[Session]:
        say(f"session: {task}")
        return state.session(task, mode, directory=folder, quiet=True)

    with session("Build the parser and add retries"):
        state.save_state("phase", "building", "agent")
        state.save_state("features", dict.fromkeys(_FEATURES, "planned"), "agent")
        state.save_state("http", {"timeout_seconds": 30, "retry": {"attempts": 1}}, "config")
        _finish(state, "parser", "It reads all 14 sample files.")
        retry = {"attempts": 3, "backoff_seconds": [1, 2, 4]}
        state.save_state("http", {"timeout_seconds": 30, "retry": retry}, "config")
        state.save_state("decisions", ["Retry only requests that are safe to repeat"], "agent")
        _finish(state, "retries", "Three attempts, with backoff.")
        _run_tests(state, failed=0)
    checkpoint_id = state.checkpoint()

    with session("Make the tests faster", "autonomous") as current:
        _converse(state, "Make the tests faster.", "They mostly wait. I will drop the timeout.")
        state.save_state("http", {"timeout_seconds": 0, "retry": retry | {"attempts": 0}}, "config")
        bad_step = state.store.head
        state.delete_state("decisions", "agent")
        _run_tests(state, failed=17)
        current.result = "failure"

    with session("Go back to what worked"):
        state.record_introspection({"lesson": "Run the tests before changing a timeout."})
        state.restore(checkpoint_id)
        _finish(state, "docs", "The README explains the retries.")
        _run_tests(state, failed=0)
        state.save_state("phase", "done", "agent")
    return Story(checkpoint_id, bad_step)


def record_and_replay(state: StateManager, say: Callable[[str], None]) -> None:
    """Runs one agent three times: recorded, replayed, and replayed with another prompt."""
    calls_run: list[str] = []

    @recorded
    def profile_tests() -> str:
        calls_run.append("profile_tests")
        return "42 tests, one at a time"

    @recorded
    def ask_model(prompt: str, profile: str) -> str:
        calls_run.append("ask_model")
        return "Run them in parallel."

    def agent(prompt: str) -> str:
        calls_run.clear()
        answer = ask_model(prompt, profile_tests())
        return f"{answer!r} ({len(calls_run)} calls ran)"

    recordings, prompt = Recordings(state.store), "Make the tests faster, safely."
    with recordings.record(RECORDING):
        say(f"recorded: {agent(prompt)}")
    with recordings.replay(RECORDING):
        say(f"replayed: {agent(prompt)}")
    try:
        with recordings.replay(RECORDING):
            agent("Make the tests faster, at any cost.")
    except DivergenceError as error:
        say(f"replayed with another prompt: {error}")


def _converse(state: StateManager, request: str, answer: str) -> None:
    messages = state.load_state("messages", [], "chat")
    for role, content in (("user", request), ("assistant", answer)):
        messages.append({"role": role, "content": content})
        state.save_state("messages", messages, "chat")


def _finish(state: StateManager, feature: str, report: str) -> None:
    _converse(state, f"Next: {feature}.", report)
    features = state.load_state("features", namespace="agent")
    state.save_state("features", features | {feature: "done"}, "agent")
    state.record_episode({"goal": {"type": "feature", "name": feature}, "outcome": report})


def _run_tests(state: StateManager, failed: int) -> None:
    queue, result = WorkQueue(state.store, "ci"), {"passed": 42 - failed, "failed": failed}
    ticket = queue.submit("ci:lint,test", {"steps": ["lint", "test"]})
    if job := queue.claim(timeout=0):
        job.complete(result)
    state.save_state("tests", ticket.result(), "ci")
    state.record_episode({"goal": {"type": "diagnostic"}, "outcome": result})
