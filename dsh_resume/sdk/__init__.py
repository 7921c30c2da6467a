"""Provides the adapter protocol and the tools for writing an adapter.

docs/sdk.md lists the public modules. In each, only the names in `__all__` are public.
"""

from dsh_resume.errors import DshError
from dsh_resume.sdk.accounting import mark_bookkeeping, mark_unknown
from dsh_resume.sdk.adapter import Adapter
from dsh_resume.sdk.jsonl import MAX_LINE, SALVAGED, SKIPPED, Lines, dump_line
from dsh_resume.sdk.reading import read_session
from dsh_resume.sdk.types import (
    Call,
    Capability,
    Owner,
    Setup,
    SharedFile,
    SideFile,
    Source,
    Stream,
    Summary,
    Target,
    Transcript,
)
from dsh_resume.sdk.values import (
    data_url,
    derived_uuid,
    format_time,
    image_from_url,
    in_folder,
    milliseconds,
    modified_at,
    parse_time,
    shaped,
    title_from,
    untagged,
)
from dsh_resume.system.files import write_new
from dsh_resume.system.processes import is_running
from dsh_resume.system.spool import Spool

__all__ = [
    "MAX_LINE",
    "SALVAGED",
    "SKIPPED",
    "Adapter",
    "Call",
    "Capability",
    "DshError",
    "Lines",
    "Owner",
    "Setup",
    "SharedFile",
    "SideFile",
    "Source",
    "Spool",
    "Stream",
    "Summary",
    "Target",
    "Transcript",
    "data_url",
    "derived_uuid",
    "dump_line",
    "format_time",
    "image_from_url",
    "in_folder",
    "is_running",
    "mark_bookkeeping",
    "mark_unknown",
    "milliseconds",
    "modified_at",
    "parse_time",
    "read_session",
    "shaped",
    "title_from",
    "untagged",
    "write_new",
]
