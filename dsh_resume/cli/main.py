"""The command line as a whole."""

import io
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module

import click

from dsh_resume import __version__

# Each command's place in this package, and the first sentence of its help. Only the one that runs is imported.
_SECTIONS = {
    "Keep": {
        "capture": ("capture.capture", "Keep a snapshot of a session."),
        "daemon": ("daemon.daemon", "Keep every session automatically, in the background."),
        "hooks": ("hooks.hooks", "Have the agents keep their sessions as they work."),
        "tag": ("tag.tag", "Name a snapshot, which keeps it from being pruned."),
    },
    "Continue": {
        "switch": ("restore.switch", "Capture a session and continue it in AGENT."),
        "restore": ("restore.restore", "Write a snapshot as a new session, in any agent."),
        "handoff": ("handoff.handoff", "Leave a note that tells the next agent what to do first."),
    },
    "Find and read": {
        "browse": ("browse.browse", "Search, read and restore sessions on a full screen."),
        "sessions": ("sessions.sessions", "List the agents' sessions of this project."),
        "list": ("list_.list_snapshots", "List the snapshots in the store, newest first."),
        "inspect": ("inspect.inspect", "Show what a snapshot holds."),
        "search": ("search.search", "Find words in all snapshots, deleted sessions included."),
        "log": ("log.log", "Draw a session's snapshots across forks, rewinds and agents."),
        "diff": ("diff.diff", "Show the turns and file changes between two snapshots."),
        "stats": ("stats.stats", "Count the sessions, turns, tokens and tool calls in the store."),
    },
    "Share": {
        "export": ("export.export", "Write snapshots out as files."),
        "import": ("export.import_file", "Take a bundle or an IR document into the store."),
        "remote": ("remote.remote", "Set up the folders and buckets that push and pull use."),
        "push": ("remote.push", "Send a remote the snapshots, names and deletions that it lacks."),
        "pull": ("remote.pull", "Take in what other machines have pushed."),
    },
    "Check and mend": {
        "doctor": ("doctor.doctor", "Tell what state each session is in, and what to do next."),
        "repair": ("repair.repair", "Mend a crashed or damaged session."),
        "verify": ("verify.verify", "Check every snapshot for damage."),
    },
    "Clean up": {
        "gc": ("gc.gc", "Prune automatic snapshots, repack, and give the space back."),
        "forget": ("forget.forget", "Erase snapshots, or a whole session, from the store."),
        "tidy": ("tidy.tidy", "Remove restored sessions that nobody continued."),
    },
    "Set up": {
        "init": ("init.init", "Write a config file, and look for sessions."),
        "adapters": ("init.adapters", "List the agents that can be read and written."),
        "completion": ("init.completion", "Print the script that completes commands in a shell."),
        "hook": ("hooks.hook", "Take an event from AGENT, which is what its hooks run."),
    },
}

_EPILOG = """\b
Examples:
  dsh switch codex                  continue the latest session in Codex
  dsh capture --adapter cc          keep the latest Claude Code session
  dsh restore latest --adapter pi   and continue it in pi
  dsh daemon install                keep every session from now on
"""


class _Commands(Mapping[str, click.Command]):
    def __init__(self) -> None:
        self._places = {name: place for commands in _SECTIONS.values() for name, (place, _) in commands.items()}

    def __getitem__(self, name: str) -> click.Command:
        module, _, function = self._places[name].rpartition(".")
        command: click.Command = getattr(import_module(f"dsh_resume.cli.{module}"), function)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


class _Sectioned(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        room = max(map(len, self.commands))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(room), summary) for name, (_, summary) in commands.items()])


@click.group(
    cls=_Sectioned,
    commands=_Commands(),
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
