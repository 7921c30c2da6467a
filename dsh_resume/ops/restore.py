"""Implements `dsh restore` and `dsh switch`: writes a snapshot as a new session of an agent.

To add an option, give `RestoreOptions` a field, and `restore` and `switch` below it a keyword of the same name.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from msgspec import Struct, structs

from dsh_resume.convert.fit import SMALLEST_WINDOW
from dsh_resume.convert.notice import OpenWork
from dsh_resume.convert.pipeline import Destination
from dsh_resume.convert.tool_outputs import ToolOutputs
from dsh_resume.errors import Ambiguous, DshError, NotFound, os_errors, suggestion
from dsh_resume.ir import Note, Origin, Report
from dsh_resume.ops.conversations import Conversation, Conversations
from dsh_resume.ops.discovery import DiscoveredSession, calling_session, choose_session, no_session_error
from dsh_resume.ops.handoff_storage import handoff_remarks
from dsh_resume.ops.held import holding
from dsh_resume.ops.projects import Projects
from dsh_resume.ops.refs import NEWER_STATE, continuation_notes, resolve, snapshot_of
from dsh_resume.ops.relatives import remember_written
from dsh_resume.ops.restore_context import context_remarks
from dsh_resume.ops.restore_folder import ExistingFolder, RebuiltFolder
from dsh_resume.ops.restore_history import Point, convert_history, point_in
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.ops.snapshot_writer import capture_session
from dsh_resume.ops.states import State
from dsh_resume.sdk import Adapter, SharedFile, SideFile, Stream, Target, Transcript
from dsh_resume.store import Snapshot, WrittenSession
from dsh_resume.system.files import NewFiles
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import TITLE_SUFFIX, local_time, shortened

if TYPE_CHECKING:
    from dsh_resume.ops.apply import AppliedFolder

Layers = Literal["all", "base"]

Grade = Literal["native", "translated", "base"]

_TITLE_LENGTH = 120

_ALLOW_ALIASES = {"thinking": ("reasoning-dropped", "thinking-stripped")}


class Restored(Struct, frozen=True):
    """A new session. Unless `written`, it is the one that would have been: a dry run, or a strict one with losses.

    `resume_command` is for a shell; `argv` is the same without the `cd`. `hint` is for an agent that is already open.
    `workspace` is the folder that was built, of which `cwd` may be a subfolder. `undo` has the arguments for `dsh`
    that take back what `apply` did to the files.
    """

    adapter: str
    session_id: str
    path: str
    cwd: str
    resume_command: str
    argv: tuple[str, ...]
    snapshot: str
    title: str
    grade: Grade
    written: bool
    hint: str
    notes: tuple[Note, ...]
    workspace: str | None = None
    undo: tuple[str, ...] | None = None


def own_session(
    adapter: Adapter, target: Target, snapshot_id: str, title: str, notes: Iterable[Note], *, written: bool = False
) -> Restored:
    """Return the result for a session that goes on under its own id."""
    argv = tuple(adapter.resume_command(target))
    return Restored(
        adapter=adapter.name,
        session_id=target.session_id,
        path=str(target.path),
        cwd=str(target.cwd),
        resume_command=command_line(argv, str(target.cwd)),
        argv=argv,
        snapshot=snapshot_id,
        title=title,
        grade="native",
        written=written,
        hint="",
        notes=tuple(notes),
    )


class _NotWritten(Exception):
    """Is raised to take the files back when `--strict` refuses its session."""


class RestoreOptions(NamedTuple):
    """The options of a restore, as `restore` describes them."""

    cwd: StrPath | None = None
    layers: Layers = "all"
    dry_run: bool = False
    strict: bool = False
    max_tokens: int | None = None
    turn: int | None = None
    branch: int | None = None
    workspace: StrPath | None = None
    fetch: bool = False
    apply: bool = False
    confirm: Callable[[Sequence[str]], bool] | None = None
    allow: Collection[str] = ()
    cwd_chosen_by: str = "--cwd"
    # Only `dsh resume` sets this: sessions that nobody continued, by the digest of what a restore wrote into them.
    reusable: Mapping[str, DiscoveredSession] = {}
    # Only `dsh repair` sets these.
    repair: bool = False
    strip_thinking: bool = False


def restore(
    ref: str,
    *,
    adapter: str | None = None,
    cwd: StrPath | None = None,
    turn: int | None = None,
    branch: int | None = None,
    workspace: StrPath | None = None,
    fetch: bool = False,
    apply: bool = False,
    confirm: Callable[[Sequence[str]], bool] | None = None,
    max_tokens: int | None = None,
    layers: Layers = "all",
    dry_run: bool = False,
    strict: bool = False,
    allow: str | Collection[str] = (),
    runtime: Runtime | None = None,
) -> Restored:
    """Write a snapshot as a new session of `adapter`, by default the snapshot's own.

    `cwd` is the project's folder, if it has moved. Or `workspace` is a new or empty folder in which to rebuild the
    files; with `fetch`, that may use the repositories that a received snapshot names.
    `apply` brings the files into the existing checkout instead. Of received ones, it leaves out agent settings and
    hooks, unless `confirm` returns true for their paths.
    `turn` and `branch` choose the last turn and a dead branch, as `inspect` numbers them.
    `max_tokens` is the model's context window, and `layers="base"` writes plain text only.
    With `dry_run`, or with `strict` if anything would be lost, no session is written and `written` is false.
    `allow` names the kinds of loss that `strict` accepts, as in `Note.kind`; `thinking` stands for those of thinking.
    """
    options = RestoreOptions(
        cwd=cwd,
        turn=turn,
        branch=branch,
        workspace=workspace,
        fetch=fetch,
        apply=apply,
        confirm=confirm,
        max_tokens=max_tokens,
        layers=layers,
        dry_run=dry_run,
        strict=strict,
        allow=[allow] if isinstance(allow, str) else allow,
    )
    with using(runtime) as runtime:
        return restore_snapshot(runtime, ref, adapter, options)


def switch(
    adapter: str,
    *,
    source: str | None = None,
    session: StrPath | None = None,
    cwd: StrPath | None = None,
    turn: int | None = None,
    branch: int | None = None,
    workspace: StrPath | None = None,
    max_tokens: int | None = None,
    layers: Layers = "all",
    dry_run: bool = False,
    strict: bool = False,
    allow: str | Collection[str] = (),
    runtime: Runtime | None = None,
) -> Restored:
    """Save the newest state of a conversation, and restore it into `adapter`.

    That is the conversation of the current project's latest session in `source`, or else in any other agent. Or
    `session` names the very state to take: a session's id, a unique prefix or a file, or any other id.
    The other options are those of `restore`. The snapshot stays in the store even if no session is written.
    """
    options = RestoreOptions(
        cwd=cwd,
        turn=turn,
        branch=branch,
        workspace=workspace,
        max_tokens=max_tokens,
        layers=layers,
        dry_run=dry_run,
        strict=strict,
        allow=[allow] if isinstance(allow, str) else allow,
    )
    with using(runtime) as runtime:
        return switch_session(runtime, adapter, source, None if session is None else os.fspath(session), options)


def restore_snapshot(runtime: Runtime, ref: str, adapter: str | None, options: RestoreOptions) -> Restored:
    """Do what `restore` does, with the options as one value."""
    snapshot = resolve(runtime, ref)
    if adapter is None and runtime.adapters.installed(snapshot.adapter) is None:
        raise DshError(f"The adapter `{snapshot.adapter}` is not installed.", hint="Choose another with --adapter.")
    writer = writing_adapter(runtime, adapter or snapshot.adapter)
    return restore_into(runtime, snapshot, writer, options, continuation_notes(runtime, snapshot))


def switch_session(
    runtime: Runtime, adapter: str, source: str | None, session: str | None, options: RestoreOptions
) -> Restored:
    """Do what `switch` does, with the options as one value."""
    writer = writing_adapter(runtime, adapter)
    with holding(runtime, for_restore=True, target=writer.name):
        snapshot, notes, options = _snapshot_to_switch(runtime, source, session, writer.name, options)
        if not options.dry_run:
            runtime.store.pin(snapshot.id)
        return restore_into(runtime, snapshot, writer, options, notes)


def _snapshot_to_switch(
    runtime: Runtime, source: str | None, selector: str | None, target: str, options: RestoreOptions
) -> tuple[Snapshot, list[Note], RestoreOptions]:
    """Save the state that `switch` takes. Return it, the warnings about newer ones, and the options for it."""
    session = None
    if selector is None:
        session = calling_session(runtime, source)
    else:
        try:
            session = choose_session(runtime, source, selector)
        except NotFound as error:
            try:
                snapshot = resolve(runtime, selector)
            except NotFound:
                raise error from None
            return snapshot, continuation_notes(runtime, snapshot), options
    if session:
        snapshot = resolve(runtime, capture_session(runtime, session).id)
        return snapshot, continuation_notes(runtime, snapshot, session), options
    agent = runtime.adapters.get(source).name if source else None
    try:
        conversation = _latest_conversation(runtime, agent, target)
        head = conversation.head(runtime)
    except Ambiguous as error:
        raise Ambiguous(error.message, error.candidates, hint="Choose one with --session.") from None
    notes = []
    up_to_date = {
        state.key.adapter for state in conversation.states if conversation.tip(state) == conversation.tip(head)
    }
    if agent and agent not in up_to_date:
        message = f"The conversation went on in {head.key.adapter} after {agent}, so that newer state is taken."
        notes.append(Note("newer-state-taken", message, "warning"))
    return snapshot_of(runtime, head), notes, in_chosen_folder(runtime, conversation, head, options)


def in_chosen_folder(
    runtime: Runtime, conversation: Conversation, head: State, options: RestoreOptions
) -> RestoreOptions:
    """Return the options with the folder to which the user has already brought this head, unless they name one."""
    if options.cwd is not None or options.workspace is not None:
        return options
    folders = [copy.cwd for copy in conversation.copies_of(head) if copy.session and copy is not head]
    chosen = Projects(runtime).chosen_before(head.cwd, folders) if folders else None
    return options._replace(cwd=chosen, cwd_chosen_by="an earlier restore there") if chosen else options


def _latest_conversation(runtime: Runtime, source: str | None, target: str) -> Conversation:
    """Return the project's conversation whose head was active last and started last, of those in another agent."""

    def agents(conversation: Conversation) -> set[str]:
        return {state.key.adapter for state in conversation.states}

    conversations = Conversations(runtime).of_project(source)
    conversations = [other for other in conversations if agents(other) != {target}] or conversations
    if not conversations:
        raise no_session_error(runtime, source)
    last_active = conversations[0]
    last_started = max(conversations, key=lambda conversation: conversation.heads[0].started)
    if last_started.updated < last_active.updated:
        heads = [(other.selector(other.heads[0]), other.heads[0]) for other in (last_active, last_started)]
        candidates = [
            (key, f"{head.key.adapter}, active {local_time(head.updated)}: {head.title}") for key, head in heads
        ]
        raise Ambiguous("The session that was last active is not the one that was started last.", candidates, hint="")
    return last_started


