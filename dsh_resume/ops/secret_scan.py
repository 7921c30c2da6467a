"""Scans what is about to leave the machine, and refuses likely secrets, allows them or has them redacted."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.ir import Note
from dsh_resume.ops.packages import ALL_PARTS, ScanInput, SnapshotPart, scan_inputs
from dsh_resume.ops.runtime import Runtime
from dsh_resume.redact.scan import Scanner, find_secrets, with_decompressed
from dsh_resume.store import Snapshot
from dsh_resume.term.wording import SHORT_ID

NOTHING_WRITTEN = "Nothing was written"
"""The start of the message of `SecretsFound`. A push, which writes the other sessions, puts its own words there."""

_MAX_LISTED = 10


class SecretPolicy(NamedTuple):
    """What to do about secrets, as the user's flags say. The patterns and masks add to those of the config."""

    redact: bool = False
    allow_secrets: bool = False
    patterns: Sequence[str] = ()
    mask_home: bool = False
    mask_emails: bool = False


class ScanResult(NamedTuple):
    """The snapshots to write, one for each that was scanned and in the same order, and the notes of any redaction."""

    snapshots: list[Snapshot]
    notes: tuple[Note, ...] = ()


class SecretsFound(DshError):
    """Likely secrets would leave the machine. The message says where they are, and never shows them."""

    kind = "secrets"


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

        copies, notes = redact_snapshots(runtime, snapshots, scanner, home=policy.mask_home, emails=policy.mask_emails)
        if "workspace" not in parts:
            notes = tuple(note for note in notes if not note.kind.startswith("workspace-"))
        return ScanResult(copies, notes)
    if not policy.allow_secrets:
        _refuse_secrets(scanner, _inputs_of(runtime, snapshots, parts))
    return ScanResult(list(snapshots))


def scan_bytes(runtime: Runtime, inputs: Iterable[ScanInput], policy: SecretPolicy) -> None:
    """Raise `SecretsFound` if these parts of files hold a likely secret that is not allowed. It cannot redact.

    Start each input at the start of a line, as half a secret is not recognised.
    """
    scanner = _make_scanner(runtime, policy)
    if not policy.allow_secrets:
        _refuse_secrets(scanner, (part._replace(chunks=with_decompressed(part.chunks)) for part in inputs))


def validate_policy(runtime: Runtime, policy: SecretPolicy) -> None:
    """Raise an error if the policy's options contradict each other, or a pattern is not a regular expression."""
    _make_scanner(runtime, policy)


def _make_scanner(runtime: Runtime, policy: SecretPolicy) -> Scanner:
    if policy.redact and policy.allow_secrets:
        raise DshError("--redact and --allow-secrets contradict each other.", hint="Choose one.")
    if (policy.mask_home or policy.mask_emails) and not policy.redact:
        raise DshError("Only a redacted snapshot can be masked.", hint="Add --redact.")
    flag_patterns = _compile_patterns(policy.patterns, "--secret-pattern")
    config_patterns = _compile_patterns(runtime.settings.redaction.patterns, "`redaction.patterns`")
    return Scanner([*flag_patterns, *config_patterns])


def _compile_patterns(patterns: Sequence[str], source: str) -> list[re.Pattern[str]]:
    """Compile the user's patterns. An error gives a pattern's number and not its text, which may be a secret."""
    compiled = []
    for number, pattern in enumerate(patterns, 1):
        try:
            compiled.append(re.compile(pattern, re.MULTILINE))
        except (re.error, OverflowError, RecursionError) as error:
            message = f"Pattern {number} of {source} is not a regular expression: {error}."
            raise DshError(message, hint="Put a backslash before each of ( ) [ * + ? that means itself.") from None
    return compiled


def _inputs_of(runtime: Runtime, snapshots: Sequence[Snapshot], parts: Collection[SnapshotPart]) -> Iterator[ScanInput]:
    for index, snapshot in enumerate(snapshots):
        runtime.progress("Scanning for secrets", index, len(snapshots))
        for scan_input in scan_inputs(runtime, snapshot, parts):
            yield scan_input._replace(location=f"snapshot {snapshot.id[:SHORT_ID]}, {scan_input.location}")


def _refuse_secrets(scanner: Scanner, inputs: Iterable[ScanInput]) -> None:
    """Raise `SecretsFound` if the inputs hold any, and list where each first occurs."""
    locations: dict[str, str] = {}  # by secret
    for location, chunks, unit in inputs:
        for line, kind, secret, _ in scanner.scan(chunks):
            position = f", {unit} {line}" if unit else ""
            locations.setdefault(secret, f"{kind}: {location}{position}")
    if not locations:
        return
    lines = [_hide_secrets(location, locations.keys(), scanner) for location in list(locations.values())[:_MAX_LISTED]]
    if len(locations) > _MAX_LISTED:
        lines.append(f"and {len(locations) - _MAX_LISTED:,} more")
    count = "a likely secret" if len(locations) == 1 else f"{len(locations):,} likely secrets"
    raise SecretsFound(
        "\n  ".join([f"{NOTHING_WRITTEN}, because of {count}:", *lines]),
        hint="Add --redact to replace them, or --allow-secrets to send them as they are.",
    )


def _hide_secrets(location: str, known_secrets: Iterable[str], scanner: Scanner) -> str:
    """Return a location with "…" in place of any secret, which the name of a file can hold."""
    own_secrets = [location[start:end] for start, end, _ in find_secrets(location, scanner.user_patterns)]
    for secret in (*own_secrets, *known_secrets):
        location = location.replace(secret, "…")
    return location
