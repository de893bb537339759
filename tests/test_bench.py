import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.slow

BENCH = Path(__file__).parent.parent / "tools" / "bench"


@pytest.mark.parametrize("name", sorted(file.stem[6:] for file in BENCH.glob("bench_*.py")))
def test_a_benchmark_runs(name, tmp_path):
    command = [sys.executable, BENCH, name, "--quick", "--chart", tmp_path / "chart.svg"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\n") > 2
    bars = ElementTree.parse(tmp_path / "chart.svg").findall("{*}rect")[1:]
    assert len(bars) == len(re.findall(r"^\|.*\| \d", done.stdout, re.MULTILINE))
