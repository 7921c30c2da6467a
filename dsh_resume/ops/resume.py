"""Implements `dsh resume`: continues the newest state of a conversation, and does the least that is needed for it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from msgspec import structs

from dsh_resume.errors import Ambiguous, DshError, NotFound
from dsh_resume.ir import Note
from dsh_resume.ops.conversations import Conversation, Conversations
from dsh_resume.ops.discovery import DiscoveredSession, calling_session, no_session_error
from dsh_resume.ops.projects import Projects
from dsh_resume.ops.refs import Selection, select, snapshot_of
from dsh_resume.ops.restore import Restored, RestoreOptions, restore_into, writing_adapter
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.states import SessionKey, State
from dsh_resume.sdk import Adapter, Target
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_ID, ago
from dsh_resume.workspace.environment import is_among, is_folder_here

ResumeAction = Literal["open", "undelete", "convert"]


class Resumed(Restored, frozen=True, kw_only=True):
    """The session in which a conversation goes on. `written` is false if it was there already.

    With the `action` `open`, it is the head itself, and `snapshot` is empty unless one has the same bytes.
    `hit_limit` says that its agent last stopped at a usage limit, and `other_agents` are those that could take over.
    `live` says that a process has it open.
    """

    action: ResumeAction
    conversation: str
    hit_limit: bool
    other_agents: tuple[str, ...]
    live: bool


def resume(
    which: str | Sequence[str] = (),
    *,
    adapter: str | None = None,
    prompt: str | None = None,
    cwd: StrPath | None = None,
    max_tokens: int | None = None,
    runtime: Runtime | None = None,
) -> Resumed:
    """Make the newest state of a conversation ready to continue, and return the command for it. Nothing is launched.

    `which` is any id, or words to look for; by default it is the current project's last active conversation. It goes
    on in `adapter`, by default in the agent that had it last. `prompt` is its first message there. If the conversation
    has several heads, `Ambiguous` lists them.
    """
    words = [which] if isinstance(which, str) else list(which)
    with using(runtime) as runtime:
        selection = select_conversation(runtime, words)
        conversation, head = selection.conversation, selection.head(runtime)
        agent = _agent(runtime, adapter, head)
        action, restored = _prepare(runtime, conversation, head, agent, RestoreOptions(cwd=cwd, max_tokens=max_tokens))
        notes = list(restored.notes)
        argv = restored.argv
        if prompt and argv:
            argv += tuple(agent.prompt_arguments(prompt))
        if prompt and argv == restored.argv:
            notes.append(Note("prompt-not-passed", f"{agent.title} takes no first message: type it there.", "warning"))
        hit_limit = head.trace.hit_limit and head.key.adapter == agent.name
        others = other_agents(runtime, agent.name) if hit_limit else ()
        if hit_limit:
            notes.append(_limit_note(agent, others, conversation.selector(head)))
        live = not restored.written and _is_live(conversation, agent, restored.session_id)
        if live:
            notes.append(Note("session-live", f"The session is open in {agent.title} already.", "warning"))
        restored = structs.replace(
            restored, argv=argv, resume_command=command_line(argv, restored.cwd), notes=tuple(notes)
        )
        return Resumed(
            **structs.asdict(restored),
            action=action,
            conversation=conversation.id,
            hit_limit=hit_limit,
            other_agents=others,
            live=live,
        )


def limit_reached(runtime: Runtime, resumed: Resumed) -> datetime | None:
    """Return when the resumed session stopped at a usage limit, if that is how it ends now."""
    with runtime.warn_on_error():
        for state in Conversations(runtime).states(SessionKey(resumed.adapter, resumed.session_id)):
            if state.session and state.trace.hit_limit:
                return state.updated
    return None


def select_conversation(runtime: Runtime, words: Sequence[str]) -> Selection:
    """Return what an id or some words select; without any, the calling agent's own, or the project's last active."""
    conversations = Conversations(runtime)
    if not any(word.strip() for word in words):
        if session := calling_session(runtime):
            key = conversations.add(session)
            if conversation := conversations.containing(key):
                return Selection(
                    conversation,
                    next((state for state in conversation.states if state.key == key and state.session), None),
                )
        if candidates := conversations.of_project():
            return Selection(candidates[0])
        for _, error in conversations.unreadable:
            raise error
        raise NotFound(no_session_error(runtime, None).message, hint="`dsh status --all` lists those of every project.")
    if len(words) == 1 and (selection := select(runtime, conversations, words[0])):
        return selection
    return Selection(_matching(runtime, conversations, words))


def _matching(runtime: Runtime, conversations: Conversations, words: Sequence[str]) -> Conversation:
    """Return the one conversation whose title has all the words, of this project if it has one."""
    wanted = " ".join(words).casefold().split()
    for candidates in (conversations.of_project, conversations.everywhere):
        matches = [other for other in candidates() if all(word in other.title.casefold() for word in wanted)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            listed = [
                (other.id[:SHORT_ID], f"{ago(runtime.now() - other.updated)}: {other.title}") for other in matches
            ]
            raise Ambiguous(f"{len(matches)} conversations have these words.", listed, hint="Give the id of one.")
    raise NotFound(
        f"No conversation has the id or the words `{' '.join(words)}`.", hint="`dsh status --all` lists them."
    )


def _agent(runtime: Runtime, name: str | None, head: State) -> Adapter:
    if name is None and runtime.adapters.installed(head.key.adapter) is None:
        raise DshError(f"The adapter `{head.key.adapter}` is not installed.", hint="Choose another agent with --in.")
    return writing_adapter(runtime, name or head.key.adapter)


def _prepare(
    runtime: Runtime, conversation: Conversation, head: State, agent: Adapter, options: RestoreOptions
) -> tuple[ResumeAction, Restored]:
    if head.session and head.key.adapter == agent.name and options.max_tokens is None:
        notes = _notes_if_it_stays(runtime, head.session, options.cwd)
        if notes is not None:
            return "open", _opened(runtime, head, head.session, notes)
    copies = {
        state.trace.origin.digest: state.session
        for state in conversation.states
        if state.session
        and state.trace.origin
        and state.trace.is_untouched_copy
        and not state.trace.notes
        and state.key.adapter == agent.name
        and state is not head
    }
    snapshot = snapshot_of(runtime, head)
    restored = restore_into(runtime, snapshot, agent, options._replace(reusable=copies))
    runtime.store.pin(snapshot.id)
    return "convert", restored


def _notes_if_it_stays(runtime: Runtime, session: DiscoveredSession, cwd: StrPath | None) -> list[Note] | None:
    """Return the notes on the session's own folder if it is to go on there, and else `None`."""
    recorded = session.summary.cwd
    if cwd is not None:
        return [] if is_folder_here(recorded) and is_among(recorded, {str(runtime.path(cwd).resolve())}) else None
    found = Projects(runtime).find_for_session(session)
    return list(found.notes(recorded)) if found and found.found_by is None else None


