"""Defines the failures that a user can act on. Any other exception is a bug and keeps its traceback."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_OS_ERROR_HINTS = {
    errno.ENOSPC: "Free some space on that disk, and try again.",
    errno.EDQUOT: "Free some space on that disk, and try again.",
    errno.EFBIG: "Raise the limit on file size, or use another disk.",
    errno.EROFS: "That disk is read-only: make it writable, or use another disk.",
    errno.EACCES: "Check its owner and permissions, or close the program that locks it.",
    errno.EPERM: "Check its owner and permissions, or close the program that locks it.",
    errno.EEXIST: "Nothing is ever overwritten: choose another path, or remove that one.",
}


class DshError(Exception):
    """Says what went wrong (`message`) and what to do next (`hint`)."""

    kind = "failed"

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.data: dict[str, object] = {}  # further fields of the error in JSON


class NotFound(DshError):
    """There is no such session, snapshot or adapter."""

    kind = "not-found"


class NoConversation(DshError):
    """The session exists but holds no message."""

    kind = "no-conversation"


class Ambiguous(DshError):
    """Several things match. Each candidate is `(a selector that matches only it, a description)`."""

    kind = "ambiguous"

    def __init__(self, message: str, candidates: Sequence[tuple[str, str]], *, hint: str) -> None:
        super().__init__(message, hint=hint)
        self.candidates = list(candidates)


def with_hint(error: DshError) -> str:
    """Return the message and the hint as one text, for a note or a log, which have no field for a hint."""
    return f"{error.message} {error.hint}".strip()


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a hint for a word that is none of `choices`: the closest choice, or else all of them."""
    choices = list(choices)
    if match := closest(word, choices):
        return f"Did you mean `{match}`?"
    return f"Choose from: {', '.join(choices)}."


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice of which `word` looks like a misspelling, if there is one."""
    from difflib import get_close_matches

    matches = get_close_matches(word.lower(), list(choices), n=1, cutoff=0.7)
    return matches[0] if matches else None


@contextmanager
def os_errors(doing: str) -> Iterator[None]:
    """Turn an `OSError` in the block into a `DshError` that reads "Cannot `doing`: the file: the cause"."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        file = error.filename2 or error.filename
        where = f"{file}: " if file and str(file) not in doing else ""
        hint = _OS_ERROR_HINTS.get(error.errno or 0, "Check that path, and try again.")
        raise DshError(f"Cannot {doing}: {where}{error.strerror or error}.", hint=hint) from error
