"""A snapshot without native files, such as a redacted one, as a session file of its agent."""

from collections.abc import Iterator
from pathlib import Path

from dsh_resume.errors import DshError
from dsh_resume.ir import Origin, Report
from dsh_resume.ops.agents import guarded
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.restoring.history import history_of
from dsh_resume.ops.runtime import Runtime
from dsh_resume.passes.notice import Move
from dsh_resume.passes.prepare import Destination, prepare
from dsh_resume.passes.spills import Spills
from dsh_resume.sdk import Transcript


def rewritten(runtime: Runtime, kept: Kept, report: Report) -> tuple[str, Iterator[bytes]]:
    """The file's name and its records: what a restore would write, in the recorded folder."""
    adapter, snapshot = kept.adapter, kept.snapshot
    if adapter is None or "write" not in adapter.capabilities:
        message = f"Snapshot {snapshot.id} holds no native files, and no adapter here writes `{snapshot.adapter}`."
        raise DshError(message, hint="Export it with --format ir.")
    cwd = kept.head.environment.cwd or "/"
    with guarded(adapter.name, f"convert snapshot {snapshot.id}"):
        target = adapter.target(Path(cwd), runtime.now())
        to = Destination(adapter, target, adapter.capabilities, False)
        segments = history_of(runtime, kept, None, to, report)
        move = Move(adapter.title, adapter.title, (cwd,), cwd)
        prepared = prepare(segments, to, move, Spills(Path(cwd), list), report)
    origin = Origin(snapshot.adapter, snapshot.session_id, snapshot.id, segments[-1].branch.leaf, prepared.digest)

    def records() -> Iterator[bytes]:
        with guarded(adapter.name, f"write snapshot {snapshot.id}"):
            written = adapter.write(Transcript(kept.head.title or "Untitled", origin, prepared.log), target)
            yield from (each for each in written if isinstance(each, bytes))

    return target.path.name if target.session_id in target.path.name else f"{target.session_id}.jsonl", records()
