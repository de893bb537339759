"""Real git repositories in temporary folders, which read none of the machine's settings."""

import json
import os
import re
import subprocess
from contextlib import chdir
from pathlib import Path

from click.testing import CliRunner

from eventstore_projections import StateManager
from eventstore_tools.cli import cli

GIT_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_EDITOR": "true",
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.invalid",
}


class Tree:
    """A worktree, or a folder within one."""

    def __init__(self, path):
        self.path = Path(path)
        self.progress, self.state_file = self.path / "PROGRESS.md", self.path / "STATE.json"

    @classmethod
    def new(cls, path):
        Path(path).mkdir()
        (tree := cls(path)).git("init", "-qb", "main")
        return tree

    def git(self, *words, status=0):
        done = subprocess.run(["git", *map(str, words)], cwd=self.path, capture_output=True)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stdout.decode().strip()

    def commit(self, subject="work"):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def worktree(self, name):
        self.git("worktree", "add", "-q", self.path.parent / name, "-b", name)
        return Tree(self.path.parent / name)

    def clone(self, name):
        self.git("clone", "-q", self.path, self.path.parent / name)
        return Tree(self.path.parent / name)

    def run(self, *words, status=0, input=None):
        with chdir(self.path):
            result = CliRunner().invoke(cli, [*map(str, words)], input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def out(self, *words, **options):
        return self.run(*words, **options).stdout.strip()

    def json(self, *words):
        return json.loads(self.out(*words, "--json"))

    def manager(self, config=None):
        with chdir(self.path):
            return StateManager(config)

    def work(self, id, result="success", task=None, **keys):
        """A session that saves these keys of ``agent``."""
        with self.manager() as state, state.session(task or f"task {id}", id=id, quiet=True) as it:
            it.result = result
            for key, value in keys.items():
                state.save_state(key, value, "agent")

    def set(self, key, value):
        self.run("set", key, json.dumps(value), "-n", "agent")

    def keys(self):
        """Those of the file, which must be those that the command shows."""
        fields = json.loads(self.state_file.read_bytes())
        keys = {name: it for name, it in fields.items() if not name.startswith("last_")}
        assert self.json("show", "-n", "agent") == keys
        return keys

    def ids(self):
        return re.findall(r"\] Session (\S+):", self.progress.read_text())

    def append(self, text):
        with open(self.progress, "a") as file:
            file.write(text)

    def told(self):
        """All that reaches an agent unasked."""
        said = self.out("brief", "--max-chars", 10**6) + self.out("status") + self.out("show")
        return said + self.progress.read_text() + self.state_file.read_text()

    def hook(self, event, id="one", status=0, **fields):
        given = {"session_id": id, "cwd": str(self.path), "hook_event_name": event, **fields}
        printed = Tree(self.path.parent).out("hook", input=json.dumps(given), status=status)
        return printed and json.loads(printed)["hookSpecificOutput"]["additionalContext"]
