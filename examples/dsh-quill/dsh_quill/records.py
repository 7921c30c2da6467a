"""Defines Quill's records, one on each line. Each has a `type`:

quill       The header: `id`, `cwd` and `title`. Quill keeps further keys, so our `origin` goes here.
message     `id`, `time`, `role`, and `content` as in Anthropic's API. A repeated id replaces the message.
            The role `note` is text that a hook or a command supplied.
summary     Its `content` replaces all before it, but for the messages in `keeps`.
undo        Takes back the message `id`, and all after it.
title       Renames the session.
permission  What the user has allowed, and `heartbeat`: neither is conversation.
"""

from typing import Any

from msgspec import Struct

from dsh_resume.ir import Origin, Usage
from dsh_resume.sdk import Lines

SIGNER = "anthropic"


class Record(Struct, omit_defaults=True):
    type: str
    id: str = ""
    time: str | None = None
    role: str = ""
    content: list[Any] | str = ""
    model: str | None = None
    usage: Usage | None = None
    keeps: tuple[str, ...] = ()
    cwd: str | None = None
    title: str = ""
    origin: Origin | None = None


class Settings(Struct):
    """What is needed of `settings.json`. The API key that is also there is never decoded."""

    window: int | None = None


RECORDS = Lines(Record)
