"""Defines the `dsh` group, which lists every command and imports only the one that runs."""

import io
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module

import click

from dsh_resume import __version__

# The sections of `dsh --help`. Each command has its `module.function` in this package, and its help's first sentence.
_SECTIONS = {
    "Save": {
        "capture": ("capture.capture", "Save a snapshot of a session."),
        "daemon": ("daemon.daemon", "Save every session automatically, in the background."),
        "hooks": ("hooks.hooks", "Have the agents save their sessions as they work."),
        "tag": ("tag.tag", "Name a snapshot, which protects it from being pruned."),
    },
    "Continue": {
        "resume": ("resume.resume", "Continue the newest state of a conversation, in any agent."),
        "status": ("status.status", "Show this project's conversations, and what to do next."),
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
        "import": ("import_.import_file", "Add a bundle or an IR document to the store."),
        "remote": ("remote.remote", "Set up the folders and buckets that push and pull use."),
        "push": ("push.push", "Send a remote the snapshots, names and deletions that it lacks."),
        "pull": ("pull.pull", "Receive what other machines have pushed."),
    },
    "Check and repair": {
        "doctor": ("doctor.doctor", "Diagnose each session, and show what to do next."),
        "repair": ("repair.repair", "Repair a crashed or damaged session."),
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
        "hook": ("hooks.hook", "Handle an event from AGENT; this is what its hooks run."),
    },
}

_EPILOG = """\b
Examples:
  dsh switch codex                  continue the latest session in Codex
  dsh capture --adapter cc          save the latest Claude Code session
  dsh restore latest --adapter pi   and continue it in pi
  dsh daemon install                save every session from now on
"""


class _LazyCommands(Mapping[str, click.Command]):
    """Imports a command when it is looked up."""

    def __init__(self) -> None:
        self._paths = {name: path for commands in _SECTIONS.values() for name, (path, _) in commands.items()}

    def __getitem__(self, name: str) -> click.Command:
        module, _, function = self._paths[name].rpartition(".")
        command: click.Command = getattr(import_module(f"dsh_resume.cli.{module}"), function)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


class _SectionedGroup(click.Group):
    """Lists the commands in sections, without importing any."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])


@click.group(
    cls=_SectionedGroup,
    commands=_LazyCommands(),
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="dsh-resume")
def cli() -> None:
    """Save coding-agent conversations, and continue them in any agent."""


def run() -> None:
    """Run the command that this process's arguments name, and exit."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="dsh" if sys.argv[0].endswith("__main__.py") else None)
