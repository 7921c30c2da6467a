"""What all commands share: `--json`, the runtime, the one place where errors are shown, and completion."""

import functools
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dsh_resume.errors import Ambiguous, DshError, os_errors

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console

T = TypeVar("T")

FAILED, PROBLEMS = 1, 3
"""Exit codes. Click gives 2 for wrong usage."""


def command(*examples: str, name: str | None = None) -> Callable[[Callable[..., int | None]], click.Command]:
    """The function takes the runtime, the console and its options. It may return an exit code."""

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @click.option("--json", "as_json", is_flag=True, help="Print one JSON value, and never prompt.")
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            raise SystemExit(_run(function, as_json, options))

        epilog = "\b\nExamples:\n" + "\n".join(f"  {example}" for example in examples)
        made = click.command(name, epilog=epilog)(run)
        made.params.append(made.params.pop(0))
        return made

    return decorate


def _run(function: Callable[..., int | None], as_json: bool, options: dict[str, Any]) -> int:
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


def asking(console: "Console", attempt: Callable[[Any], T], selector: str | None) -> T:
    """`attempt(selector)`, and if that is in doubt, again with the user's choice."""
    try:
        return attempt(selector)
    except Ambiguous as doubt:
        return attempt(console.choose(doubt))


def complete_adapter(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from importlib.metadata import entry_points

    return sorted(entry.name for entry in entry_points(group="dsh_resume.adapters") if entry.name.startswith(start))


def complete_ref(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.term.wording import SHORT_ID

    refs = ["latest"]
    with suppress(DshError), Runtime() as runtime:
        refs += (ref for each in runtime.store.snapshots(limit=200) for ref in (*each.names, each.id[:SHORT_ID]))
    return [ref for ref in dict.fromkeys(refs) if ref.startswith(start)]


def adapter_option(purpose: str, flag: str = "--adapter", name: str = "adapter") -> Callable[[T], T]:
    decorator: Callable[[Any], Any] = click.option(
        flag, name, metavar="AGENT", shell_complete=complete_adapter, help=purpose
    )
    return decorator


ref_argument = click.argument("ref", shell_complete=complete_ref)

session_option = click.option("--session", metavar="SESSION", help="A session's id, a unique prefix, or its file.")

_T = TypeVar("_T")

_OPTIONS = (
    click.option("--redact", is_flag=True, help="Replace likely secrets with placeholders, in a copy."),
    click.option("--allow-secrets", is_flag=True, help="Write likely secrets as they are."),
    click.option(
        "--secret-pattern",
        "patterns",
        metavar="REGEX",
        multiple=True,
        help="What else counts as a secret. May be repeated.",
    ),
    click.option("--mask-home", is_flag=True, help="With --redact, hide whose home folders the paths are in."),
    click.option("--mask-emails", is_flag=True, help="With --redact, replace e-mail addresses too."),
)


def secret_options(function: Callable[..., _T]) -> Callable[..., _T]:
    """Hands them to the command as one `choice`."""

    @wraps(function)
    def with_choice(*args: Any, **options: Any) -> _T:
        from dsh_resume.ops.secret_scan import SecretPolicy

        choice = SecretPolicy(*(options.pop(name) for name in SecretPolicy._fields))
        return function(*args, choice=choice, **options)

    decorated: Callable[..., _T] = with_choice
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
