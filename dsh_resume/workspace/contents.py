"""Copies what a state keeps, so that a file that changes later cannot differ from its checksum."""

import hashlib
import io
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from typing import BinaryIO

from dsh_resume.ir.workspace import Blob


class Contents:
    """A file becomes a reference if it exceeds `file_limit` bytes, or what is left of `total_limit`."""

    def __init__(self, file_limit: int, total_limit: int) -> None:
        self._spool = tempfile.SpooledTemporaryFile(4 << 20)  # noqa: SIM115 (see `close`)
        self._file_limit, self._room = file_limit, total_limit
        self.openers: dict[str, Callable[[], BinaryIO]] = {}

    def close(self) -> None:
        self._spool.close()

    def put(self, name: str, data: bytes) -> None:
        start = self._spool.seek(0, io.SEEK_END)
        self._spool.write(data)
        self.openers[name] = partial(self._open, start, len(data))

    def add(self, name: str, chunks: Iterable[bytes], mode: int, *, link: bool) -> Blob:
        digest, size, held = hashlib.sha256(), 0, []
        limit = min(self._file_limit, self._room)
        for chunk in chunks:
            digest.update(chunk)
            size += len(chunk)
            if link or size <= limit:
                held.append(chunk)
        if kept := link or size <= limit:
            self.put(name, b"".join(held))
            self._room = max(0, self._room - size)
        return Blob(digest.hexdigest(), size, 0o777 if link else mode & 0o777, link, reference=not kept)

    def _open(self, start: int, size: int) -> BinaryIO:
        self._spool.seek(start)
        return io.BytesIO(self._spool.read(size))
