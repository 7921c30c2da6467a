"""Tells `dsh doctor` how a turn ended, and what makes the Harness refuse a session."""

from collections.abc import Iterator
from pathlib import Path

from dsh_deepseek.records import EVENTS, FORMAT, header_of, last_reason
from dsh_resume.ir import Branch, Opaque, Session
from dsh_resume.sdk import Source, Stream
from dsh_resume.sdk.health import Ending, Finding, Health


class DeepSeekHealth(Health):
    """Diagnoses the sessions of DeepSeek Harness."""

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        if reason := last_reason(source.path):
            return "failed" if reason == "error" else "closed"
        approvals = [event.type for event in EVENTS.last(source.path) if event.type.startswith(("approval/", "turn/"))]
        return "approval" if approvals[-1:] == ["approval/asked"] else guess

    def faults(self, source: Source, branch: Branch) -> Iterator[Finding]:
        header = header_of(Stream.of_file(source.path.name, source.path))
        if header is None:
            yield Finding("header-missing", "problem", "The header is damaged: the Harness would refuse the session.")
        elif header.version == FORMAT and (line := _first_gap(source.path)):
            message = "Events are missing or repeated: the Harness would refuse the session."
            yield Finding("events-out-of-order", "problem", message, line=line)
        for node in branch.context():
            if Opaque("image") in (*node.parts, *(part for result in node.results for part in result.content)):
                yield Finding.at(node, "image-missing", "problem", "An image's file is gone: every turn would fail.")


def _first_gap(path: Path) -> int | None:
    """Return the line of the first event that does not have the next number."""
    with path.open("rb") as file:
        events = enumerate(EVENTS.read(file), -1)
        return next((line for seq, (line, _, event) in events if seq >= 0 and event.seq != seq), None)
