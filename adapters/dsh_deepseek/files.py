"""Names a session's files, and finds those that its events refer to: images, subagents and long outputs."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from dsh_deepseek.records import EVENTS
from dsh_resume.sdk import shaped
from dsh_resume.sdk.resources import spills_in
from dsh_resume.sdk.zstd import frame

MAIN = r"session(?:\.v(\d{1,9}))?\.jsonl(?:\.zstd)?"
SESSION_ID = r"\w[\w.-]*"
SPILL = re.compile(r"dsh-(?:spill|subprocess)-\w+[/\\](?:session-\w+[/\\])?\w[\w.~-]*\.(?:txt|log)")

_IMAGE_ID = re.compile(rb'"attachmentId": ?"sha256:([0-9a-f]{64})"')


def project_name(cwd: Path) -> str:
    """Return the name of the folder that holds a project's sessions."""

    def escaped(match: re.Match[str]) -> str:
        return "~" + match[0].encode("utf-16-be", "surrogatepass").hex("~", 2).upper()

    name = re.sub(r"[^A-Za-z0-9._-]+", escaped, re.sub(r"[/\\:]+", "-", str(cwd)))
    return f"--{name.lstrip('-')[:251] or 'root'}--"


def format_of(main: Path) -> int:
    """Return the format's version that a main file's name gives."""
    match = re.fullmatch(MAIN, main.name)
    return int(match[1] or 0) if match else -1


def image_path(objects: Path, digest: str) -> Path:
    return objects / digest[:2] / digest


def packed(lines: Iterable[bytes], path: Path) -> Iterator[bytes]:
    """Yield the content of a main file. If it is compressed, the header must be alone in the first frame."""
    lines = iter(lines)
    if path.suffix == ".zstd":
        yield from frame(islice(lines, 1))
        yield from frame(lines)
    else:
        yield from lines


def side_files(main: Path, objects: Path) -> dict[str, Path]:
    """Return the files that a session and its subagents name, by the names of their streams."""
    found: dict[str, Path] = {}
    pending = [main]
    while pending:
        with suppress(FileNotFoundError):
            for name, path in _named_in(pending.pop(), objects):
                if name not in found and name.startswith("subagents/"):
                    pending.append(path)
                found.setdefault(name, path)
    return found


def _named_in(main: Path, objects: Path) -> Iterator[tuple[str, Path]]:
    with main.open("rb") as file:
        for _, raw, event in EVENTS.read(file):
            for digest in map(bytes.decode, _IMAGE_ID.findall(raw)):
                yield f"attachments/{digest}", image_path(objects, digest)
            if event.type == "subagent/catalog":
                child = str((shaped(event.data, dict[str, Any]) or {}).get("childId"))
                folders = main.parent.parent.parent.glob(f"--*--/{child}") if re.fullmatch(SESSION_ID, child) else ()
                mains = [path for folder in folders for path in folder.iterdir() if format_of(path) >= 0]
                if newest := max(mains, key=format_of, default=None):
                    yield f"subagents/{child}/{newest.name}", newest
            elif event.type == "tool/result" and b"dsh-s" in raw:
                for text in _strings(shaped(event.data, dict[str, Any])):
                    yield from ((spill.stream, Path(spill.path)) for spill in spills_in(text, SPILL))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
