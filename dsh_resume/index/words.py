"""How text and queries become FTS5 tokens. The index only narrows: a hit must hold each word literally."""

import re
from collections.abc import Iterable

# Scripts without spaces between words get a token for each character, so that a word of any length is a phrase.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af]"
)
_HUMP = re.compile("[A-Z](?<=[a-z0-9].)|[A-Z](?<=[A-Z].)(?=[a-z])")
_CAPITAL = re.compile("[A-Z][A-Za-z0-9]*")
_LETTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789")
_BEFORE, _AFTER = 50, 130


def storable(text: str) -> str:
    """SQLite takes no lone surrogate, and ends a query at NUL."""
    return text.encode(errors="replace").decode().replace("\0", " ")


def _spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)


def _split(text: str) -> str:
    return _HUMP.sub(r" \g<0>", text)


def tokens(text: str) -> tuple[str, str]:
    """The columns `text`, where `parseConfig` is in parts, and `whole`, which has it for a query in lower case."""
    whole: dict[str, None] = {}

    def parts(match: re.Match[str]) -> str:
        start = match.start()
        while start and text[start - 1] in _LETTERS:
            start -= 1
        word = text[start : match.end()]
        if (split := _split(word)) == word:
            return match[0]
        whole[word] = None
        return split[match.start() - start :]

    return _spaced(_CAPITAL.sub(parts, text)), " ".join(whole)


class Words:
    """A query. No character in it is an operator, and a word may hold spaces."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = [word for each in words if (word := " ".join(storable(each).split()))]
        self._patterns = [re.compile(r"\s+".join(map(re.escape, word.split())), re.IGNORECASE) for word in self.words]

    def expression(self) -> str:
        """For MATCH. It is empty if the words are all punctuation, which is not indexed."""
        return " AND ".join(_either(word) for word in self.words if any(map(str.isalnum, word)))

    def excerpt(self, text: str) -> str | None:
        """One line around the first word; `None` unless the text holds them all."""
        found = [match for pattern in self._patterns if (match := pattern.search(text))]
        if not found or len(found) < len(self._patterns):
            return None
        start, end = max(found[0].start() - _BEFORE, 0), found[0].end() + _AFTER
        return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))


def _either(word: str) -> str:
    """The word in parts as a phrase, or else its tokens anywhere, if one of them has humps in the text."""
    plain = re.findall(r"[^\W_]+", _spaced(word))
    parts = re.findall(r"[^\W_]+", _spaced(_split(word)))
    phrase = '"' + _spaced(_split(word)).replace('"', " ") + '"*'
    if len(parts) == 1 or not any(map(str.isascii, plain)):
        return phrase
    *first, last = (f'"{token}"' for token in plain)
    terms = [*first, f"{last}*"]
    humped = " OR ".join(f"whole:{term}" for term in terms)
    return f"({phrase} OR (({humped}) AND {' AND '.join(terms)}))"
