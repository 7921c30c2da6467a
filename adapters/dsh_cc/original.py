"""Places the files of a saved session where Claude Code kept them."""

import re
from pathlib import Path

from dsh_cc.locate import SUBAGENT_BESIDE, parent_session
from dsh_cc.records import RECORDS
from dsh_resume.sdk import SideFile, Stream, dump_line
from dsh_resume.sdk.original import Original, Placement, chunks_of

_UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_SIDE_FILE = r"[^/]+/((subagents|tool-results)/.+|custom-title\.json|tasks/[^/]+\.json)"


def place(original: Original, folder: Path, tasks_dir: Path) -> Placement:
    """Place the transcript in a project's session `folder`. It is named after the id, whatever it was saved as."""
    key = original.session_id
    if not re.fullmatch(_UUID, key):
        raise original.refusal("Claude Code opens only a session whose id is a UUID")
    original.check_names("[^/]+", f"{_SIDE_FILE}|{SUBAGENT_BESIDE.pattern}")
    main, *side_streams = original.streams
    path = folder / f"{key}.jsonl"
    files = [SideFile(path, chunks_of(main, *_move(main, key, original.project) if original.moved else ()))]
    for stream in side_streams:
        name = stream.name.partition("/")[2]
        side_path = tasks_dir / key / name.removeprefix("tasks/") if name.startswith("tasks/") else folder / key / name
        if not name:
            _check_parent(original, stream)
            side_path = folder / stream.name
        files.append(SideFile(side_path, chunks_of(stream)))
    return Placement(path, files)


def _check_parent(original: Original, subagent: Stream) -> None:
    """Refuse a file for the project's folder that would pass for another session's, or for a session of its own."""
    with subagent.open() as file:
        if parent_session(record for _, _, record in RECORDS.read(file)) != original.session_id:
            raise original.refusal(f"{subagent.name} is not the transcript of one of its subagents")


def _move(transcript: Stream, session_id: str, cwd: Path) -> list[bytes]:
    """Return the records with which Claude Code itself says that a session has gone to another folder."""
    records: list[dict[str, object]] = [{"type": "relocated", "relocatedCwd": str(cwd)}]
    with transcript.open() as file:
        if any(record.type == "worktree-state" for _, _, record in RECORDS.read(file)):
            records.append({"type": "worktree-state", "worktreeSession": None})
    return [dump_line(record | {"sessionId": session_id}) for record in records]
