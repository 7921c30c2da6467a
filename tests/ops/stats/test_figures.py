"""Each figure is what docs/api.md says."""

import json
from datetime import timedelta

from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.store import SnapshotDamaged
from tests.ops.stats.build import TOKENS, USAGE, Timed, totals, worked
from tests.support.work import kinds


def test_an_empty_store_is_said_to_be_empty_and_not_created(dsh):
    assert "dsh capture --all" in dsh("stats").out
    assert totals(dsh) == (0, 0, 0, None)
    assert not dsh.store.exists()


def test_a_response_counts_once_with_its_final_usage(dsh):
    session = Timed(dsh)
    session.user("go")
    for output in (2, 2, 20):
        session.assistant("part", id="msg_1", usage=USAGE | {"output_tokens": output})
    session.capture()
    tokens = {"input": 1, "output": 20, "cache_read": 300, "cache_write": 4000, "total": TOKENS}
    assert dsh.json("stats")["totals"]["tokens"] == tokens


def test_unknown_usage_is_not_zero(dsh):
    session = worked(dsh, "one")
    for usage in (None, {"input_tokens": 0}, {"input_tokens": -5}, {"input_tokens": 2**63 - 1}):
        session.user("more")
        session.assistant("done", model="silent", usage=usage)
    session.user("not answered")
    session.capture()
    stats = dsh.json("stats")
    models = {each["name"]: (each["turns"], each["turns_without_usage"], each["tokens"]) for each in stats["models"]}
    assert (models["silent"], models[None]) == ((4, 4, None), (1, 0, None))
    assert kinds(stats)["usage-unknown"]["count"] == 4
    assert "Tokens      ≥8.6k" in dsh("stats").out


def test_a_subagent_adds_calls_and_tokens_but_no_turn(dsh):
    session, helper = worked(dsh, "one"), worked(dsh, "a task", day=1)
    file = session.path.with_suffix("") / "subagents" / "agent-a1.jsonl"
    file.parent.mkdir(parents=True)
    records = (json.loads(line) | {"isSidechain": True} for line in helper.path.read_text().splitlines())
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    made = dsh.json("restore", session.capture())
    for path in (made["path"], file):
        dsh.json("capture", "--session", path)
    assert totals(dsh) == (1, 1, 2, 4 * TOKENS)


def test_failures_and_edited_files(dsh):
    session = Timed(dsh)
    session.user("go")
    for path, failed in ((dsh.project / "a.py", False), ("./a.py", False), ("a.py", True), ("/else/b.py", False)):
        session.edit(path, failed)
    session.start("Edit", file_path="c.py", old_string="a", new_string="b")
    session.start("mcp__db__query")
    session.capture()
    stats = dsh.json("stats")
    edits = {"calls": 5, "failed": 1, "unknown": 1, "failure_rate": 0.25}
    others = {"calls": 1, "failed": 0, "unknown": 1, "failure_rate": None}
    assert stats["actions"] == [{"name": "edit", **edits}, {"name": "other", **others}]
    assert stats["tools"][0] == {"name": "Edit", "adapter": "cc", **edits}
    assert [(each["path"], each["edits"]) for each in stats["files"]] == [("a.py", 2), ("/else/b.py", 1)]


def test_weeks_and_lengths_leave_out_a_break(dsh):
    session = worked(dsh, "one", "two")
    session.now += timedelta(weeks=2)
    session.turn("three")
    session.capture()
    stats = dsh.json("stats")
    weeks = [(week["name"], week["sessions"], week["turns"]) for week in stats["weeks"]]
    assert weeks == [("2026-01-05", 1, 2), ("2026-01-19", 1, 1)]
    assert [each for each in stats["session_turns"]["buckets"] if each["sessions"]] == [
        {"start": 3, "end": 6, "sessions": 1}
    ]
    assert stats["session_minutes"]["longest"] == round((70 + 30) / 60, 1)


def test_space_compares_the_store_with_a_copy_of_each_snapshot(dsh):
    session, sizes = Timed(dsh), []
    for number in range(3):
        session.turn("go", output=f"line {number}\n" * 20_000)
        session.capture()
        sizes.append(session.path.stat().st_size)
    space, stored = dsh.json("stats")["space"], dsh.json("gc")["bytes_before"]
    assert space == {
        "snapshots": 3,
        "plain_bytes": sum(sizes),
        "stored_bytes": stored,
        "saved_bytes": sum(sizes) - stored,
    }


def test_an_unreadable_snapshot_costs_only_what_no_other_holds(dsh, monkeypatch):
    session = worked(dsh, "one")
    session.capture()
    session.turn("two")
    damaged, sound = session.capture(), SnapshotReader.session

    def read(reader):
        if reader.snapshot.id == damaged:
            raise SnapshotDamaged("It fails its checksum.")
        return sound(reader)

    monkeypatch.setattr(SnapshotReader, "session", read)
    assert totals(dsh) == (1, 1, 1, 2 * TOKENS)
    assert damaged[:12] in kinds(dsh.json("stats"))["unreadable"]["message"]
