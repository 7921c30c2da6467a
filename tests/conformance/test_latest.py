"""`tests/run.py --latest` installs the newest release, notices a new type of record, and hides no failure."""

import pytest

from tests.conformance import install, latest


@pytest.fixture
def installed(monkeypatch, tmp_path):
    """The packages of each install. The registries answer that 2.0.0 is the newest."""
    asked = []

    def run(*command, env=None):
        if "install" in command:
            asked.append([word for word in map(str, command) if word.startswith(("lamp", "wick"))])
        elif "venv" in command:
            command[-1].mkdir()
        return "2.0.0\n" if "view" in command else "lamp (2.0.0)\nAvailable versions: 2.0.0, 1.0.0\n"

    monkeypatch.setenv("DSH_RESUME_TEST_CACHE", str(tmp_path))
    monkeypatch.setattr(install, "run_installer", run)
    monkeypatch.setattr(install, "_npm", run)
    return asked


def test_the_newest_release_is_installed_only_when_asked_for(installed):
    def install_both():
        return install.npm_program("lamp", "1.0.0", "lamp"), install.python_environment("a", ["lamp==1.0.0", "wick==1"])

    with install.newest_releases() as releases:
        newest = install_both()
    pinned = install_both()

    assert releases == [("lamp", "1.0.0", "2.0.0")] * 2
    assert installed == [["lamp@2.0.0"], ["lamp==2.0.0"], ["lamp@1.0.0"], ["lamp==1.0.0", "wick==1"]]
    assert not set(newest) & set(pinned)


def test_a_new_type_of_record_is_named(dsh):
    session = dsh.session("pi")
    assert latest.unknown_types(dsh.json("capture")) == set()
    session.append(b'{"type": "daydream", "id": "m2", "parentId": "m1"}\n')
    assert latest.unknown_types(dsh.json("capture")) == {"daydream"}


@pytest.mark.parametrize(
    ("found", "code", "said"),
    [
        (([], []), 0, "the tests pass; new record types: none seen"),
        ((["daydream"], []), 0, "new record types: daydream"),
        (([], ["marked"]), 0, "not recorded: marked"),
        (([], []), 1, "pytest exited with 1"),
    ],
)
def test_whatever_needs_attention_fails_the_run(installed, monkeypatch, capsys, found, code, said):
    monkeypatch.setenv(install.LATEST, "")
    monkeypatch.setattr(latest, "survey", lambda key: found)
    monkeypatch.setattr(latest.subprocess, "call", lambda *_, **__: code)

    assert latest.main(["cc"]) == (0 if "none seen" in said else 1)
    line = capsys.readouterr().out
    assert "cc: @anthropic-ai/claude-code 2.0.0 (pinned: " in line
    assert said in line
