"""The names of the files in a snapshot's workspace layer."""

from dsh_resume.ir.workspace import Change

LAYER = "workspace"
STATE = "state.json"
COMMITS = "commits"


def file_name(path: str) -> str:
    return f"files/{path}"


def index_name(path: str) -> str:
    return f"staged/{path}"


def staged_name(change: Change) -> str:
    """What is staged is mostly the file itself, which is then not listed twice."""
    file, staged = change.file, change.staged
    same = file and staged and not file.reference and file.sha256 == staged.sha256
    return file_name(change.path) if same else index_name(change.path)
