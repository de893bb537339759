"""Stored bytes and exports give a result or our error, even where their checksums are right."""

import io
import json
import shutil

import msgspec
import pytest
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st

import eventstore
from eventstore._cache import Cache, CacheSection
from eventstore._copying.tagged import tag
from eventstore._format import rows
from eventstore._format.compression import compress, decompress
from eventstore._format.records import encoded_body, make_record, offset_key
from eventstore._format.split import LEAF, LITERAL, NODE, reference
from eventstore._format.values import decode, encode, pack
from eventstore._log.pieces import gather
from eventstore.backends import LOG, PIECES, ROWS
from eventstore.toolkit import to_jsonable
from guarantees.inputs import (
    altered,
    json_values,
    numbers,
    packable,
    packed,
    result_or_our_error,
    spliced,
    texts,
    times,
    try_and_undo,
)
from support.audit import ByType, Count, change, furnish, table
from support.values import values

ROW_KINDS = "bcdfinpsx"
TAGS = "bytes date datetime decimal dict float frozenset int msgpack set timedelta tuple uuid"
tagged = json_values(st.sampled_from([f"${name}" for name in TAGS.split()]) | texts)


@pytest.fixture(scope="module")
def furnished():
    with eventstore.open() as store:
        yield furnish(store)


def uses(store):
    return [
        lambda: list(store.read()),
        lambda: list(store.read(prefix="$", reverse=True, data=False)),
        lambda: list(store.latest(at=8)),
        lambda: [(store.version(name), store.last(name)) for name in store.streams()],
        lambda: store.offset_at(store.now()),
        lambda: store.project(Count()),
        lambda: list(store.query(ByType())),
        store.consumers,
        store.checkpoints,
        store.fingerprint,
        store.usage,
        store.verify,
        lambda: store.append("n" * 500, "T", {1, 2}, id="request"),
        lambda: store.append("user", "T"),
        lambda: store.prune(lambda _: [7]),
        lambda: store.erase("user"),
        store.rebuild,
    ]


def use_with(store, number, key, value):
    try_and_undo(store, lambda: change(store, number, {key: value}), *uses(store))


def export_with(store, number, key, value):
    before = table(store, number).get(key)
    change(store, number, {key: value})
    try:
        with result_or_our_error():
            store.export(io.BytesIO())
    finally:
        change(store, number, {key: before} if before else {}, [key])


@given(packed | values.map(encode).flatmap(spliced))
def test_values(encoded):
    with result_or_our_error():
        value = decode(encoded)
        json.dumps([tag(value), to_jsonable(value)])
        encode(value)


@given(spliced(compress(b"abc" * 500)))
def test_compressed_data(stored):
    with result_or_our_error():
        assert len(decompress(stored, 2000)) <= 2000


@given(st.data())
def test_damaged_records_pieces_and_rows(furnished, data):
    number = data.draw(st.sampled_from([LOG, PIECES, ROWS]))
    key, value = data.draw(st.sampled_from(sorted(table(furnished, number).items())))
    use_with(furnished, number, key, data.draw(spliced(value)))


def forged_record(store, data):
    offset = data.draw(st.sampled_from([1, 3, 7, 8, 10, 11, 12, 13]))
    record = table(store, LOG)[offset_key(offset)]
    body = msgspec.msgpack.decode(encoded_body(offset, record))
    field = data.draw(st.integers(0, len(body) - 1))
    body[field] = data.draw(altered(body[field], packable))
    return LOG, offset_key(offset), make_record(record[1:33], pack(body))[0]


def forged_row(store, kind, data):
    found = [item for item in table(store, ROWS).items() if item[0].startswith(kind.encode())]
    key, sealed = found[data.draw(st.integers(0, 30)) % len(found)]
    value = sealed[:-4]
    if data.draw(st.booleans()):
        key = key[: data.draw(st.integers(1, 40))] + data.draw(st.binary(max_size=9))
    elif kind in "bdsx":
        value = pack(data.draw(altered(msgspec.msgpack.decode(value), packable)))
    else:
        value = data.draw(packed | packed.map(compress) | st.binary(max_size=12))
    return ROWS, *rows.add_crc(key, value)


@given(st.data())
def test_records_with_right_digests(furnished, data):
    use_with(furnished, *forged_record(furnished, data))


@pytest.mark.parametrize("kind", ROW_KINDS)
@given(st.data())
def test_rows_with_right_checksums(furnished, kind, data):
    use_with(furnished, *forged_row(furnished, kind, data))


