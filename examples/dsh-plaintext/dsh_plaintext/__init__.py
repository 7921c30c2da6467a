"""A DSH-Resume adapter for conversations in plain text files, `~/.plaintext/ID.txt`."""

import uuid
from collections.abc import Generator, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import ClassVar

from dsh_plaintext.chat import MAGIC, Header, dump_header, dump_message, parse_header, parse_messages
from dsh_resume.ir import Environment, Head, Node, Report
from dsh_resume.sdk import Adapter, Source, Stream, Summary, Target, Transcript, format_time, parse_time, title_from
from dsh_resume.sdk.host import which

__all__ = ["Plaintext"]


class Plaintext(Adapter):
    name = "plaintext"
    title = "Plaintext"
    # Without `images`, `tools` and `compaction`, the core hands `write` nothing but text.
    # `original` takes no code for plain files: a saved session goes back to where `target` would put a new one.
    capabilities = frozenset({"read", "write", "original"})
    version = 2
    # List here the types of the records that hold nothing of the conversation. This format has none, so whatever is
    # neither the header nor a message is a loss.
    bookkeeping: ClassVar[frozenset[str]] = frozenset()

    @property
    def session_dir(self) -> Path:
        return self.setup.session_dir or self.setup.home / ".plaintext"

    def locate(self, cwd: Path | None) -> Iterable[Source]:
        return [Source.of_file(path) for path in sorted(self.session_dir.glob("*.txt")) if path.is_file()]

    def recognise(self, path: Path, thread: str | None) -> Source | None:
        with path.open("rb") as file:
            return Source.of_file(path) if thread is None and file.read(len(MAGIC)) == MAGIC else None

    def describe(self, source: Source) -> Summary | None:
        with source.path.open("rb") as file:
            header = parse_header(file.readline()) or Header(source.path.stem)
            messages = parse_messages(file, Report())
            first = next(messages, None)
            if first is None:
                return None
            updated = max(filter(None, (node.time for node in messages)), default=first.time)
        return Summary(
            header.id, header.title or title_from(first.text), header.cwd, parse_time(header.created), updated
        )

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        with streams[0].open() as file:
            header = parse_header(file.readline()) or Header("")
            file.seek(0)
            yield from parse_messages(file, report, streams[0].name)
        return Head(title=header.title, session_id=header.id, environment=Environment(header.cwd), origin=header.origin)

    def target(self, cwd: Path, now: datetime) -> Target:
        session_id = str(uuid.uuid4())
        return Target(session_id=session_id, path=self.session_dir / f"{session_id}.txt", cwd=cwd, now=now)

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes]:
        created = format_time(target.now)
        yield dump_header(Header(target.session_id, transcript.title, str(target.cwd), created, transcript.origin))
        for node in transcript.nodes:
            yield dump_message(node.role, node.time or target.now, node.text)

    def program(self) -> str | None:
        """Return a pager, which stands in for the agent that this format does not have."""
        return which("more", self.setup.env)

    def resume_command(self, target: Target) -> Sequence[str]:
        return ["more", str(target.path)]
