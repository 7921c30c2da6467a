"""Restore: write a snapshot as a new session of an agent."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from dsh_resume.convert.fit import SMALLEST_WINDOW
from dsh_resume.convert.notice import MoveInfo, OpenWork
from dsh_resume.convert.pipeline import Destination, prepare
from dsh_resume.convert.round_trip import Segment
from dsh_resume.convert.tool_outputs import ToolOutputs
from dsh_resume.errors import DshError, os_errors, suggestion
from dsh_resume.ir import Note, Origin, Report
from dsh_resume.ops.capture import capture_session
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.guard import adapter_errors
from dsh_resume.ops.handoff_storage import handoff_remarks
from dsh_resume.ops.refs import resolve
from dsh_resume.ops.restore_folder import ExistingFolder, RebuiltFolder
from dsh_resume.ops.restore_history import Point, history_of, point_in
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.sdk import Adapter, SideFile, Stream, Transcript
from dsh_resume.store import Snapshot, Written
from dsh_resume.system.files import NewFiles
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import shortened

_LAYERS = ("all", "base")

_TITLE_LENGTH = 120

_TITLE_MARK = re.compile(r" \((from [^()]+|repaired)\)$")


class RestoreOptions(NamedTuple):
    """How to restore; `dsh restore --help` explains each, but the last two are for `dsh repair`."""

    cwd: Path | None = None
    layers: Literal["all", "base"] = "all"
    dry_run: bool = False
    strict: bool = False
    max_tokens: int | None = None
    turn: int | None = None
    branch: int | None = None
    workspace: Path | None = None
    fetch: bool = False
    repair: bool = False
    strip_thinking: bool = False


class Restored(Struct, frozen=True):
    """A new session. Unless `written`, it is the one that would have been: a dry run, or a strict one with losses.

    `resume_command` is for a shell; `argv` is the same without the `cd`. `hint` is for an agent that is already open.
    `workspace` is the folder that was built, of which `cwd` may be a subfolder.
    """

    adapter: str
    session_id: str
    path: str
    cwd: str
    resume_command: str
    argv: tuple[str, ...]
    snapshot: str
    title: str
    grade: Literal["native", "translated", "base"]
    written: bool
    hint: str
    notes: tuple[Note, ...]
    workspace: str | None = None


class _Unwritten(Exception):
    """Takes a built folder back when `--strict` refuses its session."""


def restore(runtime: Runtime, ref: str, adapter: str | None, options: RestoreOptions) -> Restored:
    """Into `adapter`, by default the snapshot's own."""
    snapshot = resolve(runtime, ref)
    if adapter is None and runtime.adapters.installed(snapshot.adapter) is None:
        raise DshError(f"The adapter `{snapshot.adapter}` is not installed.", hint="Choose another with --adapter.")
    return _restore(runtime, snapshot, _writer(runtime, adapter or snapshot.adapter), options)


def switch(
    runtime: Runtime, adapter: str, source: str | None, session: str | None, options: RestoreOptions
) -> Restored:
    """Capture, then restore. The capture is kept even if nothing is written."""
    writer = _writer(runtime, adapter)
    captured = capture_session(runtime, choose_session(runtime, source, session, rather_not=writer.name))
    return _restore(runtime, resolve(runtime, captured.id), writer, options)


def _writer(runtime: Runtime, name: str) -> Adapter:
    adapter = runtime.adapters.get(name)
    if "write" not in adapter.capabilities:
        raise DshError(f"The {adapter.name} adapter cannot write sessions.", hint="Choose another with --adapter.")
    runtime.adapters.check_session_dir(adapter)
    return adapter


def _restore(runtime: Runtime, snapshot: Snapshot, adapter: Adapter, options: RestoreOptions) -> Restored:
    if options.layers not in _LAYERS:
        raise DshError(f"There are no layers `{options.layers}`.", hint=suggestion(options.layers, _LAYERS))
    if options.max_tokens is not None and options.max_tokens < SMALLEST_WINDOW:
        hint = f"Give --max-tokens the model's context window: {SMALLEST_WINDOW:,} or more."
        raise DshError(f"No session fits in {options.max_tokens:,} tokens.", hint=hint)
    if options.workspace is not None and options.cwd is not None:
        raise DshError("--workspace and --cwd both say where the session runs.", hint="Give only one of them.")
    kept = SnapshotReader(runtime, snapshot)
    point = point_in(kept, options.turn, options.branch)
    convert = partial(_convert, runtime, kept, point, adapter)
    if options.workspace is None:
        return convert(ExistingFolder(runtime, kept, point, options.cwd), options)
    site = RebuiltFolder(runtime, kept, point, options.workspace, fetch=options.fetch)
    if options.dry_run or options.strict:
        restored = convert(site, options._replace(dry_run=True))
        if options.dry_run or has_losses(restored.notes):
            return restored
    # Converted only now, since the agent's settings may lie among the files, and the model is told what is missing.
    with suppress(_Unwritten), site.built():
        restored = convert(site, options)
        if not restored.written:
            raise _Unwritten
    return restored


