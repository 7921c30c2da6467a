"""Maps CodeBuddy's tools, which are Claude Code's, to actions and back."""

from dsh_resume.ir import ContextItem, Delegate, Edit, Fetch, ListFiles, Plan, Read, Run, Search, ToolCall, Write
from dsh_resume.sdk import title_from
from dsh_resume.sdk.claude_style import Grep, MultiEdit, grep_arguments
from dsh_resume.sdk.tools import Tool, ToolMap

TOOLS = ToolMap(
    Tool("Bash", Run, {"command": "command", "description": "description"}),
    Tool("Read", Read, {"file_path": "path", "offset": "first", "limit": "limit"}),
    Tool("Write", Write, {"file_path": "path", "content": "content"}),
    Tool("Edit", Edit, {"file_path": "path", "old_string": "old", "new_string": "new", "replace_all": "everywhere"}),
    Tool("Grep", Search, shape=Grep, write=grep_arguments),
    Tool("Glob", ListFiles, {"pattern": "glob", "path": "path"}, required=["glob"]),
    Tool("WebFetch", Fetch, {"url": "url", "prompt": "question"}, defaults={"prompt": "Return the page."}),
    Tool(
        "Agent",
        Delegate,
        {"description": "description", "prompt": "task"},
        defaults={"description": lambda delegate: title_from(delegate.task)},
    ),
    Tool("Task", Delegate, {"description": "description", "prompt": "task"}, offered=False),
    Tool("MultiEdit", Edit, shape=MultiEdit, offered=False),
    Tool("TodoWrite", Plan, {"todos": "items"}, offered=False),
)


def context_of(call: ToolCall) -> tuple[ContextItem, ...]:
    """Return what begins or ends when this call succeeds."""
    match call.name, call.arguments:
        case "EnterPlanMode" | "ExitPlanMode", _:
            return (ContextItem("plan-mode", active=call.name == "EnterPlanMode"),)
        case "Skill", {"skill": str(name)} | {"command": str(name)}:
            return (ContextItem("skill", name),)
    return ()