def _opened(runtime: Runtime, head: State, session: DiscoveredSession, notes: Sequence[Note]) -> Restored:
    agent, source, summary = session
    cwd = str(summary.cwd)
    argv = tuple(
        agent.resume_command(Target(session_id=summary.session_id, path=source.path, cwd=Path(cwd), now=runtime.now()))
    )
    return Restored(
        adapter=agent.name,
        session_id=summary.session_id,
        path=str(source.path),
        cwd=cwd,
        resume_command=command_line(argv, cwd),
        argv=argv,
        snapshot=head.snapshot or "",
        title=summary.title,
        grade="native",
        written=False,
        hint="",
        notes=(*notes, *_notes_on_opening(head, agent, argv)),
    )


def _notes_on_opening(head: State, agent: Adapter, argv: Sequence[str]) -> Iterator[Note]:
    """Yield a warning for damage, which the agent would pass over in silence. It knows its own record types."""
    faults = [note for note in head.trace.notes if note.kind not in ("record-unknown", "last-line-unfinished")]
    if faults:
        command = command_line(["dsh", "doctor", "--session", head.key.session_id])
        message = f"The session's file may be damaged, so {agent.title} may leave some of it out. `{command}` tells."
        yield Note("session-damaged", message, "warning", data={"which": [note.kind for note in faults]})
    if argv and agent.program() is None:
        yield Note(
            "agent-missing", f"{agent.title} is not on PATH: install it, or choose another with --in.", "warning"
        )


def other_agents(runtime: Runtime, name: str) -> tuple[str, ...]:
    """Return the installed agents, other than this one, that can take a session over."""
    names = []
    for other in runtime.adapters.select(None):
        with runtime.warn_on_error(other.name):
            if other.name != name and "write" in other.capabilities and other.program():
                names.append(other.name)
    return tuple(names)


def _limit_note(agent: Adapter, others: Sequence[str], selector: str) -> Note:
    message = f"{agent.title} last stopped at a usage limit."
    if others:
        command = command_line(["dsh", "resume", selector, "--in", others[0]])
        rest = f" (or in {', '.join(others[1:])})" if others[1:] else ""
        message += f" To go on in another agent, run `{command}`{rest}."
    return Note("usage-limit", message, "warning", data={"which": list(others)})


def _is_live(conversation: Conversation, agent: Adapter, session_id: str) -> bool:
    for state in conversation.states:
        if state.session and state.key == (agent.name, session_id):
            with suppress(DshError):
                return agent.live({session_id: state.session.source}).get(session_id, False)
    return False
