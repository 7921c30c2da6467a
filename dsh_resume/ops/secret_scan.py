"""Scans all that leaves the machine unencrypted, and refuses likely secrets, allows them or has them redacted."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.ir import Note
from dsh_resume.ops.packages import EVERYTHING, Part, ScanInput, scan_inputs
from dsh_resume.ops.runtime import Runtime
from dsh_resume.redact.scan import Scanner, find, unpacked
from dsh_resume.store import Snapshot
from dsh_resume.term.wording import SHORT_ID

_LISTED = 10


class SecretPolicy(NamedTuple):
    """What the user said about secrets. Patterns and masks add to those of the config."""

    redact: bool = False
    allow_secrets: bool = False
    patterns: Sequence[str] = ()
    mask_home: bool = False
    mask_emails: bool = False


class ScanResult(NamedTuple):
    """One snapshot for each that was given, in order."""

    snapshots: list[Snapshot]
    notes: tuple[Note, ...] = ()


class SecretsFound(DshError):
    """Says where, and never what."""

    kind = "secrets"


def scan_snapshots(
    runtime: Runtime, snapshots: Sequence[Snapshot], choice: SecretPolicy, parts: Collection[Part] = EVERYTHING
) -> ScanResult:
    """The snapshots to write in place of these, or `SecretsFound`. `parts` are those that will be written.

    Origins that travel along must be among `snapshots`. Under `redact` none may: each result is then a new snapshot in
    the store, of a session of its own, with no origin, and with its IR as files in the place of native ones.
    """
    scanner = _scanner(runtime, choice)
    if choice.redact:
        from dsh_resume.ops.redaction import redact

        copies, notes = redact(runtime, snapshots, scanner, home=choice.mask_home, emails=choice.mask_emails)
        told = (note for note in notes if "workspace" in parts or not note.kind.startswith("workspace-"))
        return ScanResult(copies, tuple(told))
    if not choice.allow_secrets:
        _refuse(scanner, _sources(runtime, snapshots, parts))
    return ScanResult(list(snapshots))


def scan_bytes(runtime: Runtime, pieces: Iterable[tuple[str, Iterable[bytes]]], choice: SecretPolicy) -> None:
    """Raises `SecretsFound` for pieces of files, each with words that say where it is. It cannot redact.

    Start a piece at the start of a line: half a secret is not known for one.
    """
    scanner = _scanner(runtime, choice)
    if not choice.allow_secrets:
        _refuse(scanner, (ScanInput(where, unpacked(chunks)) for where, chunks in pieces))


def _scanner(runtime: Runtime, choice: SecretPolicy) -> Scanner:
    if choice.redact and choice.allow_secrets:
        raise DshError("--redact and --allow-secrets contradict each other.", hint="Choose one.")
    if (choice.mask_home or choice.mask_emails) and not choice.redact:
        raise DshError("Only a redacted snapshot can be masked.", hint="Add --redact.")
    given = (("--secret-pattern", choice.patterns), ("`redaction.patterns`", runtime.settings.redaction.patterns))
    own = []
    for source, patterns in given:
        for number, pattern in enumerate(patterns, 1):
            try:
                own.append(re.compile(pattern, re.MULTILINE))
            except (re.error, OverflowError, RecursionError) as error:  # It may be the secret itself, so is not shown.
                message = f"Pattern {number} of {source} is not a regular expression: {error}."
                raise DshError(message, hint="Put a backslash before each of ( ) [ * + ? that means itself.") from None
    return Scanner(own)


def _sources(runtime: Runtime, snapshots: Sequence[Snapshot], parts: Collection[Part]) -> Iterator[ScanInput]:
    for done, snapshot in enumerate(snapshots):
        runtime.progress("Looking for secrets", done, len(snapshots))
        for source in scan_inputs(runtime, snapshot, parts):
            yield source._replace(where=f"snapshot {snapshot.id[:SHORT_ID]}, {source.where}")


def _refuse(scanner: Scanner, scanned: Iterable[ScanInput]) -> None:
    found: dict[str, str] = {}
    for where, chunks, unit in scanned:
        for line, kind, secret in scanner.scan(chunks):
            found.setdefault(secret, f"{kind}: {where}" + (f", {unit} {line}" if unit else ""))
    if not found:
        return
    lines = [_without_secrets(place, found, scanner) for place in list(found.values())[:_LISTED]]
    if len(found) > _LISTED:
        lines.append(f"and {len(found) - _LISTED:,} more")
    count = "a likely secret" if len(found) == 1 else f"{len(found):,} likely secrets"
    raise SecretsFound(
        "\n  ".join([f"Nothing was written, because of {count}:", *lines]),
        hint="Add --redact to replace them, or --allow-secrets to send them as they are.",
    )


def _without_secrets(place: str, secrets: Iterable[str], scanner: Scanner) -> str:
    """A file's name can hold one."""
    for secret in (*(place[start:end] for start, end, _ in find(place, scanner.own)), *secrets):
        place = place.replace(secret, "…")
    return place
