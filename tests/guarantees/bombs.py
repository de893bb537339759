"""Small input that stands for much, and input past a limit: ``python -m guarantees.bombs``.

Each case runs in a fork under caps on memory and CPU time, and its outcome is printed.
"""

import base64
import io
import json
import os
import resource
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import zstandard

import eventstore
from eventstore._format import rows
from eventstore._format.compression import compress
from eventstore._format.records import encoded_body, make_record, offset_key
from eventstore._format.split import LEAF, LITERAL, NODE, reference
from eventstore._format.values import MAX_VALUE_BYTES, decode, pack
from eventstore.backends import LOG, PIECES, ROWS
from eventstore_projections import Ledger, Sessions, StateManager, import_json
from eventstore_projections.threads import import_sqlite
from support.audit import Count, change, table

MAX_MEMORY_BYTES, MAX_CPU_SECONDS = 768 << 20, 5


def file_of(content, name="file"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def frame_of_zeros(size_bytes, *, states_size=True):
    """A Zstandard frame of run-length blocks, each of which stands for 128 KiB."""
    header = b"\xc0\x58" + size_bytes.to_bytes(8, "little") if states_size else b"\x00\x58"
    blocks = b"\x02\x00\x10\x00" * ((size_bytes >> 17) - 1) + b"\x03\x00\x10\x00"
    return b"\x01" + zstandard.FRAME_HEADER + header + blocks


def with_value(size, value, pieces=()):
    """A store whose one event has this size and value, under a right digest."""
    store = eventstore.open("store")
    store.append("s", "T")
    record = table(store, LOG)[offset_key(1)]
    body = [*msgspec.msgpack.decode(encoded_body(1, record))[:-2], size, value]
    change(store, LOG, {offset_key(1): make_record(record[1:33], pack(body))[0]})
    change(store, PIECES, {rows.name_id("s") + part: stored for part, stored in pieces})
    return store


def piece(kind, content):
    return reference(kind, content), compress(content)


def read_repeats(first, levels, size=MAX_VALUE_BYTES):
    """Each node names the one below it twice."""
    pieces = [piece(NODE, pack([first]))]
    for _ in range(levels):
        pieces.append(piece(NODE, pack([pieces[-1][0]] * 2)))
    with_value(size, [pieces[-1][0]], pieces).last("s")


def read_many_pieces():
    pieces = [piece(LEAF, n.to_bytes(1 << 16)) for n in range(14_000)]
    with_value(1000, [part for part, _ in pieces], pieces).last("s")


def read_piece(frame):
    part = reference(LEAF, b"")
    with_value(1000, [part], [(part, frame)]).last("s")


def read_snapshot(frame):
    store = eventstore.open("store")
    store.append("s", "T")
    store.snapshot(Count())
    (key,) = (key for key in table(store, ROWS) if key.startswith(rows.SNAPSHOT))
    change(store, ROWS, [rows.add_crc(key, frame)])
    store.project(Count())


def export_deep_value():
    with_value(1, msgspec.Raw(b"\x91" * 700 + b"\x00")).export(file := io.BytesIO())
    eventstore.import_log(io.BytesIO(file.getvalue()), "copy")


def import_event(**fields):
    store = eventstore.open("store")
    store.append_many([eventstore.NewEvent("s", "T")] * 2)
    store.export(file := io.BytesIO())
    header, _, event, _ = file.getvalue().decode().splitlines()
    event = json.dumps(json.loads(event) | dict.fromkeys(fields, "@"))
    event = event.replace('"@"', *fields.values())
    content = f'{header}\n{{"kind":"lost","offset":1,"problem":""}}\n{event}\n'
    eventstore.import_log(file_of(content), "copy", accept_loss=True)


def sparse_file():
    with open("file", "wb") as file:
        file.truncate(1 << 32)
    return "file"


def doubled(levels):
    value = ["x"]
    for _ in range(levels):
        value = [value, value]
    return value


def configure(text):
    StateManager.from_file(file_of(text))


def aliases(first, form):
    lines = [f"a{n + 1}: &a{n + 1} {form.replace('@', f'*a{n}, *a{n}')}" for n in range(40)]
    return "\n".join([f"a0: &a0 {first}", *lines, "state: {max_checkpoints: *a40}"])


def update_ledger(name, content):
    store = eventstore.open("store")
    Sessions(store).start("Task").end()
    (ledger := Ledger(store)).update()
    file_of(content, name)
    ledger.update()


def deep_state_files():
    """Python's own limit lies somewhere among these."""
    ledger = Ledger(eventstore.open("store"))
    for depth in range(1000, 900, -1):
        file_of(f'{{"a": {"[" * depth}{"]" * depth}}}', "STATE.json")
        try:
            ledger.update()
        except eventstore.InvalidInputError as error:
            refusal = error
    raise refusal


def import_endless_view():
    with closing(sqlite3.connect("file")) as database:
        database.execute(
            "CREATE VIEW checkpoints AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n)"
            " SELECT i thread_id, i checkpoint_id, i parent_checkpoint_id, i checkpoint FROM n"
        )
    import_sqlite(eventstore.open("store"), "file")


def append(*arguments, **options):
    eventstore.open("store").append(*arguments, **options)


def import_file(path):
    import_json(eventstore.open("store"), path)


LONG_ARRAYS = (b"\xdd" + (1 << 20).to_bytes(4)) * 500 + bytes(1 << 20)
HUGE = 8 << 30

# By name: what the outcome must say, and the case.
CASES = {
    "piece that decompresses to 8 GiB": ("compressed", lambda: read_piece(frame_of_zeros(HUGE))),
    "piece that hides its size": (
        "compressed",
        lambda: read_piece(frame_of_zeros(HUGE, states_size=False)),
    ),
    "snapshot of 8 GiB": ("compressed", lambda: read_snapshot(frame_of_zeros(HUGE))),
    "tree of one byte many times": ("add up", lambda: read_repeats(LITERAL + b"x", 60)),
    "tree of nothing many times": ("add up", lambda: read_repeats(LITERAL, 60)),
    "tree past the limit": ("damaged", lambda: read_repeats(LITERAL + b"x", 40, 1 << 40)),
    "tree of great depth": ("add up", lambda: read_repeats(LITERAL, 5000)),
    "tree of many pieces that compress well": ("add up", read_many_pieces),
    "array that claims 4 billion items": ("decoded", lambda: decode(b"\xdd\xff\xff\xff\xff")),
    "map that claims 4 billion items": ("decoded", lambda: decode(b"\xdf\xff\xff\xff\xff")),
    "arrays that each claim all that follows": ("decoded", lambda: decode(LONG_ARRAYS)),
    "deep stored value": ("decoded", lambda: decode(b"\x91" * 1_000_000)),
    "export of a deep stored value": ("damaged store", export_deep_value),
    "value that holds one list many times": ("256 MiB", lambda: append("s", "T", doubled(60))),
    "long stream name": ("limit", lambda: append("s" * 10**7, "T")),
    "large meta": ("64 KiB", lambda: append("s", "T", meta={"a": "x" * 10**7})),
    "export with no end of line": (
        "not an export",
        lambda: eventstore.import_log(sparse_file(), "copy"),
    ),
    "export with deep data": ("line 3", lambda: import_event(data="[" * 10**5 + "]" * 10**5)),
    "export with data past the depth": ("128", lambda: import_event(data="[" * 129 + "]" * 129)),
    "export with large meta": ("64 KiB", lambda: import_event(meta=json.dumps({"a": "x" * 10**5}))),
    "export with a long number": (
        "line 3",
        lambda: import_event(data=json.dumps({"$int": "9" * 10**7})),
    ),
    "export with long arrays": (
        "line 3",
        lambda: import_event(data=json.dumps({"$msgpack": base64.b64encode(LONG_ARRAYS).decode()})),
    ),
    "JSON of 4 GiB": ("256 MiB", lambda: import_file(sparse_file())),
    "deep JSON": ("deep", lambda: import_file(file_of("[" * 10**6))),
    "JSON with a long number": ("digits", lambda: import_file(file_of("9" * 10**7))),
    "deep STATE.json": ("deep", deep_state_files),
    "PROGRESS.md with a line of many beginnings": (
        "accepted",
        lambda: update_ledger("PROGRESS.md", "[2026-01-02 03:04:05] Session x" * 50_000),
    ),
    "YAML aliases": ("aliases", lambda: configure(aliases("[x]", "[@]"))),
    "YAML merges": ("aliases", lambda: configure(aliases("{x: 1}", "{<<: [@]}"))),
    "deep YAML": ("deep", lambda: configure("[" * 10**5)),
    "long YAML": ("limit", lambda: configure("- a\n" * 10**7)),
    "YAML with a long number": ("digits", lambda: configure("max_checkpoints: 0x" + "f" * 10**5)),
    "SQLite view with no end": ("not SqliteSaver's", import_endless_view),
}


def outcome(case):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        case()
    except eventstore.EventStoreError as error:
        return str(error)
    except Exception as error:
        return type(error).__name__
    return "accepted"


def main():
    for name, (_, case) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            if not (child := os.fork()):
                os.chdir(folder)
                print(json.dumps([name, outcome(case)]), flush=True)
                os._exit(0)
            if status := os.waitpid(child, 0)[1]:
                print(json.dumps([name, f"killed, with status {status}"]), flush=True)


if __name__ == "__main__":
    main()
