"""Provides what all commands share: `--json`, the runtime, error reporting, common options and completion."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dsh_resume.errors import Ambiguous, DshError, os_errors

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from dsh_resume.cli.console import Console
    from dsh_resume.ir import Note

T = TypeVar("T")

FAILED, PROBLEMS = 1, 3
"""The exit codes for an error, and for a result that reports problems. Click exits with 2 for wrong usage."""


def command(*examples: str, name: str | None = None) -> Callable[[Callable[..., int | None]], click.Command]:
    """Return a decorator that makes a command with `--json`, and with these examples in its help.

    The function takes the runtime, the console and its options. It may return an exit code.
    """

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @click.option("--json", "as_json", is_flag=True, help="Print one JSON value, and never prompt.")
        @wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            raise SystemExit(_run(function, as_json, options))

        epilog = "\b\nExamples:\n" + "\n".join(f"  {example}" for example in examples)
        click_command = click.command(name, epilog=epilog)(run)
        click_command.params.append(click_command.params.pop(0))  # The help lists --json last.
        return click_command

    return decorate


def _run(function: Callable[..., int | None], as_json: bool, options: dict[str, Any]) -> int:
    """Run a command, show its warnings and its error, and return its exit code."""
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime

    console = Console(as_json)
    try:
        with os_errors("finish the command"), Runtime(progress=console.progress) as runtime:
            console.warnings = runtime.warnings
            try:
                return function(runtime, console, **options) or 0
            finally:
                console.end_progress()
                console.show_warnings()
    except DshError as error:
        console.fail(error)
        return FAILED
    except click.UsageError as error:
        from dsh_resume.system.shell import with_own_command

        raise click.UsageError(with_own_command(error.message), error.ctx) from error


def ask_if_ambiguous(console: "Console", attempt: Callable[[Any], T], selector: str | None) -> T:
    """Return `attempt(selector)`. If the selector is ambiguous, ask the user to choose, and try again with that."""
    try:
        return attempt(selector)
    except Ambiguous as ambiguity:
        return attempt(console.choose(ambiguity))


def complete_adapter(_context: click.Context, _parameter: click.Parameter, prefix: str) -> list[str]:
    """Return the adapter names that start with `prefix`, without importing any adapter."""
    from dsh_resume.sdk.registry import registered_adapters

    return sorted(name for name in registered_adapters() if name.startswith(prefix))


def complete_ref(_context: click.Context, _parameter: click.Parameter, prefix: str) -> list["CompletionItem"]:
    """Return the names and ids that start with `prefix`. Shells that can show it get each one's title."""
    from click.shell_completion import CompletionItem

    from dsh_resume.ops.completion import known_refs
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.term.text import one_line

    titles: dict[str, str] = {}
    with suppress(DshError), Runtime() as runtime:
        for ref, title in known_refs(runtime, prefix):
            titles.setdefault(ref, title)
    return [
        CompletionItem(ref, help=one_line(title[:60]) or None)
        for ref, title in titles.items()
        if ref.startswith(prefix)
    ]


def option_group(*options: Callable[[Any], Any]) -> Callable[[T], T]:
    """Return one decorator that adds all these options, which the help lists in this order."""

    def decorate(function: T) -> T:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def state_lines(rows: Sequence[tuple[str, str, str, Iterable["Note"]]]) -> Iterator[str]:
    """Yield a line for the name, the state and the file of each thing that can be installed, with its notes below."""
    width = max((len(name) for name, *_ in rows), default=0)
    for name, state, file, notes in rows:
        yield f"{name:{width}}  {state:9}  {file}".rstrip()
        yield from (f"{'':{width}}  {note.message}" for note in notes)


def adapter_option(purpose: str, flag: str = "--adapter", name: str = "adapter") -> Callable[[T], T]:
    """Return an option that takes an agent's name, with `purpose` as its help."""
    decorator: Callable[[Any], Any] = click.option(
        flag, name, metavar="AGENT", shell_complete=complete_adapter, help=purpose
    )
    return decorator


ref_argument = click.argument("ref", shell_complete=complete_ref)

session_option = click.option("--session", metavar="SESSION", help="A session's id, a unique prefix, or its file.")

_SECRET_OPTIONS = (
    click.option("--redact", is_flag=True, help="Replace likely secrets with placeholders, in a copy."),
    click.option("--allow-secrets", is_flag=True, help="Write likely secrets as they are."),
    click.option(
        "--allow-finding",
        "allow_findings",
        metavar="ID",
        multiple=True,
        help="Write the likely secret or private file with this id as it is. May be repeated.",
    ),
    click.option(
        "--secret-pattern",
        "secret_patterns",
        metavar="REGEX",
        multiple=True,
        help="Count what matches as a secret too. May be repeated.",
    ),
    click.option("--mask-home", is_flag=True, help="With --redact, hide whose home folders the paths are in."),
    click.option("--mask-emails", is_flag=True, help="With --redact, replace e-mail addresses too."),
)


secret_options = option_group(*_SECRET_OPTIONS)
