"""What the records say of the session as a whole: its id, its title and where it ran."""

import re
from pathlib import PurePosixPath

from dsh_cc.records import Record
from dsh_resume.ir import Environment, Git, Node, Origin
from dsh_resume.sdk import shaped, title_from

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Facts:
    """`subagent` says that the file holds a subagent's transcript alone."""

    def __init__(self, file_name: str, *, subagent: bool) -> None:
        self.subagent = subagent
        self.origin: Origin | None = None
        self.cwd: str | None = None
        self.prompt = ""
        self._stem = PurePosixPath(file_name).stem
        self._recorded_id: str | None = None
        self._custom_title = self._ai_title = ""
        self._summaries: dict[str, str] = {}
        self._branch: str | None = None
        self._version: str | None = None
        self._model: str | None = None
        self._uuids: set[str] = set()

    def is_main(self, record: Record) -> bool:
        return self.subagent or not record.is_sidechain

    def see(self, record: Record) -> None:
        self._custom_title = record.custom_title or self._custom_title
        self._ai_title = record.ai_title or self._ai_title
        if record.type == "summary" and record.leaf_uuid and isinstance(record.summary, str):
            self._summaries[record.leaf_uuid] = record.summary
        if not record.uuid or not self.is_main(record):
            return
        self._uuids.add(record.uuid)
        # The cwd follows the shell. The first one is the project.
        self.cwd = self.cwd or record.cwd
        self._branch = record.git_branch or self._branch
        self._version = record.version if isinstance(record.version, str) else self._version
        if record.dsh_origin:
            self.origin = shaped(record.dsh_origin, Origin)
        if self.subagent:
            self._recorded_id = self._recorded_id or (record.agent_id and f"agent-{record.agent_id}")
        else:
            self._recorded_id = record.session_id or self._recorded_id

    def see_node(self, node: Node) -> None:
        self._model = node.model or self._model
        if node.role == "user" and not self.prompt:
            self.prompt = title_from(node.text)

    @property
    def session_id(self) -> str:
        """Claude Code goes by the file's name: a fork's first records may bear the id of its source."""
        return self._stem if _UUID.fullmatch(self._stem) else self._recorded_id or self._stem

    @property
    def title(self) -> str:
        """The `summary` records of old releases are often about another session."""
        summaries = (text for leaf, text in reversed(self._summaries.items()) if leaf in self._uuids)
        return self._custom_title or self._ai_title or next(summaries, "") or self.prompt

    @property
    def environment(self) -> Environment:
        git = Git(branch=self._branch) if self._branch and self._branch != "HEAD" else None
        return Environment(self.cwd, git, agent_version=self._version, model=self._model)
