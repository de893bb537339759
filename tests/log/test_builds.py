"""Builds of Python that lack what ours has."""

import subprocess
import sys

from support.platforms import posix

WITHOUT_OFD_NAMES = """
import fcntl, glob, os, sys
for name in [name for name in vars(fcntl) if name.startswith("F_OFD_")]:
    delattr(fcntl, name)
import eventstore
with eventstore.open(sys.argv[1]) as store:
    store.append("s", "T", "kept")
    print(store.last("s").data)
    files = glob.glob("/proc/self/fdinfo/*")
    print(not files or any("OFDLCK" in open(f).read() for f in files if os.path.exists(f)))
"""


@posix
def test_a_python_that_does_not_name_open_file_locks_still_takes_them(path):
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_OFD_NAMES, path], text=True)
    assert printed.split() == ["kept", "True"]
