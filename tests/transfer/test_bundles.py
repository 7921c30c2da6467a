"""Tests export and import as a user meets them."""

import json
import random
from pathlib import Path

import pytest

import dsh_resume
from tests.support.work import CcSession, branch, words
from tests.transfer.helpers import transfer, use_store

FIXTURE = Path(__file__).parent / "fixtures" / "format-1.dsh"


def capture_turns(dsh, turns, output="ok"):
    session, ids = CcSession(dsh), []
    for turn in range(turns):
        session.turn(f"prompt {turn}", output if turn == 0 else "ok")
        ids.append(dsh.json("capture", "--session", session.path)["id"])
    return session, ids


@pytest.mark.parametrize("agent", ["cc", "codex", "pi"])
def test_a_snapshot_arrives_as_it_was_and_only_once(dsh, agent):
    session = dsh.session(agent, "héllo 世界", "hi")
    dsh.json("capture", "--name", "mine")
    listed = dsh.json("list")
    assert [(row["id"], row["new"]) for row in transfer(dsh)] == [(listed[0]["id"], True)]
    assert "0 new, 1 known" in dsh("import", dsh.home / "there.dsh").out
    assert dsh.json("list") == listed
    [file] = dsh.json("export", "mine", "--format", "native", "-o", "out")["files"]
    assert Path(file).read_bytes() == session.path.read_bytes()
    assert "héllo 世界" in words(branch(dsh, dsh.json("restore", "mine")).session.log)


def test_a_history_costs_little_more_than_its_last_snapshot(dsh):
    _, ids = capture_turns(dsh, 5, " ".join(map(str, random.Random(1).choices(range(999), k=50_000))))
    listed = dsh.json("list")
    dsh.json("export", "latest", "-o", "last.dsh")
    assert [row["id"] for row in transfer(dsh, "--history")] == ids
    assert dsh.json("list") == listed
    assert (dsh.home / "there.dsh").stat().st_size < 1.1 * Path("last.dsh").stat().st_size


@pytest.mark.parametrize("order", [(3, 0, 2, 1), (1, 3, 2, 0)])
def test_an_older_received_snapshot_takes_its_place_in_the_past(dsh, order):
    session, ids = capture_turns(dsh, 4)
    for key in ids:
        dsh.json("export", key, "-o", key)
    use_store(dsh, "there")
    for count, number in enumerate(order, 1):
        dsh.json("import", ids[number])
        assert dsh.json("inspect", "latest")["id"] == ids[max(order[:count])]
    assert [row["id"] for row in dsh.json("list", "--session", session.id)] == ids[::-1]
    session.turn("one more")
    assert dsh.json("inspect", dsh.json("capture")["id"])["parent"] == ids[-1]
    dsh.json("gc")
    dsh.json("verify")
    assert [dsh.json("inspect", key)["turns"] for key in ids] == [1, 2, 3, 4]


def test_a_received_snapshot_takes_neither_latest_nor_a_name_from_newer_work(dsh):
    dsh.session("pi")
    dsh.json("capture", "--name", "good")
    dsh.json("export", "good", "-o", "old.dsh")
    use_store(dsh, "there")
    dsh.session("cc", started=5)
    own = dsh.json("capture", "--adapter", "cc", "--name", "good")["id"]
    assert "left off: 'good'" in " ".join(dsh("import", "old.dsh").out.split())
    assert [dsh.json("inspect", ref)["id"] for ref in ("latest", "good")] == [own, own]


def test_an_import_brings_back_what_was_forgotten(dsh):
    _, [key] = capture_turns(dsh, 1)
    dsh.json("export", key, "-o", "backup.dsh")
    dsh.json("forget", key, "--yes")
    assert [row["new"] for row in dsh.json("import", "backup.dsh")] == [True]


def test_the_origin_is_included_for_a_round_trip(dsh):
    _, [first] = capture_turns(dsh, 1)
    moved = dsh.json("restore", first, "--adapter", "pi")
    second = dsh.json("capture", "--session", moved["path"])["id"]
    assert [row["id"] for row in transfer(dsh, ref=second)] == [first, second]
    assert "original-records" in [note["kind"] for note in dsh.json("restore", second, "--adapter", "cc")["notes"]]


def test_an_ir_document_is_imported_and_restored(dsh):
    _, [_, key] = capture_turns(dsh, 2)
    dsh.json("export", key, "--format", "ir", "-o", "ir.json")
    [first], [again] = dsh_resume.import_file("ir.json"), dsh_resume.import_file("ir.json")
    assert (first.new, again.new, again.id) == (True, False, first.id)
    assert dsh.json("inspect", "latest")["id"] == key
    assert [row["id"] for row in transfer(dsh, ref=first.id)] == [first.id]
    assert "prompt 1" in words(branch(dsh, dsh.json("restore", first.id, "--adapter", "codex")).session.log)


def test_the_smallest_document_is_a_session(dsh):
    messages = [{"role": "user", "parts": [{"type": "text", "text": "by hand"}]}]
    Path("small.json").write_text(json.dumps({"version": 1, "messages": messages}), encoding="utf-8-sig")
    [imported] = dsh.json("import", "small.json")
    restored = dsh.json("restore", imported["id"], "--adapter", "pi", "--cwd", ".")
    assert "by hand" in Path(restored["path"]).read_text()


@pytest.mark.parametrize("content", [b"", b"\xff\xfe{", b"[]", b'{"version":1,"messages":[]}', b"[" * 100_000])
def test_another_file_is_refused(dsh, content):
    Path("other").write_bytes(content)
    assert "other" in dsh("import", "other").refusal()
    assert "not a file" in dsh("import", ".").refusal()


def test_a_bundle_of_the_first_format_still_opens(dsh):
    """Never make this file anew: users have such files. It has two snapshots, the second with a workspace."""
    first, second = dsh.json("import", FIXTURE)
    assert (first["id"], second["id"]) == ("c56eb48699cf9041058865c6aea1dd10", "78cc495719f2d44336c22ff05cbb671d")
    restored = dsh.json("restore", "fixture", "--workspace", "built")
    assert "prompt 1" in Path(restored["path"]).read_text()
    assert Path("built/notes.txt").read_text() == "unsaved\n"
