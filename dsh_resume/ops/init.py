"""`init`: write a config to start from, and look around."""

from collections import Counter

from msgspec import Struct

from dsh_resume.errors import os_errors
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.sessions import list_sessions
from dsh_resume.sdk import write_new

_TEMPLATE = """\
# DSH-Resume. Every setting is optional; a relative path is relative to this file.
storage:
  # path: ~/snapshots
  max_snapshots: 50            # automatic snapshots kept per session
  auto_snapshot_interval: 300  # seconds
  compression: true
  incremental: true
adapters:
  # Add `session_dir: PATH` for an agent that keeps its sessions in an unusual place.
"""


class Initialised(Struct, frozen=True):
    """`created` says whether the config is new. `sessions` counts each enabled agent's."""

    config: str
    created: bool
    store: str
    sessions: dict[str, int]


def init(runtime: Runtime) -> Initialised:
    """An existing config is left as it is."""
    file, names = runtime.folders.config_file, [adapter.name for adapter in runtime.adapters.chosen(None)]
    created = not file.exists()
    if created:
        with os_errors(f"write {file}"):
            write_new(file, [_TEMPLATE.encode(), *(f"  {name}: {{enabled: true}}\n".encode() for name in names)])
    counts = Counter(session.adapter for session in list_sessions(runtime, everywhere=True))
    return Initialised(str(file), created, str(runtime.store_path), {name: counts[name] for name in names})
