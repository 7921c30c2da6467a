"""Scans what is about to leave the machine, and refuses likely secrets, allows them or has them redacted."""

import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Note
from dsh_resume.ir.workspace import Privacy
from dsh_resume.ops.packages import ALL_PARTS, ScanInput, SnapshotPart, scan_inputs
from dsh_resume.ops.personal import personal_names
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.secret_findings import Masker, SecretFinding, first_turns
from dsh_resume.ops.secret_workspace import WorkspaceChecker
from dsh_resume.ops.snapshot_reader import SnapshotReader, prefix_snapshots
from dsh_resume.redact.replace import Redactor
from dsh_resume.redact.scan import Scanner, with_decompressed
from dsh_resume.store import Snapshot
from dsh_resume.system.files import write_new
from dsh_resume.term.wording import SHORT_ID, counted, listed

NOTHING_WRITTEN = "Nothing was written"
"""The start of the message of `SecretsFound`. A push, which writes the other sessions, puts its own words there."""

HINT = (
    "Add --redact to leave them out, --allow-finding ID to send one as it is, or --allow-secrets to send all. "
    "`redaction.allow` in the config allows an id for good."
)

_MAX_LISTED = 10
_MAX_DESCRIBED = 200
_MAX_FILES_NAMED = 3
_KEY_BYTES = 32
_PROCESS_KEY = secrets.token_bytes(_KEY_BYTES)
_FINDING_ID = re.compile(r"[0-9a-f]{8}")


class SecretPolicy(NamedTuple):
    """What to do about secrets, as the user's flags say. The patterns and masks add to those of the config."""

    redact: bool = False
    allow_secrets: bool = False
    patterns: str | Sequence[str] = ()
    mask_home: bool = False
    mask_emails: bool = False
    allow_findings: str | Sequence[str] = ()


class ScanResult(NamedTuple):
    """The snapshots to write, one for each that was scanned and in the same order, and the notes of any redaction."""

    snapshots: list[Snapshot]
    notes: tuple[Note, ...] = ()


class SecretsFound(DshError):
    """Likely secrets would leave the machine. The message says where they are, and never shows them.

    `findings` describes the first 200 of each scan.
    """

    kind = "secrets"

    def __init__(self, message: str, *, hint: str = "", findings: Iterable[SecretFinding] = ()) -> None:
        super().__init__(message, hint=hint)
        self.findings = self.data["findings"] = tuple(findings)


class _Hit(NamedTuple):
    """An occurrence of a secret, with the `text` before it. Of a private file, `text` is its name."""

    secret: str
    kind: str
    location: str
    snapshot: Snapshot | None
    text: str
    is_file: bool = False


def scan_snapshots(
    runtime: Runtime, snapshots: Sequence[Snapshot], policy: SecretPolicy, parts: Collection[SnapshotPart] = ALL_PARTS
) -> ScanResult:
    """Return the snapshots to write in place of these, or raise `SecretsFound`. `parts` are those to be written.

    Origins that are transferred too must be among `snapshots`. With `policy.redact`, none may be transferred: each
    result is then a new snapshot in the store, in a session of its own, with no origin, and with its IR as its files.
    """
    scanner = _make_scanner(runtime, policy)
    if policy.redact:
        from dsh_resume.ops.redaction import redact_snapshots

        copies, notes = redact_snapshots(runtime, snapshots, scanner, _make_redactor(runtime, policy, scanner))
        if "workspace" not in parts:
            notes = tuple(note for note in notes if not note.kind.startswith("workspace-"))
        return ScanResult(copies, notes)
    if not policy.allow_secrets:
        files = _private_files_in(WorkspaceChecker(runtime), snapshots if "workspace" in parts else ())
        _refuse(runtime, policy, scanner, chain(files, _secrets_in(scanner, _inputs_of(runtime, snapshots, parts))))
    return ScanResult(list(snapshots))


def scan_bytes(runtime: Runtime, inputs: Iterable[ScanInput], policy: SecretPolicy) -> None:
    """Raise `SecretsFound` if these parts of files hold a likely secret that is not allowed. It cannot redact.

    Start each input at the start of a line, as half a secret is not recognised.
    """
    scanner = _make_scanner(runtime, policy)
    if not policy.allow_secrets:
        decompressed = (part._replace(chunks=with_decompressed(part.chunks)) for part in inputs)
        _refuse(runtime, policy, scanner, _secrets_in(scanner, decompressed))


