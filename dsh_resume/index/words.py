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


def tokens(text: str) -> str:
    """`parseConfig` is indexed in parts where it stands, and whole at the end, for a query in lower case."""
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

    return " ".join([_spaced(_CAPITAL.sub(parts, text)), *whole])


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
    """The word in parts as a phrase, or else its tokens anywhere, since the text may have humps that it lacks."""
    plain = re.findall(r"[^\W_]+", _spaced(word))
    phrase = '"' + _spaced(_split(word)).replace('"', " ") + '"*'
    # Only a long token can hide a hump worth the looser, and so slower, form.
    if not any(len(token) > 3 and token.isascii() for token in plain):
        return phrase
    return f"({phrase} OR ({' AND '.join(f'{token.lower()}' for token in plain)}*))"
