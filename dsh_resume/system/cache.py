"""Reads and writes cache files that carry a checksum. Such a file may be missing, damaged or unwritable at any time."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import msgpack

from dsh_resume.system.files import write_cache

T = TypeVar("T")


def read_checked(file: Path, kind: type[T]) -> T | None:
    """Return the value in a cache file, unless it is missing or damaged: a flipped bit must not choose another head."""
    with suppress(OSError, ValueError, msgspec.DecodeError):
        data = file.read_bytes()
        if hashlib.sha256(data[32:]).digest() == data[:32]:
            return msgpack.decode(data[32:], type=kind)
    return None


def write_checked(file: Path, value: object) -> None:
    """Write a cache file for `read_checked`."""
    with suppress(UnicodeError):  # A title or folder that is not valid text only costs the cache.
        data = msgpack.encode(value)
        write_cache(file, hashlib.sha256(data).digest() + data)
