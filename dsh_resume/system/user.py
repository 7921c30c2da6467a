"""The user whose files a command works on: a home folder, environment variables, and the folders that follow."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from dsh_resume.system.host import is_macos
from dsh_resume.system.programs import which

IS_POSIX = os.name == "posix"

_VARIABLE = re.compile(r"\$(\w+)|\$\{([^}]*)\}" + ("" if IS_POSIX else r"|%(\w+)%"), re.ASCII)


def user_id() -> int:
    """Return this process's user number, which is 0 on Windows."""
    return os.getuid() if hasattr(os, "getuid") else 0


class AppFolders(NamedTuple):
    config: Path
    data: Path
    cache: Path


class User(NamedTuple):
    """A home folder and the environment that goes with it."""

    home: Path
    env: Mapping[str, str]

    @classmethod
    def of(cls, home: str | os.PathLike[str] | None = None, env: Mapping[str, str] | None = None) -> Self:
        """Return this process's user, with another home or environment where one is given."""
        variable = "HOME" if IS_POSIX else "USERPROFILE"
        env = os.environ if env is None else env
        if home is None:
            return cls(Path(env.get(variable) or Path.home()), env)
        home = Path(home).absolute()
        return cls(home, {**env, variable: str(home)})

    def expand(self, path: str | os.PathLike[str]) -> Path:
        """Replace a leading `~` as a shell would. One that names no user stays."""
        path = Path(path)
        if path.parts[:1] == ("~",):
            return self.home.joinpath(*path.parts[1:])
        return Path(os.path.expanduser(path))  # noqa: PTH111 (never raises)

    def expand_variables(self, text: str) -> str:
        """Replace `$NAME` and `${NAME}`, and on Windows `%NAME%`. One that is not set stays."""
        return _VARIABLE.sub(lambda match: self.env.get(match[match.lastindex or 0], match[0]), text)

    def which(self, program: str) -> str | None:
        return which(program, self.env)

    def app_folders(self, app: str) -> AppFolders:
        """Return where the system's conventions put an application's files."""
        if self.env is os.environ and IS_POSIX:  # On Windows it would ignore the environment.
            from platformdirs import PlatformDirs

            found = PlatformDirs(app, appauthor=False)
            return AppFolders(found.user_config_path, found.user_data_path, found.user_cache_path)
        # platformdirs knows only this process's user.
        if not IS_POSIX:
            local = Path(self.env.get("LOCALAPPDATA") or self.home / "AppData/Local", app)
            return AppFolders(local, local, local / "Cache")
        defaults = (".config", ".local/share", ".cache")
        if is_macos():
            defaults = ("Library/Application Support", "Library/Application Support", "Library/Caches")
        chosen = (self.env.get(f"XDG_{kind}_HOME", "").strip() for kind in ("CONFIG", "DATA", "CACHE"))
        return AppFolders(*(Path(own or self.home / usual, app) for own, usual in zip(chosen, defaults, strict=True)))