def lost_kinds(notes: Iterable[Note], allow: Collection[str] = ()) -> list[str]:
    """Return the kinds of the notes that say that some of the conversation is lost, other than those allowed."""
    allowed = {kind for name in allow for kind in _ALLOW_ALIASES.get(name, (name,))}
    return list(dict.fromkeys(note.kind for note in notes if note.level == "loss" and note.kind not in allowed))


def is_whole(notes: Iterable[Note]) -> bool:
    """Return whether we can say that nothing is lost. Not of a stale state, nor if a record was not classed."""
    return not any(note.level == "loss" or note.kind in ("record-unknown", NEWER_STATE) for note in notes)


def writing_adapter(runtime: Runtime, name: str) -> Adapter:
    """Return the named adapter, after checking that it can write a session."""
    adapter = runtime.adapters.get(name)
    if "write" not in adapter.capabilities:
        raise DshError(f"The {adapter.name} adapter cannot write sessions.", hint="Choose another with --adapter.")
    runtime.adapters.check_session_dir(adapter)
    return adapter


def _check_options(options: RestoreOptions) -> None:
    if options.layers not in get_args(Layers):
        raise DshError(f"There are no layers `{options.layers}`.", hint=suggestion(options.layers, get_args(Layers)))
    if options.max_tokens is not None and options.max_tokens < SMALLEST_WINDOW:
        hint = f"Give --max-tokens the model's context window: {SMALLEST_WINDOW:,} or more."
        raise DshError(f"No session fits in {options.max_tokens:,} tokens.", hint=hint)
    if options.workspace is not None and options.cwd is not None:
        raise DshError("--workspace and --cwd both say where the session runs.", hint="Give only one of them.")
    if options.workspace is not None and options.apply:
        raise DshError("--workspace and --apply both say where the files go.", hint="Give only one of them.")


