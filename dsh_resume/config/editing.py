"""Changes one entry under `remotes:`, and leaves the text of all other sections as the user typed it."""

import re
from pathlib import Path

import yaml

from dsh_resume.config.parsing import parse_settings
from dsh_resume.errors import DshError, os_errors
from dsh_resume.system.files import replace_file
from dsh_resume.system.locks import file_lock
from dsh_resume.system.user import User

_SECTION = re.compile(r"^remotes[ \t]*:.*\n(?:(?:[ \t]*(?:#.*)?\r?\n)*[ \t]+[^\s#].*\n)*", re.MULTILINE)


def set_remote(file: Path, name: str, entry: dict[str, object] | None, user: User) -> None:
    """None removes it."""
    with os_errors(f"change {file}"):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        real = file.resolve()  # dotfile managers link it
        with file_lock(file.with_name("config.lock")):
            data = _changed(real.read_bytes() if real.exists() else b"", name, entry, file)
            parse_settings(data, file, user)
            replace_file(real, data)


def _changed(data: bytes, name: str, entry: dict[str, object] | None, file: Path) -> bytes:
    tree = yaml.safe_load(data) or {}
    remotes = {key: value for key, value in {**(tree.pop("remotes", None) or {}), name: entry}.items() if value}
    section = {"remotes": remotes} if remotes else {}
    try:
        text = data.decode("utf-8-sig")
        newline = "\r\n" if "\r\n" in text else "\n"
        text += newline if text and not text.endswith("\n") else ""
        new = yaml.safe_dump(section, sort_keys=False, allow_unicode=True, width=1 << 20) if section else ""
        start, end = match.span() if (match := _SECTION.search(text)) else (len(text), len(text))
        changed = (text[:start] + new.replace("\n", newline) + text[end:]).encode()
        if (yaml.safe_load(changed) or {}) == tree | section:
            return changed
    except (UnicodeError, yaml.YAMLError):
        pass
    raise DshError(f"{file} is written in a way that this cannot edit.", hint="Change its `remotes:` by hand.")
