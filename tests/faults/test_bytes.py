"""Damaged bytes cost only themselves."""

import json

import pytest

from tests.faults.moving import restore
from tests.faults.records import line, talk, with_call
from tests.support.sessions import AGENTS

each_source = pytest.mark.parametrize("source", AGENTS)
TEXTS = ["One", "Two", "Three", "Four"]


@pytest.fixture
def target(source):
    """An agent's own records are copied rather than translated, so that is where damage could slip through."""
    return source


@each_source
def test_a_cut_off_last_line_is_picked_up_by_the_next_capture(move, source):
    *whole, last = talk(source, *TEXTS)
    cut = move([*whole, line(last)[:40]])
    assert (cut.texts, cut.warnings) == (TEXTS[:3], {"last-line-unfinished"})
    finished = move([*whole, last])
    assert (finished.texts, finished.warnings) == (TEXTS, set())


@each_source
@pytest.mark.parametrize(("end", "texts"), [(-1, TEXTS), (40, ["One", "Two", "Four"])], ids=["whole", "fragment"])
def test_every_whole_record_on_a_shared_line_is_recovered(move, source, end, texts):
    *start, third, fourth = talk(source, *TEXTS)
    moved = move([*start, line(third)[:end], fourth])
    assert "\n".join(moved.texts).split() == texts
    assert moved.warnings & {"record-salvaged", "record-skipped"}
    assert moved.path.read_bytes().endswith(b"\n")


@each_source
def test_runs_of_zero_bytes_are_read_past(move, source):
    *start, second, third, fourth = talk(source, *TEXTS)
    zeros = bytes(150_000)
    moved = move([*start, zeros + b"\n", line(second)[:-1] + zeros + b"\n", zeros, third, fourth, zeros])
    assert (moved.texts, moved.warnings) == (TEXTS, {"record-salvaged"})


@each_source
def test_a_result_lost_to_zero_bytes_leaves_a_call_of_unknown_outcome(move, source):
    *start, _, last = with_call(source, "lost")
    moved = move([*start, bytes(500) + b"\n", last])
    assert moved.texts == ["Look", "Seen"]
    assert "Outcome unknown" in moved.outputs[0]


@each_source
def test_a_lone_surrogate_becomes_the_replacement_character(move, source):
    moved = move(with_call(source, "cut \ud83d here"))
    assert moved.outputs == ["cut \ufffd here"]
    assert b"\\ud83d" not in moved.path.read_bytes()


@each_source
def test_a_lone_surrogate_in_the_first_prompt_costs_nothing(move, source):
    assert move(talk(source, "One \ud83d", "Two")).texts == ["One \ufffd", "Two"]


@each_source
def test_unicode_line_separators_stay_in_their_text_and_are_written_escaped(move, source):
    words = "a\u2028b\u2029c\x85d"
    moved = move([json.dumps(record, ensure_ascii=False).encode() + b"\n" for record in talk(source, words, "Two")])
    assert (moved.texts, moved.warnings) == ([words, "Two"], set())
    written = moved.path.read_text()
    assert len(written.splitlines()) == written.count("\n")


@each_source
def test_binary_output_is_written_visibly(move, source):
    moved = move([line(record).replace(b"BYTE", b"\xff") for record in with_call(source, "ELF\0 BYTE")])
    assert moved.outputs == ["ELF\\x00 \ufffd"]
    assert b"\\u0000" not in moved.path.read_bytes()


@pytest.mark.parametrize("source", ["pi", "codex"])
@pytest.mark.parametrize("first", [b"", b'{"type":"sess\n'], ids=["absent", "torn"])
def test_a_session_without_its_header_gets_a_new_one(move, source, first):
    moved = move([first, *talk(source, *TEXTS)[1:]])
    assert moved.texts == TEXTS
    assert json.loads(moved.path.read_bytes().splitlines()[0])["type"] in ("session", "session_meta")


def test_codex_is_captured_beside_a_corrupt_database(dsh):
    dsh.session("codex", *TEXTS)
    database = dsh.home / ".codex/state_5.sqlite"
    database.write_bytes(b"SQLite format 3\0" + b"\xff" * 4096)
    captured = dsh.json("capture")
    assert captured["notes"] == []
    assert restore(dsh, captured["id"], "pi").texts == TEXTS