def restore_into(
    runtime: Runtime, snapshot: Snapshot, adapter: Adapter, options: RestoreOptions, notes: Sequence[Note] = ()
) -> Restored:
    """Choose or rebuild the session's folder, and restore the snapshot for it. `notes` are the caller's own."""
    _check_options(options)
    reader = SnapshotReader(runtime, snapshot)
    point = point_in(reader, options.turn, options.branch)
    convert_and_write = partial(_convert_and_write, runtime, reader, point, adapter, notes)
    if options.workspace is not None:
        rebuilt = RebuiltFolder(runtime, reader, point, options.workspace, fetch=options.fetch)
        return _with_files(rebuilt, convert_and_write, options)
    existing = ExistingFolder(runtime, reader, point, options.cwd, apply=options.apply, chosen_by=options.cwd_chosen_by)
    if not options.apply:
        if not options.dry_run:
            recover_around(runtime, existing.cwd)
        return convert_and_write(existing, options)
    from dsh_resume.ops.apply import planned

    with planned(runtime, reader, point, existing.cwd, options, existing.notes) as applied:
        restored = _with_files(applied, convert_and_write, options)
        return structs.replace(restored, undo=applied.undo)


def recover_around(runtime: Runtime, cwd: Path) -> None:
    """Put back a change of the checkout around `cwd` that a kill has interrupted, if there is one."""
    if runtime.undo_path.exists():  # Most restores need not load the module.
        from dsh_resume.ops.undo import recover_if_pending

        recover_if_pending(runtime, cwd)


