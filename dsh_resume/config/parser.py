"""Parses the config as people type it, and explains a mistake in their terms."""

import os
from collections.abc import Hashable
from dataclasses import fields, is_dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from dsh_resume.config.remotes import RemoteSettings, validate_remote
from dsh_resume.config.settings import AdapterSettings, PriceSettings, Settings, StorageSettings
from dsh_resume.errors import DshError, suggestion
from dsh_resume.system.user import User

_ADAPTER_KEYS = [field.name for field in fields(AdapterSettings) if field.name != "options"]

# These replace pydantic's messages where those speak of Python's types.
_EXPECTATIONS = {
    "dataclass_type": "should hold `key: value` lines",
    "dict_type": "should hold `key: value` lines",
    "tuple_type": "should be a list, such as [~/private]",
    "path_type": "should be a path",
}


class _UniqueKeyLoader(yaml.SafeLoader):
    """Refuses a repeated key, where YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse_settings(data: bytes, file: Path, user: User) -> Settings:
    """Return the settings in `data`, with absolute paths. Errors name `file`, and relative paths start beside it."""
    tree = _clean_section(_load_yaml(data, file), Settings(), "", file)
    if isinstance(tree, dict):
        if isinstance(adapters := tree.get("adapters"), dict):
            tree["adapters"] = {name: _adapter_section(section) for name, section in adapters.items()}
        if isinstance(path_map := tree.get("path_map"), dict):
            tree["path_map"] = {old: _path_map_target(old, new, file, user) for old, new in path_map.items()}
        if isinstance(remotes := tree.get("remotes"), dict):
            tree["remotes"] = {name: _remote_section(name, section, file) for name, section in remotes.items()}
        if isinstance(prices := tree.get("prices"), dict):
            tree["prices"] = _prices_section(prices, file)
    return _with_absolute_paths(_validate(tree, file), file, user)


def _load_yaml(data: bytes, file: Path) -> object:
    try:
        return yaml.load(data, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "Correct that line. Indent with spaces, and put a path with backslashes in single quotes."
        raise DshError(f"{file} is not valid YAML: {line}{error.problem}.", hint=hint) from None
    except yaml.YAMLError:
        raise DshError(f"{file} is not UTF-8 text.", hint="Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise DshError(f"{file} is not valid YAML: {error}.", hint="Put quotes around that value.") from None


def _clean_section(section: object, defaults: Any, prefix: str, file: Path) -> object:
    """Return a section without its empty values, which mean the default. A key that `defaults` lacks is an error."""
    if not isinstance(section, dict):
        return {} if section is None else section
    names = [field.name for field in fields(defaults)]
    cleaned = {}
    for key, value in section.items():
        if key not in names:
            raise DshError(f"{file} has an unknown setting `{prefix}{key}`.", hint=_unknown_key_hint(str(key), names))
        default = getattr(defaults, key)
        if value not in (None, ""):
            cleaned[key] = _clean_section(value, default, f"{prefix}{key}.", file) if is_dataclass(default) else value
    return cleaned


def _unknown_key_hint(key: str, names: list[str]) -> str:
    if key in (field.name for field in fields(StorageSettings)):
        return "It belongs, indented, under `storage:`."
    return suggestion(key, names)


def _adapter_section(section: object) -> object:
    """Return an adapter's section with the keys that only the adapter knows moved under `options`."""
    if not isinstance(section, dict):
        return {} if section is None else section
    common = {key: value for key, value in section.items() if key in _ADAPTER_KEYS and value not in (None, "")}
    return {**common, "options": {str(key): value for key, value in section.items() if key not in _ADAPTER_KEYS}}


def _path_map_target(old: object, new: object, file: Path, user: User) -> object:
    """Check an entry of `path_map`, and return the folder on this machine that it maps to."""
    if not isinstance(old, str) or not (old.startswith("/") or PureWindowsPath(old).is_absolute()):
        hint = "Write the folder as the other machine spells it, in full, such as /home/anna or 'C:\\Users\\anna'."
        raise DshError(f"In {file}, `path_map` has {old!r}, which is not an absolute path.", hint=hint)
    if new in (None, ""):
        hint = 'Give the folder on this machine. For the home folder write "~", with the quotes.'
        raise DshError(f"In {file}, `path_map` maps {old} to nothing.", hint=hint)
    return _absolute(Path(new), file, user) if isinstance(new, str) else new


