"""Checks the whole store for damage, and reports which snapshots it affects and which are still intact."""

from functools import partial

from msgspec import Struct

from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.store.model import DamageReport
from dsh_resume.term.wording import SHORT_ID


class StoreFinding(Struct, frozen=True):
    """Damage in the store. `id` is the damaged snapshot, if any, and `intact` the newest intact one of its session."""

    kind: str
    message: str
    id: str | None = None
    adapter: str | None = None
    session_id: str | None = None
    intact: str | None = None


class Verified(Struct, frozen=True):
    """The result of `verify`: how many snapshots were checked, and the damage that was found."""

    snapshots: int
    findings: tuple[StoreFinding, ...]


def verify(*, runtime: Runtime | None = None) -> Verified:
    """Check every snapshot for damage.

    The store records the damage, so that the next capture of a damaged session saves it again.
    """
    with using(runtime) as runtime:
        checked = runtime.store.verify(partial(runtime.progress, "Checking the store"))
    findings = [_snapshot_finding(damaged) for damaged in checked.damaged]
    findings += (StoreFinding("store-damaged", f"The store's file is damaged: {cause}.") for cause in checked.structure)
    if checked.unrecorded:
        message = f"The next capture will not know of this damage. {checked.unrecorded}"
        findings.append(StoreFinding("damage-not-recorded", message))
    return Verified(checked.snapshots, tuple(findings))


def _snapshot_finding(damaged: DamageReport) -> StoreFinding:
    subject = f"Snapshot {damaged.id[:SHORT_ID]}"
    if damaged.adapter and damaged.session_id:
        subject += f" of {damaged.adapter} session {damaged.session_id}"
    if damaged.ir_only:
        kind, message = "ir-damaged", f"{subject} has a damaged IR cache, which is rebuilt from its intact files."
    else:
        fallback = f"The newest intact one is {damaged.intact[:SHORT_ID]}." if damaged.intact else "None is intact."
        kind, message = "snapshot-damaged", f"{subject} is damaged: {damaged.cause}. {fallback}"
    return StoreFinding(kind, message, damaged.id, damaged.adapter, damaged.session_id, damaged.intact)
