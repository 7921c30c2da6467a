"""Changes one entry under `remotes:`, and leaves the text of all other sections as the user typed it."""

import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import yaml

from dsh_resume.config.parser import parse_settings
from dsh_resume.config.remotes import RemoteSettings
from dsh_resume.config.settings import Settings
from dsh_resume.errors import DshError, os_errors
from dsh_resume.system.files import replace_file
from dsh_resume.system.locks import file_lock
from dsh_resume.system.user import User

_REMOTES_SECTION = re.compile(r"^remotes[ \t]*:.*\n(?:(?:[ \t]*(?:#.*)?\r?\n)*[ \t]+[^\s#].*\n)*", re.MULTILINE)


def set_remote(file: Path, name: str, remote: RemoteSettings | None, user: User) -> Settings:
    """Write a remote into the config, or remove it if `remote` is None. Return the settings that result."""
    with os_errors(f"change {file}"):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        real_file = file.resolve()  # Dotfile managers make the config a symbolic link.
        with file_lock(file.with_name("config.lock")):
            old_data = real_file.read_bytes() if real_file.exists() else b""
            new_data = _with_remote(old_data, name, remote, file)
            settings = parse_settings(new_data, file, user)  # This also keeps an invalid config from being written.
            replace_file(real_file, new_data)
    return settings


def _with_remote(data: bytes, name: str, remote: RemoteSettings | None, file: Path) -> bytes:
    """Return the edited config, after checking that it means exactly what was intended."""
    other_sections = yaml.safe_load(data) or {}
    entries = {**(other_sections.pop("remotes", None) or {}), name: _entry_of(remote) if remote else None}
    remotes = {key: entry for key, entry in entries.items() if entry}
    section = {"remotes": remotes} if remotes else {}
    with suppress(UnicodeError, yaml.YAMLError):
        section_text = yaml.safe_dump(section, sort_keys=False, allow_unicode=True, width=1 << 20) if section else ""
        edited = _replace_section(data.decode("utf-8-sig"), section_text).encode()
        if (yaml.safe_load(edited) or {}) == other_sections | section:
            return edited
    message = f"{file} is written in a way that this command cannot edit."
    raise DshError(message, hint="Change its `remotes:` section by hand.")


def _entry_of(remote: RemoteSettings) -> dict[str, object]:
    """Return a remote's settings as plain values for YAML, without those that are not set."""
    entry = asdict(remote)
    entry["recipients"] = list(remote.recipients)
    entry["identity"] = str(remote.identity) if remote.identity else None
    return {key: value for key, value in entry.items() if value}


def _replace_section(text: str, section_text: str) -> str:
    """Replace the `remotes:` section, or append one, with the line ends that the text uses."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if text and not text.endswith("\n"):
        text += newline
    match = _REMOTES_SECTION.search(text)
    start, end = match.span() if match else (len(text), len(text))
    return text[:start] + section_text.replace("\n", newline) + text[end:]
