"""Implements `dsh resume`: continues the newest state of a conversation, and does the least that is needed for it."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import structs

from dsh_resume.errors import Ambiguous, DshError, NotFound
from dsh_resume.ir import Note
from dsh_resume.ops.conversations import Conversation, ConversationInfo, Conversations
from dsh_resume.ops.discovery import DiscoveredSession, calling_session, no_session_error
from dsh_resume.ops.held import holding
from dsh_resume.ops.projects import Projects
from dsh_resume.ops.refs import UNMISTAKABLE, Selection, head_notes, select
from dsh_resume.ops.restore import (
    Restored,
    RestoreOptions,
    in_chosen_folder,
    missing_agent_notes,
    own_session,
    writing_adapter,
)
from dsh_resume.ops.restore_original import undelete
from dsh_resume.ops.resume_files import converted, folder_for, with_files
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.states import SessionKey, State
from dsh_resume.sdk import Adapter, Source, Target
from dsh_resume.sdk.accounting import UNKNOWN
from dsh_resume.sdk.jsonl import UNFINISHED
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_ID, SHORT_SESSION_ID, ago
from dsh_resume.workspace.environment import is_among, is_folder_here

ResumeAction = Literal["open", "undelete", "convert"]

_MOST_CANDIDATES = 10
_LIKE_AN_ID = re.compile(f"[0-9a-f]{{{UNMISTAKABLE}}}[0-9a-f-]*")
_CLOCK_TOLERANCE = timedelta(minutes=5)
_DATED_AHEAD = Note(
    "clock-wrong",
    "This conversation is dated in the future, so another may have been active since. `dsh status` lists them.",
    "warning",
)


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
    apply: bool = False,
    confirm: Callable[[Sequence[str]], bool] | None = None,
    runtime: Runtime | None = None,
) -> Resumed:
    """Make the newest state of a conversation ready to continue, and return the command for it. Nothing is launched.

    `which` is any id, or words to look for; by default it is the current project's last active conversation. It goes
    on in `adapter`, by default in the agent that had it last. `prompt` is its first message there. If the conversation
    has several heads, `Ambiguous` lists them. `apply` and `confirm` bring its files into the checkout, as in `restore`.
    """
    words = [which] if isinstance(which, str) else list(which)
    with using(runtime) as runtime, _holding_for(runtime, adapter):
        selection = select_conversation(runtime, words)
        conversation, head = selection.conversation, selection.head(runtime)
        agent = _agent(runtime, adapter, head)
        options = RestoreOptions(cwd=cwd, max_tokens=max_tokens, apply=apply, confirm=confirm)
        action, restored = _prepare(runtime, conversation, head, agent, options)
        notes = [*_notes_on_choice(runtime, selection, head), *_notes_on_remotes(runtime), *restored.notes]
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


def _holding_for(runtime: Runtime, adapter: str | None) -> AbstractContextManager[object]:
    """Share one parse among the steps. Without another agent, the session is mostly opened, and needs none kept."""
    return holding(runtime, for_restore=bool(adapter), target=runtime.adapters.canonical(adapter) if adapter else None)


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
                own = (state for state in conversation.states if state.key == key and state.session)
                return Selection(conversation, next(own, None), key)
        if candidates := conversations.of_project():
            if candidates[1:] and candidates[0].updated > runtime.now() + _CLOCK_TOLERANCE:
                runtime.warnings.add(_DATED_AHEAD)
            return Selection(candidates[0])
        for _, error in conversations.unreadable:
            raise error
        raise NotFound(no_session_error(runtime, None).message, hint="`dsh status --all` lists those of every project.")
    if len(words) == 1 and (selection := _with_id(runtime, conversations, words[0])):
        return selection
    if len(words) == 1:
        _refuse_mistaken(runtime, words[0])
    if matches := _with_title(conversations, words) or _with_text(runtime, conversations, words):
        return Selection(_only_one(runtime, matches))
    raise NotFound(
        f"No conversation has the id or the words `{' '.join(words)}`.",
        hint="`dsh find` also lists those that have most of the words, and `dsh status --all` every one.",
    )


def _refuse_mistaken(runtime: Runtime, word: str) -> None:
    """Raise an error for a word that is not meant as one to look for. Some other conversation may well mention it."""
    if runtime.adapters.installed(word):
        hint = f"`dsh resume --in {word}` continues there, and `dsh find {word}` looks for the word."
        raise NotFound(f"`{word}` is an agent, and no conversation's id.", hint=hint)
    if word.endswith(".dsh"):
        hint = f"Run `{command_line(['dsh', 'import', word])}` first."
        raise NotFound(f"`{word}` names a bundle, and no conversation.", hint=hint)


def _with_title(conversations: Conversations, words: Sequence[str]) -> list[Conversation]:
    """Return the project's conversations that have all the words in their title, or else those of all projects."""
    wanted = " ".join(words).casefold().split()

    def fits(title: str) -> bool:
        return all(word in title.casefold() for word in wanted)

    if here := [other for other in conversations.of_project() if fits(other.title)]:
        return here
    keys = [key for key in conversations.keys() if fits(conversations.title_of(key))]  # noqa: SIM118
    return [other for other in conversations.of_sessions(keys) if fits(other.title)]