def scan_workspace(runtime: Runtime, checker: WorkspaceChecker, snapshot: Snapshot, policy: SecretPolicy) -> None:
    """Raise `SecretsFound` if a snapshot's workspace holds a private file that is not allowed."""
    if not policy.allow_secrets:
        _refuse(runtime, policy, _make_scanner(runtime, policy), _private_files_in(checker, [snapshot]))


def holds_personal_text(runtime: Runtime, snapshots: Sequence[Snapshot]) -> bool:
    """Return whether snapshots of one session, oldest first, hold the user's global instructions or memory."""
    return any(personal_names(runtime, snapshot) for snapshot in covering_snapshots(runtime, snapshots))


def covering_snapshots(runtime: Runtime, snapshots: Sequence[Snapshot]) -> Iterator[Snapshot]:
    """Yield, newest first, those of a session's snapshots whose conversations hold all that any of them does.

    If the agent only appends, a snapshot is left out whose main file is the start of a later one's.
    """
    pending = list(snapshots)
    store, adapter = runtime.store, SnapshotReader(runtime, pending[-1]).adapter if pending else None
    while pending:
        yield (newest := pending.pop())
        if pending and adapter and adapter.append_only:
            with suppress(DshError):  # The push reports a snapshot that is damaged or gone.
                contained = prefix_snapshots(store, newest, {older.id: store.files(older.id)[:1] for older in pending})
                pending = [older for older in pending if older.id not in contained]


def validate_policy(runtime: Runtime, policy: SecretPolicy) -> None:
    """Raise an error if the policy's options contradict each other, or a pattern is not a regular expression."""
    _make_scanner(runtime, policy)


def configured_redactor(runtime: Runtime) -> Redactor:
    """Return the redactor that the config alone describes. If no key can be stored, it has one for this process."""
    policy = SecretPolicy(redact=True)
    try:
        key = _load_key(runtime)
    except DshError:
        key = _PROCESS_KEY
    return _make_redactor(runtime, policy, _make_scanner(runtime, policy), key)


def _make_scanner(runtime: Runtime, policy: SecretPolicy) -> Scanner:
    if policy.redact and policy.allow_secrets:
        raise DshError("--redact and --allow-secrets contradict each other.", hint="Choose one.")
    if (policy.mask_home or policy.mask_emails) and not policy.redact:
        raise DshError("Only a redacted snapshot can be masked.", hint="Add --redact.")
    _allowed(runtime, policy)
    flag_patterns = _compile_patterns(policy.patterns, "--secret-pattern")
    config_patterns = _compile_patterns(runtime.settings.redaction.patterns, "`redaction.patterns`")
    return Scanner([*flag_patterns, *config_patterns])


def _compile_patterns(patterns: str | Sequence[str], source: str) -> list[re.Pattern[str]]:
    """Compile the user's patterns. An error gives a pattern's number and not its text, which may be a secret."""
    compiled = []
    for number, pattern in enumerate([patterns] if isinstance(patterns, str) else patterns, 1):
        try:
            compiled.append(re.compile(pattern, re.MULTILINE))
        except (re.error, OverflowError, RecursionError) as error:
            message = f"Pattern {number} of {source} is not a regular expression: {error}."
            raise DshError(message, hint="Put a backslash before each of ( ) [ * + ? that means itself.") from None
    return compiled


def _make_redactor(runtime: Runtime, policy: SecretPolicy, scanner: Scanner, key: bytes | None = None) -> Redactor:
    settings = runtime.settings.redaction
    home = str(runtime.home) if policy.mask_home or settings.mask_home else None
    emails = policy.mask_emails or settings.mask_emails
    return Redactor(
        key or _load_key(runtime), scanner.user_patterns, home=home, emails=emails, allowed=_allowed(runtime, policy)
    )


def _allowed(runtime: Runtime, policy: SecretPolicy) -> set[str]:
    """Return the ids of the findings that the flags and the config allow."""
    flagged = [policy.allow_findings] if isinstance(policy.allow_findings, str) else policy.allow_findings
    for source, ids in (("--allow-finding", flagged), ("`redaction.allow`", runtime.settings.redaction.allow)):
        if not all(map(_FINDING_ID.fullmatch, ids)):  # It is not quoted, as it may be the secret itself.
            hint = "Give the eight characters that stand before the finding."
            raise DshError(f"A value of {source} is not the id of a finding.", hint=hint)
    return {*flagged, *runtime.settings.redaction.allow}


