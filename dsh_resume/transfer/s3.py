"""A remote in S3-compatible storage. obstore finds the credentials, retries with back-off, and follows pages."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from dsh_resume.errors import DshError
from dsh_resume.transfer.backend import LARGEST, S3, Unusable

_CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what they may do in that bucket."

_AGAIN = "Check the bucket's name, the endpoint, the credentials and the network. A new try sends only the rest."


class Bucket:
    def __init__(self, url: str, endpoint: str | None, region: str | None) -> None:
        self._url = url
        bucket, _, prefix = url.removeprefix(S3).partition("/")
        endpoint = endpoint or os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT")
        given: dict[str, Any] = {key: value for key, value in (("endpoint", endpoint), ("region", region)) if value}
        with self._explained("open"):
            self._store = S3Store(
                bucket,
                prefix=prefix.strip("/") or None,
                client_options={"allow_http": (endpoint or "").startswith("http://"), "timeout": timedelta(minutes=5)},
                retry_config={"max_retries": 8, "retry_timeout": timedelta(minutes=1)},
                **given,
            )

    def put(self, name: str, data: bytes) -> None:
        with self._explained("write to"):
            self._store.put(name, data, use_multipart=False)  # a killed multipart upload leaves parts to pay for

    def get(self, name: str) -> bytes:
        with self._explained("read"):
            try:
                answer = self._store.get(name)
            except FileNotFoundError:
                raise Unusable(name, "is missing") from None
            data = bytearray()
            for chunk in answer.stream(min_chunk_size=1 << 20):
                data += chunk
                if len(data) > LARGEST:
                    raise Unusable(name, "is too large")
            return bytes(data)

    def names(self, folder: str, after: str = "") -> Iterator[str]:
        with self._explained("list"):
            for page in self._store.list(folder, offset=f"{folder}/{after}" if after else None, chunk_size=1000):
                yield from (each["path"].removeprefix(f"{folder}/") for each in page)

    def delete(self, name: str) -> None:
        with self._explained("write to"), suppress(FileNotFoundError):
            self._store.delete(name)

    @contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            text = str(error)
            code = re.search(r"<Code>(\w+)</Code>", text)  # the rest of a refusal can quote a session token
            denied = isinstance(error, PermissionDeniedError | UnauthenticatedError) or "403 Forbidden" in text
            cause = code[1] if code else text.partition("\n")[0][:400].rstrip(". ")
            raise DshError(f"Cannot {doing} {self._url}: {cause}.", hint=_CREDENTIALS if denied else _AGAIN) from None
