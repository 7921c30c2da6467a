"""Defines the IR, which holds a session in no agent's format. See docs/formats.md.

Only the names in `__all__` are public; the others are for the core.
"""

from dsh_resume.ir.actions import (
    Action,
    Delegate,
    Delete,
    Edit,
    Fetch,
    FileChange,
    Hunk,
    ListFiles,
    Move,
    Patch,
    Plan,
    PlanItem,
    Read,
    Replacement,
    Run,
    Search,
    Write,
)
from dsh_resume.ir.branch import Branch, branch_of
from dsh_resume.ir.codec import VERSION as VERSION
from dsh_resume.ir.codec import IRError as IRError
from dsh_resume.ir.codec import NewerVersion as NewerVersion
from dsh_resume.ir.log import Log as Log
from dsh_resume.ir.node import (
    OURS,
    Content,
    ContextItem,
    Image,
    Nested,
    Node,
    Opaque,
    Origin,
    Part,
    Reasoning,
    Role,
    Spill,
    Subagent,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    text_of,
)
from dsh_resume.ir.notes import Note, Report, Tally
from dsh_resume.ir.session import Environment, Git, Head, Session
from dsh_resume.ir.session import Overview as Overview
from dsh_resume.ir.turns import DeadBranch as DeadBranch
from dsh_resume.ir.turns import Turn as Turn
from dsh_resume.ir.turns import dead_branches as dead_branches
from dsh_resume.ir.turns import turns_of as turns_of

__all__ = [
    "OURS",
    "Action",
    "Branch",
    "Content",
    "ContextItem",
    "Delegate",
    "Delete",
    "Edit",
    "Environment",
    "Fetch",
    "FileChange",
    "Git",
    "Head",
    "Hunk",
    "Image",
    "ListFiles",
    "Move",
    "Nested",
    "Node",
    "Note",
    "Opaque",
    "Origin",
    "Part",
    "Patch",
    "Plan",
    "PlanItem",
    "Read",
    "Reasoning",
    "Replacement",
    "Report",
    "Role",
    "Run",
    "Search",
    "Session",
    "Spill",
    "Subagent",
    "Tally",
    "Text",
    "ToolCall",
    "ToolResult",
    "Usage",
    "Write",
    "branch_of",
    "text_of",
]
