"""Nothing is counted twice, and nothing that merely looks alike is counted once."""

import json
import re
from pathlib import Path
from uuid import uuid4

import pytest

from tests.ops.stats.build import TOKENS, Timed, totals, worked
from tests.support.work import kinds

TWO_TURNS = (1, 2, 2, 4 * TOKENS)


def restored(dsh, ref, agent):
    """Restore a snapshot, and return the new session and a snapshot of it."""
    made = dsh.json("restore", ref, "--adapter", agent)
    return made, dsh.json("capture", "--adapter", agent, "--session", made["session_id"])["id"]


def forked(dsh, session, lines=None):
    """Fork a session, with new ids throughout."""
    fork, ids = Timed(dsh), {}
    text = "".join(session.path.read_text().splitlines(keepends=True)[:lines]).replace(session.id, fork.id)
    fork.path.write_text(re.sub(r'(?<=uid": ")[^"]+', lambda old: ids.setdefault(old[0], str(uuid4())), text))
    return Timed(dsh, {"session_id": fork.id, "path": fork.path}, day=1)


def test_snapshots_of_a_growing_session(dsh):
    session = worked(dsh, "one")
    session.capture()
    session.turn("two")
    session.capture()
    assert totals(dsh) == TWO_TURNS


def test_a_file_that_was_cut_back_keeps_the_turns_of_its_older_snapshots(dsh):
    session = worked(dsh, "one")
    start = session.path.read_bytes()
    session.turn("two")
    session.capture()
    session.path.write_bytes(start)
    worked(dsh, "three", restored={"session_id": session.id, "path": session.path}, day=1).capture()
    assert totals(dsh) == (1, 3, 3, 6 * TOKENS)


def test_a_fork_adds_only_what_is_new(dsh):
    session = worked(dsh, "one", "two")
    session.capture()
    fork = forked(dsh, session)
    fork.capture()
    assert totals(dsh) == TWO_TURNS
    fork.turn("three")
    fork.capture()
    assert totals(dsh) == (2, 3, 3, 6 * TOKENS)


def test_the_outcome_of_a_call_comes_from_the_copy_that_has_it(dsh):
    session = worked(dsh, "one")
    session.capture()
    forked(dsh, session, lines=2).capture()
    assert [(tool["calls"], tool["unknown"]) for tool in dsh.json("stats")["tools"]] == [(1, 0)]


def test_a_codex_fork_with_new_times_leaves_the_past_in_its_week(dsh):
    def thread(day, *turns):
        made = dsh.session("codex")
        header, *said = map(json.loads, made.path.read_text().splitlines())
        lines = [header]
        for number, turn in enumerate(turns, 1):
            last = {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 5}
            info = {"last_token_usage": last, "total_token_usage": {key: n * number for key, n in last.items()}}
            started, count = {"type": "task_started", "turn_id": turn}, {"type": "token_count", "info": info}
            lines += [{"type": "event_msg", "payload": started}, *said, *[{"type": "event_msg", "payload": count}] * 2]
        made.path.write_text("".join(json.dumps(line | {"timestamp": f"{day}T12:00:00Z"}) + "\n" for line in lines))

    first = str(uuid4())
    thread("2026-01-14", first, str(uuid4()))
    thread("2026-01-07", first)
    dsh.json("capture", "--all")
    tokens = {"input": 40, "output": 5, "cache_read": 60, "cache_write": 0, "total": 105}
    weeks = [(week["name"], week["turns"], week["tokens"]) for week in dsh.json("stats")["weeks"]]
    assert weeks == [("2026-01-05", 1, tokens), ("2026-01-12", 1, tokens)]


def test_the_same_words_said_again_count_again(dsh):
    worked(dsh, "go on", "go on").capture()
    worked(dsh, "go on", day=1).capture()
    dsh.json("capture", "--session", dsh.session("pi", "go on", "ok", "go on", "ok", "go on", "ok").path)
    assert totals(dsh)[:2] == (3, 6)


@pytest.mark.parametrize("agent", ["cc", "codex", "pi", "synapse"])
def test_a_round_trip_adds_only_what_is_new(dsh, agent):
    original = worked(dsh, "one", "two").capture()
    back, _ = restored(dsh, restored(dsh, original, agent)[1], "cc")
    assert totals(dsh) == TWO_TURNS
    worked(dsh, "three", restored=back, day=400).capture()
    assert totals(dsh) == (2, 3, 3, 6 * TOKENS)


def test_copies_of_a_forgotten_session_stand_in_for_it_once(dsh):
    session = worked(dsh, "one", "two")
    original = session.capture()
    for agent in ("codex", "pi", "synapse"):
        restored(dsh, original, agent)
    assert dsh("forget", "--session", session.id, "--yes").code == 0
    assert totals(dsh) == (1, 2, 2, None)
    assert kinds(dsh.json("stats"))["counted-from-copy"]["count"] == 2


def test_a_fork_that_left_a_restored_session_before_the_move(dsh):
    made, _ = restored(dsh, worked(dsh, "one", "two").capture(), "pi")
    path = Path(made["path"])
    lines = path.read_text().replace(made["session_id"], str(uuid4())).splitlines(keepends=True)
    fork = path.with_name("fork.jsonl")
    fork.write_text("".join(lines[: next(at for at, line in enumerate(lines) if "was moved" in line)]))
    dsh.json("capture", "--session", fork)
    assert totals(dsh) == TWO_TURNS


def test_redacted_and_imported_copies(dsh, monkeypatch, tmp_path):
    original = worked(dsh, "write to ann@example.com", "two").capture()
    moved = restored(dsh, original, "pi")[1]
    dsh.json("export", original, moved, "-o", "redacted.dsh", "--redact", "--mask-emails")
    dsh.json("export", original, "-o", "ir.json", "--format", "ir")
    dsh.json("import", "ir.json")
    assert len(dsh.json("list")) == 5
    assert totals(dsh) == TWO_TURNS
    monkeypatch.setenv("DSH_RESUME_HOME", str(tmp_path))
    for name in ("redacted.dsh", "ir.json"):
        dsh.json("import", name)
        assert totals(dsh) == TWO_TURNS
