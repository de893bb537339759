"""The main job, on real agent runs and a real project's state."""

import json
import subprocess
import sys

from eventstore_projections import Keys, StateManager

READER = """
import json, sys
from eventstore_projections import StateManager

runs, steps = json.load(sys.stdin)
with StateManager({"data_dir": sys.argv[1]}) as state:
    for offset, run, length in steps:
        assert state.load_state("messages", at=offset) == runs[run]["messages"][:length]
    for offset, run, length in [steps[0], steps[-1], steps[len(steps) // 2], steps[-1]]:
        state.restore(offset)
        assert state.load_state("messages") == runs[run]["messages"][:length]
    episodes = state.get_recent_episodes(limit=None)
    assert [episode["data"]["id"] for episode in episodes] == [run["id"] for run in runs]
    assert state.store.verify().ok
print(len(steps))
"""


def json_lines(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def test_agent_runs_are_kept_at_every_step_in_little_space(real_data, path, tmp_path):
    runs, steps = json_lines(real_data / "agent-runs.jsonl"), []
    with StateManager({"data_dir": path}) as state:
        for number, run in enumerate(runs):
            with state.session(run["id"], directory=tmp_path, quiet=True):
                for length in range(1, len(run["messages"]) + 1):
                    state.save_state("messages", run["messages"][:length])
                    steps.append((state.store.head, number, length))
                state.record_episode({"id": run["id"], "messages": len(run["messages"])})
    assert sum(file.stat().st_size for file in path.rglob("*")) <= 5_000_000
    assert len((tmp_path / "PROGRESS.md").read_text().splitlines()) == len(runs) == 31
    command, given = [sys.executable, "-c", READER, path], json.dumps([runs, steps])
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", f"{len(steps)}\n")


def test_each_version_of_a_state_file_reads_back_at_its_offset(real_data, store):
    keys, versions = Keys(store), json_lines(real_data / "state-history.jsonl")
    offsets = [keys.save("state", version["state"]).offset for version in versions]
    assert len(offsets) == 19
    assert [keys.load("state", at=at) for at in offsets] == [v["state"] for v in versions]
