"""Running a program as if nothing stood between it and its caller."""

import sys

if sys.platform == "win32":
    from eventstore_tools._child.windows import holding_signals, run_child, shell_status
else:
    from eventstore_tools._child.posix import holding_signals, run_child, shell_status

__all__ = ["holding_signals", "run_child", "shell_status"]
