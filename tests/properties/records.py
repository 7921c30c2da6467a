"""Takes a session's main stream apart and puts it together again, however its agent stores it."""

import json

import pytest
import zstandard

_ZSTD = b"\x28\xb5\x2f\xfd"


class Records:
    """JSON lines, which may be compressed, or one JSON document. A test skips for a format that is not JSON."""

    def __init__(self, data):
        self._is_packed = data.startswith(_ZSTD)
        self.text = (
            zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()
            if self._is_packed
            else data
        )
        if not self.text.startswith((b"{", b"[")):
            pytest.skip("the format is not JSON")
        self._lines = [self.text] if self.text.partition(b"\n")[0] in (b"{", b"[") else self.text.splitlines()

    def values(self):
        return [json.loads(line) for line in self._lines]

    def encoded(self, values):
        return self.packed("".join(json.dumps(value) + "\n" for value in values).encode())

    def packed(self, text):
        return b"".join(map(zstandard.compress, text.splitlines(keepends=True))) if self._is_packed else text
