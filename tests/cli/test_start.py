"""What a command loads: start-up is most of the time that a short one takes."""

import json
import subprocess
import sys

import click

from dsh_resume.cli.main import cli

_MODULES_AT_EXIT = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"

# One process shows the help of every command, and prints the modules that each was the first to load.
_MODULES_OF_EACH_HELP = """
import contextlib, io, json, sys
from dsh_resume.cli.main import cli

modules, before = {}, set()
for line in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()):
        cli([*line.split(), "--help"], standalone_mode=False)
    modules[line], before = sorted(set(sys.modules) - before), set(sys.modules)
print(json.dumps(modules))
"""


def loaded(*args):
    script = f"{_MODULES_AT_EXIT}; from dsh_resume.__main__ import main; main()"
    result = subprocess.run([sys.executable, "-c", script, *args], capture_output=True, text=True, check=True)
    return set(result.stderr.split())


def test_help_loads_no_command():
    assert {name for name in loaded("--help") if name.startswith("dsh_resume.cli.")} == {"dsh_resume.cli.main"}


def command_lines(group):
    """Yield the words that name each command and subcommand."""
    for name, command in group.commands.items():
        yield name
        if isinstance(command, click.Group):
            yield from (f"{name} {line}" for line in command_lines(command))


def test_no_commands_help_loads_ops_the_ir_or_msgspec():
    lines = list(command_lines(cli))
    result = subprocess.run([sys.executable, "-c", _MODULES_OF_EACH_HELP, *lines], capture_output=True, check=True)
    modules = json.loads(result.stdout)
    assert "dsh_resume.cli.restore" in modules["resume"]
    slow = {line: {"dsh_resume.ops", "dsh_resume.ir", "msgspec"}.intersection(modules[line]) for line in lines}
    assert {line: names for line, names in slow.items() if names} == {}


def test_help_leads_with_the_everyday_commands_as_they_describe_themselves_and_names_the_rest(dsh):
    shown = dsh("--help").out
    everyday, _, rest = " ".join(shown.split()).partition("Examples:")
    described = [name for name, each in cli.commands.items() if f" {name} {each.get_short_help_str(70)} " in everyday]
    assert described == ["resume", "status", "find", "show", "browse", "sync", "daemon"]
    assert {*described, *rest.partition("More commands:")[2].replace(",", "").split()} >= set(cli.commands)
    assert len(shown.splitlines()) <= 36


def test_a_list_of_sessions_loads_no_library_that_it_does_not_use(dsh):
    dsh.session("cc", "A prompt that is too long for a title. " * 5, "Yes.")
    assert not loaded("sessions", "--all") & {"importlib.metadata", "psutil", "pydantic", "rich", "yaml", "zstandard"}


def test_a_command_loads_only_the_adapters_that_it_needs(dsh):
    dsh.session("cc")
    dsh("init")
    adapters = {"dsh_cc", "dsh_codex", "dsh_pi", "dsh_synapse"}
    assert loaded("sessions", "--adapter", "cc") & adapters == {"dsh_cc"}
    assert loaded("switch", "pi", "--from", "cc") & adapters == {"dsh_cc", "dsh_pi"}
    assert loaded("list") & adapters == set()


def test_ctrl_c_while_the_program_loads_gives_no_traceback():
    script = """
import sys

def interrupt(event, arguments):
    if event == "import" and arguments[0] == "click":
        raise KeyboardInterrupt

sys.addaudithook(interrupt)
from dsh_resume.__main__ import main
main()
"""
    result = subprocess.run([sys.executable, "-c", script, "--version"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.strip()) == (1, "Aborted!")
