"""The model, its window and the working context are those that pi would have."""

import pytest

from dsh_pi import Pi
from dsh_resume.sdk import Setup
from tests.adapters.pi.helpers import NOW, assistant, chain, put, read, user
from tests.support.windows import slashed

DEFAULT = {"defaultProvider": "acme", "defaultModel": "m"}
CATALOG = "node_modules/@earendil-works/pi-ai/dist/providers/data/acme.json"


def installed(home, script="exit 1"):
    """Return the adapter, with a `pi` on PATH that is linked as npm does it."""
    program = put(home / "lib/node_modules/agent/dist/cli.js", f"#!/bin/sh\n{script}\n".encode())
    program.chmod(0o755)
    (home / "bin").mkdir()
    (home / "bin/pi").symlink_to(program)
    put(home / ".pi/agent/settings.json", DEFAULT)
    return Pi(Setup(home, {"PATH": str(home / "bin")}))


def models(**windows):
    return {"models": [{"id": name, "contextWindow": window} for name, window in windows.items()]}


@pytest.mark.parametrize(
    ("provider", "window"),
    [
        ('{"models": [{"id": "m", "contextWindow": 9000},]} // a comment\n', 9000),
        ('{"baseUrl": "http://x", "models": [{"id": "m"}]}', 128_000),
        ('{"modelOverrides": {"m": {"contextWindow": 5000}}}', 5000),
        ('{"models": [{"id": "other"}]}', None),
        ('{"models": 7}', None),
        ('{"apiKey": "made-up-key", "models": []}', None),
    ],
)
def test_window_and_signer_come_from_the_settings(tmp_path, provider, window):
    put(tmp_path / ".pi/agent/settings.json", {"defaultProvider": "acme", "defaultModel": "m"})
    put(tmp_path / ".pi/agent/models.json", b'{"providers": {"acme": %s}}' % provider.encode())
    target = Pi(Setup(tmp_path)).target(tmp_path / "p", NOW)
    assert (target.window, target.signer) == (window, "acme")
    assert "made-up-key" not in repr(target)


@pytest.mark.parametrize("folder", ["lib", "lib/node_modules/agent"])
@pytest.mark.parametrize(
    ("files", "window"),
    [
        ({}, 900_000),
        ({"models.json": {"providers": {"acme": {"baseUrl": "http://relay"}}}}, 900_000),
        ({"models.json": {"providers": {"acme": {"modelOverrides": {"m": {"contextWindow": 5000}}}}}}, 5000),
        ({"models-store.json": {"acme": models(m=400_000)}}, 400_000),
        ({"models-store.json": {"acme": models(new=7000)}, "settings.json": DEFAULT | {"defaultModel": "new"}}, 7000),
        ({"settings.json": DEFAULT | {"defaultProvider": "other"}}, None),
    ],
)
def test_a_built_in_model_has_the_window_of_the_catalog(tmp_path, folder, files, window):
    pi = installed(tmp_path)
    put(tmp_path / folder / CATALOG, {"some-api": {"chat:m": {"id": "m", "contextWindow": 900_000}}})
    for name, content in files.items():
        put(tmp_path / ".pi/agent" / name, content)
    assert pi.target(tmp_path, NOW).window == window


@pytest.mark.parametrize(("shown", "window"), [("1M", 10**6), ("1.1M", 1_050_000), ("200K", 200_000), ("?", None)])
def test_without_a_catalog_pi_is_asked(tmp_path, shown, window):
    pi = installed(tmp_path, f"echo provider model context; echo acme m-mini 8K 1K; echo acme m {shown} 64K")
    assert pi.target(tmp_path, NOW).window == window


