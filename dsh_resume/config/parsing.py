"""Reads the config as people type it, and says what is wrong in their terms."""

import os
from collections.abc import Hashable
from dataclasses import fields, is_dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from dsh_resume.config.remotes import RemoteSettings, checked
from dsh_resume.config.settings import AdapterSettings, Settings
from dsh_resume.errors import DshError, suggestion
from dsh_resume.system.user import User

_ADAPTER_KEYS = [each.name for each in fields(AdapterSettings) if each.name != "options"]


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse_settings(data: bytes, file: Path, user: User) -> Settings:
    tree = _known(_load(data, file), Settings(), "", file)
    if isinstance(tree, dict) and isinstance(sections := tree.get("adapters"), dict):
        tree["adapters"] = {name: _with_options(section) for name, section in sections.items()}
    if isinstance(tree, dict) and isinstance(entries := tree.get("path_map"), dict):
        tree["path_map"] = {old: _mapped_to(old, new, file, user) for old, new in entries.items()}
    if isinstance(tree, dict) and isinstance(remotes := tree.get("remotes"), dict):
        tree["remotes"] = {name: _remote(name, section, file) for name, section in remotes.items()}
    try:
        settings = TypeAdapter(Settings).validate_python(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        wanted = {
            "dataclass_type": "should hold `key: value` lines",
            "dict_type": "should hold `key: value` lines",
            "tuple_type": "should be a list, such as [~/private]",
            "path_type": "should be a path",
        }.get(problem["type"]) or problem["msg"].removeprefix("Input ").partition(", unable")[0]
        message = f"In {file}, {f'`{key}`' if key else 'the file'} {wanted}, but is {problem['input']!r}."
        raise DshError(message, hint="Correct it; docs/config.md lists the settings.") from None
    return replace(
        settings,
        storage=replace(settings.storage, path=_absolute(settings.storage.path, file, user)),
        exclude=tuple(each for pattern in settings.exclude for each in _patterns(pattern, file, user)),
        remotes={
            name: checked(remote, name, lambda path: _absolute(path, file, user))
            for name, remote in settings.remotes.items()
        },
        adapters={
            name: replace(section, session_dir=_absolute(section.session_dir, file, user))
            for name, section in settings.adapters.items()
        },
    )


def _load(data: bytes, file: Path) -> object:
    try:
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "Correct that line. Indent with spaces, and put a path with backslashes in single quotes."
        raise DshError(f"{file} is not valid YAML: {line}{error.problem}.", hint=hint) from None
    except yaml.YAMLError:
        raise DshError(f"{file} is not UTF-8 text.", hint="Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise DshError(f"{file} is not valid YAML: {error}.", hint="Put quotes around that value.") from None


def _known(tree: object, defaults: Any, prefix: str, file: Path) -> object:
    """The tree without empty values, which mean the default. An unknown key is an error."""
    if not isinstance(tree, dict):
        return {} if tree is None else tree
    names = [each.name for each in fields(defaults)]
    known = {}
    for key, value in tree.items():
        if key not in names:
            raise DshError(f"{file} has an unknown setting `{prefix}{key}`.", hint=_advice(str(key), names))
        default = getattr(defaults, key)
        if value not in (None, ""):
            known[key] = _known(value, default, f"{prefix}{key}.", file) if is_dataclass(default) else value
    return known


def _advice(key: str, names: list[str]) -> str:
    if key in (each.name for each in fields(Settings().storage)):
        return "It belongs, indented, under `storage:`."
    return suggestion(key, names)


def _remote(name: object, section: object, file: Path) -> object:
    known = _known(
        {"url": section} if isinstance(section, str) else section, RemoteSettings(""), f"remotes.{name}.", file
    )
    if isinstance(known, dict) and "url" not in known:
        raise DshError(f"In {file}, the remote `{name}` has no `url`.", hint="Give a folder, or s3://BUCKET/PREFIX.")
    return known


def _with_options(section: object) -> object:
    if not isinstance(section, dict):
        return {} if section is None else section
    own = {key: value for key, value in section.items() if key in _ADAPTER_KEYS and value not in (None, "")}
    return {**own, "options": {str(key): value for key, value in section.items() if key not in _ADAPTER_KEYS}}


def _mapped_to(old: object, new: object, file: Path, user: User) -> object:
    if not isinstance(old, str) or not (old.startswith("/") or PureWindowsPath(old).is_absolute()):
        hint = "Write the folder as the other machine spells it, in full, such as /home/anna or 'C:\\Users\\anna'."
        raise DshError(f"In {file}, `path_map` has {old!r}, which is not an absolute path.", hint=hint)
    if new in (None, ""):
        hint = 'Give the folder on this machine. For the home write "~", with the quotes.'
        raise DshError(f"In {file}, `path_map` maps {old} to nothing.", hint=hint)
    return _absolute(Path(new), file, user) if isinstance(new, str) else new


def _absolute(path: Path | None, file: Path, user: User) -> Path | None:
    """A `~user` or a variable that stays unexpanded would become a folder of that name."""
    if path is None:
        return None
    whole = None if "\0" in str(path) else user.expand(user.expand_variables(str(path)))
    if whole is None or str(whole).startswith(("~", "$", "%")):
        raise DshError(f"In {file}, {str(path)!r} is not a usable path.", hint="Write it as `~/folder`, or in full.")
    return file.parent / whole


def _patterns(pattern: str, file: Path, user: User) -> list[str]:
    """A name stays as it is. A path counts as typed and without its links, since agents record either."""
    path = Path(pattern)
    if len(path.parts) == 1 and not pattern.startswith(("~", "$", "/", "./")):
        return [str(path)]
    if pattern.startswith("*"):
        return [str(path)]
    if not pattern.strip():
        raise DshError(f"In {file}, `exclude` has an empty pattern.", hint="Remove it.")
    whole = os.path.normpath(str(_absolute(path, file, user)))
    return list(dict.fromkeys([whole, os.path.realpath(whole)]))
