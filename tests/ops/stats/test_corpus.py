"""The totals for other people's sessions agree with a count that shares no code with ours."""

import shutil

from tests.ops.stats import raw_count
from tests.support.corpus import WITHOUT_CONVERSATION, conversations
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared


def test_the_corpus_adds_up_as_its_raw_files_do(dsh):
    subagents = SHARED.glob("corpus/cc/**/agent-*.jsonl")
    of_unused_sessions = [path for path in subagents if any(map(path.read_text().count, WITHOUT_CONVERSATION))]
    for path in (*conversations().values(), *of_unused_sessions):
        dsh.json("capture", "--session", path)
    stats, expected = dsh.json("stats"), raw_count.count(SHARED / "corpus")
    assert {each["name"] for each in stats["agents"]} == {"cc", "codex", "pi"}
    # Codex records the usage of a review in the reviewer's own thread.
    assert (stats["notes"][0]["kind"], stats["notes"][0]["count"]) == ("usage-unknown", 2)
    assert [note["kind"] for note in stats["notes"][1:]] == ["surcharge-unknown"]  # Every model has a price.
    for agent in stats["agents"]:
        found = {name: agent[name] for name in ("sessions", "turns", "calls")} | agent["tokens"]
        del found["total"]
        if agent["name"] != "codex":  # Its format has no error flag to count.
            found["failed"] = sum(tool["failed"] for tool in stats["tools"] if tool["adapter"] == agent["name"])
        assert {name: count for name, count in found.items() if count} == expected[agent["name"]]
    for by in ("agents", "models", "projects", "weeks"):
        for name in ("turns", "calls"):
            assert sum(each[name] for each in stats[by]) == stats["totals"][name]
        assert (
            sum(each["tokens"]["total"] for each in stats[by] if each["tokens"]) == stats["totals"]["tokens"]["total"]
        )


def test_a_codex_subagent_adds_its_own_work_and_not_the_history_that_it_inherits(dsh):
    folder = dsh.home / ".codex" / "sessions"
    folder.mkdir(parents=True)
    for ending in ("32fa79d1cd88", "91761b335475"):
        shutil.copy(next(SHARED.glob(f"agents/codex/samples/**/*{ending}.jsonl")), folder)
    parent, child = (raw_count.codex(path) for path in sorted(folder.iterdir()))
    dsh.json("capture", "--all")
    totals = dsh.json("stats")["totals"]
    assert (totals["sessions"], totals["turns"], totals["calls"]) == (1, 1, parent["calls"] + child["calls"])
    assert totals["tokens"]["input"] == parent["input"] + child["input"] > parent["input"]


def test_the_tokens_of_pis_summaries_count(dsh):
    paths = [SHARED / "agents" / "pi" / "samples" / name for name in ("compaction.jsonl", "tree.jsonl")]
    for path in paths:
        assert any("usage" in record and "summary" in record for record in raw_count.records(path))
        dsh.json("capture", "--session", path)
    assert dsh.json("stats")["totals"]["tokens"]["input"] == sum(raw_count.pi(path)["input"] for path in paths)
