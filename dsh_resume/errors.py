"""Failures that a user can act on. Any other exception is a bug and keeps its traceback."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class DshError(Exception):
    """What went wrong (`message`) and the next step (`hint`)."""

    kind = "failed"

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


def with_hint(error: DshError) -> str:
    """For a note or a log, which have no place of their own for the next step."""
    return f"{error.message} {error.hint}".strip()


class NotFound(DshError):
    """No such session, snapshot or adapter."""

    kind = "not-found"


class NoConversation(DshError):
    """The session exists but holds no message."""

    kind = "no-conversation"


class Ambiguous(DshError):
    """Several things fit. Each candidate is `(a selector that means only it, a description)`."""

    kind = "ambiguous"

    def __init__(self, message: str, candidates: Sequence[tuple[str, str]], *, hint: str) -> None:
        super().__init__(message, hint=hint)
        self.candidates = list(candidates)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A hint for a word that is none of `choices`."""
    choices = list(choices)
    if close := closest(word, choices):
        return f"Did you mean `{close}`?"
    return f"Choose from: {', '.join(choices)}."


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` looks like a slip for."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(word.lower(), list(choices), n=1, cutoff=0.7)), None)


_NEXT_STEPS = {
    errno.ENOSPC: "Free some space on that disk, and try again.",
    errno.EDQUOT: "Free some space on that disk, and try again.",
    errno.EFBIG: "Raise the limit on file size, or use another disk.",
    errno.EROFS: "That disk is read-only: make it writable, or use another place.",
    errno.EACCES: "Check its owner and permissions, or close the program that locks it.",
    errno.EPERM: "Check its owner and permissions, or close the program that locks it.",
    errno.EEXIST: "Nothing is ever overwritten: choose another path, or remove that one.",
}


@contextmanager
def os_errors(doing: str) -> Iterator[None]:
    """Turns an `OSError` into "Cannot `doing`: the file: the cause"."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        file = error.filename2 or error.filename
        where = f"{file}: " if file and str(file) not in doing else ""
        hint = _NEXT_STEPS.get(error.errno or 0, "Check that path, and try again.")
        raise DshError(f"Cannot {doing}: {where}{error.strerror or error}.", hint=hint) from error