def _with_text(runtime: Runtime, conversations: Conversations, words: Sequence[str]) -> list[Conversation]:
    """Return the conversation of `dsh find` that has all the words in the weightiest kind of text that any has.

    If some of those are the project's, the others are left out. If that leaves several, an error lists the best.
    """
    from dsh_resume.ops.find import Wanted, conversation_of, find_hits, project_keys, row_of

    text = " ".join(words)
    if _LIKE_AN_ID.fullmatch(text.strip()):  # A conversation that mentions an id is not the one that had it.
        return []
    hits, _ = find_hits(runtime, Wanted(text, limit=sys.maxsize))
    hits = [hit for hit in hits if not hit.missing and not hit.is_caller]
    field = min((hit.field for hit in hits), default=None)
    hits = [hit for hit in hits if hit.field == field]
    here = project_keys(runtime) if hits[1:] else set()
    hits = [hit for hit in hits if not here.isdisjoint(hit.keys)] or hits
    if hits[1:]:
        rows = [row for hit in hits[:_MOST_CANDIDATES] if (row := row_of(hit, conversations))]
        raise _several(runtime, rows, len(hits))
    return [conversation for hit in hits if (conversation := conversation_of(hit, conversations))]


def _with_id(runtime: Runtime, conversations: Conversations, word: str) -> Selection | None:
    """Return what an id or a name selects. A word of one of the project's titles, such as `add`, is not a prefix."""
    if len(word) < UNMISTAKABLE and re.fullmatch("[0-9a-f]+", word):
        is_name = any(word in snapshot.names for snapshot in runtime.store.matching(word))
        titles = (other.title.casefold() for other in conversations.of_project())
        if not is_name and any(word in re.findall(r"\w+", title) for title in titles):
            return None
    return select(runtime, conversations, word)


def _only_one(runtime: Runtime, matches: Sequence[Conversation]) -> Conversation:
    if len(matches) > 1:
        raise _several(runtime, matches, len(matches))
    return matches[0]


def _several(runtime: Runtime, best: Sequence[Conversation | ConversationInfo], count: int) -> Ambiguous:
    listed = [(other.id[:SHORT_ID], f"{ago(runtime.now() - other.updated)}: {other.title}") for other in best]
    hint = "Give the id of one." + (" These fit best; `dsh find` shows more." if len(best) < count else "")
    return Ambiguous(f"{count} conversations have these words.", listed, hint=hint)


def _notes_on_choice(runtime: Runtime, selection: Selection, head: State) -> Iterator[Note]:
    """Yield a note if the head is not the state that was named, and a warning for each other head."""
    conversation, named, _ = selection
    if named and conversation.tip(named) != conversation.tip(head):
        where = f"{head.key.adapter} session {head.key.session_id[:SHORT_SESSION_ID]}"
        message = f"The conversation went on in {where}, so that newer state is taken. `dsh restore` takes an older."
        yield Note("newer-state-taken", message, "warning")
    yield from head_notes(runtime, conversation, conversation.tip(head))
    yield from _notes_on_rewind(runtime, conversation, head)


def _notes_on_rewind(runtime: Runtime, conversation: Conversation, head: State) -> Iterator[Note]:
    """Yield a warning if the conversation was rewound after its last turn. That is no head until it is continued."""
    rewound = [
        state
        for state in conversation.states
        if state.trace.is_untouched_copy and state.trace.turns < head.trace.turns and state.started > head.updated
    ]
    last = max(rewound, key=lambda state: state.started, default=None)
    if last and last.session and last.trace.origin and (not head.received or head.equals(last.trace.origin.snapshot)):
        command = _opened(runtime, last, last.session, ()).resume_command
        message = (
            f"This has all {head.trace.turns:,} turns, although you went back to turn {last.trace.turns:,} "
            f"({ago(runtime.now() - last.started)}). To go on from there instead, run `{command}`."
        )
        yield Note("rewind-not-taken", message, "warning")


