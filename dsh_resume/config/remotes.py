"""A remote's settings, whether they are typed in the config or given to `remote add`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from dsh_resume.errors import DshError

_FORMS = "Give a folder, or s3://BUCKET/PREFIX; for another provider than Amazon, give its endpoint too."
_NO_CREDENTIALS = "Credentials belong in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."


@dataclass(frozen=True)
class RemoteSettings:
    """`url` is `s3://…`, or a folder's path."""

    url: str
    endpoint: str | None = None
    region: str | None = None
    recipients: tuple[str, ...] = ()
    identity: Path | None = None
    auto_push: bool = False


def checked(remote: RemoteSettings, name: str, absolute: Callable[[Path], Path | None]) -> RemoteSettings:
    """With absolute paths. An error never repeats an address, which may hold a password."""
    url = remote.url.strip()
    if url.startswith("file:///"):
        from urllib.parse import unquote

        url = unquote(url.removeprefix("file://"))
    if url.lower().startswith("s3://"):
        if not re.fullmatch(r"[\w.-]+(/[^/?#\\\x00-\x1f]+)*", rest := url[5:].rstrip("/")) or "/." in rest:
            raise DshError(f"The URL of remote `{name}` is not s3://BUCKET/PREFIX.", hint=_NO_CREDENTIALS)
        url = f"s3://{rest}"
    elif not url or "\0" in url or re.match(r"[\w+.@-]{2,}:", url) or remote.endpoint or remote.region:
        what = "has an endpoint or region, but no bucket" if remote.endpoint or remote.region else "is of no known kind"
        raise DshError(f"The remote `{name}` {what}.", hint=_FORMS)
    else:
        url = str(absolute(Path(url)))
    if remote.endpoint and not re.fullmatch(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?[\w./-]*", remote.endpoint):
        raise DshError(f"The endpoint of remote `{name}` is not https://HOST or http://HOST.", hint=_NO_CREDENTIALS)
    if remote.region and not re.fullmatch(r"[A-Za-z0-9-]+", remote.region):
        raise DshError(f"The region of remote `{name}` is no region's name.", hint="Give one such as eu-west-1.")
    return replace(remote, url=url, identity=absolute(remote.identity) if remote.identity else None)
