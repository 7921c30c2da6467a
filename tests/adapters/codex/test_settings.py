"""The provider, the window and the set-up that a new session has, from Codex's files and from Codex itself."""

import json
import sqlite3
from contextlib import closing

import pytest

from dsh_codex import config as config_module
from tests.adapters.codex import rollouts as r
from tests.support.windows import in_json


def create(path, text="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture(autouse=True)
def system(tmp_path, monkeypatch):
    monkeypatch.setattr(config_module, "SYSTEM_FOLDER", tmp_path / "etc")
    return tmp_path / "etc"


@pytest.mark.parametrize(
    ("config", "window"),
    [
        ('model = "gpt-6.1-sol"', 500_000),
        ('model = "gpt-daybreak-red-latest"', 372_000),
        ('model = "gpt-5.5"\nmodel_context_window = 1000000', 272_000),
        ("model_context_window = 1000000", 872_000),
        ('model = "acme/small-2"\nmodel_catalog_json = "own.json"', 32_000),
        ('model_catalog_json = "~/.codex/own.json"', 32_000),
        ('model = "gpt-6.1-sol"\nmodel_catalog_json = "own.json"', 272_000),
    ],
)
def test_the_window_is_the_one_that_codex_uses(tmp_path, config, window):
    create(tmp_path / ".codex/own.json", json.dumps({"models": [{"slug": "small", "context_window": 32_000}]}))
    assert r.codex(tmp_path, config).target(tmp_path, r.NOW).window == window


@pytest.mark.posix("on Windows, Codex has these files in other folders")
def test_the_user_outranks_the_system_and_the_administrator_both(tmp_path, system):
    create(system / "config.toml", 'model_provider = "system"')
    assert r.codex(tmp_path).target(tmp_path, r.NOW).signer == "system"
    assert r.codex(tmp_path, 'model_provider = "user"').target(tmp_path, r.NOW).signer == "user"
    create(system / "managed_config.toml", 'model_provider = "managed"')
    assert r.codex(tmp_path).target(tmp_path, r.NOW).signer == "managed"


@pytest.mark.parametrize(("trusted", "window"), [("tree", 64_000), ("main", 64_000), ("other", 272_000)])
def test_only_a_trusted_project_sets_the_window_and_none_the_provider(tmp_path, trusted, window):
    create(tmp_path / "tree/.git", f"gitdir: {tmp_path}/main/.git/worktrees/tree\n")
    create(tmp_path / "tree/.codex/config.toml", 'model_context_window = 64000\nmodel_provider = "acme"')
    adapter = r.codex(tmp_path, f'projects."{in_json(tmp_path / trusted)}".trust_level = "trusted"')
    target = adapter.target(tmp_path / "tree/src", r.NOW)
    assert (target.window, target.signer) == (window, "openai")


def test_codex_is_asked_only_by_a_restore_and_only_in_a_home_where_it_has_run(dsh):
    answer = json.dumps({"config": {"model_provider": "cloud"}})
    dsh.program(
        "codex",
        f"""echo "$1" >> "$HOME/started"; test "$1" = app-server || exit 1
        read line; echo '{{"id":1}}'; read line; read line; echo '{{"id":2,"result":{answer}}}'""",
    )
    path = r.rollout(dsh.home, r.say("user", "Hello"), cwd=str(dsh.project))
    assert r.codex(dsh.home, PATH=str(dsh.bin)).target(dsh.project, r.NOW).signer == "openai"
    create(dsh.home / ".codex/installation_id")
    (dsh.home / "started").unlink()
    dsh.json("sessions")
    dsh("doctor", "--session", path)
    assert not (dsh.home / "started").exists()
    with open(dsh.json("switch", "codex", "--session", path)["path"]) as file:  # noqa: PTH123
        assert json.loads(file.readline())["payload"]["model_provider"] == "cloud"
    assert (dsh.home / "started").read_text().split() == ["app-server", "debug", "app-server"]


def test_doctor_reads_the_database_that_the_config_names(tmp_path):
    path = r.rollout(tmp_path, r.say("user", "Hello"), model_provider="openai")
    for folder, thread in ((".codex", r.OTHER), (".codex/db", r.THREAD)):
        (tmp_path / folder).mkdir(exist_ok=True)
        with closing(sqlite3.connect(tmp_path / folder / "state_5.sqlite")) as db:
            db.executescript(f"CREATE TABLE threads AS SELECT '{thread}' AS id")

    def findings(config):
        adapter = r.codex(tmp_path, config)
        return [finding.kind for finding in adapter.health().setup({r.THREAD: adapter.recognise(path, None)})]

    assert (findings(""), findings('sqlite_home = "db"')) == (["not-indexed"], [])


def test_the_set_up_follows_the_rules_of_codex(tmp_path):
    loaded = [".codex/AGENTS.md", "repo/AGENTS.override.md", "repo/src/TEAM.md", ".codex/memories/memory_summary.md"]
    for name in (*loaded, "AGENTS.md", "repo/AGENTS.md", "repo/CLAUDE.md", "repo/.git/HEAD"):
        create(tmp_path / name)
    for name in (".agents/skills/knots", "repo/.codex/skills/nets", ".claude/skills/oars"):
        create(tmp_path / name / "SKILL.md")
    create(tmp_path / ".codex/plugins/cache/shop/kit/1/skills/s/SKILL.md", "---\nname: sails\n---")
    config = """
        project_doc_fallback_filenames = ["TEAM.md"]
        features.memories = true
        mcp_servers = { tides = { command = "t" }, winds = { command = "w", enabled = false } }
        plugins."kit@shop".enabled = true
    """
    items = list(r.codex(tmp_path, config).working_context(tmp_path / "repo/src"))
    assert [item.name for item in items if item.kind in ("instructions", "memory")] == [
        str(tmp_path / name) for name in loaded
    ]
    names = {item.name for item in items}
    assert (names >= {"knots", "nets", "kit:sails", "tides"}, names & {"oars", "winds"}) == (True, set())
