"""All that a remote has to do: keep named bytes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from dsh_resume.errors import DshError

LARGEST = 64 << 20
"""No object is longer, stored or unpacked."""
S3 = "s3://"


class Unusable(DshError):
    """An object is missing, altered or unreadable. The others may be fine."""

    kind = "remote-object"

    def __init__(self, name: str, cause: str, *, hint: str = "") -> None:
        hint = hint or "If the remote is a synced drive, wait for it. Else `dsh push --again` where it came from."
        super().__init__(f"The remote's object {name} {cause}.", hint=hint)


class Remote(Protocol):
    """A name is a path with slashes. A failure that retrying did not cure is a `DshError`."""

    def put(self, name: str, data: bytes) -> None:
        """All or nothing. Repeating a put is harmless."""

    def get(self, name: str) -> bytes:
        """`Unusable` if it is missing, or longer than `LARGEST`."""

    def names(self, folder: str, after: str = "") -> Iterator[str]:
        """The last parts of the names in `folder` that sort after `after`, in any order."""

    def delete(self, name: str) -> None:
        """Deleting what is missing is harmless."""


def connect(url: str, endpoint: str | None = None, region: str | None = None) -> Remote:
    if url.startswith(S3):
        from dsh_resume.transfer.remotes.s3 import Bucket

        return Bucket(url, endpoint, region)
    from dsh_resume.transfer.remotes.folder import Folder

    return Folder(Path(url))
