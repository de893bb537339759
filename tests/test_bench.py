import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parent.parent / "tools" / "bench"


@pytest.mark.parametrize("name", sorted(file.stem[6:] for file in BENCH.glob("bench_*.py")))
def test_a_benchmark_runs(name):
    done = subprocess.run([sys.executable, BENCH, name, "--quick"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\n") > 2
