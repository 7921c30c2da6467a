"""What we assume of Claude Code's settings and habits is what the real one does."""

import json
from datetime import UTC, datetime

import pytest

from dsh_cc import ClaudeCode
from dsh_resume.sdk import Setup
from tests.conformance.features.cc import commit, put, wait_for_record
from tests.conformance.mocks import Reply
from tests.conformance.mocks.anthropic import AnthropicReply, short_sign
from tests.conformance.request import Call, Result, Text

pytestmark = pytest.mark.conformance


def adapter(world):
    return ClaudeCode(Setup(world.home, world.env))


def problems(restored):
    return [note["message"] for note in restored["notes"] if note["level"] != "info"]


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"ANTHROPIC_MODEL": "claude-opus-4-6"},
        {"ANTHROPIC_MODEL": "haiku[1m]", "CLAUDE_CODE_DISABLE_1M_CONTEXT": "1"},
        {"ANTHROPIC_MODEL": "local-coder", "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "64000"},
    ],
    ids=str,
)
def test_the_window(world, env):
    world.agent("cc")
    put(world.project / ".claude/settings.json", {"env": env})
    (usage,) = json.loads(world.run("claude", "--print", "Hello.", "--output-format", "json").stdout)[
        "modelUsage"
    ].values()
    assert adapter(world).target(world.project, datetime.now(UTC)).window == usage["contextWindow"]


@pytest.mark.parametrize("name", ["CLAUDE.md", "AGENTS.md"])
def test_the_files_and_skills_that_are_loaded(world, name):
    agent = world.agent("cc")
    for file in ("AGENTS.md", "style.md", ".claude/rules/always.md", "../.claude/CLAUDE.md", "../outside.md"):
        put(world.project / file, f"The text of {file}.")
    put(world.project / name, "See @style.md and @../outside.md")
    put(world.project / ".claude/rules/some.md", "---\npaths: [src]\n---\nOnly there.")
    put(world.project / ".claude/skills/money/SKILL.md", "---\ndescription: Money\n---\nNever round twice.")
    put(adapter(world).target(world.project, datetime.now(UTC)).path.with_name("memory") / "MEMORY.md", "A memory.")
    records = map(json.loads, agent.record("Hello.").path.read_bytes().splitlines())
    attachments = {record["attachment"]["type"]: record["attachment"] for record in records if "attachment" in record}
    loaded = {file["path"] for file in attachments["instructions"]["files"]} | {*attachments["skill_listing"]["names"]}
    assert {item.name for item in adapter(world).working_context(world.project)} == loaded


def test_a_named_session_folder(world):
    agent = world.agent("cc")
    world.env |= {"CLAUDE_CONFIG_DIR": str(world.home / ".claude"), "CLAUDE_CODE_PROJECT_DIR_NAME": "shop"}
    session = agent.record("Count the carts.")
    restored = world.dsh_json("restore", world.dsh_json("capture")["id"])
    assert agent.path(restored["session_id"]).parent == session.path.parent == world.home / ".claude/projects/shop"


def test_a_session_that_entered_a_worktree_continues_there(world):
    agent = world.agent("cc", permissions=("--allowedTools", "EnterWorktree"))
    commit(world)
    agent.record("Work apart.", [Reply(calls=[Call("EnterWorktree", {"name": "fix"})]), Reply("I am there.")])
    assert world.dsh_json("switch", "cc", "--dry-run")["cwd"] == str(world.project / ".claude/worktrees/fix")


def test_a_compaction_after_a_resume_is_no_broken_link(world):
    agent = world.agent("cc")
    session = agent.record("Survey the coast.").id
    for summary in ("The coast is surveyed.", "The bay is sounded."):
        agent.say("Sound the bay.", session)
        with agent.tui(session) as terminal:
            terminal.wait_for(agent.ready)
            world.model.script([Reply(f"<summary>{summary}</summary>")])
            terminal.submit("/compact")
            wait_for_record(agent, session, summary)
    assert problems(world.dsh_json("switch", "cc", "--dry-run")) == []


def test_plan_mode_is_on_in_a_restored_session(world):
    agent = world.agent("cc", permissions=("--permission-mode", "plan"))
    agent.record("Design the tax.")
    restored = world.dsh_json("switch", "cc")
    assert [session["session_id"] for session in world.dsh_json("tidy")] == [restored["session_id"]]
    with agent.tui(restored["session_id"]) as terminal:
        terminal.wait_for("plan mode on")


def test_a_relays_ids_and_signatures(world):
    agent = world.agent("cc")
    relayed = {"message_id": "msg_relay", "short_signature": True}
    script = [
        AnthropicReply(thinking="First the north.", calls=[agent.run("echo north")], **relayed),
        AnthropicReply(calls=[agent.run("echo south")], **relayed),
        AnthropicReply("Both are seen.", **relayed),
    ]
    agent.record("Look around.", script)
    restored = world.dsh_json("switch", "cc")
    request = agent.resume(restored["session_id"])
    assert (problems(restored), request.problems) == ([], [])
    assert [item.signature for item in request.reasoning] == [short_sign("First the north.")]
    answer = Text("assistant", "Both are seen.")
    assert [type(item) for item in request.items if isinstance(item, Call | Result) or item == answer] == [
        Call,
        Result,
        Call,
        Result,
        Text,
    ]


def test_an_advisors_answer_reaches_another_agent(world):
    agent, target = world.agent("cc"), world.agent("pi")
    agent.record("How do I round?", [AnthropicReply("As advised.", advice="Round at the very end.")])
    restored = world.dsh_json("switch", "pi", "--strict")
    assert target.resume(restored["session_id"]).mentions("Round at the very end.")
