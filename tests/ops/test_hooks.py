"""`dsh hooks`: the agents' settings files."""

import json
import shlex
import subprocess
from contextlib import suppress

import pytest

from dsh_resume.sdk import Setup
from tests.support.dsh import COMMAND
from tests.support.registry import ADAPTERS, capable

THEIRS = {"type": "command", "command": "say 'done"}
SETTINGS = {"name": "灯塔 }],", "hooks": {"Stop": [{"hooks": [THEIRS]}], "Other": [], "Odd": 3}, "limit": 1.5}
LAYOUTS = {
    "compact": json.dumps(SETTINGS, separators=(",", ":")),
    "tabs": json.dumps(SETTINGS, indent="\t", ensure_ascii=False) + "\n",
    "windows": "\ufeff" + json.dumps(SETTINGS, indent=4).replace("\n", "\r\n"),
    "no hooks": '{\n  "limit" : 1.50e0\n}\n\n',
    "empty": "{}",
}


@pytest.fixture
def settings(dsh):
    (dsh.home / ".claude/projects").mkdir(parents=True)
    return dsh.home / ".claude/settings.json"


def hooks(dsh, action, adapter="cc"):
    (result,) = dsh.json("hooks", action, "--adapter", adapter)
    return result["state"], result["changed"]


def stop_commands(settings):
    groups = json.loads(settings.read_bytes())["hooks"]["Stop"]
    return [handler["command"] for group in groups for handler in group["hooks"]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_install_is_idempotent_and_uninstall_gives_back_every_byte(dsh, settings, layout):
    settings.write_bytes(before := LAYOUTS[layout].encode())

    assert [hooks(dsh, "install"), hooks(dsh, "install")] == [("installed", True), ("installed", False)]
    assert "-m dsh_resume hook cc" in stop_commands(settings)[-1]
    installed = settings.read_bytes()
    assert installed.count(b"\r\n") == (installed.count(b"\n") if layout == "windows" else 0)
    assert [hooks(dsh, "uninstall"), hooks(dsh, "uninstall")] == [("absent", True), ("absent", False)]
    assert settings.read_bytes() == before


@pytest.mark.parametrize("adapter", capable("hooks"))
def test_every_agents_hooks_come_and_go(dsh, adapter):
    dsh.prepare(adapter)
    before = dsh.files()
    assert [hooks(dsh, "install", adapter), hooks(dsh, "install", adapter)] == [
        ("installed", True),
        ("installed", False),
    ]
    assert any(b"dsh_resume" in data for data in dsh.files().values())
    assert hooks(dsh, "status", adapter) == ("installed", False)
    assert [hooks(dsh, "uninstall", adapter), hooks(dsh, "uninstall", adapter)] == [("absent", True), ("absent", False)]
    assert {path: data for path, data in dsh.files().items() if data.strip() != b"{}"} == before


@pytest.mark.parametrize("adapter", capable("hooks"))
@pytest.mark.parametrize("payload", [b"", b"\xff", b"[]", b"{}", b'{"hook_event_name": [], "session_id": {}}'])
def test_a_malformed_event_is_refused_or_ignored(dsh, adapter, payload):
    with suppress(ValueError):
        assert ADAPTERS[adapter](Setup(dsh.home)).hooks().event(payload) is None


def test_a_link_and_a_mode_stay(dsh, settings):
    real = dsh.home / "dotfiles.json"
    real.write_text("{}")
    real.chmod(0o664)
    settings.symlink_to(real)
    hooks(dsh, "install")
    assert (settings.is_symlink(), real.stat().st_mode & 0o777, len(stop_commands(real))) == (True, 0o664, 1)


@pytest.mark.parametrize(
    "data",
    [
        *(b'{"a": 1,}', b"// mine\n{}", b"[]", b'{"a": NaN}', "{}".encode("utf-16"), b"[" * 100_000),
        *(b'{"hooks": []}', b'{"hooks": {"Stop": {}}}', b'{"hooks": {}, "hooks": {}}'),
    ],
    ids=lambda data: repr(data[:24]),
)
def test_a_file_that_is_not_understood_is_refused(dsh, settings, data):
    settings.write_bytes(data)
    assert str(settings) in dsh("hooks", "install", "--adapter", "cc").refusal()
    assert settings.read_bytes() == data


def test_a_read_only_file_is_refused(dsh, settings):
    settings.write_text("{}")
    settings.chmod(0o444)
    assert "read-only" in dsh("hooks", "install", "--adapter", "cc").refusal()


@pytest.mark.posix("Windows has no folder with a quote in its name")
def test_another_folder_updates_the_hooks_in_place_and_a_neighbour_survives(dsh, settings, monkeypatch):
    hooks(dsh, "install")
    edited = json.loads(settings.read_text())
    edited["hooks"]["Stop"][0]["hooks"].append(THEIRS)
    settings.write_text(json.dumps(edited))
    monkeypatch.setenv("DSH_RESUME_HOME", """it's "$here" """)

    assert [hooks(dsh, "status"), hooks(dsh, "install")] == [("outdated", False), ("installed", True)]
    ours, theirs = stop_commands(settings)
    assert (shlex.split(ours)[-1], theirs) == (f"""DSH_RESUME_HOME={dsh.project}/it's "$here" """, THEIRS["command"])
    dsh.configure("adapters: {cc: {enabled: false}}")
    monkeypatch.setenv("DSH_RESUME_HOME", str(dsh.data))
    dsh.json("hooks", "uninstall")
    assert json.loads(settings.read_text()) == {"hooks": {"Stop": [{"hooks": [THEIRS]}]}}


def test_only_agents_that_are_here_get_hooks_and_one_failure_stops_no_other(dsh, settings):
    settings.write_text("{")
    dsh.program("codex", "")
    cc, codex = dsh.json("hooks", "install", code=1)
    assert (cc["state"], codex["state"]) == ("failed", "installed")
    assert "trust" in codex["notes"][0]["message"]
    assert set(dsh.files()) == {settings, dsh.home / ".codex/hooks.json"}


def test_there_must_be_an_agent_with_hooks(dsh):
    assert "--adapter" in dsh("hooks", "install").refusal()
    assert "daemon" in dsh("hooks", "install", "--adapter", "synapse").refusal()


def test_pis_extension_comes_and_goes_but_a_users_file_of_that_name_stays(dsh):
    assert hooks(dsh, "install", "pi") == ("installed", True)
    file = dsh.home / ".pi/agent/extensions/dsh-resume.js"
    assert (hooks(dsh, "uninstall", "pi"), dsh.files()) == (("absent", True), {})
    file.write_text("// mine")
    dsh("hooks", "install", "--adapter", "pi").refusal()
    assert (hooks(dsh, "uninstall", "pi"), file.read_text()) == (("absent", False), "// mine")


def test_a_hook_that_was_typed_by_hand_is_ours(dsh):
    file = dsh.home / ".claude/settings.json"
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "dsh hook cc"}]}]}}))
    assert dsh.json("hooks", "status", "--adapter", "cc")[0]["state"] == "outdated"
    dsh("hooks", "install", "--adapter", "cc")
    assert len(json.loads(file.read_text())["hooks"]["Stop"]) == 1


