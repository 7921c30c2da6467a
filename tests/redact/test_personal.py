"""`--redact` leaves out the user's global instructions and memory, and a plain export names them."""

import json

import pytest

from tests.redact.test_export import written
from tests.support.windows import slashed
from tests.support.work import CcSession, kinds
from tests.transfer.remotes.homes import unpacked

OWN = "Call me Captain"


def cc(dsh, kind, **fields):
    session = CcSession(dsh)
    session.turn("Fix the parser")
    session.record("attachment", attachment={"type": kind, **fields}, rendered=[{"content": fields.get("text", OWN)}])
    session.turn("Go on")
    return session


def appended(session, record):
    with session.path.open("a") as file:
        file.write(json.dumps({"timestamp": "2026-01-05T10:00:00.000Z"} | record) + "\n")


def codex(dsh, role, text):
    message = {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
    appended(dsh.session("codex", "Fix the parser", "Done."), {"type": "response_item", "payload": message})


def codex_file(dsh):
    codex(dsh, "user", f"# AGENTS.md instructions for {dsh.project}\n\n<INSTRUCTIONS>\n{OWN}\n</INSTRUCTIONS>")
    (dsh.home / ".codex/AGENTS.md").write_text(OWN)


def pi(dsh, **sections):
    session = dsh.session("pi", "Fix the parser", "Done.")
    parent = json.loads(session.path.read_text().splitlines()[-1])["id"]
    message = {"role": "system", "content": "", "sections": sections}
    appended(session, {"type": "message", "id": "s", "parentId": parent, "message": message})


def called(dsh, name, arguments, output="ok"):
    session = CcSession(dsh)
    session.turn("Fix the parser")
    session.call(name, arguments, output)


CASES = {
    ".claude/CLAUDE.md": lambda dsh: cc(dsh, "instructions", files=[{"path": f"{dsh.home}/.claude/CLAUDE.md"}]),
    "/elsewhere/MEMORY.md": lambda dsh: cc(dsh, "relevant_memories", memories=[{"path": "/elsewhere/MEMORY.md"}]),
    "account's memory": lambda dsh: cc(dsh, "account_memory_recall", content=OWN),
    "standing instructions": lambda dsh: cc(dsh, "critical_system_reminder", content=OWN),
    "rules/a.md": lambda dsh: cc(dsh, "edited_text_file", text=f"{dsh.home}/.claude/rules/a.md changed:\n{OWN}"),
    ".codex/AGENTS.md": codex_file,
    "the memory": lambda dsh: codex(dsh, "developer", f"## Memory\n{OWN}"),
    "agent/AGENTS.md": lambda dsh: pi(
        dsh, project_context=f'<project_instructions path="{dsh.home}/.pi/agent/AGENTS.md">\n{OWN}'
    ),
    "APPEND_SYSTEM.md": lambda dsh: pi(dsh, addendum=OWN),
    "additions to the system prompt": lambda dsh: pi(dsh, diary=OWN),
    "memory/me.md": lambda dsh: called(
        dsh, "Write", {"file_path": f"{dsh.home}/.claude/projects/-p/memory/me.md", "content": OWN}
    ),
    "ann/.claude/CLAUDE.md": lambda dsh: called(dsh, "Read", {"file_path": r"C:\Users\ann\.claude\CLAUDE.md"}, OWN),
    "~/.codex/memories": lambda dsh: called(dsh, "Bash", {"command": "rg Captain ~/.codex/memories"}, OWN),
}


@pytest.mark.parametrize("name", CASES)
def test_a_plain_export_names_them_and_a_redacted_one_lacks_them(dsh, name):
    CASES[name](dsh)
    key = dsh.json("capture")["id"]
    plain = dsh.json("export", key, "-o", out := dsh.home / "plain")
    assert (name in slashed(kinds(plain)["personal-included"]["message"]), OWN in written(out)) == (True, True)

    redacted = dsh.json("export", key, "--redact", "-o", out := dsh.home / "safe")
    assert name in slashed(kinds(redacted)["personal-left-out"]["message"])
    assert [text in written(out) for text in (OWN, "Fix the parser")] == [False, True]
    assert dsh.json("restore", redacted["snapshots"][0])["path"]

    (share := dsh.home / "share").mkdir()
    dsh.json("remote", "add", "drive", share)
    assert key not in dsh.json("push", "--redact")["snapshots"]


@pytest.mark.parametrize("agent", ["codex", "pi"])
def test_memory_that_moved_to_another_agent_is_left_out_there_too(dsh, agent):
    CASES["account's memory"](dsh)
    key = dsh.json("capture", "--session", dsh.json("switch", agent)["path"])["id"]
    for flags in ((), ("--redact",)):
        dsh.json("export", key, "--format", "ir", "-o", out := dsh.home / f"out{len(flags)}", *flags)
        assert [text in written(out) for text in (OWN, "Go on")] == [not flags, True]


def test_a_page_names_only_what_it_shows(dsh):
    CASES[".claude/CLAUDE.md"](dsh)
    assert "personal-included" not in kinds(dsh.json("export", dsh.json("capture")["id"], "-o", "page.md"))
    assert OWN not in written(dsh.project / "page.md")


def test_the_projects_own_instructions_are_not_personal(dsh):
    session = cc(dsh, "instructions", files=[{"path": f"{dsh.project}/CLAUDE.md"}])
    session.call("Read", {"file_path": f"{dsh.project}/.claude/rules/style.md"}, "Use tabs")
    session.turn("Should I edit ~/.claude/CLAUDE.md?")
    key = dsh.json("capture")["id"]
    assert "personal-included" not in kinds(dsh.json("export", key, "-o", dsh.home / "plain"))
    dsh.json("export", key, "--redact", "-o", out := dsh.home / "safe")
    assert [text in written(out) for text in ("Use tabs", "Should I edit")] == [True, True]


def test_a_redacted_push_finds_them_in_a_state_that_a_longer_one_has_replaced(dsh):
    session = CcSession(dsh)
    session.turn("Fix the parser")
    start = session.path.read_bytes()
    session.call("Read", {"file_path": f"{dsh.home}/.claude/CLAUDE.md"}, OWN)
    dsh.json("capture")
    session.path.write_bytes(start)
    session.turn("Go on. " * 500)
    dsh.json("capture")
    (share := dsh.home / "share").mkdir()
    dsh.json("remote", "add", "drive", share)
    assert len(dsh.json("push", "--redact")["snapshots"]) == 2
    assert [text.encode() in unpacked(share) for text in (OWN, "Fix the parser")] == [False, True]
