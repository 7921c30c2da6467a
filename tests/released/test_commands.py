"""Every command, flag and argument of 0.1.0 is still accepted, and its variables still have their effect."""

import re
import sys
from pathlib import Path

import click
import pytest

from dsh_resume import __version__
from tests.released.common import golden
from tests.released.sessions import make_repository

_SAMPLES = ("-1", "0", "1", "65535", "86400", "2026-01-05", "word")
FREE_TEXT = (
    "GOAL_OBJECTIVE HANDOFF_FOCUS WORKING_ON NEXT_ACTION BLOCKERS LEARNINGS VERIFICATION_STATE INTROSPECTION"
    " RELEVANT_COMMITS AVOID USEFUL_COMMANDS ROUTE_ID ROUTE_OWNER FIRST_COMMAND STOP_CONDITION"
    " ALLOWED_BEFORE_FIRST_COMMAND AVOID_BEFORE_FIRST_COMMAND"
)


def describe(dsh):
    """Returns facts about each command and flag, worded so that accepting more never takes one away.

    The commands are taken from click as `dsh` starts, so a flag that the help hides still counts.
    """
    started, main = [], click.Command.main

    def record(command, *arguments, **options):
        started.append(command)
        return main(command, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(click.Command, "main", record)
        dsh("adapters", "--help")
    return dict(_command(started[0], "dsh", None))


def _command(command, name, parent):
    context = click.Context(command, parent, **command.context_settings)
    options = [each for each in command.get_params(context) if isinstance(each, click.Option)]
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    names = [name]
    if arguments and isinstance(arguments[0].type, click.Choice):  # A user cannot tell these from subcommands.
        names = [f"{name} {choice}" for choice in arguments.pop(0).type.choices]
    for each in names:
        yield each, _arity(arguments, options)
        yield from ((f"{each} {flag}", _option(option)) for option in options for flag in option.opts)
    for each in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _command(command.get_command(context, each), f"{name} {each}", context)


def _arity(arguments, options):
    least = sum(max(each.nargs, 1) for each in arguments if each.required)
    most = sum(9 if each.nargs < 0 else each.nargs for each in arguments)
    needed = sum(each.required for each in options)
    facts = [f"{count} arguments" for count in (0, 1, 2, 9) if least <= count <= most]
    return facts + [f"needs at most {count} options" for count in (0, 1) if needed <= count]


def _option(option):
    if option.is_flag:
        return ["no value"]
    facts = [f"{option.nargs} values", *["repeatable"] * option.multiple]
    samples = [*getattr(option.type, "choices", ()), *_SAMPLES]
    return facts + [f"={each}" for each in samples if option.nargs == 1 and _accepts(option, each)]


def _accepts(option, value):
    try:
        option.type.convert(value, option, None)
    except click.BadParameter:
        return False
    return True


def test_no_command_flag_or_choice_is_gone(dsh):
    now = describe(dsh)
    lost = {key: set(facts) - set(now.get(key, ())) for key, facts in golden("commands").items()}
    assert {key: facts for key, facts in lost.items() if facts} == {}


def test_the_version_is_printed(dsh):
    assert re.match(r"\d+\.\d+\.\d+", __version__)
    assert __version__ in dsh("--version").out


@pytest.mark.parametrize("by", ["variable", "option"])
def test_each_field_of_a_handoff_note_is_set(dsh, monkeypatch, by):
    texts = {name: f"Text number {number}" for number, name in enumerate(FREE_TEXT.split())}
    given = texts | {"GOAL_RESUME_POLICY": "ensure-active", "RESUME_WINDOW_HOURS": "7", "RELEVANT_FILES": "a.py\nb.py"}
    options = []
    for name, value in (given | {"ROOT": str(dsh.home)}).items():
        monkeypatch.setenv(f"SAVE_SESSION_{name}", value if by == "variable" else "The option wins.")
        options += [f"--{name.lower().replace('_', '-')}", value] if by == "option" else []

    assert dsh.json("handoff", "save", *options)["path"] == str(dsh.home / ".session/CURRENT.md")
    shown = dsh.json("handoff", "show", *options[-2:])
    expected = given | {"RESUME_WINDOW_HOURS": 7, "RELEVANT_FILES": ["a.py", "b.py"]}
    assert {name: shown[name.lower()] for name in given} == expected


def test_the_git_status_is_added_by_its_variable(dsh, monkeypatch):
    make_repository(dsh.project)
    monkeypatch.setenv("SAVE_SESSION_INCLUDE_GIT_STATUS", "1")
    dsh.json("handoff", "save")
    assert "notes.txt" in dsh.json("handoff", "show")["git_status"]


@pytest.mark.parametrize(
    ("variable", "agent", "below"),
    [
        ("CLAUDE_CONFIG_DIR", "cc", "projects"),
        ("CODEX_HOME", "codex", "sessions"),
        ("PI_CODING_AGENT_DIR", "pi", "sessions"),
        ("PI_CODING_AGENT_SESSION_DIR", "pi", ""),
        ("DEEPAGENTS_HOME", "langgraph", ".state"),
    ],
)
def test_an_agents_variable_moves_its_sessions(dsh, monkeypatch, variable, agent, below):
    monkeypatch.setenv(variable, str(dsh.home / "moved"))
    folders = {each["name"]: each["session_dir"] for each in dsh.json("adapters")}
    assert folders[agent] == str(dsh.home / "moved" / below)


def test_the_variables_of_synapse_move_its_databases(dsh, monkeypatch):
    for name in ("CHECKPOINT_PATH", "SESSIONS_PATH"):
        monkeypatch.setenv(name, str(dsh.home / name))
    dsh.session("cc")
    assert dsh.json("switch", "synapse")["path"] == str(dsh.home / "CHECKPOINT_PATH")
    assert (dsh.home / "SESSIONS_PATH").is_file()


@pytest.mark.skipif(sys.platform != "linux", reason="these are the folders of Linux")
def test_the_config_and_the_store_are_looked_for_where_they_were(dsh, monkeypatch):
    def places():
        found = dsh.json("init")
        return [str(Path(found[key]).relative_to(dsh.home.parent)) for key in ("config", "store")]

    assert places() == ["dsh/config.yaml", "dsh/store"]
    monkeypatch.delenv("DSH_RESUME_HOME")
    assert places() == ["home/.config/dsh-resume/config.yaml", "home/.local/share/dsh-resume/store"]
    monkeypatch.setenv("XDG_CONFIG_HOME", str(dsh.home / "c"))
    monkeypatch.setenv("XDG_DATA_HOME", str(dsh.home / "d"))
    assert places() == ["home/c/dsh-resume/config.yaml", "home/d/dsh-resume/store"]


def test_the_passphrase_is_taken_from_its_variable(dsh, monkeypatch):
    dsh.session("cc")
    dsh.json("capture")
    export = ("export", "latest", "--passphrase", "-o", "work.dsh")
    assert dsh(*export).code == 1
    monkeypatch.setenv("DSH_RESUME_PASSPHRASE", "made up")
    assert dsh.json(*export)["encrypted"]
