import io
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_resume.ir import Report
from dsh_resume.sdk import Lines, dump_line, jsonl


class Record(msgspec.Struct):
    text: str


LINES = Lines(Record)
A, B = b'{"text":"a"}', b'{"text":"b"}'
SKIPPED, SALVAGED = ["record-skipped"], ["record-salvaged"]


def read(data):
    """Return the texts and the kinds of note. Each raw record must be valid JSON that says the same."""
    report = Report()
    rows = list(LINES.read(io.BytesIO(data), "f", report))
    assert [msgspec.json.decode(raw)["text"] for _, raw, _ in rows] == [record.text for _, _, record in rows]
    return [record.text for _, _, record in rows], [note.kind for note in report.notes]


CASES = {
    "no final newline": (A + b"\n" + B, ["a", "b"], []),
    "BOM, CRLF and blank lines": (b"\xef\xbb\xbf" + A + b"\r\n\r\n" + B + b"\r\n", ["a", "b"], []),
    "cut-off last line": (A + b'\n{"text":"b', ["a"], ["last-line-unfinished"]),
    "cut inside a character": (A + b'\n{"text":"\xe4\xbd', ["a"], ["last-line-unfinished"]),
    "torn line in the middle": (b'{"text":"x\n' + B + b"\n", ["b"], SKIPPED),
    "two records on a line": (A + B + b"\n", ["a", "b"], SALVAGED),
    "fragment, then a record": (b'{"text":"x' + B + b"\n", ["b"], SKIPPED),
    "fragment cut before a value": (b'{"text":' + B + b"\n", ["b"], SKIPPED),
    "record, then a fragment": (A + b'{"text":"x\n', ["a"], SKIPPED),
    "inner object of a fragment": (b'{"blocks":[{"text":"inner"},{"te\n', [], SKIPPED),
    "NULs around records": (b"\0" * 300 + A + b"\0" * 200_000 + B + b"\n", ["a", "b"], SALVAGED),
    "NULs at the end": (A + b"\n" + b"\0" * 300, ["a"], SALVAGED),
    "lone surrogate": (b'{"text":"\\ud83d \\ud83d\\ude00"}\n', ["\ufffd 😀"], SALVAGED),
    "lone surrogate in an unread field": (b'{"text":"a","x":"\\ud83d"}\n', ["a"], SALVAGED),
    "line separators": ('{"text":"a\u2028\u2029\x85b"}\n'.encode(), ["a\u2028\u2029\x85b"], []),
    "escaped NUL": (b'{"text":"\\u0000"}\n', ["\0"], []),
    "raw control character": (b'{"text":"a\0\x1bb"}\n', ["a\0\x1bb"], SALVAGED),
    "invalid UTF-8": (b'{"text":"a\xffb"}\n', ["a\ufffdb"], SALVAGED),
    "invalid UTF-8 in an unread field": (b'{"text":"a","x":"\xff"}\n', ["a"], SALVAGED),
    "NaN": (b'{"text":"a","x":NaN}\n', ["a"], SALVAGED),
    "wrong shape": (b'{"text":1}\n[]\n' + B + b"\n", ["b"], SKIPPED),
    "too deep": (b'{"x":' + b"[" * 100_000 + b"\n" + B + b"\n", ["b"], ["record-too-large"]),
}


@pytest.mark.parametrize(("data", "texts", "kinds"), CASES.values(), ids=list(CASES))
def test_damage_costs_only_its_own_record(data, texts, kinds):
    assert read(data) == (texts, kinds)


def test_an_oversized_line_is_skipped_and_counted_as_one(monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE", 64)
    report = Report()
    rows = LINES.read(io.BytesIO(A + b'\n{"text":"' + b"x" * 500 + b'"}\n' + B), "f", report)
    assert [(number, record.text) for number, _, record in rows] == [(1, "a"), (3, "b")]
    (note,) = report.notes
    assert (note.kind, note.level) == ("record-too-large", "loss")
    assert "f line 2" in note.message


PIECES = st.sampled_from([A, b"{", b"}", b'"', b'{"text":', b"\\", b"\\ud800", b"\0", b"\xff", b"[", b",", b"1e999"])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(PIECES | st.binary(max_size=3), max_size=10))
def test_no_junk_harms_the_lines_around_it(pieces):
    texts, _ = read(b'{"text":"first"}\n' + b"".join(pieces) + b'\n{"text":"last"}\n')
    assert (texts[0], texts[-1]) == ("first", "last")


@pytest.mark.parametrize(
    ("size", "first", "last"), [(12, "0", ""), (13, "0", "3"), (14, "01", "3"), (99, "0123", "0123")]
)
def test_the_ends_of_a_file(tmp_path, size, first, last):
    path = tmp_path / "f"
    path.write_bytes(b"".join(b'{"text":"%d"}\n' % number for number in range(4)))
    assert "".join(record.text for record in LINES.first(path, size)) == first
    assert "".join(record.text for record in LINES.last(path, size)) == last


def test_a_written_line_is_one_line_to_any_splitter():
    record = {"text": "é\n\r\x85\u2028\u2029\x1c"}
    (line,) = dump_line(record).decode().splitlines(keepends=True)
    assert (json.loads(line), line[-1]) == (record, "\n")
