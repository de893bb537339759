"""All that differs by platform, and all state of the process: forks, exit and threads.

``posix`` and ``windows`` offer the same names, and ``native`` is whichever applies.
"""

import sys

if sys.platform == "win32":
    from eventstore._os import windows as native
else:
    from eventstore._os import posix as native

__all__ = ["WINDOWS", "native"]

WINDOWS = sys.platform == "win32"
