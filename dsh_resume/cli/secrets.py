"""The options of each command that writes snapshots for others to read."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import click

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
        from dsh_resume.ops.sharing.screening import Choice

        choice = Choice(*(options.pop(name) for name in Choice._fields))
        return function(*args, choice=choice, **options)

    decorated: Callable[..., _T] = with_choice
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