@pytest.mark.parametrize("value", [b"", b"\xff" * 8, b"\xff" * 9, pack(2**64 - 1), pack([-1, -1])])
def test_every_row_with_an_extreme_number(furnished, value):
    for key in table(furnished, ROWS):
        use_with(furnished, ROWS, *rows.add_crc(key, value))
        export_with(furnished, ROWS, *rows.add_crc(key, value))


@given(st.none() | st.sampled_from(ROW_KINDS), st.data())
def test_copies_of_such_records_and_rows(furnished, kind, data):
    forged = forged_row(furnished, kind, data) if kind else forged_record(furnished, data)
    export_with(furnished, *forged)


class Pieces(dict):
    def add(self, kind, content):
        self[part := reference(kind, content)] = compress(content)
        return part

    def get_many(self, _, keys):
        return [self.get(key) for key in keys]


@given(st.data())
def test_a_tree_of_any_shape_stands_for_its_parts_joined(data):
    pieces, meanings = Pieces(), {LITERAL: b""}
    for content in data.draw(st.lists(st.binary(min_size=1, max_size=5), max_size=3)):
        meanings[LITERAL + content] = meanings[pieces.add(LEAF, content * 99)] = content
        meanings[reference(LEAF, content * 99)] *= 99
    for _ in range(data.draw(st.integers(1, 5))):
        parts = data.draw(st.lists(st.sampled_from(list(meanings)), max_size=4))
        meanings[root := pieces.add(NODE, pack(parts))] = b"".join(map(meanings.get, parts))
    padding = LITERAL + bytes(513)
    expected = meanings[root] + padding[1:]
    assert (
        gather(pieces, b"", [root, padding], len(expected), CacheSection(Cache(1000))) == expected
    )
    for size in (len(expected) - 1, len(expected) + 1):
        with pytest.raises(eventstore.CorruptionError):
            gather(pieces, b"", [root, padding], size, CacheSection(Cache(1000)))


@given(packed | st.lists(st.binary(max_size=21)).map(pack), st.binary(max_size=1), numbers)
def test_pieces_with_right_hashes(content, kind, size):
    pieces = Pieces()
    for root in ([pieces.add(NODE, content)], [pieces.add(kind, content)]):
        with result_or_our_error():
            assert len(gather(pieces, b"", root, size, CacheSection(Cache(1000)))) == size


@given(spliced(f"13:{'ab' * 32}"))
def test_fingerprints(furnished, text):
    with result_or_our_error():
        assert not furnished.verify(text).ok or text.strip().startswith("0")


@pytest.fixture(scope="module")
def export(furnished):
    furnished.export(file := io.BytesIO())
    return file.getvalue()


def import_or_leave_nothing(content, folder, accept_loss):
    shutil.rmtree(folder, ignore_errors=True)
    with result_or_our_error():
        eventstore.import_log(io.BytesIO(content), folder, accept_loss=accept_loss)
        with eventstore.open(folder, readonly=True) as store:
            assert store.verify().ok
        return
    with pytest.raises(eventstore.StoreNotFoundError):
        eventstore.open(folder, readonly=True)


@given(st.data())
def test_damaged_exports(export, tmp_path, data):
    start = data.draw(st.integers(0, 30)) * len(export) // 31
    content = export[:start] + data.draw(spliced(export[start : start + 300]))
    import_or_leave_nothing(content + export[start + 300 :], tmp_path / "store", False)


def lines_of(export):
    lines = [json.loads(line) for line in export.splitlines()[:-1]]
    lines[1] = {"kind": "lost", "offset": 1, "problem": ""}  # no hash is compared after a loss
    return lines


def with_checksum(lines):
    content = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()
    return content + json.dumps({"kind": "end", "checksum": blake3(content).hexdigest()}).encode()


def test_the_export_that_others_are_made_from_is_sound(export, path):
    file = io.BytesIO(with_checksum(lines_of(export)))
    assert eventstore.import_log(file, path, accept_loss=True).head == 13


@given(st.data())
def test_exports_with_right_checksums(export, tmp_path, data):
    lines = lines_of(export)
    line = lines[data.draw(st.integers(0, len(lines) - 1))]
    field = data.draw(st.sampled_from(list(line)))
    line[field] = data.draw(altered(line[field], numbers | times | tagged))
    import_or_leave_nothing(with_checksum(lines), tmp_path / "store", True)