def _convert(
    runtime: Runtime,
    kept: SnapshotReader,
    point: Point | None,
    adapter: Adapter,
    site: ExistingFolder | RebuiltFolder,
    options: RestoreOptions,
) -> Restored:
    report, snapshot, cwd = Report([point.note()] if point else []), kept.snapshot, site.cwd
    target = adapter.target(cwd, runtime.now())
    argv = tuple(adapter.resume_command(target))
    target = structs.replace(target, window=options.max_tokens or target.window)
    to = Destination(
        adapter, target, adapter.capabilities if options.layers == "all" else frozenset(), options.strip_thinking
    )
    segments = history_of(runtime, kept, point and point.leaf, to, report)
    first, last = segments[0], segments[-1]
    cwds = tuple(filter(None, (segment.branch.session.head.environment.cwd for segment in segments)))
    source = kept.adapter.title if kept.adapter else snapshot.adapter
    spills = ToolOutputs(
        target.spill_dir or runtime.outputs_path(target.session_id), partial(_inherited, runtime, kept)
    )
    rewound = bool(point and point.is_past)

    def remarks(pending: OpenWork) -> Iterator[str]:
        yield from site.remarks(pending, report)
        yield from handoff_remarks(runtime, kept, pending, report, rewound=rewound)

    runtime.progress("Converting the conversation", 0, 0)
    with adapter_errors(adapter.name, f"convert snapshot {snapshot.id}"):
        move = MoveInfo(source, adapter.title, cwds, str(cwd), remarks, options.repair)
        prepared = prepare(segments, to, move, spills, report)
        if adapter.program() is None and argv:
            report.add(Note("agent-missing", f"{adapter.title} is not on PATH: install it to resume.", "warning"))
    leaf = point.leaf if point else last.branch.leaf
    transcript = Transcript(
        title=_title(
            (kept.head if point else last.branch.session.head).title, "repaired" if options.repair else f"from {source}"
        ),
        origin=Origin(snapshot.adapter, snapshot.session_id, snapshot.id, leaf, prepared.digest),
        nodes=prepared.log,
        streams=_streams(first, rewound=rewound),
        received=first.received,
    )
    written = not options.dry_run and not (options.strict and has_losses(report.notes))
    if written:
        _write(runtime, to, transcript, spills.files(), report)
    return Restored(
        adapter=adapter.name,
        session_id=target.session_id,
        path=str(target.path),
        cwd=str(cwd),
        resume_command=command_line(argv, str(cwd)),
        argv=argv,
        snapshot=snapshot.id,
        title=transcript.title,
        grade="native" if last.native else "translated" if "tools" in to.capabilities else "base",
        written=written,
        hint=adapter.restart_hint,
        notes=report.notes,
        workspace=str(site.root) if isinstance(site, RebuiltFolder) else None,
    )


def _inherited(runtime: Runtime, kept: SnapshotReader) -> list[list[Stream]]:
    """The side files of each of its origins, nearest first."""
    streams = []
    with runtime.warn_on_error():
        for _, reader in kept.ancestors():
            if reader:
                streams.append(reader.streams[1:])
    return streams


def has_losses(notes: Iterable[Note]) -> bool:
    return any(note.level == "loss" for note in notes)


def _streams(first: Segment, *, rewound: bool) -> tuple[Stream, ...]:
    """Side files, such as a task list, show the session's end. A rewind takes only those of its own subagents."""
    streams = tuple(first.streams.values()) if first.native else ()
    if not rewound:
        return streams
    session = first.branch.session
    calls = {call.id for step in first.branch.steps for index in step for call in session.log.outline[index].calls}
    stems = tuple(f"{each.stream.rpartition('.')[0]}." for each in session.head.subagents if each.call_id in calls)
    return (*streams[:1], *(stream for stream in streams[1:] if stream.name.startswith(stems)))


def _title(title: str, mark: str) -> str:
    plain = "".join(each if each.isprintable() else " " for each in _TITLE_MARK.sub("", title))
    return f"{shortened(plain, _TITLE_LENGTH) or 'Untitled'} ({mark})"


def _write(runtime: Runtime, to: Destination, transcript: Transcript, side: Iterable[SideFile], report: Report) -> None:
    adapter, target, origin = to.adapter, to.target, transcript.origin
    runtime.progress("Writing the session", 0, 0)
    with os_errors(f"write {target.path}"), NewFiles.all_or_none() as files:
        for file in side:
            with os_errors(f"write {file.path}"):
                files.write(*file)
        adapter.install(_records(adapter.write(transcript, target), files), transcript, target, report)
    created = int(target.now.timestamp() * 1000)
    with runtime.warn_on_error():  # The session is whole and carries its origin, even if the store is read-only.
        runtime.store.record_written(
            Written(adapter.name, target.session_id, str(target.path), origin.snapshot, origin.digest, created)
        )


def _records(output: Iterable[bytes | SideFile], files: NewFiles) -> Iterator[bytes]:
    for item in output:
        if isinstance(item, SideFile):
            files.write(*item)
        else:
            yield item
