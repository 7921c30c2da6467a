"""Lists the tools of DeepSeek Harness."""

from dsh_resume.ir import Delegate, Edit, Fetch, ListFiles, Plan, Read, Run, Search, Write
from dsh_resume.sdk import title_from
from dsh_resume.sdk.tools import Tool, ToolMap

TOOLS = ToolMap(
    Tool(
        "bash",
        Run,
        {"description": "description", "command": "command", "workdir": "cwd"},
        defaults={"description": lambda run: title_from(run.command) or "Run a command"},
    ),
    Tool(
        "pwsh",
        Run,
        {"description": "description", "command": "command", "workdir": "cwd"},
        fixed={"shell": "powershell"},
        offered=False,
    ),
    Tool("read_image", Read, {"file_path": "path"}, fixed={"image": True}),
    Tool("read", Read, {"file_path": "path", "offset": "first", "limit": "limit"}, fixed={"image": False}),
    Tool("write", Write, {"file_path": "path", "content": "content"}),
    Tool("edit", Edit, {"file_path": "path", "old_string": "old", "new_string": "new", "replace_all": "everywhere"}),
    Tool("grep", Search, {"pattern": "pattern", "path": "path", "include": "glob"}),
    Tool("glob", ListFiles, {"pattern": "glob", "path": "path"}, write=lambda listing: _glob_arguments(listing)),
    Tool("web_fetch", Fetch, {"url": "url"}),
    Tool("todo_write", Plan, {"todos": "items"}),
    Tool(
        "subagent",
        Delegate,
        {"description": "description", "prompt": "task"},
        defaults={"description": lambda delegate: title_from(delegate.task) or "Do a task"},
    ),
    Tool("subagent_fork", Delegate, {"description": "description", "prompt": "task"}, offered=False),
)


def _glob_arguments(listing: ListFiles) -> dict[str, str] | None:
    """Return the arguments, or `None` for the entries of one folder, which the tool cannot list."""
    return {"pattern": listing.glob, **({"path": listing.path} if listing.path else {})} if listing.glob else None
