"""Defines and validates a remote's settings, whether they are typed in the config or given to `remote add`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from dsh_resume.errors import DshError

_URL_HINT = "Give a folder, or s3://BUCKET/PREFIX. For a provider other than Amazon, give its endpoint too."
_CREDENTIALS_HINT = "Credentials belong in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."


@dataclass(frozen=True)
class RemoteSettings:
    """An entry under `remotes:`. `url` is `s3://…`, or the path of a folder."""

    url: str
    endpoint: str | None = None
    region: str | None = None
    recipients: tuple[str, ...] = ()
    identity: Path | None = None
    auto_push: bool = False
    auto_sync: bool = False


def validate_remote(remote: RemoteSettings, name: str, make_absolute: Callable[[Path], Path]) -> RemoteSettings:
    """Check a remote's settings, and return them with absolute paths.

    An error never repeats an address, which may hold a password.
    """
    url = _normalize_url(remote, name, make_absolute)
    if remote.endpoint and not re.fullmatch(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?[\w./-]*", remote.endpoint):
        raise DshError(f"The endpoint of remote `{name}` is not https://HOST or http://HOST.", hint=_CREDENTIALS_HINT)
    if remote.region and not re.fullmatch(r"[A-Za-z0-9-]+", remote.region):
        raise DshError(f"The region of remote `{name}` is not a region's name.", hint="Give one such as eu-west-1.")
    return replace(remote, url=url, identity=make_absolute(remote.identity) if remote.identity else None)


def _normalize_url(remote: RemoteSettings, name: str, make_absolute: Callable[[Path], Path]) -> str:
    """Return the remote's URL as `s3://BUCKET/PREFIX`, or as the absolute path of a folder."""
    url = remote.url.strip()
    if url.startswith("file:///"):
        from urllib.parse import unquote

        url = unquote(url.removeprefix("file://"))
    if url.lower().startswith("s3://"):
        location = url[len("s3://") :].rstrip("/")
        if not re.fullmatch(r"[\w.-]+(/[^/?#\\\x00-\x1f]+)*", location) or "/." in location:
            raise DshError(f"The URL of remote `{name}` is not s3://BUCKET/PREFIX.", hint=_CREDENTIALS_HINT)
        return f"s3://{location}"
    if remote.endpoint or remote.region:
        raise DshError(f"The remote `{name}` has an endpoint or region, but no bucket.", hint=_URL_HINT)
    has_scheme_or_host = re.match(r"[\w+.@-]{2,}:", url)  # A single letter before the colon is a Windows drive.
    if not url or "\0" in url or has_scheme_or_host:
        raise DshError(f"The remote `{name}` is neither a folder nor an S3 bucket.", hint=_URL_HINT)
    return str(make_absolute(Path(url)))
