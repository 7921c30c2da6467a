"""`dsh init` sets up autosave and recall, and `dsh uninstall` takes all out again."""

import pytest


def states(dsh, command):
    return {row["adapter"] for row in dsh.json(command, "status") if row["state"] == "installed"}


def test_a_terminal_is_offered_only_what_it_lacks(dsh):
    dsh.session("cc")
    first = dsh.terminal("init", keys="n\n\n")
    assert (first.code, first.out.count("[Y/n]"), "dsh uninstall" in first.out) == (0, 2, True)
    assert (states(dsh, "hooks"), states(dsh, "mcp")) == (set(), {"cc"})
    assert dsh.terminal("init", keys="n\n").out.count("[Y/n]") == 1


def test_without_a_terminal_nothing_is_installed_unasked(dsh):
    dsh.session("cc")
    before = dsh.files()
    assert "dsh mcp install" in dsh("init").out
    assert dsh.files() == before


def test_one_command_sets_all_up_and_one_takes_it_out(dsh):
    dsh.session("cc"), dsh.session("pi")
    (dsh.home / ".claude/settings.json").write_text('{"model": "m"}')
    dsh.program("systemctl", "")
    dsh.program("launchctl", "")
    before = dsh.files()
    changes = dsh.json("init", "--yes")["changes"]
    assert [(each["part"], each["adapter"]) for each in changes] == [("daemon", None), ("mcp", "cc"), ("mcp", "pi")]
    dsh.json("hooks", "install"), dsh.json("handoff", "install", "--start-hook")
    removed = dsh.json("uninstall")
    assert {(each["part"], each["state"]) for each in removed} == {
        (part, "removed") for part in ("daemon", "hooks", "handoff", "mcp")
    }
    assert (dsh.files(), dsh.config_file.exists()) == (before, True)
    assert "Nothing was installed" in dsh("uninstall").out


@pytest.mark.posix("Windows always has a Startup folder for the daemon")
def test_hooks_stand_in_for_a_service_and_a_failure_is_no_success(dsh):
    dsh.session("cc")
    (dsh.home / ".claude.json").write_text("[")
    done = dsh("init", "--yes")
    assert (done.code, "hooks stand in" in done.err, "not valid JSON" in done.out) == (1, True, True)
    assert states(dsh, "hooks") == {"cc"}
    assert (dsh("uninstall").code, states(dsh, "hooks")) == (1, set())
