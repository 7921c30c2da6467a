"""Maps Cursor's tools to actions."""

from dsh_resume.ir import Delegate, Delete, Edit, Fetch, ListFiles, Read, Run, Search, Write
from dsh_resume.sdk.claude_style import Grep
from dsh_resume.sdk.tools import Tool, ToolMap


class _Grep(Grep):
    output_mode: str = "content"


# `TodoWrite` is not among them: a call may hold only the items that it changes.
TOOLS = ToolMap(
    Tool("Shell", Run, {"command": "command", "working_directory": "cwd", "description": "description"}),
    Tool("Read", Read, {"path": "path", "offset": "first", "limit": "limit"}),
    Tool("ReadFile", Read, {"path": "path", "offset": "first", "limit": "limit"}),
    Tool("Write", Write, {"path": "path", "contents": "content"}),
    Tool("StrReplace", Edit, {"path": "path", "old_string": "old", "new_string": "new", "replace_all": "everywhere"}),
    Tool("Delete", Delete, {"path": "path"}),
    Tool("Grep", Search, shape=_Grep),
    Tool("Glob", ListFiles, {"glob_pattern": "glob", "target_directory": "path"}, required=["glob"]),
    Tool("WebFetch", Fetch, {"url": "url"}),
    Tool("Task", Delegate, {"description": "description", "prompt": "task"}),
)
