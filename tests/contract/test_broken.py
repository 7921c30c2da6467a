"""A broken plugin is named, and every command still works for the other adapters."""

import json
import os
from datetime import datetime

import pytest

from dsh_resume.sdk import DshError, Summary

ERRORS = [RuntimeError("boom"), SystemExit(0), PermissionError(13, "boom"), DshError("Boom.", hint="Fix it.")]
NAIVE = datetime.fromisoformat("2020-01-01")
each_error = pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)


def raising(error, method):
    def fail(*_):
        raise error

    return property(fail) if method == "session_dir" else fail


def give_acme_a_session(dsh):
    path = dsh.home / ".plaintext" / "old.txt"
    path.parent.mkdir()
    header = json.dumps({"id": "old", "cwd": str(dsh.project)})
    path.write_text(f"plaintext-chat {header}\n== user 2020-01-01\n| Hello\n", newline="\n")
    return path


def warnings_while_using_the_others(dsh, *, acme_is_older=False):
    session = dsh.session("cc")
    path = give_acme_a_session(dsh)
    if acme_is_older:
        os.utime(path, (0, 0))
    commands = [
        ["adapters"],
        ["init"],
        ["sessions"],
        ["capture"],
        ["capture", "--session", session.id],
        ["capture", "--session", session.path],
        ["list"],
        ["inspect", "latest"],
        ["export", "latest", "-o", dsh.home / "out", "--format", "ir"],
        ["restore", "latest", "--adapter", "pi"],
        ["switch", "codex"],
    ]
    runs = [dsh(*command) for command in commands]
    assert [(command, run) for command, run in zip(commands, runs, strict=True) if run.code or not run.out] == []
    dsh("capture", "--all")
    assert {row["adapter"] for row in dsh.json("list")} >= {"cc", "codex", "pi"}
    return [line for run in runs for line in run.err.splitlines() if line.startswith("Warning: ")]


def assert_named(warnings):
    assert warnings
    assert [line for line in warnings if "acme" not in line.lower().replace("/acme", "")] == []


@pytest.mark.parametrize("source", ["import no_such_module", "raise SystemExit(0)", "def (", "Acme = 7", ""])
def test_a_plugin_that_cannot_be_loaded(dsh, site, source):
    module = f"acme_{site.folder.parent.name}"
    (site.folder / f"{module}.py").write_text(source)
    site.register(acme=f"{module}:Acme")
    assert_named(warnings_while_using_the_others(dsh))


def test_its_section_of_the_config_is_not_taken_for_a_typo(dsh, site):
    site.register(codex2="no_such_module:Adapter")
    dsh.configure("adapters:\n  codex2: {enabled: true}\n")
    run = dsh("adapters")
    assert (run.code, run.err.count("Warning: The codex2 adapter")) == (0, 1)


@pytest.mark.parametrize(
    "wrong", [{"title": None}, {"aliases": None}, {"version": "2"}, {"capabilities": {"wirte"}}], ids=str
)
def test_a_plugin_that_declares_itself_wrongly(dsh, plugin, wrong):
    plugin(**wrong)
    assert_named(warnings_while_using_the_others(dsh))


@each_error
@pytest.mark.parametrize("method", ["__init__", "session_dir", "program", "locate", "recognise", "describe", "live"])
def test_a_failure_while_every_adapter_is_asked(dsh, plugin, method, error):
    plugin(**{method: raising(error, method)})
    assert_named(warnings_while_using_the_others(dsh, acme_is_older=isinstance(error, OSError | DshError)))


def test_a_newer_file_that_is_refused_may_be_the_session_that_is_meant(dsh, plugin):
    plugin(describe=raising(DshError("Boom.", hint="Fix it."), "describe"))
    os.utime(dsh.session("cc").path, (0, 0))
    give_acme_a_session(dsh)
    assert "Boom." in dsh("capture").refusal()
    assert dsh.json("capture", "--adapter", "cc")["adapter"] == "cc"


def test_a_refusal_of_a_file_stands_if_no_other_adapter_claims_it(dsh, plugin):
    plugin(recognise=raising(DshError("Boom.", hint="Fix it."), "recognise"))
    assert "Boom." in dsh("capture", "--session", give_acme_a_session(dsh)).refusal()


@pytest.mark.parametrize("summary", ["text", Summary(7), Summary("old", updated=NAIVE)], ids=str)
def test_a_summary_that_cannot_be_used(dsh, plugin, summary):
    plugin(describe=lambda *_: summary)
    assert_named(warnings_while_using_the_others(dsh))


@pytest.mark.parametrize("error", ERRORS[:2], ids=repr)
@pytest.mark.parametrize("method", ["target", "resume_command", "program", "write", "install"])
def test_a_failure_to_write_is_an_error_and_leaves_nothing(dsh, plugin, method, error):
    plugin(**{method: raising(error, method)})
    dsh.session("cc")
    before = dsh.files()
    assert "The acme adapter failed" in dsh("switch", "acme").refusal()
    assert dsh.files() == before
    assert dsh.json("switch", "pi")["written"]


@pytest.mark.parametrize("error", ERRORS[:2], ids=repr)
@pytest.mark.parametrize("method", ["collect", "read"])
def test_a_failure_to_capture_costs_only_its_own_sessions(dsh, plugin, method, error):
    plugin(**{method: raising(error, method)})
    dsh.session("cc")
    give_acme_a_session(dsh)
    run = dsh("capture", "--all", "--json")
    assert "The acme adapter failed" in run.out + run.err
    assert {row["adapter"] for row in dsh.json("list")} == ({"cc", "acme"} if method == "read" else {"cc"})
