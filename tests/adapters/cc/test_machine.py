"""Finding sessions, settings and running processes."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dsh_cc import ClaudeCode
from dsh_cc.locate import folder_name
from dsh_resume.sdk import Setup, read_session
from tests.adapters.cc.build import SESSION, assistant, attachment, encode, user
from tests.support.windows import slashed


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def test_folder_names():
    assert folder_name("/home/dev/my.app_v2 x") == "-home-dev-my-app-v2-x"
    assert folder_name("/home/dev/项目/é🙂") == "-home-dev-------"
    assert folder_name("/home/dev/" + "a" * 191) == "-home-dev-" + "a" * 190 + "-barnga"


def test_a_session_is_found_described_and_collected(tmp_path):
    config = tmp_path / "config"
    adapter = ClaudeCode(Setup(tmp_path, {"CLAUDE_CONFIG_DIR": str(config)}))
    records = (user("u", None, "go"), assistant("a", "u", "x" * 100_000), {"type": "custom-title", "customTitle": "T"})
    path = put(config / f"projects/-home-dev-proj/{SESSION}.jsonl", encode(*records))
    saved = put(path.with_suffix("") / "tool-results/o.txt", b"all")
    saved.with_name("link.txt").symlink_to(put(tmp_path / "private", b"x"))
    put(config / f"tasks/{SESSION}/1.json", b"{}")

    assert not list(adapter.locate(Path("/home/dev/other")))
    (source,) = adapter.locate(Path("/home/dev/proj"))
    summary = adapter.describe(source)
    assert (summary.session_id, summary.title, summary.cwd) == (SESSION, "T", "/home/dev/proj")
    names = [stream.name for stream in adapter.collect(source)]
    assert names == [path.name, f"{SESSION}/tool-results/o.txt", f"{SESSION}/tasks/1.json"]


def test_a_file_of_any_name_goes_by_its_records(tmp_path):
    adapter = ClaudeCode(Setup(tmp_path))
    source = adapter.recognise(put(tmp_path / "copy", encode(user("u", None, "go"))), None)
    assert adapter.describe(source).session_id == SESSION


def test_local_commands_alone_are_no_conversation(tmp_path):
    adapter = ClaudeCode(Setup(tmp_path))
    path = put(tmp_path / "s.jsonl", encode(user("u", None, "<command-name>/exit</command-name>")))
    assert adapter.describe(adapter.recognise(path, None)) is None


def test_what_a_hook_left_in_an_unused_session_is_no_conversation(tmp_path):
    adapter = ClaudeCode(Setup(tmp_path))
    path = put(tmp_path / "s.jsonl", encode(attachment("h", None, "hook_additional_context", content=["Hello."])))
    assert adapter.describe(adapter.recognise(path, None)) is None


@pytest.mark.parametrize(
    ("name", "own_config", "folder"),
    [("shop", True, "shop"), ("shop", False, "-proj"), ("../shop", True, "-proj"), ("NUL", True, "-proj")],
)
def test_the_user_can_name_the_session_folder(tmp_path, name, own_config, folder):
    env = {"CLAUDE_CODE_PROJECT_DIR_NAME": name, "CLAUDE_CONFIG_DIR": str(tmp_path / ".claude") * own_config}
    adapter = ClaudeCode(Setup(tmp_path, env))
    path = put(adapter.target(Path("/proj"), datetime.now(UTC)).path, b"")
    assert path.parent == tmp_path / ".claude/projects" / folder.replace(
        "-proj", folder_name(str(Path("/proj").absolute()))
    )
    assert [source.path for source in adapter.locate(Path("/proj"))] == [path]


TREE = "/home/dev/proj/.claude/worktrees/fix"
ENTERED = {"type": "worktree-state", "worktreeSession": {"originalCwd": "/home/dev/proj", "worktreePath": TREE}}
LEFT = {"type": "worktree-state", "worktreeSession": None}


def relocated(cwd):
    return {"type": "relocated", "relocatedCwd": cwd}


@pytest.mark.parametrize(
    ("moves", "cwd"),
    [
        ([], "/home/dev/proj"),
        ([relocated(TREE), ENTERED], TREE),
        ([ENTERED], TREE),
        ([relocated("/srv/other")], "/srv/other"),
        ([relocated(TREE), ENTERED, relocated("/home/dev/proj"), LEFT], "/home/dev/proj"),
    ],
)
@pytest.mark.parametrize("later_bytes", [1, 100_000])
def test_a_session_is_where_it_last_moved(tmp_path, moves, cwd, later_bytes):
    adapter = ClaudeCode(Setup(tmp_path))
    later = (assistant("a", "u", "x" * later_bytes), assistant("b", "a", "Done.", cwd=f"{cwd}/src"))
    path = put(tmp_path / folder_name(cwd) / "s.jsonl", encode(user("u", None, "go"), *moves, *later))
    source = adapter.recognise(path, None)
    assert adapter.describe(source).cwd == read_session(adapter, adapter.collect(source)).head.environment.cwd == cwd


@pytest.mark.parametrize(
    ("settings", "env", "window"),
    [
        ({}, {}, 1_000_000),
        (b"{", {}, 1_000_000),
        (b'\xef\xbb\xbf{"model":\r\n"claude-haiku-4-5"}', {}, 200_000),
        ({"model": "haiku"}, {}, 1_000_000),
        ({"model": "claude-sonnet-4-5-20250929[1m]"}, {}, 1_000_000),
        ({"model": "claude-sonnet-4-20250514"}, {}, 200_000),
        ({"model": "claude-3-7-sonnet-latest"}, {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "64000"}, 200_000),
        ({"model": "claude-opus-4-7"}, {}, 1_000_000),
        ({"model": "opus"}, {"ANTHROPIC_MODEL": "local-coder"}, 200_000),
        ({"env": {"ANTHROPIC_MODEL": "claude-opus-4-5"}}, {"ANTHROPIC_MODEL": "opus"}, 200_000),
        ({"model": "opusplan"}, {"ANTHROPIC_DEFAULT_SONNET_MODEL": "claude-sonnet-4-6"}, 200_000),
        ({"model": "sonnet"}, {"CLAUDE_CODE_USE_BEDROCK": "1"}, 200_000),
        ({"model": "opus[1m]", "env": {"CLAUDE_CODE_DISABLE_1M_CONTEXT": 1}}, {}, 200_000),
        ({}, {"CLAUDE_CODE_DISABLE_1M_CONTEXT": "0"}, 1_000_000),
        ({"model": "local-coder", "env": {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "64000"}}, {}, 64_000),
        ({"model": "local-coder"}, {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "many"}, 200_000),
        ({}, {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "64000"}, 1_000_000),
        ({}, {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "64000", "DISABLE_COMPACT": "true"}, 64_000),
    ],
)
def test_the_window(tmp_path, settings, env, window):
    put(tmp_path / ".claude/settings.json", settings if isinstance(settings, bytes) else encode(settings))
    assert ClaudeCode(Setup(tmp_path, env)).target(tmp_path / "proj", datetime.now(UTC)).window == window


def test_managed_settings_come_before_the_users(tmp_path, monkeypatch):
    monkeypatch.setattr("dsh_cc.settings.MANAGED_DIR", tmp_path / "managed")
    put(tmp_path / "managed/managed-settings.json", encode({"model": "claude-opus-4-5"}))
    put(tmp_path / ".claude/settings.json", encode({"model": "opus"}))
    assert ClaudeCode(Setup(tmp_path)).target(tmp_path / "proj", datetime.now(UTC)).window == 200_000


def installed(home, cwd, *kinds):
    items = ClaudeCode(Setup(home)).working_context(cwd)
    return [slashed(item.name).removeprefix(f"{home.as_posix()}/") for item in items if item.kind in kinds]


def test_the_files_that_a_session_would_load(tmp_path):
    project = tmp_path / "proj"
    for name in ("proj/AGENTS.md", "proj/a b.md", "proj/code.md", "private.md", "proj/.claude/rules/always.md"):
        put(tmp_path / name, b"@CLAUDE.md")
    put(project / ".claude/rules/some.md", b"\xef\xbb\xbf---\r\npaths: [src]\r\n---\r\n")
    memory = put(tmp_path / ".claude/projects" / folder_name(str(project)) / "memory/MEMORY.md", b"")
    rest = ["proj/.claude/rules/always.md", memory.relative_to(tmp_path).as_posix()]
    assert installed(tmp_path, project, "instructions", "memory") == ["proj/AGENTS.md", *rest]
    put(project / "CLAUDE.md", b"\xff @a\\ b.md ` @code.md ` @~/private.md @../private.md @gone.md @\0")
    assert installed(tmp_path, project, "instructions", "memory") == ["proj/CLAUDE.md", "proj/a b.md", *rest]


def test_the_skills_and_servers_that_a_session_would_have(tmp_path):
    project, plugin = tmp_path / "proj", tmp_path / "cache/kit"
    for file in (
        project / ".claude/skills/money/SKILL.md",
        tmp_path / ".claude/commands/git/ship.md",
        plugin / "skills/lint/SKILL.md",
    ):
        put(file, b"")
    local = {"mcpServers": {"local": {}}, "disabledMcpServers": ["off"]}
    put(
        tmp_path / ".claude.json",
        encode({"mcpServers": {"user": {}, "off": {}}, "projects": {project.as_posix(): local}}),
    )
    put(project / ".mcp.json", encode({"mcpServers": {"shared": {}}}))
    put(plugin / ".mcp.json", encode({"db": {}}))
    put(tmp_path / ".claude/settings.json", encode({"enabledPlugins": {"kit@shop": True}}))
    put(
        tmp_path / ".claude/plugins/installed_plugins.json",
        encode({"plugins": {"kit@shop": [{"installPath": str(plugin)}]}}),
    )
    assert {"money", "ship", "lint", "simplify"} <= set(installed(tmp_path, project, "skill"))
    assert installed(tmp_path, project, "mcp") == ["user", "local", "shared", "plugin:kit:db"]


def test_liveness(tmp_path):
    adapter = ClaudeCode(Setup(tmp_path))
    sessions = dict.fromkeys(["running", "pid reused", "closed"])
    assert adapter.live(sessions) == {}
    processes = {"running": {"startedAt": time.time() * 1000}, "pid reused": {"procStart": "-1", "startedAt": 0}}
    for name, fields in processes.items():
        entry = {"pid": os.getpid(), "sessionId": name, **fields}
        put(tmp_path / f".claude/sessions/{name}.json", json.dumps(entry).encode())
    put(tmp_path / ".claude/sessions/broken.json", b"{")
    assert adapter.live(sessions) == {"running": True, "pid reused": False, "closed": False}
