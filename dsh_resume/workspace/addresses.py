"""Tells whether two addresses name one git remote."""

import posixpath
import re

_URL = re.compile(r"[\w+.-]+://(?:[^/]*@)?(?P<host>\[[^]]+\]|[^/:]+)(?::\d*)?(?P<path>/.*)", re.DOTALL)
_SCP = re.compile(r"(?:[^/:]*@)?(?P<host>\[[^]]+\]|[^/:\\]{2,}):(?P<path>.+)", re.DOTALL)
_GATEWAY = re.compile(r"^(?:ssh|altssh|www)\.")
_AZURE = re.compile(r"^v3/|(?<=/)_git/")


def identity(address: str | None) -> str | None:
    """One spelling for the https, ssh and scp forms. `None` for a relative path, which is little more than a name."""
    address = (address or "").removeprefix("file://")
    if address.startswith("/"):
        return _bare(address)
    if not (found := _URL.fullmatch(address) or _SCP.fullmatch(address)):
        return None
    host, path = _GATEWAY.sub("", found["host"].lower()), _bare(found["path"]).lstrip("/").lower()
    return f"{host}/{_AZURE.sub('', path) if host == 'dev.azure.com' else path}"


def _bare(path: str) -> str:
    return posixpath.normpath(path).removesuffix(".git").rstrip("/")
