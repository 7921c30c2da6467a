"""Failures that a user can act on. Any other exception is a bug and keeps its traceback."""

from collections.abc import Sequence


class DshError(Exception):
    """What went wrong (`message`) and the next step (`hint`)."""

    kind = "failed"

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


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
