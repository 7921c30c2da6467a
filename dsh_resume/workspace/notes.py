"""What a state lacks, as notes."""

from dsh_resume.ir import Note, Report, Tally
from dsh_resume.ir.workspace import Reason, Workspace


def tally(kind: str, sentence: str) -> Tally:
    return Tally(f"workspace-{kind}", "warning", f"{sentence}: {{which}}.", f"{sentence} ({{n}}): {{which}}.")


SKIPPED: dict[Reason, Tally] = {
    "secret": tally("secret", "Likely secrets are not kept"),
    "submodule": tally("submodule", "Submodules are not kept; `git submodule update --init` fetches them"),
    "repository": tally("repository", "Nested repositories are not kept"),
    "unreadable": tally("unreadable", "Files that could not be read are not kept"),
    "name": tally("name", "Files with names that cannot be stored are not kept"),
}
_REFERENCE = tally("reference", "Over the size limit, only a checksum is kept")
_CONFLICT = tally("conflict", "A merge in progress is not kept, only its files with their conflict markers")
_PARTIAL = "There are too many commits that no remote has to keep them all. The rest are only in the repository."


def shortcomings(state: Workspace) -> Report:
    report = Report()
    for each in state.skipped:
        report.count(SKIPPED[each.reason], each.path)
    for change in state.changes:
        if any(blob and blob.reference for blob in (change.file, change.staged)):
            report.count(_REFERENCE, change.path)
    for path in state.git.conflicts if state.git else ():
        report.count(_CONFLICT, path)
    if state.git and state.git.partial:
        report.add(Note("workspace-commits", _PARTIAL, "warning"))
    return report
