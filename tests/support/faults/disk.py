"""A disk that can be watched, failed and cut off: the Python side of ``disk.c``.

After a power cut, a file has what was synced, and any of the later writes, whole or torn. A folder
has the entries that were synced, and any of the later changes. Syncing a file does nothing for its
entry, nor a folder for its files. A rename within one folder is atomic; between two it is not.
"""

import ctypes
import json
import os
import struct
import subprocess
import tempfile
from pathlib import Path

from support.faults.children import fresh

_HEAD = struct.Struct("4q")
_SECTOR_BYTES, _PAGE_BYTES = 512, 4096


def preloaded(function, *arguments):
    """Call a function in a new interpreter that has the library."""
    with tempfile.TemporaryDirectory() as folder:
        library, source = f"{folder}/disk.so", Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        return fresh(function, *arguments, LD_PRELOAD=library)


class Disk:
    """All that this process does below a folder, until the ``with`` ends."""

    def __init__(self, root):
        self.root = os.path.realpath(root)
        self._library = ctypes.CDLL(None)
        self._journal = os.memfd_create("journal")
        os.makedirs(self.root)

    def __enter__(self):
        self.mend()
        self._library.disk_watch(self.root.encode(), self._journal)
        return self

    def __exit__(self, *_):
        self._library.disk_watch(b"", -1)
        with open(self._journal, "rb") as file:
            file.seek(0)
            self.entries = list(self._parse(file))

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

    def fail(self, first, last, error):
        """Fail these calls, counted from now. An ``error`` of 0 kills after the first."""
        self._library.disk_break(ctypes.c_long(first), ctypes.c_long(last), error)

    def mend(self):
        """Returns the number of calls since ``fail``."""
        calls = self._library.disk_calls()
        self.fail(-1, -1, 0)
        return calls


class _File:
    def __init__(self):
        self.synced = bytearray()
        self.pending = []  # an offset and bytes, or a length and None

    def sync(self):
        for change in self.pending:
            _apply(self.synced, *change)
        self.pending = []

    def after_cut(self, path, keeps, grain_bytes):
        content = self.synced.copy()
        for offset, data in self.pending:
            for start in range(0, len(data or b"."), grain_bytes):
                if keeps():
                    _apply(content, offset + start, data and data[start : start + grain_bytes])
        path.write_bytes(content)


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

    def after_cut(self, path, keeps, grain_bytes):
        entries = self.synced.copy()
        for change in self.pending:
            if keeps():
                entries |= change
        path.mkdir()
        for name, node in entries.items():
            if node is not None:
                node.after_cut(path / name, keeps, grain_bytes)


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
        node, (folder, name) = self._find(path), self._entry(path)
        if kind in "cm" and node is None:
            folder.change({name: _File() if kind == "c" else _Folder()})
        elif kind == "t" or (kind == "c" and offset):
            node.pending.append((offset if kind == "t" else 0, None))
        elif kind == "w":
            node.pending.append((offset, data))
        elif kind == "D":  # through a descriptor that syncs just its own writes
            _apply(node.synced, offset, data)
        elif kind == "s":
            node.sync()
        elif kind == "u":
            folder.change({name: None})
        elif kind == "r":
            new_folder, new_name = self._entry(data)
            if new_folder is folder:
                folder.change({name: None, new_name: node})
            else:
                folder.change({name: None})
                new_folder.change({new_name: node})

    def cut(self, path, rng, share_kept):
        """Write at ``path`` what a power cut might leave now."""
        grain_bytes = rng.choice([_SECTOR_BYTES, _PAGE_BYTES])
        self._root.after_cut(path, lambda: rng.random() < share_kept, grain_bytes)
