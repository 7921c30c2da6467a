"""Places a saved session where the Harness kept it, with its subagents and images."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from msgspec import json

from dsh_deepseek.files import MAIN, SESSION_ID, image_path, packed, project_name
from dsh_deepseek.records import header_of
from dsh_resume.ir import Report, Tally
from dsh_resume.sdk import SharedFile, SideFile, Stream, dump_line
from dsh_resume.sdk.original import Original, Placement, chunks_of
from dsh_resume.sdk.zstd import decompressed

_SPILL_NOT_RESTORED = Tally(
    "spill-not-restored",
    "warning",
    "1 long output, which was in a temporary folder, stays in the snapshot: {which}.",
    "{n} long outputs, which were in a temporary folder, stay in the snapshot: {which}.",
)


def place(original: Original, session_dir: Path, objects: Path, report: Report) -> Placement:
    """Return the files. An image must have the content that its name says, since other sessions will use it."""
    original.check_names(MAIN, rf"attachments/[0-9a-f]{{64}}|subagents/{SESSION_ID}/{MAIN}|outputs/[^/]+")
    main, *others = original.streams
    files = [_session_file(original, main, original.session_id, session_dir)]
    for stream in others:
        kind, name, *_ = stream.name.split("/")
        if kind == "subagents":
            files.append(_session_file(original, stream, name, session_dir))
        elif kind == "outputs":
            report.count(_SPILL_NOT_RESTORED, name)
        elif hashlib.sha256(data := b"".join(chunks_of(stream))).hexdigest() == name:
            files.append(SharedFile(image_path(objects, name), [data]))
        else:
            raise original.refusal(f"its image {name[:12]} is damaged")
    return Placement(files[0].path, files)


def _session_file(original: Original, stream: Stream, session_id: str, session_dir: Path) -> SideFile:
    """Return a main file. The Harness wants the names of its folders to agree with its header."""
    header = header_of(stream)
    if header is None or header.id != session_id or not re.fullmatch(SESSION_ID, session_id):
        raise original.refusal(f"{stream.name} has no header with its id")
    cwd = original.project if original.moved or not header.cwd else Path(header.cwd)
    path = session_dir / project_name(cwd) / session_id / PurePosixPath(stream.name).name
    return SideFile(path, packed(_moved(original, stream), path) if original.moved else chunks_of(stream))


def _moved(original: Original, stream: Stream) -> Iterator[bytes]:
    with stream.open() as file:
        lines = decompressed(file, stream.name)
        try:
            yield dump_line(json.decode(lines.readline()) | {"cwd": str(original.project)})
        except ValueError:
            raise original.refusal("its header is damaged") from None
        for line in lines:
            if line.startswith(b'{"type":"working-directory/change"'):
                raise original.refusal("it changed its folder as it ran, and would go on in the old place")
            yield line
