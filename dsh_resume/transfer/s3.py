"""Implements a remote in S3-compatible storage. obstore finds the credentials, retries, and follows paged listings."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from dsh_resume.errors import DshError
from dsh_resume.transfer.backend import MAX_OBJECT_BYTES, S3_SCHEME, UnusableObject
from dsh_resume.transfer.background import in_background

_NO_BUCKET = "<Code>NoSuchBucket</Code>"
_DENIED_HINT = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and their permissions for that bucket."
_RETRY_HINT = "Check the bucket's name, the endpoint, the credentials and the network. A retry sends only the rest."

_T = TypeVar("_T")


class S3Remote:
    """Implements `Remote` under a prefix of a bucket."""

    look_back = 20  # Every writer sees a put at once, so two use the same number only if they push at the same time.

    def __init__(self, url: str, endpoint: str | None, region: str | None) -> None:
        self._url = url
        bucket, _, prefix = url.removeprefix(S3_SCHEME).partition("/")
        endpoint = endpoint or os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT")
        options: dict[str, Any] = {key: value for key, value in (("endpoint", endpoint), ("region", region)) if value}
        with self._s3_errors("open"):
            self._store = S3Store(
                bucket,
                prefix=prefix.strip("/") or None,
                client_options={"allow_http": (endpoint or "").startswith("http://"), "timeout": timedelta(minutes=5)},
                retry_config={"max_retries": 8, "retry_timeout": timedelta(minutes=1)},
                **options,
            )

    def put(self, name: str, data: bytes) -> None:
        # A killed multipart upload leaves parts to pay for.
        self._request("write to", lambda: self._store.put(name, data, use_multipart=False))

    def get(self, name: str) -> bytes:
        return self._request("read", lambda: self._read(name))

    def names(self, folder: str, after: str = "") -> Iterator[str]:
        offset = f"{folder}/{after}" if after else None
        listed = self._request("list", lambda: self._store.list(folder, offset=offset, chunk_size=1000).collect())
        return (metadata["path"].removeprefix(f"{folder}/") for metadata in listed)

    def delete(self, name: str) -> None:
        self._request("write to", lambda: self._delete(name))

    def _request(self, verb: str, call: Callable[[], _T]) -> _T:
        """Make a request in a thread. While obstore waits for a server, its own thread cannot act on Ctrl-C."""
        with self._s3_errors(verb):
            return in_background(call).result()

    def _read(self, name: str) -> bytes:
        try:
            response = self._store.get(name)
        except FileNotFoundError as error:
            if _NO_BUCKET in str(error):
                raise
            raise UnusableObject(name, "is missing") from None
        data = bytearray()
        for chunk in response.stream(min_chunk_size=1 << 20):
            data += chunk
            if len(data) > MAX_OBJECT_BYTES:
                raise UnusableObject(name, "is too large")
        return bytes(data)

    def _delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._store.delete(name)

    @contextmanager
    def _s3_errors(self, verb: str) -> Iterator[None]:
        """Turn a failure into a `DshError`. Of a server's answer it shows only the code: the rest can quote a token."""
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            text = str(error)
            code = re.search(r"<Code>(\w+)</Code>", text)
            cause = code[1] if code else text.partition("\n")[0][:400].rstrip(". ")
            denied = isinstance(error, PermissionDeniedError | UnauthenticatedError) or "403 Forbidden" in text
            hint = _DENIED_HINT if denied else _RETRY_HINT
            if _NO_BUCKET in text:
                hint = "Create the bucket, or correct the remote's URL and endpoint."
            raise DshError(f"Cannot {verb} {self._url}: {cause}.", hint=hint) from None
