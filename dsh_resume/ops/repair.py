"""Repairs a session: a database's thread in place if its adapter can, and any other by restoring it as a new one."""

import os
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from dsh_resume.errors import DshError
from dsh_resume.ir import Note, Report
from dsh_resume.ops.diagnosis import diagnose
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.refs import select_session, session_notes
from dsh_resume.ops.restore import Restored, RestoreOptions, lost_kinds, restore_snapshot
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.snapshot_writer import Captured, capture_session
from dsh_resume.sdk import Target
from dsh_resume.system.shell import command_line


class Repaired(Restored, frozen=True, kw_only=True):
    """The session to continue after a repair. `snapshot` holds the original, and `state` is how that was found.

    `needed` says that there was something to do, and `changed` that it was done, which it never is in a dry run.
    """

    state: str
    needed: bool
    changed: bool
    in_place: bool


class _RepairOptions(NamedTuple):
    dry_run: bool
    undo: bool
    strip_thinking: bool
    max_tokens: int | None
    cwd: Path | None

    @property
    def removes_content(self) -> bool:
        return self.strip_thinking or self.max_tokens is not None


def repair(
    *,
    adapter: str | None = None,
    session: StrPath | None = None,
    cwd: StrPath | None = None,
    max_tokens: int | None = None,
    strip_thinking: bool = False,
    undo: bool = False,
    dry_run: bool = False,
    runtime: Runtime | None = None,
) -> Repaired:
    """Repair a crashed or damaged session: an id, a unique prefix or a file; by default the current project's latest.

    A snapshot is saved first, even in a dry run, and no pending tool is run. A database's thread is repaired in place,
    which `undo` reverts until the next turn. Any other session, and one that is trimmed with `max_tokens` or
    `strip_thinking`, is written as a new session beside the original. `cwd` is its folder, if the project has moved.
    """
    with using(runtime) as runtime:
        options = _RepairOptions(
            dry_run=dry_run,
            undo=undo,
            strip_thinking=strip_thinking,
            max_tokens=max_tokens,
            cwd=None if cwd is None else runtime.path(cwd),
        )
        if undo and options.removes_content:
            raise DshError(
                "`undo` cannot be used with `strip_thinking` or `max_tokens`.", hint="Undo the repair first."
            )
        selector = None if session is None else os.fspath(session)
        discovered = select_session(runtime, adapter, selector)
        repaired = _repair(runtime, discovered, options)
        if repaired.session_id != discovered.summary.session_id:  # The restore has looked for newer states.
            return repaired
        return structs.replace(repaired, notes=(*repaired.notes, *session_notes(runtime, discovered)))


def _repair(runtime: Runtime, session: DiscoveredSession, options: _RepairOptions) -> Repaired:
    agent, source, summary = session
    can_repair_in_place = "repair" in agent.capabilities and source.thread is not None
    if options.undo and not can_repair_in_place:
        hint = "A repair only writes a new session beside it. `dsh tidy` removes one that nobody continued."
        raise DshError(f"Session {summary.session_id} is never changed in place, so there is no undo.", hint=hint)
    captured = capture_session(runtime, session)
    if not options.dry_run:
        runtime.store.pin(captured.id)
    state, report = diagnose(session).state, Report()
    if options.undo:
        agent.undo_repair(source, report, dry_run=options.dry_run)
        return _in_place_result(runtime, session, captured, state, report, dry_run=options.dry_run)
    # A repair in place only adds to a thread. Dropping unreadable rows or refused content takes a new thread.
    if can_repair_in_place and not options.removes_content and state != "damaged":
        if options.dry_run:
            _warn_if_live(runtime, session, "It can be repaired only when no process has its database open.")
        if agent.repair(source, runtime.now(), report, dry_run=options.dry_run):
            return _in_place_result(runtime, session, captured, state, report, dry_run=options.dry_run)
        if state != "looping":  # The database knows best whether a turn is open.
            state = "healthy"
    if state == "healthy" and not options.removes_content:
        unchanged = _in_place_result(runtime, session, captured, state, Report(), dry_run=True)
        return structs.replace(unchanged, needed=False, in_place=False)
    _warn_if_live(runtime, session, "What it does from now on will not be in the repaired session.")
    restore_options = RestoreOptions(
        cwd=options.cwd,
        dry_run=options.dry_run,
        max_tokens=options.max_tokens,
        repair=True,
        strip_thinking=options.strip_thinking,
    )
    restored = restore_snapshot(runtime, captured.id, None, restore_options)
    if (state not in ("interrupted", "damaged") or options.removes_content) and not lost_kinds(restored.notes):
        restored = structs.replace(restored, notes=(*restored.notes, _nothing_removed(state, options)))
    return Repaired(**structs.asdict(restored), state=state, needed=True, changed=restored.written, in_place=False)


def _nothing_removed(state: str, options: _RepairOptions) -> Note:
    """Return the warning for a repair that had no damage to mend or was asked to trim, and left nothing out."""
    message = "The repair removes nothing: the model is sent the same conversation."
    if state == "failed":
        untried = {"--strip-thinking": not options.strip_thinking, "--max-tokens N": options.max_tokens is None}
        remedies = [f"`dsh repair {flag}`" for flag, is_untried in untried.items() if is_untried]
        message += f" If the error comes again, try {' or '.join([*remedies, '`dsh switch AGENT`'])}."
    return Note("nothing-removed", message, "warning")


def _warn_if_live(runtime: Runtime, session: DiscoveredSession, consequence: str) -> None:
    agent, source, summary = session
    live = agent.live({summary.session_id: source}).get(summary.session_id)
    if live is not False:
        message = f"The session {'is' if live else 'may be'} open in {agent.title}. {consequence}"
        runtime.warnings.add(Note("session-live", message, "warning"))


def _in_place_result(
    runtime: Runtime, session: DiscoveredSession, captured: Captured, state: str, report: Report, *, dry_run: bool
) -> Repaired:
    """Return a result in which the session to continue is the original itself."""
    agent, source, summary = session
    argv: tuple[str, ...] = ()
    if summary.cwd and {"write", "repair"} <= agent.capabilities:
        target = Target(session_id=summary.session_id, path=source.path, cwd=Path(summary.cwd), now=runtime.now())
        argv = tuple(agent.resume_command(target))
    return Repaired(
        adapter=agent.name,
        session_id=summary.session_id,
        path=str(source.path),
        cwd=summary.cwd or "",
        resume_command=command_line(argv, summary.cwd),
        argv=argv,
        snapshot=captured.id,
        title=summary.title,
        grade="native",
        written=not dry_run,
        hint="",
        notes=report.notes,
        state=state,
        needed=True,
        changed=not dry_run,
        in_place=True,
    )
