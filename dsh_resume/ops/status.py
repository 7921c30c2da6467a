"""Implements `dsh status`: a project's conversations, what protects them, and the one thing to do next."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec import Struct

from dsh_resume.errors import DshError
from dsh_resume.ops.conversations import Conversation, ConversationInfo, Conversations
from dsh_resume.ops.daemon import OUTDATED, daemon_status
from dsh_resume.ops.hooks import hooks_status, obstacle_to
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.states import State
from dsh_resume.ops.withheld import Withheld, is_excluded
from dsh_resume.sdk.health import Finding
from dsh_resume.store.events import session_subject
from dsh_resume.term.wording import SHORT_ID, counted

_EXPIRY_WARNING = timedelta(days=7)


class Status(Struct, frozen=True):
    """The conversations, last active first, and what is known of their safety.

    `autosave` names what saves sessions: `daemon`, or an agent that runs our hooks. `unsaved` counts the heads that no
    snapshot has whole, and `unsynced` those that each remote lacks. `withheld` counts the unsaved ones that
    `sync` and autosave skip, because they are forgotten or excluded, and `staying` those of `unsynced` that `sync`
    does not send. `next` is a command.
    """

    conversations: tuple[ConversationInfo, ...]
    autosave: tuple[str, ...]
    unsaved: int
    unsynced: dict[str, int]
    findings: tuple[Finding, ...]
    next: str | None
    withheld: int = 0
    staying: dict[str, int] = {}


def status(*, everywhere: bool = False, runtime: Runtime | None = None) -> Status:
    """Return the conversations of the current project or of all, and whether they are saved and synced."""
    with using(runtime) as runtime:
        finder = Conversations(runtime)
        conversations = finder.everywhere() if everywhere else finder.of_project()
        heads = [head for conversation in conversations for head in conversation.heads]
        autosave, findings = _autosave(runtime, {head.key.adapter for head in heads if head.session})
        findings += _expiring(runtime, heads)
        findings += _sync_findings(runtime)
        unsynced = _unsynced(runtime, heads)
        return Status(
            conversations=tuple(conversation.describe() for conversation in conversations),
            autosave=autosave,
            unsaved=sum(1 for head in heads if not head.is_saved),
            unsynced={name: len(lacking) for name, lacking in unsynced.items()},
            findings=tuple(findings),
            next=_next_step(conversations, findings, everywhere=everywhere),
            withheld=_count_withheld(runtime, heads),
            staying={name: _count_staying(runtime, lacking) for name, lacking in unsynced.items()},
        )


def _count_withheld(runtime: Runtime, heads: Sequence[State]) -> int:
    withheld = Withheld(runtime)
    return sum(withheld.holds(*head.key, head.cwd) for head in heads if not head.is_saved)


def _autosave(runtime: Runtime, agents: set[str]) -> tuple[tuple[str, ...], list[Finding]]:
    """Return what saves sessions automatically, and what is wrong with that for these agents."""
    active, findings, obstacles = [], [], []
    for hooks in hooks_status(runtime=runtime):
        if obstacle := obstacle_to(hooks):
            obstacles.append(Finding("hooks-not-run", "warning", obstacle.message))
        elif hooks.state == "installed":
            active.append(hooks.adapter)
        for note in [note for note in hooks.notes if note.level != "info"][-1:]:
            findings.append(
                Finding(note.kind, "warning", f"The {hooks.adapter} hooks: {note.message}", "dsh hooks status")
            )
    with runtime.warn_on_error():
        daemon = daemon_status(runtime=runtime)
        if daemon.running:
            active.insert(0, "daemon")
        elif daemon.service:
            findings.append(
                Finding("daemon-stopped", "warning", "The daemon is installed, but not running.", "dsh daemon install")
            )
        if daemon.outdated:
            findings.append(Finding("daemon-outdated", "warning", OUTDATED, daemon.restart_command))
        for error in daemon.errors[-1:]:
            findings.append(
                Finding(
                    "daemon-error",
                    "warning",
                    f"The daemon failed at {error.time}: {error.message}",
                    "dsh daemon status",
                )
            )
        for push in daemon.held_back:
            findings.append(
                Finding("held-back", "warning", f"A push to {push.remote} is held back.", f"dsh push {push.remote}")
            )
    if "daemon" not in active:
        findings += obstacles
    uncovered = sorted(agents.difference(active))
    if "daemon" not in active and (uncovered or not active):
        whose = f"{', '.join(uncovered)} " if active else ""
        findings.append(
            Finding("not-kept", "warning", f"Nothing saves {whose}sessions automatically.", "dsh daemon install")
        )
    return tuple(active), findings


def _expiring(runtime: Runtime, heads: Sequence[State]) -> Iterator[Finding]:
    """Yield a problem if an agent is about to delete heads that no snapshot has whole, and that are to be kept."""
    expiries: dict[str, list[datetime]] = {}
    withheld = Withheld(runtime)
    for head in heads:
        if head.session and not head.is_saved and not withheld.holds(*head.key, head.cwd):
            with suppress(DshError):
                expiry = head.session.adapter.health().expires(head.session.source)
                if expiry and expiry < runtime.now() + _EXPIRY_WARNING:
                    expiries.setdefault(head.session.adapter.title, []).append(expiry)
    for agent, times in expiries.items():
        message = f"{agent} will delete {counted(len(times), 'unsaved session')}, from {min(times):%Y-%m-%d} on."
        yield Finding("session-expiring", "problem", message, "dsh capture --all")


def _unsynced(runtime: Runtime, heads: Sequence[State]) -> dict[str, list[State]]:
    """Return for each remote the heads that it is not known to have. No remote is contacted."""
    if not runtime.settings.remotes:
        return {}
    from dsh_resume.transfer.sync_state import holdings, redacted_holdings

    ids = [snapshot_id for head in heads for snapshot_id in head.twins]
    held = holdings(runtime.store_path, ids) | redacted_holdings(runtime.store_path, ids)
    return {
        name: [head for head in heads if not (head.is_saved and any((remote.url, twin) in held for twin in head.twins))]
        for name, remote in runtime.settings.remotes.items()
    }


def _count_staying(runtime: Runtime, heads: Sequence[State]) -> int:
    """Count the heads that are excluded, or that any machine has forgotten."""
    deleted = runtime.store.sharing().deleted() if heads else {}
    return sum(
        is_excluded(head.cwd, runtime.settings.exclude) or session_subject(*head.key).hex() in deleted for head in heads
    )


def _sync_findings(runtime: Runtime) -> Iterator[Finding]:
    """Yield a warning for each old pull, and for what another machine forgot and this one still has."""
    if not runtime.settings.remotes:
        return
    from dsh_resume.ops.pull_events import declined_deletions
    from dsh_resume.ops.remote import old_pulls, sync_command

    for name, message in old_pulls(runtime):
        yield Finding("pull-old", "warning", message, sync_command(runtime, name))
    with runtime.warn_on_error():
        for message, command in declined_deletions(runtime):
            yield Finding("deletion-declined", "warning", f"{message} Is it to be erased here too?", command)


def _next_step(conversations: Sequence[Conversation], findings: Sequence[Finding], *, everywhere: bool) -> str | None:
    if problem := next((finding for finding in findings if finding.level == "problem"), None):
        return problem.next
    if old_pull := next((finding for finding in findings if finding.kind == "pull-old"), None):
        return old_pull.next
    if not conversations:
        return None if everywhere else "dsh status --all"
    which = f" {conversations[0].id[:SHORT_ID]}" if everywhere else ""
    return f"dsh resume{which}" + (" --in AGENT" if conversations[0].heads[0].trace.hit_limit else "")
