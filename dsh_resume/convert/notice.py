"""Composes the notice: the last message of a restored session, which tells the model what happened to its session."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from dsh_resume.convert.call_text import call_line
from dsh_resume.convert.look_back import TurnPlace
from dsh_resume.convert.pairing import MOVE_SUCCEEDED, UNRECORDED, is_unknown, pairs_of
from dsh_resume.convert.paths import PathMap, file_outcomes
from dsh_resume.convert.working_context import WorkingContext
from dsh_resume.ir import Node, Plan, ToolCall
from dsh_resume.ir.node import NOTICE_PREFIX
from dsh_resume.system.shell import own_command, unmistakable_command
from dsh_resume.term.wording import ago, counted, shortened

REPAIR_OPENING = f"{NOTICE_PREFIX} to a repaired copy."

_MAX_LISTED = 10


class OpenWork:
    """Tracks, step by step, what a session changed and what it left unfinished."""

    def __init__(self) -> None:
        self.last_active: datetime | None = None
        self.last_prompt: datetime | None = None
        self.plan: Plan | None = None
        self.files: dict[str, bool] = {}  # The new path of each changed file, and whether the file still exists.
        self.has_compaction = False
        self.context = WorkingContext()
        self._plan_is_inherited = False
        self._asked_for_move = False
        self._unknown_calls: list[ToolCall] = []
        self._unrecorded = 0
        self._last_role = ""
        self._failed = False

    def observe(self, step: list[Node], paths: PathMap) -> None:
        """Take the next step into account. It must have been through `pair_calls`."""
        for node in step:
            self.context.observe(node, paths)
            self.has_compaction |= node.role == "compaction"
            if node.error is not None:
                self._failed = True
            elif node.role in ("user", "assistant", "tool"):
                self._last_role, self._failed = node.role, False
                if node.time and (self.last_active is None or node.time > self.last_active):
                    self.last_active = node.time
                if node.role == "user":
                    self._unknown_calls, self.last_prompt, self._asked_for_move = [], node.time, False
                elif self._plan_is_inherited:
                    # Another agent has worked on since, and may have finished the plan without a tool to say so.
                    self.plan, self._plan_is_inherited = None, False
        for call, answer in pairs_of(step):
            result = answer.results[0]
            self._unrecorded += result.content == (UNRECORDED,)
            self._asked_for_move = self._asked_for_move or result.content == (MOVE_SUCCEEDED,)
            if is_unknown(result) and result.content != (UNRECORDED,):
                self._unknown_calls.append(call)
            if not result.is_error:
                self._record_success(call, paths)
            for nested in result.nested:
                if not nested.is_error:
                    self._record_success(nested.call, paths)

    def pass_notice(self, text: str) -> None:
        """Take in the notice of an earlier restore: what follows it happened in another session."""
        self.context.pass_notice(text)
        self._plan_is_inherited = True

    def sentences(self) -> Iterator[str]:
        """Yield a sentence for the model about each kind of unfinished work."""
        if self._unrecorded:
            calls = counted(self._unrecorded, "earlier call")
            yield f"The results of {calls} were not recorded, so look again before you rely on what one returned."
        if self._unknown_calls:
            calls = "; ".join(call_line(call) for call in self._unknown_calls[-_MAX_LISTED:])
            yield f"The outcome of these calls is unknown, so check before repeating them: {calls}."
        if self._asked_for_move:
            yield "The move that the last turn asked for is this one, and it is done."
        elif self._failed:
            yield "The last turn was cut short by a provider error."
        elif self._last_role == "user":
            yield "The user's last message has not been answered."
        elif self._last_role == "tool":
            yield "The last turn was not finished."
        items = [item.text for item in self.plan.items if item.status != "completed"] if self.plan else []
        if items:
            listed = "; ".join(shortened(item, 200) for item in items[:_MAX_LISTED])
            more = f"; and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
            yield f"Open in the plan: {listed}{more}."

    def _record_success(self, call: ToolCall, paths: PathMap) -> None:
        if isinstance(call.action, Plan):
            self.plan, self._plan_is_inherited = call.action, False
        elif call.action and (outcomes := file_outcomes(call.action)):
            self.files.update((paths(path), exists) for path, exists in outcomes)
            self.context.files_changed()


class MoveInfo(NamedTuple):
    """What the notice says about the move.

    `source` and `target` are the agents' titles, and `old_cwds` the folders that the history ran in. `remarks` returns
    further sentences. `repair` says that the new session is a repaired copy.
    """

    source: str
    target: str
    old_cwds: tuple[str, ...]
    new_cwd: str
    remarks: Callable[[OpenWork], Iterable[str]] = lambda _: ()
    repair: bool = False


def notice_text(move: MoveInfo, open_work: OpenWork, now: datetime) -> str:
    """Return the notice: where the session came from, what may have changed, and what was left unfinished."""
    if move.repair:
        sentences = [f"{REPAIR_OPENING} The conversation above is all that could be kept of it."]
    elif move.source == move.target:
        sentences = [f"{NOTICE_PREFIX} here from a snapshot of an earlier {move.source} session."]
    else:
        sentences = [f"{NOTICE_PREFIX} from {move.source} to {move.target}. Use only the tools you have now."]
        if open_work.has_compaction:  # Most agents send a foreign summary bare, as if the user had typed it.
            sentences.append("Its first message is a summary of earlier turns, not a new request.")
    if last := open_work.last_active:
        sentences.append(f"It was last active {ago(now - last)} ({last:%Y-%m-%d %H:%M} UTC); files may have changed.")
    if earlier := [cwd for cwd in dict.fromkeys(move.old_cwds) if cwd != move.new_cwd]:
        sentences.append(f"The project was in {', then in '.join(earlier)} and is now in {move.new_cwd}.")
    sentences += move.remarks(open_work)
    sentences += list(open_work.sentences()) or ["Nothing was left pending."]
    return " ".join(sentences)


def look_back_text(compacted: TurnPlace | None) -> str:
    """Return what the notice adds if the context lacks something. `compacted` is the last turn of a summary."""
    text = "What is clipped or summarized above can be read again with the commands given there."
    if compacted and compacted.number:
        text = f"Turns 1 to {compacted.number} are summarized above; `{compacted.command} N` prints turn N."
    if own_command() != "dsh":
        return text
    return f"{text} If `dsh` is missing or another program, use `{unmistakable_command()}` in its place."
