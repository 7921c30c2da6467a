"""Finds the files that belong to a session, and puts a saved session back."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Raw, Struct, json

from dsh_qwen.records import RECORDS
from dsh_resume.sdk import Owner, SideFile, Source, Stream, Target, dump_line, shaped
from dsh_resume.sdk.liveness import by_folder, by_pid
from dsh_resume.sdk.original import Original, Placement, chunks_of
from dsh_resume.sdk.settings import load_settings

_SPILL_NAME = r"[\w-][\w.-]*\.(?:output|txt)"
SPILL = re.compile(rf"[/\\]+tmp[/\\]+[0-9a-f]{{64}}[/\\]+(?:tool-results[/\\]+)?({_SPILL_NAME})\b", re.ASCII)
_RECORDED_SPILL = re.compile(rf"[0-9a-f]{{64}}[/\\]+(?:tool-results[/\\]+)?({_SPILL_NAME})\b".encode())


class _Claim(Struct):
    pid: int
    started_at: float | None = None


def side_files(path: Path, root: Path) -> dict[str, Path]:
    """Return the subagents' files, and the long outputs that the session names in its own project's folder."""
    if not path.is_relative_to(root):
        return {}
    project = root / path.relative_to(root).parts[0]
    transcripts = (project / "subagents" / path.stem).glob("agent-*.jsonl")  # The files beside them hold approvals.
    files = {f"subagents/{file.name}": file for file in sorted(transcripts)}
    if cwd := _cwd_of(path):
        with path.open("rb") as file:
            lines = (line for line in file if b"saved to: " in line)
            names = [name.decode() for line in lines for name in _RECORDED_SPILL.findall(line)]
        files |= {f"outputs/{name}": _spill(root, cwd, name) for name in names}
    return files


def _spill(root: Path, cwd: Path | str, name: str) -> Path:
    folder = root.with_name("tmp") / hashlib.sha256(os.fsencode(os.path.normcase(cwd))).hexdigest()
    return folder / "tool-results" / name if name.endswith(".txt") else folder / name


def _cwd_of(path: Path) -> str | None:
    return next((record.cwd for record in RECORDS.first(path) if record.cwd), None)


def owners(sessions: Mapping[str, Source]) -> dict[str, Owner]:
    """Return who has each session. Only a terminal leaves its pid beside one, so any other is known by its folder."""
    files = {key: source.path for key, source in sessions.items()}
    claims = {key: load_settings(path.with_suffix(".runtime.json"), _Claim) for key, path in files.items()}
    claimed = by_pid(files, [(key, claim.pid, claim.started_at) for key, claim in claims.items() if claim])
    known = {key: owner for key, owner in claimed.items() if owner.is_open}
    return by_folder(files, _cwd_of, names=["qwen"], scripts=["qwen"]) | known


def place(original: Original, target: Target, root: Path) -> Placement:
    """Place a session in the folder of `target`, which is a new session of the same project."""
    key, (main, *others) = original.session_id, original.streams
    if not re.fullmatch(r"[0-9a-fA-F-]{32,36}", key):
        raise original.refusal("Qwen Code opens only a session whose id is a UUID")
    original.check_names("[^/]+", rf"subagents/agent-[^/]+\.jsonl|outputs/{_SPILL_NAME}")
    path = target.path.with_name(f"{key}.jsonl")
    files = [SideFile(path, _moved(main, target.cwd) if original.moved else chunks_of(main))]
    for stream in others:
        kind, _, name = stream.name.partition("/")
        where = _spill(root, target.cwd, name) if kind == "outputs" else path.parent.with_name(kind) / key / name
        files.append(SideFile(where, chunks_of(stream)))
    return Placement(path, files)


def _moved(stream: Stream, cwd: Path) -> Iterator[bytes]:
    """Yield the session with the new folder in each record. Qwen Code does not find it under another."""
    with stream.open() as file:
        for line in file:
            fields = shaped(Raw(line), dict[str, Raw])
            yield dump_line(fields | {"cwd": Raw(json.encode(str(cwd)))}) if fields and "cwd" in fields else line
