"""Finds the instruction files and skills that an agent loads, and the files of long output that its results name."""

import os
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from msgspec import structs

from dsh_resume.ir import ContextItem, Spill, ToolResult, text_of

__all__ = ["instructions_in", "skills_in", "spills_in", "up_to_repository", "with_spill"]

# It is matched from the last word that begins as a path does, since a folder's name may have spaces.
_PATH_START = re.compile(r"(?<![^\s\"'`(])(?:/|[A-Za-z]:\\)(?:(?!\s(?:/|[A-Za-z]:\\)).)*\Z")
_LONGEST_PATH = 1000


def up_to_repository(cwd: Path) -> list[Path]:
    """Return a folder and its parents, up to the top of its repository. Outside of one, return the folder alone."""
    folders = [cwd, *cwd.parents]
    return folders[: next((at for at, folder in enumerate(folders) if os.path.lexists(folder / ".git")), 0) + 1]


def instructions_in(folders: Iterable[Path], names: Iterable[str]) -> Iterator[ContextItem]:
    """Yield the files with these names in these folders."""
    names = list(names)
    paths = dict.fromkeys(folder / name for folder in folders for name in names)
    return (ContextItem("instructions", str(path)) for path in filter(os.path.isfile, paths))


def skills_in(folders: Iterable[Path]) -> Iterator[ContextItem]:
    """Yield the skills at `NAME/SKILL.md` in these folders."""
    names = {file.parent.name for folder in folders for file in folder.glob("*/SKILL.md")}
    return (ContextItem("skill", name) for name in sorted(names))


def spills_in(text: str, ending: re.Pattern[str]) -> Iterator[Spill]:
    """Yield each absolute path in a text whose end `ending` matches, with `outputs/NAME` as its stream."""
    for match in ending.finditer(text):
        if start := _PATH_START.search(text, max(0, match.start() - _LONGEST_PATH), match.start()):
            yield Spill(text[start.start() : match.end()], "outputs/" + re.split(r"[/\\]", match[0])[-1])


def with_spill(result: ToolResult, ending: re.Pattern[str], streams: Container[str]) -> ToolResult:
    """Return a result with the first of the `spills_in` its text that is among the session's streams."""
    spills = (spill for spill in spills_in(text_of(result.content), ending) if spill.stream in streams)
    return structs.replace(result, spill=next(spills, None))
