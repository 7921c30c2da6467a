"""Defines the `dsh` group, which lists every command and imports only the one that runs."""

import os
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module

import click

from dsh_resume import __version__
from dsh_resume.system.host import prepare_streams

# The commands that `dsh --help` leads with. Each has its `module.function` in this package, and its first sentence.
_EVERYDAY = {
    "resume": ("resume.resume", "Continue the newest state of a conversation, in any agent."),
    "status": ("status.status", "Show this project's conversations, and what to do next."),
    "find": ("find.find", "Find a conversation by what it was about, the best match first."),
    "show": ("show.show", "Read a conversation, some of its turns, or one whole result."),
    "browse": ("browse.browse", "Find, read and resume conversations on a full screen."),
    "sync": ("sync.sync", "Save what changed, and exchange it with your other machines."),
    "daemon": ("daemon.daemon", "Save every session automatically, in the background."),
}

_EXAMPLES = {
    "dsh resume": "go on where you stopped in this project",
    "dsh resume --in codex": "go on in Codex, as after a usage limit",
    "dsh find rounding bug": "find that conversation, in any agent and project",
    "dsh show --turn -1": "read the last turn",
    "dsh": "pick a conversation in the browser",
    "dsh daemon install": "turn on autosave",
}

# The other commands, of which the help gives only the names.
_SECTIONS = {
    "Save": {"capture": "capture.capture", "hooks": "hooks.hooks", "tag": "tag.tag"},
    "Continue": {
        "switch": "restore.switch",
        "restore": "restore.restore",
        "undo": "undo.undo",
        "handoff": "handoff.handoff",
    },
    "Find and read": {
        "sessions": "sessions.sessions",
        "list": "list_.list_snapshots",
        "inspect": "inspect.inspect",
        "search": "search.search",
        "log": "log.log",
        "diff": "diff.diff",
        "stats": "stats.stats",
    },
    "Share": {
        "export": "export.export",
        "import": "import_.import_file",
        "remote": "remote.remote",
        "push": "push.push",
        "pull": "pull.pull",
    },
    "Check and repair": {"doctor": "doctor.doctor", "repair": "repair.repair", "verify": "verify.verify"},
    "Clean up": {"gc": "gc.gc", "forget": "forget.forget", "tidy": "tidy.tidy"},
    "Set up": {
        "init": "init.init",
        "mcp": "mcp.mcp",
        "uninstall": "init.uninstall",
        "adapters": "init.adapters",
        "completion": "init.completion",
        "hook": "hooks.hook",
    },
}


# Words of the manual that are no commands, each with the command that does it.
_OTHER_WORDS = {
    "rewind": "dsh restore latest --turn -2 --apply",
    "continue": "dsh resume",
    "undelete": "dsh resume WORDS",
    "share": "dsh export latest --redact -o work.dsh",
    "save": "dsh capture",
    "autosave": "dsh daemon install",
    "help": "dsh --help",
}


class _LazyCommands(Mapping[str, click.Command]):
    """Imports a command when it is looked up."""

    def __init__(self) -> None:
        self._paths = {name: path for name, (path, _) in _EVERYDAY.items()}
        for commands in _SECTIONS.values():
            self._paths |= commands

    def __getitem__(self, name: str) -> click.Command:
        module, _, function = self._paths[name].rpartition(".")
        command: click.Command = getattr(import_module(f"dsh_resume.cli.{module}"), function)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


class _HelpFormatter(click.HelpFormatter):
    """Writes the examples with the name that runs this program here."""

    def getvalue(self) -> str:
        from dsh_resume.system.shell import with_own_command

        return with_own_command(super().getvalue())


class _SectionedGroup(click.Group):
    """Lists the commands in sections, without importing any."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in _OTHER_WORDS and not ctx.resilient_parsing:
            from dsh_resume.system.shell import with_own_command

            ctx.fail(with_own_command(f"No such command '{args[0]}'. Did you mean `{_OTHER_WORDS[args[0]]}`?"))
        return super().resolve_command(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Every day"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _EVERYDAY.items()])
        with formatter.section("Examples"):
            formatter.write_dl(list(_EXAMPLES.items()))
        with formatter.section("More commands"):
            formatter.write_dl([(title, ", ".join(commands)) for title, commands in _SECTIONS.items()])
        click.Command.format_options(self, ctx, formatter)


@click.group(
    cls=_SectionedGroup,
    commands=_LazyCommands(),
    epilog="`dsh COMMAND --help` explains each, with examples.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="dsh-resume")
def cli() -> None:
    """Save coding-agent conversations, and continue them in any agent."""


def run() -> None:
    """Run the command that this process's arguments name, and exit. Without any, a terminal gets the browser."""
    # Python sets a stream that the caller closed to `None`. A file opened for reading fails each write as that would.
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    sys.stdin = sys.stdin or os.fdopen(os.open(os.devnull, os.O_RDONLY))
    prepare_streams()
    click.Context.formatter_class = _HelpFormatter
    arguments = ["browse"] if not sys.argv[1:] and _has_own_screen() else None
    try:
        cli(arguments, prog_name="dsh" if sys.argv[0].endswith("__main__.py") else None, windows_expand_args=False)
    except OSError as error:  # Click prints the help and the version by itself, and a command reports its own errors.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(f"Error: Cannot write the output: {error.strerror}.\nSend it to a file on a disk with free space.")


def _has_own_screen() -> bool:
    """Return whether this runs on a full-screen terminal that no agent is using."""
    from dsh_resume.cli.browse import has_terminal

    if not has_terminal():
        return False
    from dsh_resume.errors import DshError
    from dsh_resume.ops.discovery import calling_agents
    from dsh_resume.ops.runtime import Runtime

    try:
        with Runtime() as runtime:
            return not calling_agents(runtime)
    except DshError:  # The help must show even with a broken config.
        return False
