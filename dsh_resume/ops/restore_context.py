"""Compares the set-up that a session had with the target agent's, for the notice and for the user."""

import os
from collections.abc import Iterator
from pathlib import Path

from dsh_resume.convert.paths import display_path
from dsh_resume.convert.working_context import WorkingContext, files_among
from dsh_resume.ir import Report
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.sdk import Adapter
from dsh_resume.workspace.git import root_of


def context_remarks(
    runtime: Runtime, reader: SnapshotReader, target: Adapter, cwd: Path, context: WorkingContext, report: Report
) -> Iterator[str]:
    """Yield sentences for the model about what its new agent lacks, and add the same facts to `report`."""
    has = []
    with runtime.warn_on_error(target.name):
        has = list(target.working_context(cwd))
    seen = {os.path.realpath(file) for file in files_among(has)}
    project = root_of(cwd) or cwd
    unloaded = []
    for file in (*context.files, *_files_of_earlier_agents(runtime, reader, target, cwd)):
        if not os.path.isfile(file):  # noqa: PTH113 (never raises)
            continue
        real = os.path.realpath(file)
        # A received snapshot must not point the model at a file outside the project.
        if real not in seen and (Path(real).is_relative_to(project) or not reader.received):
            seen.add(real)
            unloaded.append(display_path(file, str(cwd)))
    for remark in context.remarks(unloaded, has):
        report.add(remark.note)
        yield remark.sentence


def _files_of_earlier_agents(runtime: Runtime, reader: SnapshotReader, target: Adapter, cwd: Path) -> list[str]:
    """Return what the session's agents load in this folder, since most do not record it."""
    names = [reader.snapshot.adapter]
    with runtime.warn_on_error():
        names += (ancestor.origin.adapter for ancestor in reader.ancestors())
    files = []
    for name in dict.fromkeys(names):
        with runtime.warn_on_error(name):
            if name != target.name and (adapter := runtime.adapters.installed(name)):
                files += files_among(adapter.working_context(cwd))
    return files
