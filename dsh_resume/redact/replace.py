"""Replaces secrets with placeholders, and masks home folders and e-mail addresses, which name a person."""

import hmac
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

from msgspec import Struct, structs

from dsh_resume.ir import Hunk, Image
from dsh_resume.redact.scan import PLACEHOLDER, SecretMatch, Span, find_secrets, merge_spans

_T = TypeVar("_T")

# These fields of the IR hold one of a few fixed words, and a placeholder there would make it invalid.
_FIXED_FIELDS = frozenset({"role", "status", "output", "level", "autocrlf", "eol", "reason", "private"})

_FOLDER_NAME = r"""[^\s/\\"'`:;,<>|*?()\[\]{}$]+"""
_HOME_FOLDER_NAME = re.compile(rf"(?:(?<=/home/)|(?<=[/\\]Users/)|(?<=\\Users\\)|(?<=\\Users\\\\)){_FOLDER_NAME}")
STAND_IN = re.compile(rf"{PLACEHOLDER.pattern}|(?:/home/|[/\\]Users[/\\]+)user\b")
"""Matches what a redacted copy has in place of a secret, an e-mail address or a home folder."""

_EMAIL = re.compile(
    r"(?:(?<![\w.+%\\-])|(?<=\\[nrt]))(?!git@)[\w.+%-]{1,64}+@(?!\dx\.)(?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,24}\b"
)


class Redactor:
    """Redacts text and IR values, and collects the `placeholders` that it used.

    A placeholder ends in a hash under `key`, so nobody without the key can test a guess against it. If `home` is
    given, that folder and any other home folder are masked. A value whose id is in `allowed` stays.
    """

    def __init__(
        self,
        key: bytes,
        user_patterns: Sequence[re.Pattern[str]],
        *,
        home: str | None,
        emails: bool,
        allowed: Collection[str] = (),
    ) -> None:
        self._allowed = allowed
        self.user_patterns = user_patterns
        self.placeholders: set[str] = set()
        self._key = key
        self._masks_emails = emails
        self._home_masks = [] if home is None else list(_home_masks(home))
        self._learned_kinds: dict[str, str] = {}  # by secret
        self._kinds_of_words: dict[str, str] = {}  # by secret, of those that could be a plain word

    def learn(self, matches: Iterable[SecretMatch]) -> None:
        """Remember secrets, to replace them also where no rule sees them.

        One that could be a plain word is replaced only where it is a whole value, as in a list of arguments.
        """
        for _, kind, secret, _ in matches:
            if len(secret) >= 16 or (len(secret) >= 8 and not secret.isalpha()):
                self._learned_kinds.setdefault(secret, kind)
            else:
                self._kinds_of_words.setdefault(secret, kind)

    def digest(self, text: str) -> str:
        """Return the hash of a text under this redactor's key."""
        return hmac.new(self._key, text.encode(errors="surrogatepass"), "sha256").hexdigest()

    def id_of(self, secret: str) -> str:
        """Return the id by which a finding is shown and allowed. The secret's placeholder ends in it."""
        return self.digest(secret)[:8]

    def is_allowed(self, secret: str) -> bool:
        return bool(self._allowed) and self.id_of(secret) in self._allowed

    def redact_text(self, text: str, field_name: str = "") -> str:
        """Return the text with its secrets replaced and its masks applied.

        `field_name` is the key whose value the text is. A key such as "password" can make the text a secret.
        """
        pieces: list[str] = []
        position = 0
        for start, end, kind in merge_spans(self._find_spans(text, field_name)):
            secret = text[start:end]
            placeholder = f"[REDACTED-{self._learned_kinds.get(secret, kind)}-{self.id_of(secret)}]"
            self.placeholders.add(placeholder)
            pieces += text[position:start], placeholder
            position = end
        text = "".join([*pieces, text[position:]])
        for pattern, mask in self._home_masks:
            text = pattern.sub(mask, text)
        return text

    def would_change(self, text: str) -> bool:
        """Return whether the text holds anything to replace or to mask."""
        if any(self._find_spans(text, "")):
            return True
        return any(pattern.sub(mask, text) != text for pattern, mask in self._home_masks)

    def redact_value(self, value: _T) -> _T:
        """Return a copy of an IR or JSON value in which every string is redacted. An image stays whole."""
        return cast(_T, self._redact_nested(value, ""))

    def _redact_nested(self, value: Any, field_name: str) -> Any:
        if isinstance(value, str):
            return self.redact_text(value, field_name)
        if isinstance(value, list | tuple):
            return type(value)(self._redact_nested(item, field_name) for item in value)
        if isinstance(value, dict):
            return {self.redact_text(key): self._redact_nested(item, key) for key, item in value.items()}
        if isinstance(value, Hunk) and value.lines:  # The lines are redacted together, as a private key spans several.
            lines = self.redact_text("\n".join(value.lines)).split("\n")
            diff_lines = tuple(line if line[:1] in " +-" else f" {line}" for line in lines)
            return Hunk(diff_lines, value.start, self._redact_nested(value.anchor, ""))
        if isinstance(value, Struct) and not isinstance(value, Image):
            names = (name for name in value.__struct_fields__ if name not in _FIXED_FIELDS)
            return structs.replace(value, **{name: self._redact_nested(getattr(value, name), "") for name in names})
        return value

    def _find_spans(self, text: str, field_name: str) -> Iterator[Span]:
        """Return the spans to replace, in any order. They may overlap."""
        return (span for span in self._all_spans(text, field_name) if not self.is_allowed(text[span.start : span.end]))

    def _all_spans(self, text: str, field_name: str) -> Iterator[Span]:
        if not text:
            return
        yield from find_secrets(text, self.user_patterns)
        if field_name:
            if text in self._kinds_of_words:
                yield Span(0, len(text), self._kinds_of_words[text])
            prefix = f'"{field_name}":"'
            for start, end, kind in find_secrets(f'{prefix}{text}"', self.user_patterns):
                span = Span(max(0, start - len(prefix)), min(len(text), end - len(prefix)), kind)
                if span.start < span.end:
                    yield span
        for secret, kind in self._learned_kinds.items():
            end = 0
            while (start := text.find(secret, end)) >= 0:
                end = start + len(secret)
                yield Span(start, end, kind)
        if self._masks_emails and "@" in text:
            yield from (Span(*match.span(), "email") for match in _EMAIL.finditer(text))


def _home_masks(home: str) -> Iterator[tuple[re.Pattern[str], str]]:
    """Yield the patterns that match home folders, each with its replacement.

    A masked path is still an absolute one, so that a restore can map it to a folder.
    """
    if len(home) > 1:
        path_start = r"(?:(?<![\w.-])|(?<=\\[nrt]))"
        yield re.compile(rf"{path_start}{re.escape(home)}(?![\w-])"), "/home/user"
        if len(re.findall(r"[/\\]", home)) > 1:  # Agents spell it with hyphens in the name of a project's folder.
            yield re.compile(rf"{re.sub('[^A-Za-z0-9]', '-', home)}(?![A-Za-z0-9])"), "-home-user"
    yield _HOME_FOLDER_NAME, "user"
