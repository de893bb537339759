"""A user's program: type checkers pass its right lines, and fail each that is marked as wrong."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = Path(__file__).with_name("program.txt").read_text()


def mypy():
    return [sys.executable, "-m", "mypy", "--strict", "--cache-dir", ROOT / ".mypy_cache" / "user"]


def pyright():
    if (node := shutil.which("node")) is None:
        report = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        report("needs Node.js on the PATH: run .ci/install-node")
    package = Path(importlib.util.find_spec("pyright").origin).parent
    return [node, package / "dist" / "index.js", "--pythonpath", sys.executable]


@pytest.mark.parametrize("checker", [pytest.param(mypy, marks=pytest.mark.slow), pyright])
def test_wrong_async_calls_fail_and_right_ones_pass(checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run([*checker(), "program.py"], cwd=tmp_path, capture_output=True, text=True)
    failed = {int(n) for n in re.findall(r"program\.py:(\d+)[:\d -]* error", done.stdout)}
    wrong = {n for n, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert failed == wrong, done.stdout + done.stderr
