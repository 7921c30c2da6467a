"""Repair: seal a thread where its adapter can, and otherwise restore the session into its own agent."""

from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from dsh_resume.errors import DshError
from dsh_resume.ir import Note, Report
from dsh_resume.ops.capture import Captured, capture_session
from dsh_resume.ops.diagnosis import diagnose
from dsh_resume.ops.discovery import DiscoveredSession, choose_session
from dsh_resume.ops.restore import Restored, RestoreOptions, has_losses, restore_snapshot
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import Target
from dsh_resume.system.shell import command_line


class RepairOptions(NamedTuple):
    """How to repair; `dsh repair --help` explains each."""

    dry_run: bool = False
    undo: bool = False
    strip_thinking: bool = False
    max_tokens: int | None = None
    cwd: Path | None = None

    @property
    def slimming(self) -> bool:
        return self.strip_thinking or self.max_tokens is not None


class Repaired(Restored, frozen=True, kw_only=True):
    """The session to go on with, and the `state` in which the original was found. `snapshot` holds that original.

    `needed` says that there is something to do, and `changed` that it was done, which a dry run never does.
    """

    state: str
    needed: bool
    changed: bool
    in_place: bool


def repair(runtime: Runtime, adapter: str | None, session: str | None, wishes: RepairOptions) -> Repaired:
    found = choose_session(runtime, adapter, session)
    agent, source, summary = found
    sealable = "repair" in agent.capabilities and source.thread is not None
    if wishes.undo and not sealable:
        hint = "A repair only wrote a new session beside it. `dsh tidy` removes one that nobody continued."
        raise DshError(f"Session {summary.session_id} is never changed in place, so there is no undo.", hint=hint)
    captured = capture_session(runtime, found)
    state, report = diagnose(found).state, Report()
    if wishes.undo:
        agent.undo_repair(source, report, dry_run=wishes.dry_run)
        return _same_session(runtime, found, captured, state, report, dry_run=wishes.dry_run)
    # Sealing only adds to a thread. Unreadable rows, and whatever is to be left out, take a new one.
    if sealable and not wishes.slimming and not has_losses(captured.notes):
        if wishes.dry_run:
            _warn_if_live(runtime, found, "It can be repaired only when no process has its database open.")
        if agent.repair(source, runtime.now(), report, dry_run=wishes.dry_run):
            return _same_session(runtime, found, captured, state, report, dry_run=wishes.dry_run)
        if state not in ("damaged", "looping"):  # The database knows best whether a turn is open.
            state = "healthy"
    if state == "healthy" and not wishes.slimming:
        left = _same_session(runtime, found, captured, state, Report(), dry_run=True)
        return structs.replace(left, needed=False, in_place=False)
    _warn_if_live(runtime, found, "What it does from now on will not be in the repaired session.")
    options = RestoreOptions(wishes.cwd, dry_run=wishes.dry_run, max_tokens=wishes.max_tokens)
    new = restore_snapshot(
        runtime, captured.id, None, options._replace(repair=True, strip_thinking=wishes.strip_thinking)
    )
    return Repaired(**structs.asdict(new), state=state, needed=True, changed=new.written, in_place=False)


def _warn_if_live(runtime: Runtime, found: DiscoveredSession, consequence: str) -> None:
    agent, source, summary = found
    live = agent.live({summary.session_id: source}).get(summary.session_id)
    if live is not False:
        message = f"The session {'is' if live else 'may be'} open in {agent.title}. {consequence}"
        runtime.warnings.add(Note("session-live", message, "warning"))


def _same_session(
    runtime: Runtime, found: DiscoveredSession, captured: Captured, state: str, report: Report, *, dry_run: bool
) -> Repaired:
    agent, source, summary = found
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
