"""The IR: a session in no agent's format. See docs/ir.md. Only `__all__` is public; the other names are the core's."""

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
from dsh_resume.ir.base import Image, Text
from dsh_resume.ir.branch import Branch, branch_of
from dsh_resume.ir.environment import Environment, Git
from dsh_resume.ir.extension import (
    Content,
    Nested,
    Opaque,
    Origin,
    Reasoning,
    Spill,
    Subagent,
    ToolCall,
    ToolResult,
    Usage,
)
from dsh_resume.ir.log import Log as Log
from dsh_resume.ir.migrations import VERSION as VERSION
from dsh_resume.ir.migrations import IRError as IRError
from dsh_resume.ir.migrations import NewerVersion as NewerVersion
from dsh_resume.ir.node import OURS, Node, Part, Role, text_of
from dsh_resume.ir.notes import Note, Report, Tally
from dsh_resume.ir.session import Head, Session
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
