"""Finds the user's global instructions and memory in a session, to name them or to leave them out.

An agent gives them to its model as injected text, which no page or preview shows. Others come as supplied text under a
label of ours, and a tool may read or write the files.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from msgspec import structs

from dsh_resume.errors import DshError
from dsh_resume.ir import ContextItem, Head, Node, Part, Read, Run, Search, Text, ToolCall, ToolResult
from dsh_resume.ops.capture_workspace import paths_of
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.store import Snapshot
from dsh_resume.workspace.private import HOME_FOLDER

LEFT_OUT = "[Left out of this copy: the user's own instructions or memory]"

# The shape of such a file's path below a home folder: a page with a name in capitals, or a folder of memories or rules,
# in a hidden folder.
_BELOW_HOME = (
    r"/\.(?:config/)?[\w-]+/(?:agent/)?"
    r"(?:(?!README)[A-Z_]+(?:\.\w+)?\.md|(?:projects/[^/\s]+/)?(?:memory|memories|agent-memory|rules)\b[^\s\"'`;|&)<>]*)"
)
_SEPARATORS = re.compile(r"\\+(?![\\\"]|n\W)")

# What supplied text begins with, and what a note calls it. A restore keeps these labels, so any agent may have them.
_LABELS = {
    "[From the account's memory]": "the account's memory",
    "[A standing instruction]": "standing instructions",
    "[The chosen style of answers]": "the style of answers",
    "[Instructions that were set for this session]": "instructions from the agent's settings",
    "Added to the system prompt:": "additions to the system prompt",
    "<user-memory-input>": "notes for the agent's memory",
    "# claudeMd": "CLAUDE.md",
}
_LABEL = re.compile(rf"^(?:{'|'.join(map(re.escape, _LABELS))})", re.MULTILINE)
# The heading of injected text from an agent that does not record which files it loaded.
_HEADING = re.compile(r"\s*(?:#+ (?:([A-Z]+\.md) instructions|(Memory)\n)|<user_(instructions)>)")
_HEADING_LENGTH = 300


class PersonalText:
    """Goes through the nodes of one session in order, and collects the `names` of what is personal in them.

    `hidden_names` are those that only the agent's own records and the injected text hold.
    """

    def __init__(self, runtime: Runtime, head: Head) -> None:
        self.names: dict[str, None] = {}  # an ordered set
        self.hidden_names: dict[str, None] = {}
        self._runtime, self._adapter_name = runtime, head.adapter
        self._cwd = _slashed(head.environment.cwd or "/")
        subfolder = head.environment.git.subfolder if head.environment.git else None
        self._project = self._cwd.removesuffix(f"/{subfolder}")
        self._in_project = [self._project, *filter(None, [(head.meta or {}).get("moved-from")])]
        homes = rf"{HOME_FOLDER}|{re.escape(_slashed(str(runtime.home)))}|~|\$HOME|\$\{{HOME\}}|%USERPROFILE%"
        self._path = re.compile(rf"(?<![\w.-])(?:{homes}){_BELOW_HOME}|\$\{{?[A-Z_]+_(?:HOME|DIR)\}}?/memor(?:y|ies)\b")
        self._files: set[str] = set()  # that the agent has recorded as loaded
        self._calls: set[str] = set()
        self._headings: set[str] = set()

    def is_personal(self, path: str) -> bool:
        """Return whether a path is that of the user's own instructions or memory, and not the project's."""
        path = _slashed(path)
        return path in self._files or bool(self._path.match(path))

    def strip(self, node: Node) -> Node:
        """Return the node without what is personal, and without any injected text, which no restore sends."""
        items = tuple(item for item in node.working_context if not self._is_personal_item(item))
        if name := (node.meta or {}).get("instructions"):
            self.hidden_names[name] = None
        parts: list[Part] = []
        for part in node.parts:
            if isinstance(part, ToolCall):
                parts.append(self._strip_call(part))
            elif isinstance(part, ToolResult):
                parts.append(self._strip_result(part))
            elif isinstance(part, Text) and part.injected:
                self._name_injected(part.text)
            elif isinstance(part, Text) and (start := self._start_of_personal(node, part)) is not None:
                parts.append(Text(part.text[:start] + LEFT_OUT, supplied=part.supplied))
                if node.role == "context":  # A label may be a part of its own, before the text.
                    break
            else:
                parts.append(part)
        return structs.replace(node.with_parts(parts), working_context=items)

    def _is_personal_item(self, item: ContextItem) -> bool:
        if item.kind not in ("instructions", "memory"):
            return False
        path = _slashed(item.name)
        is_in_project = any(PurePosixPath(path).is_relative_to(_slashed(folder)) for folder in self._in_project)
        if is_in_project and not self._path.match(path) and ".local." not in PurePosixPath(path).name:
            return False
        self._files.add(path)
        self.hidden_names[item.name] = None
        return True

    def _start_of_personal(self, node: Node, part: Text) -> int | None:
        """Return where the personal text begins, in text that neither the user nor the model wrote."""
        if node.ours or not (part.supplied or node.role == "context"):
            return None
        if label := _LABEL.search(part.text):
            self.names[_LABELS[label[0]]] = None
            return label.start()
        # An attached or changed file is named in its first lines.
        return 0 if self._names_file(part.text[:_HEADING_LENGTH]) else None

    def _strip_call(self, call: ToolCall) -> ToolCall:
        if not self._touches_file(call):
            return call
        self._calls.add(call.id)
        if isinstance(call.action, Read | Search):
            return call
        return ToolCall(call.id, call.name, {"note": LEFT_OUT}, namespace=call.namespace)

    def _strip_result(self, result: ToolResult) -> ToolResult:
        if result.call_id in self._calls or any(self._touches_file(nested.call) for nested in result.nested):
            return ToolResult(result.call_id, (Text(LEFT_OUT),), result.is_error, result.exit_code)
        content = tuple(part for part in result.content if not (isinstance(part, Text) and part.injected))
        return structs.replace(result, content=content)

    def _touches_file(self, call: ToolCall) -> bool:
        action = call.action
        if isinstance(action, Run):
            return self._names_file(f"{action.command} {action.cwd or ''}")
        if action is None:
            return isinstance(call.arguments, str) and self._names_file(call.arguments)
        named = [action.path or ""] if isinstance(action, Search) else paths_of(action)
        return any(self._names_file(path) or self._names_file(f"{self._cwd}/{path}") for path in named)

    def _names_file(self, text: str) -> bool:
        text = _slashed(text)
        found = [*self._path.findall(text), *(path for path in self._files if path in text)]
        self.names.update(dict.fromkeys(found))
        return bool(found)

    def _name_injected(self, text: str) -> None:
        if text in self._headings or not (heading := _HEADING.match(text)):
            return
        self._headings.add(text)
        what = heading[1] or (heading[2] or heading[3]).lower()
        names = list(self._installed_files_in(text)) or [f"the {what} that the agent loaded, which may be global"]
        self.hidden_names.update(dict.fromkeys(names))

    def _installed_files_in(self, text: str) -> Iterator[str]:
        """Yield the user's files on this machine whose first line the text holds."""
        with suppress(DshError, OSError, ValueError):
            adapter = self._runtime.adapters.installed(self._adapter_name)
            for item in adapter.working_context(Path(self._cwd)) if adapter else ():
                if item.kind in ("instructions", "memory"):
                    first_line = Path(item.name).read_text(errors="replace").strip().partition("\n")[0]
                    if first_line in text and self._is_personal_item(item):
                        yield item.name


def personal_names(runtime: Runtime, snapshot: Snapshot, *, hidden: bool = True) -> list[str]:
    """Name the personal instructions and memory in a snapshot; with `hidden`, also those that no page shows."""
    reader = SnapshotReader(runtime, snapshot)
    try:
        personal = PersonalText(runtime, structs.replace(reader.head, adapter=snapshot.adapter))
        for node in reader.session().log:
            personal.strip(node)
    except DshError:  # Files that no adapter reads are transferred all the same.
        return []
    return list(personal.hidden_names | personal.names if hidden else personal.names)


def _slashed(text: str) -> str:
    """Return a text in which the paths of Windows have `/` between their parts."""
    return _SEPARATORS.sub("/", text) if ":\\" in text or "%\\" in text else text
