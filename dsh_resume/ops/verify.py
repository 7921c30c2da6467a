"""Verify: check the whole store, and say what each damage costs and what mends it."""

from msgspec import Struct

from dsh_resume.ops.runtime import Runtime
from dsh_resume.store.model import Damaged
from dsh_resume.term.wording import SHORT_ID


class Finding(Struct, frozen=True):
    """`id` is the damaged snapshot, and `intact` the newest sound one of its session."""

    kind: str
    message: str
    id: str | None = None
    adapter: str | None = None
    session_id: str | None = None
    intact: str | None = None


class Verified(Struct, frozen=True):
    snapshots: int
    findings: tuple[Finding, ...]


def verify(runtime: Runtime) -> Verified:
    checked = runtime.store.verify(lambda done, total: runtime.progress("Checking the store", done, total))
    findings = [Finding("store-damaged", f"The store's file is damaged: {cause}.") for cause in checked.structure]
    if checked.unrecorded:
        message = f"The next capture will not know of this damage. {checked.unrecorded}"
        findings.append(Finding("damage-not-recorded", message))
    return Verified(checked.snapshots, (*map(_finding, checked.damaged), *findings))


def _finding(damaged: Damaged) -> Finding:
    which = f"Snapshot {damaged.id[:SHORT_ID]}"
    if damaged.adapter and damaged.session_id:
        which += f" of {damaged.adapter} session {damaged.session_id}"
    if damaged.ir_only:
        kind, message = "ir-damaged", f"{which} has a damaged IR, which is made again from its intact files."
    else:
        other = f"The newest intact one is {damaged.intact[:SHORT_ID]}." if damaged.intact else "None is intact."
        kind, message = "snapshot-damaged", f"{which} is damaged: {damaged.cause}. {other}"
    return Finding(kind, message, damaged.id, damaged.adapter, damaged.session_id, damaged.intact)
