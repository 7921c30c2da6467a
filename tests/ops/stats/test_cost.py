"""What tokens cost, that an unknown price is never zero, and that no response is paid for twice."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from dsh_resume.ops.stats_prices import Tokens, price_table
from tests.ops.stats.build import TOKENS, USAGE, Timed, totals, worked
from tests.ops.stats.test_once import forked, restored

MODEL = "claude-haiku-4-5-20251001"
COST = (1 * 1 + 20 * 5 + 300 * 0.1 + 4000 * 1.25) / 1e6


def answered(dsh, model=MODEL, session=None, **usage):
    session = session or Timed(dsh)
    session.user("question")
    session.assistant("answer", model=model, usage=USAGE | usage)
    return session


def usd(dsh):
    return dsh.json("stats")["cost"]["usd"]


def test_a_cache_write_for_an_hour_costs_more(dsh):
    answered(dsh, cache_creation={"ephemeral_1h_input_tokens": 1000}).capture()
    assert usd(dsh) == pytest.approx(COST + 1000 * (2 - 1.25) / 1e6)


@pytest.mark.parametrize(
    ("model", "day", "sent", "fast", "expected"),
    [
        ("claude-opus-4-6", "2026-03-12", 200_000, False, (1, False)),
        ("claude-opus-4-6", "2026-03-12", 400_000, False, (4, False)),
        ("anthropic/claude-opus-4-6[1m]", "2026-03-13", 400_000, False, (2, False)),
        ("claude-opus-4-8", "2026-07-01", 200_000, True, (2, False)),
        ("claude-opus-4-5", "2026-07-01", 200_000, True, (1, True)),
        ("claude-opus-4-6-ultra", "2026-07-01", 200_000, False, None),
    ],
)
def test_the_price_depends_on_the_day_the_size_and_the_speed(model, day, sent, fast, expected):
    assert (
        price_table().cost(model, datetime.fromisoformat(day).replace(tzinfo=UTC), Tokens(sent), fast=fast) == expected
    )


def test_an_unknown_model_is_unpriced_until_the_config_prices_it(dsh):
    session = answered(dsh, "Home-Made")
    session.capture()
    cost = dsh.json("stats")["cost"]
    assert (cost["usd"], cost["unpriced_tokens"], cost["unpriced_models"]) == (None, TOKENS, ["Home-Made"])
    assert "$" not in dsh("stats").out
    answered(dsh, session=session).capture()
    assert "≥$0.01" in dsh("stats").out
    dsh.configure("prices: {home-made: {input: 1000, output: 100}}")
    cost = dsh.json("stats")["cost"]
    assert (cost["usd"], cost["unpriced_tokens"]) == (pytest.approx(COST + 0.003), 4300)
    dsh.configure("prices: {claude-haiku-4-5: {input: 0, output: 0, cache_read: 0, cache_write: 0}}")
    assert usd(dsh) == 0


@pytest.mark.parametrize(
    "entry", ["{input: 1,25}", "{input: -1}", "{input: $3}", "{input: .nan}", "{inptu: 1}", "", "3"]
)
def test_a_wrong_price_is_refused(dsh, entry):
    dsh.configure(f"prices:\n  mine: {entry}\n")
    assert "prices.mine" in dsh("stats").refusal()


def test_days_and_months(dsh):
    session = answered(dsh)
    for days in (2, 30):
        session.now += timedelta(days)
        answered(dsh, session=session)
    session.capture()
    stats = dsh.json("stats", "--by", "month", "--html", "page.html")
    assert [day["cost"]["usd"] for day in stats["days"]] == [pytest.approx(COST)] * 3
    assert [(month["name"], month["turns"]) for month in stats["months"]] == [("2026-01", 2), ("2026-02", 1)]
    assert "Dollars each month" in (dsh.project / "page.html").read_text()
    assert dsh("stats", "--by", "day").out.count("  2026-") == 3


def test_a_subagents_response_costs_once_whichever_records_hold_it(dsh):
    session = answered(dsh)
    message = {"id": "msg_sub", "role": "assistant", "model": MODEL, "content": [{"type": "text", "text": "found"}]}
    for output in (1, 1, 20):
        line = {"type": "assistant", "message": message | {"usage": USAGE | {"output_tokens": output}}}
        session.record("progress", data={"type": "agent_progress", "agentId": "a1", "message": line})
    session.capture()
    assert usd(dsh) == pytest.approx(2 * COST)
    forked(dsh, session).capture()
    own = line | {"uuid": "s1", "isSidechain": True, "agentId": "a1", "sessionId": session.id}
    session.path.with_name("agent-a1.jsonl").write_text(json.dumps(own) + "\n")
    snapshot = session.capture()
    dsh.json("capture", "--session", session.path.with_name("agent-a1.jsonl"))
    for agent in ("cc", "pi"):
        restored(dsh, snapshot, agent)
    assert usd(dsh) == pytest.approx(2 * COST)


def test_the_cache_is_used_and_rebuilt_if_damaged(dsh, monkeypatch):
    session = worked(dsh, "one")
    session.capture()
    forked(dsh, session).capture()
    first = dsh.json("stats")
    [file] = (dsh.data / "cache").glob("stats-*")
    sound = file.read_bytes()
    for damaged in (b"", sound[:-9], sound[:-1] + bytes([sound[-1] ^ 1])):
        file.write_bytes(damaged)
        assert dsh.json("stats") == first
        assert file.read_bytes() == sound
    monkeypatch.delattr("dsh_resume.ops.snapshot_reader.SnapshotReader.session")
    assert dsh.json("stats") == first


def test_a_project_that_is_excluded_later_leaves_every_cache_and_still_counts(dsh):
    session = worked(dsh, "walrus")
    session.edit("walrus.py")
    session.capture()
    before = totals(dsh)

    def holders():
        for command in ("sessions", "status", "list", "stats"):
            dsh(command)
        files = [file for file in (dsh.data / "cache").rglob("*") if file.is_file()]
        return [file for file in files if any(word in file.read_bytes() for word in (b"walrus", b"my project"))]

    assert holders()
    dsh.configure("exclude: [my project]")
    assert holders() == []
    assert totals(dsh) == before
