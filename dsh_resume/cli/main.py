"""The command line as a whole."""

import io
import sys

import click

from dsh_resume import __version__
from dsh_resume.cli import keeping, moving, setup, viewing

_SECTIONS = {
    "Keep and move": [keeping.capture, moving.restore, moving.switch, moving.export],
    "Look": [viewing.sessions, viewing.list_snapshots, viewing.inspect],
    "Set up": [setup.init, setup.adapters, setup.completion],
}

_EPILOG = """\b
Examples:
  dsh switch codex                  continue the latest session in Codex
  dsh capture --adapter cc          keep the latest Claude Code session
  dsh restore latest --adapter pi   and continue it in pi
"""


class _Sectioned(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        room = max(map(len, self.commands))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(str(each.name).ljust(room), each.get_short_help_str(70)) for each in commands])


@click.group(
    cls=_Sectioned,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="dsh-resume")
def cli() -> None:
    """Keep coding-agent conversations, and continue them in any agent."""


def run() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="dsh" if sys.argv[0].endswith("__main__.py") else None)
