"""`dsh mcp install`: the agents' settings files."""

import json
import tomllib

import pytest

from dsh_resume.ops.runtime import Runtime
from tests.support.registry import ADAPTERS, capable

CODEX = {
    "none": "",
    "plain": '# Mine\nmodel = "m"\n',
    "unfinished line": 'model = "m"',
    "windows": '\ufeffmodel = "m"\r\n\r\n[mcp_servers.other]\r\ncommand = "x" # why\r\n\r\n# the end\r\n',
}
CLAUDE = {
    "compact": '{"theme":"灯 }],","mcpServers":{"other":{"command":"x"}},"n":1.50e0}',
    "windows": '\ufeff{\r\n\t"theme": "dark"\r\n}\r\n',
}


def mcp(dsh, action, adapter):
    (result,) = dsh.json("mcp", action, "--adapter", adapter)
    return result["state"], result["changed"]


def save(dsh, name, text):
    path = dsh.home / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def servers_of(adapter):
    """As the adapter reads them for a restore's notice, which is by other code than what wrote them."""
    with Runtime() as runtime:
        return [item.name for item in runtime.adapters.get(adapter).working_context(runtime.cwd) if item.kind == "mcp"]


@pytest.mark.parametrize("adapter", capable("mcp"))
def test_it_is_installed_once_follows_the_store_and_leaves_nothing(dsh, adapter, monkeypatch):
    dsh.prepare(adapter)
    before = dsh.files()
    assert [mcp(dsh, "install", adapter), mcp(dsh, "install", adapter)] == [("installed", True), ("installed", False)]
    assert servers_of(adapter).count("dsh") == 1 or adapter not in capable("write")
    monkeypatch.setenv("XDG_CACHE_HOME", str(dsh.home / 'a "new\\" cache'))
    assert [mcp(dsh, "status", adapter), mcp(dsh, "install", adapter)] == [("outdated", False), ("installed", True)]
    assert [mcp(dsh, "uninstall", adapter), mcp(dsh, "uninstall", adapter)] == [("absent", True), ("absent", False)]
    assert dsh.files() == before


@pytest.mark.parametrize(
    ("adapter", "name", "text"),
    [
        *(("codex", ".codex/config.toml", text) for text in CODEX.values() if text),
        *(("cc", ".claude.json", text) for text in CLAUDE.values()),
        ("opencode", ".config/opencode/opencode.jsonc", '{\n  // Mine\n  "model": "a/b",\n}\n'),
        ("opencode", ".config/opencode/opencode.json", '{"mcp": {"servers": {"other": {"command": ["x"]}}}}'),
        ("synapse", ".synapse/mcp.json", '{"servers": [{"name": "other", "command": "x"}]}'),
        ("deepseek", ".dsh/cordis.patch.yml", "# Mine\n[]\n"),
    ],
)
def test_uninstall_gives_back_every_byte(dsh, adapter, name, text):
    path = save(dsh, name, text)
    others = servers_of(adapter)
    assert mcp(dsh, "install", adapter) == ("installed", True)
    assert sorted(servers_of(adapter)) == sorted([*others, "dsh"])
    assert mcp(dsh, "uninstall", adapter) == ("absent", True)
    assert dsh.files() == {path: text.encode()}


def test_what_the_user_gave_our_server_stays_until_it_is_removed(dsh):
    ours = (
        '[mcp_servers.dsh]\ncommand = "dsh"\nargs = [\n  "mcp",\n]\nenabled = false\n\n[mcp_servers.dsh.env]\nA = "1"\n'
    )
    path = save(dsh, ".codex/config.toml", f'model = "m"\n\n{ours}\n# Next\n[features]\napps = false\n')
    assert mcp(dsh, "install", "codex") == ("installed", True)
    entry = tomllib.loads(path.read_text())["mcp_servers"]["dsh"]
    assert (entry["enabled"], entry["env"], entry["args"][2:4]) == (False, {"A": "1"}, ["dsh_resume", "mcp"])
    mcp(dsh, "uninstall", "codex")
    assert path.read_text() == 'model = "m"\n\n# Next\n[features]\napps = false\n'


@pytest.mark.parametrize(
    ("adapter", "name", "text", "cause"),
    [
        ("cc", ".claude.json", '{"mcpServers": {"dsh": {"command": "other", "args": ["mcp"]}}}', "another server"),
        ("cc", ".claude.json", '{"mcpServers": []}', "not an object"),
        ("cc", ".claude.json", '{"theme": ', "not valid JSON"),
        ("cc", ".claude.json", "{}".encode("utf-16"), "not UTF-8"),
        ("codex", ".codex/config.toml", '[mcp_servers.dsh]\nurl = "x"\n', "another server"),
        ("codex", ".codex/config.toml", 'mcp_servers = {other = {command = "x"}}\n', "not written as"),
        ("codex", ".codex/config.toml", "model = \n", "not valid TOML"),
        ("synapse", ".synapse/mcp.json", '{"name": "only", "command": "x"}', "not in a list"),
        ("deepseek", ".dsh/cordis.patch.yml", "- insert: [{id: a, config: {serverName: dsh}}]\n", "another server"),
    ],
)
def test_a_file_that_cannot_take_it_is_left_alone(dsh, adapter, name, text, cause):
    path = save(dsh, name, text)
    before = dsh.files()
    refusal = dsh("mcp", "install", "--adapter", adapter).refusal()
    assert (str(path) in refusal, cause in refusal) == (True, True)
    dsh("mcp", "uninstall", "--adapter", adapter)
    assert dsh.files() == before


def test_only_agents_that_are_present_get_it_and_one_failure_stops_no_other(dsh):
    assert "No agent" in dsh("mcp", "install").refusal()
    dsh.session("cc"), dsh.session("codex")
    save(dsh, ".claude.json", "[")
    assert {row["adapter"]: row["state"] for row in dsh.json("mcp", "install", code=1)} == {
        "cc": "failed",
        "codex": "installed",
    }


def test_no_trust_is_granted_and_a_link_stays(dsh):
    real = save(dsh, "dotfiles/claude.json", "{}\n")
    (dsh.home / ".claude.json").symlink_to(real)
    mcp(dsh, "install", "cc")
    assert [list(entry) for entry in json.loads(real.read_text()).pop("mcpServers").values()] == [
        ["type", "command", "args"]
    ]
    mcp(dsh, "uninstall", "cc")
    assert (dsh.home / ".claude.json").read_text() == "{}\n"


def test_an_agent_without_mcp_gets_a_skill(dsh, monkeypatch):
    monkeypatch.setattr(ADAPTERS["pi"], "capabilities", ADAPTERS["pi"].capabilities - {"mcp"})
    skill = dsh.home / ".pi/agent/skills/recall-conversations/SKILL.md"
    assert [mcp(dsh, "install", "pi"), mcp(dsh, "install", "pi")] == [("installed", True), ("installed", False)]
    assert "-m dsh_resume find --here WORDS" in skill.read_text()
    assert (mcp(dsh, "uninstall", "pi"), skill.parent.exists()) == (("absent", True), False)
    save(dsh, skill, "Mine")
    assert "is yours" in dsh("mcp", "install", "--adapter", "pi").refusal()
    assert (mcp(dsh, "uninstall", "pi"), skill.read_text()) == (("absent", False), "Mine")
