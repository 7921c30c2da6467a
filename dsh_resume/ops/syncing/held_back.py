"""Remembers why the last push to a remote was held back, until one goes through."""

import hashlib
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from dsh_resume.ops.runtime import Runtime


class HeldBack(Struct, frozen=True):
    """`message` says where the likely secrets are."""

    remote: str
    message: str


def _file(runtime: Runtime, remote: str) -> Path:
    """In the cache: the next push finds the same again, and `forget` erases it with the file names that it quotes."""
    return runtime.folders.cache / f"held-back-{hashlib.sha256(ascii(remote).encode()).hexdigest()[:16]}"


def remember(runtime: Runtime, remote: str, message: str | None) -> None:
    file = _file(runtime, remote)
    with suppress(OSError):  # the push itself has said it
        if message is None:
            file.unlink(missing_ok=True)
        else:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.touch(mode=0o600)
            file.write_bytes(message.encode(errors="replace"))


def held_back(runtime: Runtime) -> tuple[HeldBack, ...]:
    found = []
    for remote in runtime.settings.remotes:
        with suppress(OSError):
            found.append(HeldBack(remote, _file(runtime, remote).read_bytes().decode(errors="replace")))
    return tuple(found)
