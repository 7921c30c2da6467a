"""Places the file of a saved session where pi kept it, and its spills where the session says that they are."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec import json

from dsh_pi.locate import spills_named_in
from dsh_resume.ir import Report, Tally
from dsh_resume.sdk import MAX_LINE, SideFile, Stream
from dsh_resume.sdk.original import Original, Placement, chunks_of

_CWD = re.compile(rb'("cwd"\s*:\s*)"(?:[^"\\]|\\.)*"')

_SPILL_NOT_RESTORED = Tally(
    "spill-not-restored",
    "warning",
    "1 long output stays in the snapshot, since it was not in this machine's temporary folder: {which}.",
    "{n} long outputs stay in the snapshot, since they were not in this machine's temporary folder: {which}.",
)


def place(original: Original, folder: Path, temporary_dirs: Collection[Path], report: Report) -> Placement:
    """Place the session in pi's `folder` for its project. A spill goes nowhere but into one of `temporary_dirs`."""
    original.check_names(r"[^/]+\.jsonl", r"outputs/pi-[^/]+")
    main, *spills = original.streams
    files = [SideFile(folder / main.name, _moved(original, main) if original.moved else chunks_of(main))]
    with main.open() as file:
        paths = dict(spills_named_in(file)) if spills else {}
    for stream in spills:
        if (path := paths.get(stream.name)) and path.parent in temporary_dirs:
            files.append(SideFile(path, chunks_of(stream)))
        else:
            report.count(_SPILL_NOT_RESTORED, str(path or stream.name))
    return Placement(files[0].path, files)


def _moved(original: Original, stream: Stream) -> Iterator[bytes]:
    """Yield the session with the new folder in its header, which is all that pi goes by."""
    with stream.open() as file:
        first = file.readline(MAX_LINE)
        header, count = _CWD.subn(lambda match: match[1] + json.encode(str(original.project)), first, count=1)
        if not count:
            raise original.refusal("it has no header in which to change its folder")
        yield header
        yield from file