@pytest.mark.parametrize("agent", ["cc", "pi"])
def test_the_offer_at_a_limit_is_added_to_older_hooks_and_replaces_no_file_of_the_users(dsh, agent):
    def notes(action):
        return [note["kind"] for note in dsh.json("hooks", action, "--adapter", agent)[0]["notes"]]

    assert [notes("install"), notes("install"), notes("status")] == [["limit-offer-installed"], [], []]
    (module,) = dsh.home.rglob("*limit.js")
    module.unlink()
    assert [notes("status"), notes("install")] == [["limit-offer-missing"], ["limit-offer-installed"]]
    notes("uninstall")
    assert list(dsh.home.rglob("*dsh*")) == []
    module.parent.mkdir(parents=True, exist_ok=True)
    module.write_text("// mine")
    assert [notes("install"), notes("uninstall"), module.read_text()] == [["limit-offer-failed"], [], "// mine"]


def test_only_a_limit_gives_an_offer_and_only_of_agents_that_are_here(dsh):
    def offer(error):
        failure = json.dumps({"session_id": "0123456789abcdef", "error": error}) if error else "{"
        done = subprocess.run([*COMMAND, "limit-hook", "cc"], input=failure, capture_output=True, text=True, check=True)
        return done.stdout + done.stderr

    dsh.program("claude", "")
    assert offer("rate_limit") == ""
    for program in ("codex", "pi"):
        dsh.program(program, "")
    assert offer("rate_limit") == "To go on in another agent, run `dsh resume --in codex 0123456789abc` (or in pi)."
    assert (offer("server_error"), offer(None)) == ("", "")


def test_hooks_that_the_agent_does_not_run_are_no_autosave(dsh, settings):
    dsh.session()
    dsh.program("codex", "")
    dsh.json("hooks", "install")
    shown = dsh("status").out
    assert all(text in shown for text in ("hooks in cc.", "until you trust them", "dsh capture --all"))
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"disableAllHooks": True}))
    assert dsh.json("status")["autosave"] == []
    assert "Nothing saves sessions automatically" in dsh("doctor").out


@pytest.mark.parametrize("config", ["", "hooks = 3", "[hooks", "[hooks.state]\nx = 3", '[hooks.state."x:stop:0:0"]'])
def test_codex_hooks_are_untrusted_whatever_else_its_config_says(dsh, config):
    dsh.json("hooks", "install", "--adapter", "codex")
    (dsh.home / ".codex/config.toml").write_text(config)
    assert dsh.json("status")["autosave"] == []


def test_init_lists_only_the_agents_that_have_sessions(dsh):
    dsh.session()
    shown = dsh("init").out
    assert ("1 session" in shown, "0 sessions" in shown) == (True, False)
