"""Maps Claude Code's tools to actions, and actions to calls of the tools that it offers by default."""

from dsh_resume.ir import Delegate, Edit, Fetch, ListFiles, Plan, Read, Run, Search, Write
from dsh_resume.sdk import title_from
from dsh_resume.sdk.claude_style import Grep, MultiEdit
from dsh_resume.sdk.tools import Tool, ToolMap

TOOLS = ToolMap(
    Tool("Bash", Run, {"command": "command", "description": "description"}),
    Tool(
        "PowerShell",
        Run,
        {"command": "command", "description": "description"},
        fixed={"shell": "powershell"},
        offered=False,
    ),
    Tool("Read", Read, {"file_path": "path", "offset": "first", "limit": "limit"}),
    Tool("Write", Write, {"file_path": "path", "content": "content"}),
    Tool(
        "Edit",
        Edit,
        {"file_path": "path", "old_string": "old", "new_string": "new", "replace_all": "everywhere"},
        defaults={"replace_all": False},
    ),
    Tool(
        "Agent",
        Delegate,
        {"description": "description", "prompt": "task"},
        defaults={"description": lambda delegate: title_from(delegate.task)},
    ),
    Tool("Task", Delegate, {"description": "description", "prompt": "task"}, offered=False),
    Tool("MultiEdit", Edit, shape=MultiEdit, offered=False),
    Tool("Grep", Search, shape=Grep, offered=False),
    Tool("Glob", ListFiles, {"pattern": "glob", "path": "path"}, required=["glob"], offered=False),
    Tool("LS", ListFiles, {"path": "path"}, required=["path"], offered=False),
    Tool("WebFetch", Fetch, {"url": "url", "prompt": "question"}, offered=False),
    Tool("TodoWrite", Plan, {"todos": "items"}, offered=False),
)
action_of = TOOLS.action_of
