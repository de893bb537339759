"""A disk that can be watched, failed and cut off: the Python side of ``disk.c``.

After a power cut, a file has what was synced, and any of the later writes, whole or torn between
sectors. A sync that fails drops the file's unsynced writes for good, though reads still show them.
A folder has the entries that were synced, and any of the later changes. Syncing a file does nothing
for its entry, nor a folder for its files. A rename within one folder is atomic; between two it is
not.
"""

import atexit
import ctypes
import json
import os
import shutil
import struct
import subprocess
import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path

from support.faults.children import fresh, scratch
from support.faults.places import variables_for

_HEAD = struct.Struct("4q")
_SECTOR_BYTES, _PAGE_BYTES = 512, 4096
_MAPPED = ("lock.mdb", "-shm")  # changed through a map, and of no meaning after a power cut

KILL, SHORT = 0, -1  # what can befall a call, besides an errno
WRITES, SYNCS, ALL_CALLS = 1, 2, 7


@cache
def _library():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    library, source = f"{folder}/disk.so", Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return library


def preloaded(function, *arguments, backend="lmdb", **variables):
    """Call a function in a new interpreter that has the library."""
    with scratch() as temporary:
        variables |= {"LD_PRELOAD": _library(), "TMPDIR": temporary, **variables_for(backend)}
        return fresh(function, *arguments, **variables)


class Disk:
    """All that this process does below a folder, until the ``with`` ends."""

    def __init__(self, root):
        self.root = os.path.realpath(root)
        self._library = ctypes.CDLL(None)
        self._journal = os.memfd_create("journal")
        self._seen = {}  # the real folder, by the length that the journal had
        os.makedirs(self.root)

    def __enter__(self):
        self.mend()
        self._library.disk_watch(self.root.encode(), self._journal)
        return self

    def __exit__(self, failure, *_):
        self._library.disk_watch(b"", -1)
        self.look()
        self.entries, platter = [], Platter()
        with open(self._journal, "rb") as file:
            file.seek(0)
            for entry in self._parse(file):
                self.entries.append(entry)
                platter.play(*entry)
                if not failure and (real := self._seen.get(file.tell())) is not None:
                    _check_alike(platter.files(), real)

    def look(self):
        """The journal up to here must yield the folder as it is now, or it has missed a call."""
        self._seen[os.fstat(self._journal).st_size] = {
            str(path).removeprefix(self.root): path.read_bytes() if _is_journaled(path) else None
            for path in Path(self.root).rglob("*")
        }

    def _parse(self, file):
        while head := file.read(_HEAD.size):
            kind, offset, path_bytes, data_bytes = _HEAD.unpack(head)
            path, data = file.read(path_bytes).decode(), file.read(data_bytes)
            if chr(kind) == "r":
                data = data.decode().removeprefix(self.root)
            yield chr(kind), path.removeprefix(self.root), offset, data

    def mark(self, *fact):
        """Put something in the journal, such as that a write has returned."""
        self._library.disk_mark(json.dumps(fact).encode())

    def fail(self, first, last, mishap, kinds=ALL_CALLS):
        """Let it befall these of the calls of some kinds, counted from now."""
        self._library.disk_break(ctypes.c_long(first), ctypes.c_long(last), mishap, kinds)

    def mend(self):
        """Returns the number of calls since ``fail``."""
        calls = self._library.disk_calls()
        self.fail(-1, -1, KILL)
        return calls


def _is_journaled(path):
    return not path.name.endswith(_MAPPED) and path.is_file()


def _check_alike(played, real):
    names = [n for n in played.keys() | real.keys() if played.get(n, 0) != real.get(n, 0)]
    assert not names, f"the journal misses a change to {sorted(names)}"


class _File:
    def __init__(self):
        self.synced, self.now = bytearray(), bytearray()
        self.pending = []  # an offset and bytes, or a length and None

    def change(self, offset, data):
        _apply(self.now, offset, data)
        self.pending.append((offset, data))

    def sync(self):
        for change in self.pending:
            _apply(self.synced, *change)
        self.pending = []

    def sync_range(self, start, end):
        changes, self.pending = self.pending, []
        for offset, data in changes:
            if data and offset < end and start < offset + len(data):
                _apply(self.synced, offset, data)
            else:
                self.pending.append((offset, data))

    def fail_to_sync(self):
        """Linux counts the pages as written, so no later sync sends them."""
        self.pending = [(len(self.now), None)]

    def after_cut(self, path, keeps, grain_bytes):
        content = self.synced.copy()
        for offset, data in self.pending:
            size = len(data or b"")
            tears = range(grain_bytes - offset % grain_bytes, size, grain_bytes)
            for start, end in pairwise([0, *tears, size]):
                if keeps():
                    _apply(content, offset + start, data and data[start:end])
        path.write_bytes(content)

    def files(self, path):
        yield path, None if path.endswith(_MAPPED) else self.now


def _apply(content, offset, data):
    content.extend(bytes(max(0, offset - len(content))))
    if data is None:
        del content[offset:]
    else:
        content[offset : offset + len(data)] = data


class _Folder:
    def __init__(self):
        self.synced, self.now = {}, {}
        self.pending = []

    def change(self, entries):
        self.now |= entries
        self.pending.append(entries)

    def sync(self):
        self.synced, self.pending = self.now.copy(), []

    def fail_to_sync(self):
        pass  # its changes stay in the file system's journal

    def after_cut(self, path, keeps, grain_bytes):
        entries = self.synced.copy()
        for change in self.pending:
            if keeps():
                entries |= change
        path.mkdir()
        for name, node in entries.items():
            if node is not None:
                node.after_cut(path / name, keeps, grain_bytes)

    def files(self, path):
        if path:
            yield path, None
        for name, node in self.now.items():
            if node is not None:
                yield from node.files(f"{path}/{name}")


class Platter:
    """What is durable and what is not, as a journal is played."""

    def __init__(self):
        self._root = _Folder()
        self.marks = []

    def _find(self, path):
        node = self._root
        for name in path.split("/")[1:]:
            node = node.now.get(name)
        return node

    def _entry(self, path):
        parent, _, name = path.rpartition("/")
        return self._find(parent), name

    def play(self, kind, path, offset, data):
        if kind == "!":
            self.marks.append(json.loads(data))
            return
        if path.endswith(" (deleted)"):  # as SQLite's temporary files are from the start
            return
        node, (folder, name) = self._find(path), self._entry(path)
        if kind in "cm" and node is None:
            folder.change({name: _File() if kind == "c" else _Folder()})
        elif kind == "t" or (kind == "c" and offset):
            node.change(offset if kind == "t" else 0, None)
        elif kind == "w":
            node.change(offset, data)
        elif kind == "S":  # the end of a write through a descriptor that syncs just its own
            node.sync_range(offset, offset + len(data))
        elif kind == "s":
            node.sync()
        elif kind == "x":
            node.fail_to_sync()
        elif kind == "u":
            folder.change({name: None})
        elif kind == "r":
            new_folder, new_name = self._entry(data)
            if new_folder is folder:
                folder.change({name: None, new_name: node})
            else:
                folder.change({name: None})
                new_folder.change({new_name: node})

    def files(self):
        """By path, what a reader sees now."""
        return dict(self._root.files(""))

    def cut(self, path, rng, share_kept):
        """Write at ``path`` what a power cut might leave now."""
        grain_bytes = rng.choice([_SECTOR_BYTES, _PAGE_BYTES])
        self._root.after_cut(path, lambda: rng.random() < share_kept, grain_bytes)
