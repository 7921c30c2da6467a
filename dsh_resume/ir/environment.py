"""The environment layer: where and with what a session ran."""

from msgspec import Struct


class Git(Struct, frozen=True, omit_defaults=True):
    """The repository around the cwd. `remote` never holds credentials. `subfolder` is the cwd, if below the top."""

    remote: str | None = None
    branch: str | None = None
    commit: str | None = None
    subfolder: str | None = None


class Environment(Struct, frozen=True, omit_defaults=True):
    """`cwd` is spelled as on the machine that recorded it."""

    cwd: str | None = None
    git: Git | None = None
    platform: str | None = None
    agent_version: str | None = None
    model: str | None = None