def _with_files(
    folder: "RebuiltFolder | AppliedFolder", convert_and_write: Callable[..., Restored], options: RestoreOptions
) -> Restored:
    """Bring the files and write the session, both or neither."""
    if options.dry_run or options.strict:
        restored = convert_and_write(folder, options._replace(dry_run=True))
        if options.dry_run or lost_kinds(restored.notes, options.allow):
            return restored
    # The folder is built first: the agent's settings may be among its files, and the model is told what is missing.
    with suppress(_NotWritten), folder.built():
        restored = convert_and_write(folder, options)
        if options.strict and lost_kinds(restored.notes, options.allow):
            raise _NotWritten
    return restored


def _convert_and_write(
    runtime: Runtime,
    reader: SnapshotReader,
    point: Point | None,
    adapter: Adapter,
    notes: Sequence[Note],
    folder: "ExistingFolder | RebuiltFolder | AppliedFolder",
    options: RestoreOptions,
) -> Restored:
    """Convert the history for the agent, and write it unless this is a dry run or `strict` refuses it."""
    report = Report([*notes, point.note()] if point else notes)
    target = adapter.target(folder.cwd, runtime.now())
    if reader.snapshot.adapter == adapter.name and not reader.received:  # Another store does not choose the model.
        target = adapter.own_target(target, reader.head)
    argv = tuple(adapter.resume_command(target))
    target = structs.replace(target, window=options.max_tokens or target.window)
    capabilities = adapter.capabilities if options.layers == "all" else frozenset()
    destination = Destination(adapter, target, capabilities, options.strip_thinking)
    outputs_folder = target.spill_dir or runtime.outputs_path(target.session_id)
    outputs = ToolOutputs(outputs_folder, partial(_ancestor_side_files, runtime, reader))

    def remarks(open_work: OpenWork) -> Iterator[str]:
        yield from folder.remarks(open_work, report)
        yield from context_remarks(runtime, reader, adapter, folder.cwd, open_work.context, report)
        yield from handoff_remarks(runtime, reader, open_work, report, rewound=point is not None and point.is_past)

    transcript, native = convert_history(
        runtime, reader, destination, outputs, report, point=point, remarks=remarks, repair=options.repair
    )
    report.add(*missing_agent_notes(adapter, argv))
    suffix = "repaired" if options.repair else f"from {reader.agent_title}"
    title = _without_suffix(transcript.title, origin, runtime) if (origin := reader.head.origin) else transcript.title
    is_same_agent = reader.snapshot.adapter == adapter.name and not options.repair
    transcript = transcript._replace(title=_suffixed_title(title, "" if is_same_agent else suffix))
    refused = options.strict and bool(lost_kinds(report.notes, options.allow))
    written = not (options.dry_run or refused)
    copy = options.reusable.get(transcript.origin.digest)
    if copy and copy.summary.cwd == str(folder.cwd):
        target = structs.replace(target, session_id=copy.summary.session_id, path=copy.source.path)
        argv, written = tuple(adapter.resume_command(target)), False
    if written:
        _write_session(runtime, destination, transcript, outputs.files(), report)
    return Restored(
        adapter=adapter.name,
        session_id=target.session_id,
        path=str(target.path),
        cwd=str(folder.cwd),
        resume_command=command_line(argv, str(folder.cwd)),
        argv=argv,
        snapshot=reader.snapshot.id,
        title=transcript.title,
        grade=_grade(destination, native=native),
        written=written,
        hint=adapter.restart_hint,
        notes=report.notes,
        workspace=str(folder.root) if isinstance(folder, RebuiltFolder) else None,
    )