def _notes_on_remotes(runtime: Runtime) -> Iterator[Note]:
    """Yield a warning for each remote from which the last pull is old."""
    if runtime.settings.remotes:
        from dsh_resume.ops.remote import old_pulls, sync_command

        for name, message in old_pulls(runtime):
            yield Note("pull-old", f"{message} `{sync_command(runtime, name)}` gets it.", "warning")


def _agent(runtime: Runtime, name: str | None, head: State) -> Adapter:
    if name is None and runtime.adapters.installed(head.key.adapter) is None:
        raise DshError(f"The adapter `{head.key.adapter}` is not installed.", hint="Choose another agent with --in.")
    if name is None and "write" not in (own := runtime.adapters.get(head.key.adapter)).capabilities:
        raise DshError(f"The sessions of {own.title} can only be read.", hint="Choose another agent with --in.")
    return writing_adapter(runtime, name or head.key.adapter)


def _prepare(
    runtime: Runtime, conversation: Conversation, head: State, agent: Adapter, options: RestoreOptions
) -> tuple[ResumeAction, Restored]:
    copies = [
        state
        for state in conversation.copies_of(head)
        if state.key.adapter == agent.name and not state.trace.notes and not _is_stranded(state, agent)
    ]
    options = in_chosen_folder(runtime, conversation, head, options)
    if head.key.adapter == agent.name and options.max_tokens is None and not _is_stranded(head, agent):
        # A repaired copy adds nothing to its origin, but it is the one that the agent can continue.
        repaired = sorted((copy for copy in copies if copy.trace.is_repaired), key=lambda copy: copy.started)
        cwd = folder_for(runtime, head, options)
        for state in (*reversed(repaired), head):
            if state.session and (notes := _notes_if_it_stays(runtime, state.session, cwd)) is not None:
                opened = _opened(runtime, state, state.session, notes)
                return "open", with_files(runtime, head, opened, options)
        # With `apply`, that is only tried at first, since the files may stop it.
        if back := undelete(runtime, head, cwd, dry_run=options.apply):
            back = with_files(runtime, head, back, options, partial(_undeleted, runtime, head, cwd))
            return "undelete" if back.written else "open", back
    reusable = {copy.trace.origin.digest: copy.session for copy in copies if copy.session and copy.trace.origin}
    return "convert", converted(runtime, head, agent, options._replace(reusable=reusable))


def _is_stranded(state: State, agent: Adapter) -> bool:
    """Return whether the agent has the session, but in a form that its installed release does not open."""
    return state.session is not None and not agent.opens(state.session.source)


def _undeleted(runtime: Runtime, head: State, cwd: StrPath | None) -> Restored:
    if back := undelete(runtime, head, cwd):
        return back
    command = command_line(["dsh", "restore", str(head.snapshot)[:SHORT_ID], "--apply"])
    raise DshError("The session cannot be put back as it was.", hint=f"`{command}` writes a new one.")


def _notes_if_it_stays(runtime: Runtime, session: DiscoveredSession, cwd: StrPath | None) -> list[Note] | None:
    """Return the notes on the session's own folder if it is to go on there, and else `None`."""
    recorded = session.summary.cwd
    if cwd is not None:
        return [] if is_folder_here(recorded) and is_among(recorded, {str(runtime.path(cwd).resolve())}) else None
    found = Projects(runtime).find_for_session(session)
    return list(found.notes(recorded)) if found and found.found_by is None else None


def _opened(runtime: Runtime, head: State, session: DiscoveredSession, notes: Sequence[Note]) -> Restored:
    agent, source, summary = session
    target = Target(session_id=summary.session_id, path=source.path, cwd=Path(str(summary.cwd)), now=runtime.now())
    missing = missing_agent_notes(agent, agent.resume_command(target), "install it, or choose another with --in")
    notes = (*notes, *_notes_on_opening(head, agent, source), *missing)
    return own_session(agent, target, head.snapshot or "", summary.title, notes)


def _notes_on_opening(head: State, agent: Adapter, source: Source) -> Iterator[Note]:
    """Yield a warning for damage, which the agent would pass over in silence. It knows its own record types."""
    faults = [note.kind for note in head.trace.notes if note.kind not in (UNKNOWN.kind, UNFINISHED.kind)]
    if head.trace.streams:  # The trace stays in the cache when only another file of the session is deleted.
        present = {stream.name for stream in agent.collect(source)}
        # A file may have been compressed since.
        if not all(any(name.startswith(needed) for name in present) for needed in head.trace.streams):
            faults.append("file-missing")
    if faults:
        command = command_line(["dsh", "doctor", "--session", head.key.session_id])
        message = f"The session's file may be damaged, so {agent.title} may leave some of it out. `{command}` tells."
        yield Note("session-damaged", message, "warning", data={"which": faults})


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
