"""The names, fields and exit codes that scripts depend on, and what each command does."""

import hashlib
import inspect
import json
from itertools import product
from pathlib import Path

import pytest

import dsh_resume
from dsh_resume.cli.main import cli
from dsh_resume.ops.restore import RestoreOptions
from tests.support.sessions import AGENTS
from tests.support.windows import going_to, is_private

RESTORED = {"adapter", "session_id", "path", "cwd", "resume_command", "notes"}


def test_init_writes_a_config_that_works_and_never_replaces_it(dsh):
    dsh.session("pi")
    first = dsh.json("init")
    assert first["created"]
    assert {name: first["sessions"][name] for name in AGENTS} == {"cc": 0, "codex": 0, "pi": 1}
    assert dsh("capture").code == 0
    dsh.configure("# mine\n")
    assert "(unchanged)" in dsh("init").out
    assert dsh.config_file.read_text() == "# mine\n"


def test_adapters(dsh):
    infos = {info["name"]: info for info in dsh.json("adapters")}
    for name in AGENTS:
        assert infos[name]["version"] >= 1
        assert "write" in infos[name]["capabilities"]


@pytest.mark.parametrize("agent", AGENTS)
def test_the_fields_of_sessions_capture_list_and_inspect(dsh, agent):
    session = dsh.session(agent, "One", "1", "Two", "2", active=5)
    identity = {"adapter": agent, "session_id": session.id}
    [listed] = dsh.json("sessions", "--adapter", agent)
    times = {"created": "2026-01-05T10:00:00Z", "updated": "2026-01-05T10:05:00Z"}
    assert listed.items() >= {**identity, **times, "title": "One", "cwd": str(dsh.project)}.items()
    assert listed["live"] in (False, None)
    captured = dsh.json("capture", "--name", "mine")
    assert captured.items() >= {**identity, "messages": 4, "unchanged": False, "notes": []}.items()
    identity["id"] = captured["id"]
    [stored] = dsh.json("list")
    assert stored.items() >= {**identity, "name": "mine", "title": "One"}.items()
    assert stored["created"].endswith("Z")
    inspection = dsh.json("inspect", "mine")
    assert inspection.items() >= {**identity, "parent": None, "messages": 4, "turns": 2, "notes": []}.items()
    assert inspection["environment"]["cwd"] == str(dsh.project)
    assert inspection["files"][0]["sha256"] == hashlib.sha256(session.path.read_bytes()).hexdigest()
    assert len(dsh.json("inspect", "latest", "--transcript")["transcript"]) >= 4


def test_an_unchanged_session_says_so_and_a_longer_one_names_its_parent(dsh):
    session = dsh.session("cc", "One", "1")
    assert dsh("capture").out.startswith("Saved snapshot")
    assert dsh("capture", "--name", "again").out.startswith("Unchanged")
    [first] = dsh.json("list")
    assert first["name"] == "again"
    dsh.session("cc", "One", "1", "Two", "2", session_id=session.id)
    second = dsh.json("capture")
    assert dsh.json("inspect", second["id"][:8])["parent"] == first["id"]
    assert [row["id"] for row in dsh.json("list")] == [second["id"], first["id"]]


def test_other_projects_are_seen_only_with_all(dsh):
    here, there = dsh.session("cc"), dsh.session("pi", cwd="/elsewhere", started=9)
    assert [row["session_id"] for row in dsh.json("sessions")] == [here.id]
    assert [row["session_id"] for row in dsh.json("sessions", "--all")] == [there.id, here.id]
    assert {row["session_id"] for row in dsh.json("capture", "--all")} == {here.id, there.id}
    assert dsh.json("inspect", "latest")["session_id"] == here.id
    for option in (["--adapter", "pi"], ["--session", there.id[:8]], ["--limit", "1"]):
        assert [row["session_id"] for row in dsh.json("list", *option)] == [there.id]


def test_only_the_table_has_a_default_limit(dsh):
    for number in range(32):
        dsh.session("pi", started=number)
    dsh.json("capture", "--all")
    table = dsh("list")
    assert (len(table.out.splitlines()), len(dsh.json("list"))) == (1 + 30, 32)
    assert "--limit" in table.err


@pytest.mark.parametrize("agent", AGENTS)
def test_a_session_is_an_id_a_prefix_or_a_file_of_any_name(dsh, agent):
    session = dsh.session(agent, cwd="/elsewhere")
    copy = dsh.project / "notes #1.txt"
    copy.write_bytes(session.path.read_bytes())
    for selector in (session.id, session.id[:6], session.path, copy.name):
        assert dsh.json("capture", "--session", selector)["session_id"] == session.id


