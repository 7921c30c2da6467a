"""Describes what a scan has found, so that the user can judge it without being shown a secret."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec import Struct, json

from dsh_resume.errors import DshError
from dsh_resume.ir.codec import encode_node
from dsh_resume.ir.turns import turns_of
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.redact.scan import find_secrets
from dsh_resume.redact.values import is_random
from dsh_resume.store import Snapshot
from dsh_resume.term.wording import shortened

# A title that was cut short can end in most of a secret or of a home folder, which no rule recognises any more.
CUT_WORD = re.compile(r"(?<![!-~])[!-~]++(?=…$)")

_MASK = "****"
_FIELD_START = re.compile(r'(?<!\\)": ?"')
_LINE_END = re.compile(r"\n|\\+n")
_ESCAPE = re.compile(r"\\+([\"'/]|[rt])")
_WORD = re.compile(r"[^\s\"'`=:,;()<>]{8,}")
_EXCERPT_WIDTH = 50
_TITLE_WIDTH = 60


class SecretFinding(Struct, frozen=True):
    """A likely secret or a private file, which `id` allows. `turn` is the first on the live branch that holds it."""

    id: str
    kind: str
    location: str
    excerpt: str
    snapshot: str | None = None
    title: str = ""
    turn: int | None = None


class Masker:
    """Hides the secrets that were found, and anything like them, in the text that describes a finding."""

    def __init__(self, secrets: Collection[str], user_patterns: Sequence[re.Pattern[str]]) -> None:
        self._secrets, self._user_patterns = sorted(secrets, key=len, reverse=True), user_patterns

    def hide(self, text: str, mask: str = "…") -> str:
        """Return a text with `mask` in the place of each secret."""
        own = [text[start:end] for start, end, _ in find_secrets(text, self._user_patterns)]
        for secret in (*own, *self._secrets):
            text = text.replace(secret, mask)
        return text

    def title(self, title: str) -> str:
        return shortened(self._hide_random(CUT_WORD.sub("", title)), _TITLE_WIDTH)

    def excerpt(self, before: str, secret: str) -> str:
        """Return what leads up to a secret, and then its length. Only a long one shows its first characters."""
        last_field = _FIELD_START.split(self._hide_random(before))[-1] or before[max(0, before.rfind('"', 0, -5)) :]
        *earlier, line = _LINE_END.split(self._hide_random(last_field))
        if earlier and line.strip(" \\\"':") in ("", "value"):  # Its name is on the line above.
            line = f"{earlier[-1]} {line}"
        line = _ESCAPE.sub(lambda escape: " " if escape[1] in "rt" else escape[1], line)
        line = re.sub(r"\s+", " ", line).lstrip()
        line = line if len(line) <= _EXCERPT_WIDTH else f"…{line[-_EXCERPT_WIDTH:]}"
        return f"{line}{secret[: min(len(secret) // 10, 4)].strip()}{_MASK} ({len(secret):,} characters)"

    def _hide_random(self, text: str) -> str:
        text = self.hide(text, _MASK)
        return _WORD.sub(lambda word: _MASK if is_random(word[0].encode(errors="replace")) else word[0], text)


def first_turns(runtime: Runtime, snapshot: Snapshot, secrets: Collection[str]) -> dict[str, int]:
    """Return, for each secret that the snapshot's live branch holds, the number of the first turn with it."""
    found: dict[str, int] = {}
    spellings = {secret: _spellings(secret) for secret in secrets}
    with suppress(DshError):
        session = SnapshotReader(runtime, snapshot).session()
        for turn in turns_of(session):
            text = b"".join(encode_node(session.log[index]) for step in turn.steps for index in step)
            for secret in spellings.keys() - found.keys():
                if any(spelling in text for spelling in spellings[secret]):
                    found[secret] = turn.number
            if len(found) == len(spellings):
                break
    return found


def _spellings(secret: str) -> tuple[bytes, bytes]:
    """Return a secret as it is, for one that was found in JSON, and as JSON has it."""
    data = secret.encode(errors="replace")
    return data, json.encode(data.decode())[1:-1]
