"""Marks for tests of what only some platforms have."""

import sys

import pytest

WINDOWS = sys.platform == "win32"
KILLED = 1 if WINDOWS else -9
"""The exit status after ``Popen.kill``."""

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
posix = pytest.mark.skipif(WINDOWS, reason="needs forks, signals, modes or links")
windows = pytest.mark.skipif(not WINDOWS, reason="needs Windows")