def missing_agent_notes(adapter: Adapter, argv: Sequence[str], advice: str = "install it to resume") -> Iterator[Note]:
    """Yield a warning if there is a command to run, and the agent's program is not there for it."""
    if argv and adapter.program() is None:
        yield Note("agent-missing", f"{adapter.title} is not on PATH: {advice}.", "warning")


def _ancestor_side_files(runtime: Runtime, reader: SnapshotReader) -> list[list[Stream]]:
    """Return the side files of each of the snapshot's ancestors, nearest first."""
    streams = []
    with runtime.warn_on_error():
        for ancestor in reader.ancestors():
            if ancestor.reader:
                streams.append(ancestor.reader.streams[1:])
    return streams


def _without_suffix(title: str, origin: Origin, runtime: Runtime) -> str:
    """Return a restored session's title without the suffix that we gave it. A user's own "(from …)" stays."""
    match = TITLE_SUFFIX.search(title)
    if match is None:
        return title
    source = runtime.adapters.installed(origin.adapter)
    is_ours = source is None or match[1] in ("repaired", f"from {source.title}", f"from {source.name}")
    return title[: match.start()] if is_ours else title


def _suffixed_title(title: str, suffix: str) -> str:
    """Return a short, printable title that ends with `(suffix)`, if there is one."""
    printable = "".join(letter if letter.isprintable() else " " for letter in title)
    short = shortened(printable, _TITLE_LENGTH) or "Untitled"
    return f"{short} ({suffix})" if suffix else short


def _grade(destination: Destination, *, native: bool) -> Grade:
    if native:
        return "native"
    return "translated" if "tools" in destination.capabilities else "base"


def _write_session(
    runtime: Runtime, destination: Destination, transcript: Transcript, side_files: Iterable[SideFile], report: Report
) -> None:
    """Write the session and its side files, all or none, and record it in the store."""
    adapter, target, origin = destination.adapter, destination.target, transcript.origin
    runtime.progress("Writing the session", 0, 0)
    with os_errors(f"write {target.path}"), NewFiles.all_or_none() as files:
        for file in side_files:
            with os_errors(f"write {file.path}"):
                files.write(*file)
        adapter.install(_main_records(adapter.write(transcript, target), files), transcript, target, report)
    remember_written(runtime, adapter, target)
    created = int(target.now.timestamp() * 1000)
    with runtime.warn_on_error():  # The session is whole and carries its origin, even if the store is read-only.
        runtime.store.record_written(
            WrittenSession(adapter.name, target.session_id, str(target.path), origin.snapshot, origin.digest, created)
        )


def _main_records(output: Iterable[bytes | SideFile], files: NewFiles) -> Iterator[bytes]:
    """Yield the records of the main file from a writer's output, and write the side files among them."""
    for item in output:
        if isinstance(item, SharedFile):
            with suppress(FileExistsError):
                files.write(*item)
        elif isinstance(item, SideFile):
            files.write(*item)
        else:
            yield item
