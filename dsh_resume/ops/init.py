"""Implements `dsh init` and `dsh adapters`: writes a first config, and reports the agents and their sessions."""

from collections import Counter

from msgspec import Struct

from dsh_resume.errors import os_errors
from dsh_resume.ops.registry import AdapterInfo
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.sessions import list_sessions
from dsh_resume.sdk import write_new

_TEMPLATE = """\
# DSH-Resume. Every setting is optional; a relative path is relative to this file.
storage:
  # path: ~/snapshots
  max_snapshots: 50            # automatic snapshots stored per session
  auto_snapshot_interval: 300  # seconds
  compression: true
  incremental: true
adapters:
  # Add `session_dir: PATH` for an agent that stores its sessions in an unusual folder.
"""


class Initialised(Struct, frozen=True):
    """The paths of the config and the store. `created` says that the config is new. `sessions` counts by adapter."""

    config: str
    created: bool
    store: str
    sessions: dict[str, int]


def init(*, runtime: Runtime | None = None) -> Initialised:
    """Write a config file unless there is one, and count the sessions of each enabled agent."""
    with using(runtime) as runtime:
        file, names = runtime.folders.config_file, [adapter.name for adapter in runtime.adapters.select(None)]
        created = not file.exists()
        if created:
            with os_errors(f"write {file}"):
                write_new(file, [_TEMPLATE.encode(), *(f"  {name}: {{enabled: true}}\n".encode() for name in names)])
        counts = Counter(session.adapter for session in list_sessions(runtime, everywhere=True))
        return Initialised(str(file), created, str(runtime.store_path), {name: counts[name] for name in names})


def adapters(*, runtime: Runtime | None = None) -> list[AdapterInfo]:
    """List the installed adapters, including the disabled ones."""
    with using(runtime) as runtime:
        return runtime.adapters.describe()