@pytest.mark.parametrize(
    ("decisions", "default", "window"),
    [
        ({}, None, 1000),
        ({}, "always", 2000),
        ({"a/p": True}, "never", 2000),
        ({"a": True, "a/p": None}, "ask", 2000),
        ({"a": True, "a/p": False}, "always", 1000),
        ({"a/p/below": True}, None, 1000),
    ],
)
def test_only_a_trusted_project_chooses_the_model(tmp_path, decisions, default, window):
    put(tmp_path / ".pi/agent/settings.json", DEFAULT | {"defaultProjectTrust": default})
    put(tmp_path / ".pi/agent/models.json", {"providers": {"acme": models(m=1000, big=2000)}})
    put(tmp_path / ".pi/agent/trust.json", {str(tmp_path / name): trusted for name, trusted in decisions.items()})
    put(tmp_path / "a/p/.pi/settings.json", {"defaultModel": "big"})
    assert Pi(Setup(tmp_path)).target(tmp_path / "a/p", NOW).window == window


@pytest.mark.parametrize(
    ("provider", "model", "window", "signer"),
    [
        ("acme", "big", 2000, "*"),
        ("other", "m", 3000, "*"),
        ("absent", "m", 1000, "*"),
        ("imported", "x", 1000, "acme"),
    ],
)
def test_a_pi_session_is_fitted_to_its_own_model(tmp_path, provider, model, window, signer):
    put(tmp_path / ".pi/agent/settings.json", DEFAULT)
    put(tmp_path / ".pi/agent/models.json", {"providers": {"acme": models(m=1000, big=2000), "other": models(m=3000)}})
    pi, session = Pi(Setup(tmp_path)), read(chain(user("go"), assistant("hi", provider=provider, model=model)))
    target = pi.own_target(pi.target(tmp_path, NOW), session.head)
    assert (target.window, target.signer) == (window, signer)


def context_of(home, cwd, kind):
    names = (item.name for item in Pi(Setup(home)).working_context(cwd) if item.kind == kind)
    return {slashed(name).removeprefix(f"{home.as_posix()}/") for name in names}


@pytest.mark.parametrize("trusted", [False, True])
def test_the_working_context_follows_pis_rules(tmp_path, trusted):
    skill = b"---\r\nname: declared\r\ndescription: x\r\n---\r\nname: body\r\n"
    files = {
        ".pi/agent/trust.json": {str(tmp_path): trusted},
        ".pi/agent/settings.json": {"skills": ["~/more", "!old"]},
        ".pi/agent/mcp.json": {"mcpServers": {"docs": {"env": {"KEY": "made-up"}}, "off": {"enabled": False}}},
        "repo/sub/.pi/mcp.json": {"mcpServers": {"docs": {"enabled": False}, "local": {"command": "x"}}},
        ".pi/agent/skills/group/folder/SKILL.md": skill,
        **dict.fromkeys([".pi/agent/AGENTS.md", ".pi/agent/APPEND_SYSTEM.md", "repo/sub/.pi/APPEND_SYSTEM.md"], b"x"),
        **dict.fromkeys(["repo/.git/HEAD", "repo/AGENTS.md", "repo/CLAUDE.md", "repo/sub/CLAUDE.md"], b"x"),
        **dict.fromkeys([".agents/skills/a/SKILL.md", "more/b/SKILL.md", "repo/.agents/skills/c/SKILL.md"], b"x"),
    }
    for name, content in files.items():
        put(tmp_path / name, content)
    cwd = tmp_path / "repo/sub"
    appended = "repo/sub/.pi/APPEND_SYSTEM.md" if trusted else ".pi/agent/APPEND_SYSTEM.md"
    instructions = {".pi/agent/AGENTS.md", "repo/AGENTS.md", "repo/sub/CLAUDE.md", appended}
    assert context_of(tmp_path, cwd, "instructions") == instructions
    assert context_of(tmp_path, cwd, "skill") == {"folder", "declared", "a", "b", *(["c"] if trusted else [])}
    assert context_of(tmp_path, cwd, "mcp") == {"local" if trusted else "docs"}


def test_a_worktree_hides_the_instructions_of_the_checkout_around_it(tmp_path):
    for name in ("repo/AGENTS.md", "repo/fix/AGENTS.md"):
        put(tmp_path / name, b"x")
    put(tmp_path / "repo/fix/.git", f"gitdir: {tmp_path}/repo/.git/worktrees/fix\n".encode())
    assert context_of(tmp_path, tmp_path / "repo/fix", "instructions") == {"repo/fix/AGENTS.md"}
