import os
import subprocess
from contextlib import ExitStack

import pytest

from support.faults.peer import NEW_PID_NAMESPACE, start_peer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "Zoë's 状態" / "my store"


@pytest.fixture
def peer(path):
    """Each call starts another process on the store."""
    with ExitStack() as peers:
        yield lambda **options: peers.enter_context(start_peer(path, **options))


@pytest.fixture(scope="session")
def sandbox():
    """Words that run a command as pid 1 of a namespace of its own."""
    if subprocess.run([*NEW_PID_NAMESPACE, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs pid namespaces")
    return NEW_PID_NAMESPACE