def _load_key(runtime: Runtime) -> bytes:
    """Return the key for placeholders. It is made once, so that all exports from this machine agree on them."""
    path = runtime.folders.data / "redaction.key"
    with os_errors(f"use {path}"):
        if not path.exists():
            with suppress(FileExistsError):
                write_new(path, [secrets.token_bytes(_KEY_BYTES)])
        key = path.read_bytes()
    if len(key) < _KEY_BYTES:
        raise DshError(f"{path} is damaged.", hint="Remove it. Secrets then get different placeholders than before.")
    return key


def _inputs_of(runtime: Runtime, snapshots: Sequence[Snapshot], parts: Collection[SnapshotPart]) -> Iterator[ScanInput]:
    for index, snapshot in enumerate(snapshots):
        runtime.progress("Scanning for secrets", index, len(snapshots))
        for scan_input in scan_inputs(runtime, snapshot, parts):
            location = f"snapshot {snapshot.id[:SHORT_ID]}, {scan_input.location}"
            yield scan_input._replace(location=location, snapshot=snapshot)


def _secrets_in(scanner: Scanner, inputs: Iterable[ScanInput]) -> Iterator[_Hit]:
    for location, chunks, unit, snapshot in inputs:
        for line, kind, secret, before in scanner.scan(chunks):
            yield _Hit(secret, kind, f"{location}, {unit} {line}" if unit else location, snapshot, before)


def _private_files_in(checker: WorkspaceChecker, snapshots: Iterable[Snapshot]) -> Iterator[_Hit]:
    for snapshot in snapshots:
        exposure = checker.exposure(snapshot)
        files: dict[tuple[str, Privacy], list[str]] = {}
        committed: dict[str, Privacy] = dict.fromkeys(sorted(exposure.commits), "login")
        for path, privacy in (exposure.changes | committed).items():
            files.setdefault((exposure.subject(path, privacy), privacy), []).append(path)
        for (subject, privacy), paths in files.items():
            location = f"snapshot {snapshot.id[:SHORT_ID]}, workspace"
            yield _Hit(subject, f"{privacy}-file", location, snapshot, listed(paths, _MAX_FILES_NAMED), True)


def _refuse(runtime: Runtime, policy: SecretPolicy, scanner: Scanner, found: Iterable[_Hit]) -> None:
    """Raise `SecretsFound` if any hit is not allowed, and describe where each first occurs."""
    first: dict[str, _Hit] = {}
    for hit in found:
        known = first.setdefault(hit.secret, hit)
        if not known.text and hit.text:  # A title has no text before it, and the prompt that it was made of may.
            first[hit.secret] = known._replace(text=hit.text)
    if not first:
        return
    redactor = _make_redactor(runtime, policy, scanner)
    hits = [hit for hit in first.values() if not redactor.is_allowed(hit.secret)]
    if not hits:
        return
    findings = list(_describe(runtime, hits[:_MAX_DESCRIBED], redactor, Masker(first, scanner.user_patterns)))
    files = sum(hit.is_file for hit in hits)
    counts = ((len(hits) - files, "likely secret"), (files, "private file"))
    cause = " and ".join(f"a {noun}" if count == 1 else counted(count, noun) for count, noun in counts if count)
    lines = [f"{NOTHING_WRITTEN}, because of {cause}:"]
    for finding in findings[:_MAX_LISTED]:
        title, turn = f'"{finding.title}"' if finding.title else "", f"turn {finding.turn}" if finding.turn else ""
        where = ", ".join(filter(None, (title, turn)))
        lines.append(f"{finding.id}  {finding.kind}: {finding.location}")
        lines += (f"{'':10}{text}" for text in (where, finding.excerpt) if text)
    if len(hits) > _MAX_LISTED:
        lines.append(f"and {len(hits) - _MAX_LISTED:,} more")
    raise SecretsFound("\n  ".join(lines), hint=HINT, findings=findings)


def _describe(runtime: Runtime, hits: Sequence[_Hit], redactor: Redactor, masker: Masker) -> Iterator[SecretFinding]:
    turns: dict[str, int] = {}
    for snapshot in {hit.snapshot.id: hit.snapshot for hit in hits if hit.snapshot and not hit.is_file}.values():
        turns |= first_turns(runtime, snapshot, [hit.secret for hit in hits if hit.snapshot == snapshot])
    for hit in hits:
        yield SecretFinding(
            redactor.id_of(hit.secret),
            hit.kind,
            masker.hide(hit.location),
            masker.hide(hit.text) if hit.is_file else masker.excerpt(hit.text, hit.secret),
            hit.snapshot.id if hit.snapshot else None,
            masker.title(hit.snapshot.title) if hit.snapshot else "",
            turns.get(hit.secret),
        )
