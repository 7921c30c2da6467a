"""Tests the config file and the environment variables."""

import os
import random
from pathlib import Path

import pytest

from tests.support.isolation import installer_environment

MISTAKES = {
    "storge: {}": "Did you mean `storage`?",
    "storage: {compresion: true}": "Did you mean `compression`?",
    "compression: true": "under `storage:`",
    "adapters: {cc: {sesion_dir: x}}": "Did you mean `session_dir`?",
    "adapters: {codx: {}}": "Did you mean `codex`?",
    "adapters: {cc: false}": "`adapters.cc` should hold",
    "adapters: {cc: {}, claude: {}}": "twice",
    "storage: {max_snapshots: 0}": "`storage.max_snapshots` should be greater",
    "storage: {compression: maybe}": "'maybe'",
    "storage: {path: $NO_SUCH_VARIABLE/x}": "not a usable path",
    "storage: {path: ~no-such-user/x}": "not a usable path",
    "storage: {}\nstorage: {}": "line 2",
    "storage:\n\tpath: x": "Indent with spaces",
    "- a list": "`key: value`",
    b"# caf\xe9": "UTF-8",
}


@pytest.mark.parametrize(("text", "advice"), MISTAKES.items())
def test_a_mistake_names_the_file_and_the_fix(dsh, text, advice):
    dsh.session("cc")
    dsh.configure(text)
    message = dsh("capture").refusal()
    assert advice in message
    assert str(dsh.config_file) in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("path", "base"), [("kept", "data"), ("~/kept", "home"), ("$HOME/kept", "home")])
def test_the_store_goes_where_the_config_says(dsh, path, base, encoding):
    dsh.session("cc")
    dsh.configure(f"storage:\r\n  path: {path}\r\n".encode(encoding))
    dsh.json("capture")
    assert (getattr(dsh, base) / "kept/store.db").is_file()


@pytest.mark.parametrize("setting", ["compression", "incremental"])
def test_a_storage_setting_is_honoured(dsh, setting):
    text = "word " * 100_000 if setting == "compression" else random.Random(1).randbytes(250_000).hex()
    sizes = []
    for value in ("true", "false"):
        dsh.configure(f"storage: {{path: store-{value}, {setting}: {value}}}")
        for more in range(4):
            dsh.session("cc", "Hello", text, *["More"] * more, session_id="one")
            dsh.json("capture")
        sizes.append(sum(file.stat().st_size for file in (dsh.data / f"store-{value}").iterdir()))
    assert sizes[1] > 2 * sizes[0]


@pytest.mark.parametrize(
    ("agent", "variable", "folder"),
    [
        ("cc", "CLAUDE_CONFIG_DIR", ".claude"),
        ("codex", "CODEX_HOME", ".codex"),
        ("pi", "PI_CODING_AGENT_DIR", ".pi/agent"),
    ],
)
def test_an_agents_own_variable_is_honoured(dsh, monkeypatch, agent, variable, folder):
    session = dsh.session(agent)
    monkeypatch.setenv(variable, str((dsh.home / folder).rename(dsh.home / "moved")))
    assert dsh.json("capture")["session_id"] == session.id
    assert Path(dsh.json("restore", "latest")["path"]).is_relative_to(dsh.home / "moved")


def test_the_default_folders_are_in_the_home(dsh, monkeypatch):
    monkeypatch.delenv("DSH_RESUME_HOME")
    done = dsh.json("init")
    for path in map(Path, (done["config"], done["store"])):
        assert path.is_relative_to(dsh.home)
        assert path.parent.name == "dsh-resume"


def test_a_test_without_fixtures_has_a_scratch_home_too(tmp_path_factory):
    assert Path.home().is_relative_to(tmp_path_factory.getbasetemp())
    variable = "USERPROFILE" if os.name == "nt" else "HOME"
    assert installer_environment()[variable] != os.environ[variable]
    assert not [name for name in os.environ if name.startswith(("XDG_", "CLAUDE", "CODEX_", "PI_"))]
