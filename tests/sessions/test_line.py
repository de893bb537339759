from hypothesis import given, settings
from hypothesis import strategies as st

from eventstore_projections._sessions.line import Entry, format_line, parse_line

STAMP = "2026-01-16 14:31:32"
AWKWARD = [" -> ", "[", "]", " [x] -> ", ": ", "\\", "\\n", "\\u005b", "\n", "\r", " ", "\x1b", "é"]
parts = st.sampled_from([*AWKWARD, "\ud83d", "\ude00", "\u2028", "\x85"]) | st.text(max_size=3)
texts = st.lists(parts, max_size=6).map("".join)
names = texts.filter(bool)


def test_the_format():
    entry = Entry(STAMP, "b203deaf", "Fix [a] -> b", "normal", "success")
    assert format_line(entry) == f"[{STAMP}] Session b203deaf: Fix [a] -> b [normal] -> success"


@settings(max_examples=500)
@given(names, texts, names, names)
def test_any_fields_are_one_line_that_reads_back(id, task, mode, result):
    entry = Entry(STAMP, id, task, mode, result)
    line = format_line(entry)
    assert line.splitlines() == [line] == [line.strip()]
    assert b"\x1b" not in line.encode()
    assert parse_line(line) == entry


def test_an_impossible_time_is_other_text():
    assert parse_line("[2026-13-45 14:31:32] Session a: b [c] -> d") is None
