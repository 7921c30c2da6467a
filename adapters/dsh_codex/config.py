"""Finds Codex's configuration for a folder: by asking Codex, or else by merging its files as Codex does."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from dsh_codex.refusals import DEFAULT_PROVIDER
from dsh_resume.sdk import shaped
from dsh_resume.sdk.host import is_windows

T = TypeVar("T")

SYSTEM_FOLDER = Path("/etc/codex")

_PATH_KEYS = ("model_catalog_json", "sqlite_home")
_NOT_FOR_PROJECTS = ("model_provider", "openai_base_url", "profile", "profiles", "projects", "project_root_markers")


class Layers(NamedTuple):
    """The merged configuration. `problem` says why some of it could not be used."""

    values: dict[str, Any]
    problem: str | None = None

    def get(self, kind: type[T], *keys: str) -> T | None:
        """Return the value at a dotted key, or `None` if it is absent or of another kind."""
        value: object = self.values
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return shaped(value, kind)

    @property
    def provider(self) -> str:
        return self.get(str, "model_provider") or DEFAULT_PROVIDER

    @property
    def uses_relay(self) -> bool:
        """Return whether the provider `openai` is pointed at another endpoint than OpenAI's."""
        url = self.get(str, "openai_base_url") or ""
        is_official = url.startswith(("https://api.openai.com/", "https://chatgpt.com/"))
        return self.provider == DEFAULT_PROVIDER and bool(url) and not is_official


def ask_codex(program: str | None, env: Mapping[str, str], home: Path, cwd: Path) -> Layers:
    """Return the configuration as Codex reports it, or that of the files if it cannot.

    Only Codex knows the layers that come from an account or from device management. It is not started in a home where
    it has never run, because it would fill that home.
    """
    from dsh_codex.app_server import RequestFailed, RequestRefused, request  # Only a restore pays for psutil.

    files = read_layers(env, home, cwd)
    if (
        program is None
        or not cwd.is_dir()
        or not any((home / name).exists() for name in ("installation_id", "auth.json"))
    ):
        return files
    try:
        answer = request(program, env, home, "config/read", {"cwd": str(cwd)})
    except RequestRefused as reason:
        return files._replace(problem=files.problem or f"The configuration cannot be read ({reason})")
    except RequestFailed:
        return files
    values = shaped(answer.get("config"), dict[str, Any]) if isinstance(answer, dict) else None
    if values is None:
        return files
    return Layers(_with_profile(values | {"tools": files.values.get("tools")}))  # The answer leaves out most of these.


def read_layers(env: Mapping[str, str], home: Path, cwd: Path | None = None) -> Layers:
    """Merge the system's file, the user's, those of a trusted project, and the administrator's, which wins."""
    system = Path(env.get("PROGRAMDATA", "C:/ProgramData"), "OpenAI/Codex") if is_windows() else SYSTEM_FOLDER
    layers = Layers({})
    for path in (system / "config.toml", home / "config.toml"):
        layers = _with_file(layers, path, env)
    layers = layers._replace(values=_with_profile(layers.values))
    for folder in list(_trusted_folders(layers, cwd)) if cwd else ():
        if folder / ".codex" != home:
            layers = _with_file(layers, folder / ".codex/config.toml", env, _NOT_FOR_PROJECTS)
    return _with_file(layers, (home if is_windows() else system) / "managed_config.toml", env)


def newest_database(layers: Layers, env: Mapping[str, str], home: Path, name: str) -> Path | None:
    """Return the one of Codex's databases `NAME_N.sqlite` that has the highest schema number."""
    folder = layers.get(str, "sqlite_home") or env.get("CODEX_SQLITE_HOME") or home
    return max(Path(folder).glob(f"{name}_*.sqlite"), key=lambda path: (len(path.name), path.name), default=None)


def project_folders(layers: Layers, cwd: Path) -> list[Path]:
    """Return the folders from the project's root down to `cwd`. Without a root, that is `cwd` alone."""
    markers = layers.get(list[str], "project_root_markers")
    folders = [cwd, *cwd.parents]
    for depth, folder in enumerate(folders):
        if any(os.path.exists(folder / marker) for marker in ([".git"] if markers is None else markers)):  # noqa: PTH110 (never raises)
            return folders[depth::-1]
    return [cwd]


def _trusted_folders(layers: Layers, cwd: Path) -> Iterator[Path]:
    """Yield the project's folders whose own entry, or else their root's or their main checkout's, says `trusted`."""
    folders = project_folders(layers, cwd)
    roots = [folders[0], *_main_checkout(folders[0])]
    for folder in folders:
        levels = (layers.get(str, "projects", str(key), "trust_level") for key in (folder, *roots))
        if next(filter(None, levels), None) == "trusted":
            yield folder


def _main_checkout(root: Path) -> list[Path]:
    """Return the checkout that a linked worktree belongs to, in a list that is empty for any other folder."""
    try:
        pointer = (root / ".git").read_text(encoding="utf-8")
    except (OSError, ValueError):
        return []
    git_folder = Path(os.path.normpath(root / pointer.removeprefix("gitdir:").strip()))
    return [git_folder.parents[2]] if git_folder.match("*/worktrees/*") else []


def _with_file(layers: Layers, path: Path, env: Mapping[str, str], ignored: tuple[str, ...] = ()) -> Layers:
    import tomllib  # A listing does not pay for loading it.

    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return layers
    except (OSError, ValueError, RecursionError) as error:
        return layers._replace(problem=layers.problem or f"{path} cannot be read ({error})")
    for key in _PATH_KEYS:
        if isinstance(value := values.get(key), str):
            values[key] = str(Path(env["HOME"], value[2:]) if value.startswith("~/") else path.parent / value)
    allowed = {key: value for key, value in values.items() if key not in ignored}
    return layers._replace(values=_merged(layers.values, allowed))


def _with_profile(values: dict[str, Any]) -> dict[str, Any]:
    """Apply the table that `profile` names, as older releases do. Newer ones refuse that key."""
    return _merged(values, Layers(values).get(dict, "profiles", str(values.get("profile"))) or {})


def _merged(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for key, value in upper.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merged(merged[key], value)
        elif value is not None:
            merged[key] = value
    return merged
