"""The message that tells the model what happened to its session."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from dsh_resume.convert.call_text import call_line
from dsh_resume.convert.pairing import is_unknown, pairs_of
from dsh_resume.convert.paths import PathMap, file_outcomes
from dsh_resume.ir import OURS, Node, Plan, ToolCall
from dsh_resume.term.wording import ago, shortened

MOVED = f"{OURS} This session was moved"

_LISTED = 10


class OpenWork:
    """Watches the paired steps go by, and knows what was left open at the end."""

    def __init__(self) -> None:
        self.last_active: datetime | None = None
        self.last_prompt: datetime | None = None
        self.plan: Plan | None = None
        self.files: dict[str, bool] = {}  # Those that were changed, where they are now, and whether each is left.
        self.summarised = False
        self._unknown: list[ToolCall] = []
        self._last_role = ""
        self._failed = False

    def see(self, step: list[Node], paths: PathMap) -> None:
        for node in step:
            self.summarised |= node.role == "compaction"
            if node.error is not None:
                self._failed = True
            elif node.role in ("user", "assistant", "tool"):
                self._last_role, self._failed = node.role, False
                self.last_active = max(filter(None, (self.last_active, node.time)), default=None)
                if node.role == "user":
                    self._unknown, self.last_prompt = [], node.time
        for call, answer in pairs_of(step):
            result = answer.results[0]
            if is_unknown(result):
                self._unknown.append(call)
            for made, failed in ((call, result.is_error), *((each.call, each.is_error) for each in result.nested)):
                if made.action and not failed:
                    self.plan = made.action if isinstance(made.action, Plan) else self.plan
                    self.files.update((paths(path), left) for path, left in file_outcomes(made.action))

    def sentences(self) -> Iterator[str]:
        if self._unknown:
            calls = "; ".join(call_line(call) for call in self._unknown[-_LISTED:])
            yield f"The outcome of these calls is unknown, so check before repeating them: {calls}."
        if self._failed:
            yield "The last turn was cut short by a provider error."
        elif self._last_role == "user":
            yield "The user's last message has not been answered."
        elif self._last_role == "tool":
            yield "The last turn was not finished."
        if self.plan and (items := [item.text for item in self.plan.items if item.status != "completed"]):
            more = f"; and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
            yield f"Open in the plan: {'; '.join(shortened(item, 200) for item in items[:_LISTED])}{more}."


class MoveInfo(NamedTuple):
    """The agents' names, the folders that the history ran in, the new one, and what gives further sentences."""

    source: str
    target: str
    old_cwds: tuple[str, ...]
    new_cwd: str
    remarks: Callable[[OpenWork], Iterable[str]] = lambda _: ()
    repair: bool = False


def notice_text(move: MoveInfo, pending: OpenWork, now: datetime) -> str:
    if move.repair:
        sentences = [f"{MOVED} to a repaired copy. The conversation above is all that could be kept of it."]
    elif move.source == move.target:
        sentences = [f"{MOVED} here from a snapshot of an earlier {move.source} session."]
    else:
        sentences = [f"{MOVED} from {move.source} to {move.target}. Use only the tools you have now."]
        if pending.summarised:  # Most agents send a foreign summary bare, as if the user had typed it.
            sentences.append("Its first message is a summary of earlier turns, not a new request.")
    if last := pending.last_active:
        sentences.append(f"It was last active {ago(now - last)} ({last:%Y-%m-%d %H:%M} UTC); files may have changed.")
    if earlier := [cwd for cwd in dict.fromkeys(move.old_cwds) if cwd != move.new_cwd]:
        sentences.append(f"The project was in {', then in '.join(earlier)} and is now in {move.new_cwd}.")
    sentences += move.remarks(pending)
    sentences += list(pending.sentences()) or ["Nothing was left pending."]
    return " ".join(sentences)
