"""Tracks what an agent had at work beside the conversation, and says what of it the next agent lacks.

Only names travel. An instruction file is read by the model from the project, and a skill's text is in the history.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dsh_resume.convert.paths import PathMap
from dsh_resume.ir import ContextItem, Node, Note, ToolCall
from dsh_resume.term.wording import listed, shortened

NOTE_KIND = "working-context"

# A later restore looks for this sentence, so it must not change.
_PLAN_MODE = "Plan mode was on: investigate and plan, but change nothing until the user approves a plan."

_FILE_KINDS = ("instructions", "memory")
_LONGEST_NAME = 200


class Remark(NamedTuple):
    """One fact, as a sentence for the model and as a note for the user."""

    sentence: str
    note: Note


class WorkingContext:
    """The items that are active after the nodes that it has seen."""

    def __init__(self) -> None:
        self._items: dict[tuple[str, str], ContextItem] = {}
        self._plan_mode_is_inherited = False

    @property
    def plan_mode(self) -> bool:
        return ("plan-mode", "") in self._items

    @property
    def files(self) -> list[str]:
        """The instruction and memory files that the session records as loaded."""
        return files_among(self._items.values())

    def observe(self, node: Node, paths: PathMap) -> None:
        for item in node.working_context:
            if node.native and item.kind in _FILE_KINDS:
                continue  # The agent's own record goes back to it, with the file's text.
            name = paths(item.name) if item.kind in _FILE_KINDS else item.name
            self._set(ContextItem(item.kind, name, item.active, item.about))
            if item.kind == "plan-mode":
                self._plan_mode_is_inherited = False
        for part in node.parts:
            if type(part) is ToolCall and (server := _mcp_server(part)):
                self._set(ContextItem("mcp", server))

    def pass_notice(self, text: str) -> None:
        """Take in the notice of an earlier restore. It has told of the jobs, and it may be all that says plan mode."""
        self._items = {key: item for key, item in self._items.items() if item.kind != "job"}
        self._set(ContextItem("plan-mode", active=_PLAN_MODE in text))
        self._plan_mode_is_inherited = True

    def files_changed(self) -> None:
        """End a plan mode that only our notice set: an agent without one does not record its end."""
        if self._plan_mode_is_inherited:
            self._set(ContextItem("plan-mode", active=False))

    def remarks(self, files: Sequence[str], has: Sequence[ContextItem]) -> Iterator[Remark]:
        """Yield what the target lacks. `files` are those that it will not load, and `has` is its set-up."""
        if files:
            named = _listed(files)
            sentence = f"These instruction and memory files were loaded before and are not now, so read them: {named}."
            yield _remark("files", files, sentence, f"The model is asked to read {named}.")
        if self.plan_mode:
            yield _remark("plan-mode", [], _PLAN_MODE, "Plan mode was on. The model is told so.")
        for kind, label in (("mcp", "MCP servers"), ("skill", "skills")):
            present = {_plain(item.name) for item in has if item.kind == kind}
            absent = [
                item.name for item in self._items.values() if item.kind == kind and _plain(item.name) not in present
            ]
            if absent:
                sentence = f"These {label} were used, and were not found here: {_listed(absent)}."
                yield _remark(kind, absent, sentence, sentence)
        if jobs := [item.about or item.name for item in self._items.values() if item.kind == "job"]:
            sentence = f"These background jobs are gone from this session, and will not report: {_listed(jobs)}."
            yield _remark("job", jobs, sentence, f"Background jobs do not move: {_listed(jobs)}.")

    def _set(self, item: ContextItem) -> None:
        if item.active:
            self._items[item.kind, item.name] = item
        else:
            self._items.pop((item.kind, item.name), None)


def files_among(items: Iterable[ContextItem]) -> list[str]:
    """Return the paths of the instruction and memory files."""
    return [item.name for item in items if item.kind in _FILE_KINDS]


def _mcp_server(call: ToolCall) -> str | None:
    """Return the server of a call whose name or namespace follows the convention `mcp__SERVER__TOOL`."""
    prefix, _, rest = (call.namespace or call.name).partition("__")
    return rest.partition("__")[0] if prefix == "mcp" and rest else None


def _plain(name: str) -> str:
    """Return a name without the punctuation that agents rewrite when they make a tool's name of it."""
    return "".join(filter(str.isalnum, name.lower()))


def _listed(names: Sequence[str]) -> str:
    return listed([shortened(name, _LONGEST_NAME) for name in names])


def _remark(subject: str, names: Sequence[str], sentence: str, message: str) -> Remark:
    data = {"subject": subject, "which": list(names)}
    return Remark(sentence, Note(NOTE_KIND, message, "info", max(len(names), 1), data))
