"""Remembers why the last push to a remote was held back, until one goes through."""

import hashlib
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from dsh_resume.ops.caches import write_cache
from dsh_resume.ops.runtime import Runtime


class HeldBack(Struct, frozen=True):
    """`message` says where the likely secrets are."""

    remote: str
    message: str


def _file(runtime: Runtime, remote: str) -> Path:
    """In the cache: the next push finds the same again, and `forget` erases it with the file names that it quotes."""
    return runtime.folders.cache / f"held-back-{hashlib.sha256(ascii(remote).encode()).hexdigest()[:16]}"


def remember(runtime: Runtime, remote: str, message: str | None) -> None:
    """A failure is let pass: the push itself has said it."""
    file = _file(runtime, remote)
    if message is None:
        with suppress(OSError):
            file.unlink()
    else:
        write_cache(file, message.encode(errors="replace"))


def held_back(runtime: Runtime) -> tuple[HeldBack, ...]:
    found = []
    for remote in runtime.settings.remotes:
        with suppress(OSError):
            found.append(HeldBack(remote, _file(runtime, remote).read_bytes().decode(errors="replace")))
    return tuple(found)
