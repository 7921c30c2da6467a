"""Checks the whole store for damage, and reports which snapshots it affects and which are still intact."""

from functools import partial

from msgspec import Struct

from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.verify_repair import LostSnapshot, StoreRepair, repair_store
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


class Verified(Struct, frozen=True, omit_defaults=True):
    """The result of `verify`: how many snapshots were checked, and the damage that was found.

    If there was a `repair`, they describe the repaired store, and the findings include all that is gone.
    """

    snapshots: int
    findings: tuple[StoreFinding, ...]
    repair: StoreRepair | None = None


def verify(*, repair: bool = False, runtime: Runtime | None = None) -> Verified:
    """Check every snapshot for damage.

    The store records the damage, so that the next capture of a damaged session saves it again. With `repair`, a damaged
    store is rebuilt from its readable pages, the agents' files and the remotes, and its file is kept.
    """
    with using(runtime) as runtime:
        repaired = repair_store(runtime) if repair else None
        checked = runtime.store.verify(partial(runtime.progress, "Checking the store"))
    findings = [_snapshot_finding(damaged) for damaged in checked.damaged]
    findings += (StoreFinding("store-damaged", f"The store's file is damaged: {cause}.") for cause in checked.structure)
    if checked.unrecorded:
        message = f"The next capture will not know of this damage. {checked.unrecorded}"
        findings.append(StoreFinding("damage-not-recorded", message))
    if repaired:
        findings += map(_lost_finding, repaired.lost)
        if repaired.may_lack_snapshots:
            message = "Part of the list of snapshots was destroyed, so more may be gone than can be named."
            findings.append(StoreFinding("catalog-incomplete", message))
        if repaired.may_lack_deletions:
            message = "Some names and deletions may be gone, so a session that you had forgotten may be back."
            findings.append(StoreFinding("events-incomplete", message))
    return Verified(checked.snapshots, tuple(findings), repaired)


def _lost_finding(lost: LostSnapshot) -> StoreFinding:
    session = f"{lost.adapter} session {lost.session_id}" if lost.session_id else "an unknown session"
    subject = f"Snapshot {lost.id[:SHORT_ID]}" if lost.id else "Every snapshot"
    if lost.names:
        subject += f" ({', '.join(lost.names)})"
    if lost.partial:
        rest = f"Snapshot {lost.partial[:SHORT_ID]} has its conversation, without the damaged files."
    else:
        rest = f"The newest intact one is {lost.intact[:SHORT_ID]}." if lost.intact else "None is left."
    message = f"{subject} of {session} is gone. {rest}"
    return StoreFinding("snapshot-lost", message, lost.id, lost.adapter, lost.session_id, lost.intact)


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
