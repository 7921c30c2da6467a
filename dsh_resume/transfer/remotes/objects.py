"""Compressed, perhaps encrypted, and named by the hash of what is stored: so a name says nothing about the content."""

import hashlib
import io

import zstandard

from dsh_resume.transfer import age
from dsh_resume.transfer.remotes.backend import LARGEST, Remote, Unusable

_LEVEL = 6


class Objects:
    """`sent` and `received` count stored bytes. `readers` stands for the set of recipients, and is empty without."""

    def __init__(self, remote: Remote, recipients: age.Recipients | None, identities: age.Identities | None) -> None:
        self.remote, self._recipients, self._identities = remote, recipients, identities
        self.encrypts = recipients is not None
        keys = sorted({" ".join(key.split()[:2]) for key in recipients.keys}) if recipients else []
        self.readers = hashlib.sha256("\n".join(keys).encode()).hexdigest()[:32] if keys else ""
        self.sent = self.received = 0

    def put(self, prefix: str, plain: bytes) -> str:
        """Returns the hash, which follows `prefix` in the name."""
        data = zstandard.ZstdCompressor(_LEVEL).compress(plain)
        if self._recipients:
            self._recipients.encrypt(io.BytesIO(data), sealed := io.BytesIO())
            data = sealed.getvalue()
        digest = hashlib.sha256(data).hexdigest()
        self.remote.put(prefix + digest, data)
        self.sent += len(data)
        return digest

    def get(self, name: str) -> bytes:
        data = self.remote.get(name)
        self.received += len(data)
        if not name.endswith(hashlib.sha256(data).hexdigest()):
            raise Unusable(name, "is cut short or altered")
        if age.is_encrypted(source := io.BytesIO(data)):
            if self._identities is None:
                hint = "Give your private key's file with --identity, or as the remote's `identity` in the config."
                raise age.Locked("The remote is encrypted.", hint=hint)
            self._identities.decrypt(source, opened := io.BytesIO(), f"The remote's object {name}")
            data = opened.getvalue()
        plain = bytearray()
        try:
            with zstandard.ZstdDecompressor(max_window_size=LARGEST).stream_reader(data) as reader:
                while len(plain) <= LARGEST and (chunk := reader.read(1 << 20)):
                    plain += chunk
        except zstandard.ZstdError as error:
            raise Unusable(name, "cannot be unpacked") from error
        if len(plain) > LARGEST:
            raise Unusable(name, "unpacks to more than any may")
        return bytes(plain)