def _remote_section(name: object, section: object, file: Path) -> object:
    """Return a remote's section, for which a URL alone is a short form."""
    if isinstance(section, str):
        section = {"url": section}
    cleaned = _clean_section(section, RemoteSettings(url=""), f"remotes.{name}.", file)
    if isinstance(cleaned, dict) and "url" not in cleaned:
        raise DshError(f"In {file}, the remote `{name}` has no `url`.", hint="Give a folder, or s3://BUCKET/PREFIX.")
    return cleaned


def _prices_section(prices: dict[object, object], file: Path) -> dict[str, object]:
    """Return the entries by their models' names in lower case."""
    entries: dict[str, object] = {}
    for model, section in prices.items():
        name, subject = str(model).strip().lower(), f"In {file}, `prices.{model}`"
        if name in entries:
            raise DshError(f"{subject} is given twice.", hint="Remove one of them.")
        # Within braces, YAML reads `input: 1,25` as the price 1 and a key 25.
        if isinstance(section, dict) and any(str(key)[:1].isdigit() for key in section):
            raise DshError(f"{subject} has a number with a comma.", hint="Write it with a point, such as 1.25.")
        entries[name] = entry = _clean_section(section, PriceSettings(), f"prices.{model}.", file)
        if not entry or (isinstance(entry, dict) and any(isinstance(price, bool) for price in entry.values())):
            hint = "Give US dollars for a million tokens, such as {input: 3, output: 15, cache_read: 0.3}."
            raise DshError(f"{subject} lacks a price.", hint=hint)
    return entries


def _validate(tree: object, file: Path) -> Settings:
    try:
        return TypeAdapter(Settings).validate_python(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        subject = f"`{key}`" if key else "the file"
        pydantic_wording = problem["msg"].removeprefix("Input ").partition(", unable")[0]
        expectation = _EXPECTATIONS.get(problem["type"], pydantic_wording)
        message = f"In {file}, {subject} {expectation}, but is {problem['input']!r}."
        raise DshError(message, hint="Correct it; docs/config.md lists the settings.") from None


def _with_absolute_paths(settings: Settings, file: Path, user: User) -> Settings:
    absolute = partial(_absolute, file=file, user=user)

    def absolute_if_set(path: Path | None) -> Path | None:
        return None if path is None else absolute(path)

    return replace(
        settings,
        storage=replace(settings.storage, path=absolute_if_set(settings.storage.path)),
        exclude=tuple(form for pattern in settings.exclude for form in _exclude_forms(pattern, file, user)),
        remotes={name: validate_remote(remote, name, absolute) for name, remote in settings.remotes.items()},
        adapters={
            name: replace(section, session_dir=absolute_if_set(section.session_dir))
            for name, section in settings.adapters.items()
        },
    )


def _absolute(path: Path, file: Path, user: User) -> Path:
    """Expand `~` and variables in a path, and resolve it against the config's folder.

    A `~user` or a variable that stays unexpanded is an error, as it would become a folder of that name.
    """
    expanded = None if "\0" in str(path) else user.expand(user.expand_variables(str(path)))
    if expanded is None or str(expanded).startswith(("~", "$", "%")):
        raise DshError(f"In {file}, {str(path)!r} is not a usable path.", hint="Write it as `~/folder`, or in full.")
    return file.parent / expanded


def _exclude_forms(pattern: str, file: Path, user: User) -> list[str]:
    """Return the forms in which a pattern under `exclude` is matched.

    A name stays as it is. A path counts both as typed and with its links resolved, since agents record either.
    """
    path = Path(pattern)
    is_name = len(path.parts) == 1 and not pattern.startswith(("~", "$", "/", "./"))
    if is_name or pattern.startswith("*"):
        return [str(path)]
    if not pattern.strip():
        raise DshError(f"In {file}, `exclude` has an empty pattern.", hint="Remove it.")
    absolute = os.path.normpath(_absolute(path, file, user))
    without_drive = [os.path.normpath(path)] if pattern.startswith("/") else []  # It may be another system's folder.
    return list(dict.fromkeys([absolute, os.path.realpath(absolute), *without_drive]))
