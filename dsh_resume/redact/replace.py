"""Puts placeholders for secrets, and masks what names a person."""

import hmac
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

from msgspec import Struct, structs

from dsh_resume.ir import Hunk, Image
from dsh_resume.redact.scan import Hit, Span, find, merged

T = TypeVar("T")

_FIXED_WORDS = frozenset({"role", "status", "output", "level", "autocrlf", "eol", "reason"})

_NAME = r"""[^\s/\\"'`:;,<>|*?()\[\]{}$]+"""

_HOME = re.compile(rf"(?:(?<=/home/)|(?<=[/\\]Users/)|(?<=\\Users\\)|(?<=\\Users\\\\)){_NAME}")

_EMAIL = re.compile(
    r"(?:(?<![\w.+%\\-])|(?<=\\[nrt]))(?!git@)[\w.+%-]{1,64}+@(?!\dx\.)(?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,24}\b"
)


class Redactor:
    """A placeholder ends in a hash under `key`, so nobody without the key can test a guess against it.

    With `home`, that folder and any other home folder are masked.
    """

    def __init__(self, key: bytes, own: Sequence[re.Pattern[str]], *, home: str | None, emails: bool) -> None:
        self.own, self._key, self._emails = own, key, emails
        self._known: dict[str, str] = {}
        self._homes = [] if home is None else list(_home_masks(home))
        self.placed: set[str] = set()

    def learn(self, hits: Iterable[Hit]) -> None:
        """These are also replaced where nothing marks them as secrets, unless they could be a plain word."""
        for _, kind, secret in hits:
            if len(secret) >= 16 or (len(secret) >= 8 and not secret.isalpha()):
                self._known.setdefault(secret, kind)

    def digest(self, text: str) -> str:
        return hmac.new(self._key, text.encode(errors="surrogatepass"), "sha256").hexdigest()

    def text(self, text: str, name: str = "") -> str:
        """`name` is the key that it is the value of."""
        pieces, position = list[str](), 0
        for start, end, kind in merged(self._spans(text, name)):
            secret = text[start:end]
            placeholder = f"[REDACTED-{self._known.get(secret, kind)}-{self.digest(secret)[:8]}]"
            self.placed.add(placeholder)
            pieces += text[position:start], placeholder
            position = end
        text = "".join([*pieces, text[position:]])
        for pattern, mask in self._homes:
            text = pattern.sub(mask, text)
        return text

    def touches(self, text: str) -> bool:
        return any(self._spans(text, "")) or any(pattern.sub(mask, text) != text for pattern, mask in self._homes)

    def value(self, value: T) -> T:
        """Every string within a part of the IR. An image stays whole."""
        return cast(T, self._within(value, ""))

    def _within(self, value: Any, name: str) -> Any:
        if isinstance(value, str):
            return self.text(value, name)
        if isinstance(value, list | tuple):
            return type(value)(self._within(each, name) for each in value)
        if isinstance(value, dict):
            return {self.text(key): self._within(each, key) for key, each in value.items()}
        if isinstance(value, Hunk) and value.lines:  # A private key spans lines.
            lines = self.text("\n".join(value.lines)).split("\n")
            marked = tuple(line if line[:1] in " +-" else f" {line}" for line in lines)
            return Hunk(marked, value.start, self._within(value.anchor, ""))
        if isinstance(value, Struct) and not isinstance(value, Image):
            free = (field for field in value.__struct_fields__ if field not in _FIXED_WORDS)
            return structs.replace(value, **{field: self._within(getattr(value, field), "") for field in free})
        return value

    def _spans(self, text: str, name: str) -> Iterator[Span]:
        if not text:
            return
        yield from find(text, self.own)
        if name:
            skip = len(opening := f'"{name}":"')
            for start, end, kind in find(f'{opening}{text}"', self.own):
                if (span := Span(max(0, start - skip), min(len(text), end - skip), kind)).start < span.end:
                    yield span
        for secret, kind in self._known.items():
            end = 0
            while (start := text.find(secret, end)) >= 0:
                yield Span(start, end := start + len(secret), kind)
        if self._emails and "@" in text:
            yield from (Span(*match.span(), "email") for match in _EMAIL.finditer(text))


def _home_masks(home: str) -> Iterator[tuple[re.Pattern[str], str]]:
    """A masked path is still an absolute one, so that a restore can map it to a folder."""
    if len(home) > 1:
        start = r"(?:(?<![\w.-])|(?<=\\[nrt]))"
        yield re.compile(rf"{start}{re.escape(home)}(?![\w-])"), "/home/user"
        if len(re.findall(r"[/\\]", home)) > 1:  # as agents spell it in the name of a project's folder
            yield re.compile(rf"{re.sub('[^A-Za-z0-9]', '-', home)}(?![A-Za-z0-9])"), "-home-user"
    yield _HOME, "user"
