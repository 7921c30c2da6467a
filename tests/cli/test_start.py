"""What a command loads: start-up is most of the time that a short one takes."""

import subprocess
import sys

import pytest

from dsh_resume.cli.main import cli

_MODULES_AT_EXIT = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"


def loaded(*args):
    script = f"{_MODULES_AT_EXIT}; from dsh_resume.__main__ import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *args], capture_output=True, text=True, check=True)
    return set(done.stderr.split())


def test_help_loads_no_command():
    assert {name for name in loaded("--help") if name.startswith("dsh_resume.cli.")} == {"dsh_resume.cli.main"}


@pytest.mark.parametrize("name", sorted(cli.commands))
def test_help_lists_a_command_as_it_describes_itself(dsh, name):
    command = cli.commands[name]
    assert f" {command.name} {command.get_short_help_str(70)} " in " ".join(dsh("--help").out.split())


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
