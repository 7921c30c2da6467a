"""A stream that is made from rows: in memory, or in a temporary file once it is large."""

import io
import os
import weakref
from pathlib import Path
from typing import BinaryIO

_IN_MEMORY = 16 << 20


class Spool:
    """Bytes that can be opened many times. A plain graph repeats all messages in each row, so they can be many."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._path: Path | None = None

    def add(self, data: bytes) -> None:
        self._buffer += data
        if len(self._buffer) > _IN_MEMORY:
            self._flush()

    def open(self) -> BinaryIO:
        return io.BytesIO(self._buffer) if self._path is None else self._flush().open("rb")

    def _flush(self) -> Path:
        if self._path is None:
            import tempfile  # Every command loads this module, and few threads get here.

            descriptor, name = tempfile.mkstemp(prefix="dsh-thread-")
            os.close(descriptor)
            self._path = Path(name)
            weakref.finalize(self, self._path.unlink, missing_ok=True)
        with self._path.open("ab") as file:
            file.write(self._buffer)
        self._buffer.clear()
        return self._path
