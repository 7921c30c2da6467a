"""Lists Quill's tools. A restore writes any other action as a shell command, or keeps its call as it was."""

from dsh_resume.ir import Delegate, Edit, ListFiles, Plan, Read, Run, Search, Write
from dsh_resume.sdk import title_from
from dsh_resume.sdk.tools import Tool, ToolMap

TOOLS = ToolMap(
    Tool("shell", Run, {"cmd": "command", "why": "description"}, defaults={"why": lambda run: title_from(run.command)}),
    Tool("look", Read, {"file": "path"}, fixed={"image": True}),
    Tool("open", Read, {"file": "path", "from": "first", "to": "last"}, fixed={"image": False}),
    Tool("create", Write, {"file": "path", "text": "content"}),
    Tool("replace", Edit, {"file": "path", "before": "old", "after": "new", "all": "everywhere"}),
    Tool("grep", Search, {"regex": "pattern", "in": "path", "files": "glob"}),
    Tool("ls", ListFiles, {"folder": "path"}),
    Tool("todo", Plan, {"todos": "items"}),
    Tool("helper", Delegate, {"task": "task"}, offered=False),
)