@pytest.mark.parametrize(("source", "target"), list(product(AGENTS, repeat=2)))
def test_restore_writes_a_new_private_session(dsh, source, target):
    session = dsh.session(source)
    before = dsh.files()
    snapshot = dsh.json("capture")["id"]
    restored = dsh.json("restore", "latest", "--adapter", target)
    assert restored.keys() >= RESTORED
    assert (restored["adapter"], restored["cwd"]) == (target, str(dsh.project))
    assert restored["session_id"] != session.id
    assert restored["resume_command"].startswith(going_to(dsh.project))
    assert all(note["kind"] and note["message"] for note in restored["notes"])
    assert is_private(Path(restored["path"]))
    assert dsh.files().items() >= before.items()
    again = dsh.json("capture", "--session", restored["session_id"])["id"]
    assert dsh.json("inspect", again)["origin"]["snapshot"] == snapshot
    assert "It is fixed." in dsh("inspect", again, "--transcript").out


def test_switch_takes_the_session_of_another_agent(dsh):
    source = dsh.session("cc")
    dsh.session("pi", started=9)
    switched = dsh.json("switch", "pi")
    assert switched.keys() >= RESTORED
    assert dsh.json("inspect", switched["snapshot"])["session_id"] == source.id
    assert dsh.json("switch", "codex", "--from", "claude")["snapshot"] == switched["snapshot"]


def test_restore_ends_with_a_command_that_a_shell_runs(dsh):
    dsh.program("pi", 'echo "pi in $PWD"')
    dsh.session("cc")
    command = dsh("switch", "pi").out.splitlines()[-1]
    assert dsh.process(prefix=["sh", "-c", command], cwd="/").out == f"pi in {dsh.project}\n"
    assert dsh.process("restore", "latest", "--adapter", "pi", "--launch").out.endswith(f"pi in {dsh.project}\n")


def test_a_dry_run_and_a_strict_one_with_losses_write_no_session(dsh):
    dsh.session("cc").append(b"not json\n")
    before = dsh.files()
    assert not dsh.json("switch", "pi", "--dry-run")["written"]
    strict = dsh.json("switch", "pi", "--strict", code=3)
    assert "loss" in [note["level"] for note in strict["notes"]]
    assert dsh.files() == before
    assert "lost " in dsh("switch", "pi").out


def test_strict_without_losses_and_base_layers(dsh):
    dsh.session("cc")
    assert dsh.json("switch", "pi", "--strict")["written"]
    assert dsh.json("restore", "latest", "--layers", "base")["grade"] == "base"


@pytest.mark.parametrize("name", ["restore", "switch"])
def test_each_flag_of_a_restore_is_a_keyword_and_reaches_its_options(monkeypatch, name):
    flags = {option.name for option in cli.commands[name].params} - {"agent", "ref", "launch", "verbose", "as_json"}
    flags -= {"original", "all_", "project"}  # These choose `restore_original` and `restore_originals`.
    flags = {"confirm" if flag == "yes" else flag for flag in flags}
    function = getattr(dsh_resume, name)
    keywords = set(list(inspect.signature(function).parameters)[1:]) - {"runtime"}
    assert flags == keywords
    values = {keyword: object() for keyword in keywords - {"adapter", "source", "session"}}
    internal = {"restore": "restore_snapshot", "switch": "switch_session"}[name]
    monkeypatch.setattr(f"dsh_resume.ops.restore.{internal}", lambda *arguments: arguments[-1])
    assert function("first argument", **values) == RestoreOptions(**values)


def test_export_gives_exact_files_or_the_ir_and_overwrites_nothing(dsh):
    session = dsh.session("cc")
    dsh.json("capture")
    dsh.json("export", "latest", "--format", "native", "-o", "out")
    assert Path("out", session.path.name).read_bytes() == session.path.read_bytes()
    dsh.json("export", "latest", "--format", "ir", "-o", "ir.json")
    assert json.loads(Path("ir.json").read_text())["version"] >= 1
    Path("mine.json").write_text("mine")
    assert "overwritten" in dsh("export", "latest", "--format", "ir", "-o", "mine.json").refusal()
    assert Path("mine.json").read_text() == "mine"


@pytest.mark.parametrize(
    "line",
    [
        "nonsense",
        "restore",
        "list --limit 0",
        "capture --all --name x",
        "restore x --launch --json",
        "export x -o y -z",
    ],
)
def test_wrong_usage_exits_with_2(dsh, line):
    assert "--help" in dsh(*line.split()).refusal(code=2)


def test_a_failure_is_one_json_value_too(dsh):
    error = dsh.json("inspect", "nothing", code=1)["error"]
    assert error["kind"] == "not-found"
    assert "dsh list" in error["hint"]


@pytest.mark.parametrize("name", sorted(cli.commands))
def test_help_has_examples_and_fits(dsh, name):
    shown = dsh(name, "--help").out
    assert f"dsh {name}" in shown.partition("Examples:")[2]
    assert max(map(len, shown.splitlines())) <= 80
