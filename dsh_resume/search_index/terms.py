"""Turns a query into terms, and finds the passages that have each in any of its forms.

No character of a query is an operator: FTS5 is given only tokens that it made itself, in quotes.
"""

import re
import sqlite3
import string
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

from dsh_resume.search_index.shelf import DOCUMENT_SHIFT, TOKENIZER, Shelf
from dsh_resume.search_index.tokens import UNSPACED, split_camel_case, split_unspaced, storable

MOST_WORDS = 32

# How much a passage counts that has a word in another form.
_RESPELLED, _SAME_STEM, _TYPO, _LONGER, _LAST_PART = 0.9, 0.8, 0.7, 0.4, 0.3

_SHORTEST_STEM, _SHORTEST_PREFIX, _TYPO_LENGTHS = 3, 4, range(4, 31)

_QUOTATION = 4  # words

_RARE = 2
"""A word that at most this many documents have may be a typo that was made before, or the query's own record."""

_FILLERS = frozenset(
    "a about an and are as at be by did do does for from had has have how i in is it me my of on or that the this to"  # noqa: SIM905
    " was we were what when where which who why with you".split()
)

_PIECE = re.compile(rf"[{UNSPACED}]+|[^\s{UNSPACED}\u3000-\u303f\uff01\uff0c\uff1a\uff1b\uff1f]+")
_IS_UNSPACED = re.compile(f"[{UNSPACED}]")

_Phrase = tuple[str, ...]


class Term(NamedTuple):
    """Something to look for. `hits` has the weight of the best form in each passage, and `forms` their spellings.

    One that `is_quotation` is a long phrase, such as an error message. It is no accident wherever it stands.
    """

    hits: dict[int, float]
    forms: list[_Phrase]
    weight: float = 1
    is_quotation: bool = False


class Word(NamedTuple):
    """A word as it was typed. A run of a script without spaces has a term for each two neighbouring characters."""

    text: str
    terms: list[Term]


class Query(NamedTuple):
    """The words that a conversation should have, and the `extras` that only rank it: phrases, and filler words."""

    words: list[Word]
    extras: list[Term]


def look_up(shelves: Sequence[Shelf], text: str) -> Query:
    """Return the terms of a query with their passages."""
    text = storable(text)
    with closing(sqlite3.connect(":memory:")) as scratch:
        return _Lookup(shelves, scratch).query(text)


class _Lookup:
    """`scratch` is an empty database, in which SQLite's own tokenizer and stemmer work on the query."""

    def __init__(self, shelves: Sequence[Shelf], scratch: sqlite3.Connection) -> None:
        self._shelves, self._scratch = shelves, scratch
        for name, tokenizer in (("plain", TOKENIZER), ("stem", f"porter {TOKENIZER}")):
            scratch.execute(f"CREATE VIRTUAL TABLE {name} USING fts5(text, tokenize='{tokenizer}')")
            scratch.execute(f"CREATE VIRTUAL TABLE {name}_tokens USING fts5vocab({name}, instance)")

    def query(self, text: str) -> Query:
        typed = [(piece, tokens) for piece in _PIECE.findall(text)[: 8 * MOST_WORDS] if (tokens := self._tokens(piece))]
        if not typed:
            return Query([self._literal(word) for word in list(dict.fromkeys(text.split()))[:MOST_WORDS]], [])
        needed = [(piece, tokens) for piece, tokens in typed if not _is_filler(tokens)] or typed
        unique = list({tokens: piece for piece, tokens in needed}.items())[:MOST_WORDS]
        words = [Word(piece, self._terms(piece, tokens)) for tokens, piece in unique]
        extras = [self._pair(first.terms[-1], second.terms[0]) for first, second in pairwise(words)]
        whole = tuple(token for _, tokens in typed[:MOST_WORDS] for token in tokens)
        if len(typed) > 2 or len(typed) > len(words) or (len(typed) == 1 and len(words[0].terms) > 1):
            extras.append(
                self._term([([whole], 1)])._replace(
                    weight=max(len(typed) / 2, 1), is_quotation=len(typed) >= _QUOTATION
                )
            )
        return Query(words, extras)

    def _terms(self, piece: str, tokens: _Phrase) -> list[Term]:
        if _IS_UNSPACED.match(piece):
            pairs: list[_Phrase] = list(pairwise(tokens[: 2 * MOST_WORDS])) or [tokens]
            weight = (len(pairs) + 1) / 2 / len(pairs)  # Most words have two characters.
            return [self._term([([pair], 1)])._replace(weight=weight) for pair in pairs]
        *leading, last = tokens
        parts = self._tokens(split_camel_case(piece))
        term = self._term(
            [
                ([tokens], 1),
                ([form for form in (parts, ("".join(tokens),)) if form != tokens], _RESPELLED),
                ([(*leading, form) for form in self._same_stem(last)], _SAME_STEM),
            ]
        )
        is_rare = len({key >> DOCUMENT_SHIFT for key in term.hits}) <= _RARE
        if last.isalpha() and (len("".join(tokens)) >= _SHORTEST_PREFIX or not term.hits):
            self._add(term, f"{_any_of([tokens])}*", _LONGER)
        if not term.hits or (is_rare and len(tokens) == 1 and len(last) > _TYPO_LENGTHS.start + 1):
            corrected = list(self._corrected(tokens))
            self._add(term, _any_of(corrected), _LONGER if term.hits else _TYPO)
            term.forms.extend(corrected)
        name = self._tokens(re.split(r"[/\\]", piece)[-1])
        if not term.hits and 1 < len(name) < len(tokens):  # The session may have had the file under another folder.
            return [self._term([([name], _LAST_PART)])]
        return [term]

    def _pair(self, first: Term, second: Term) -> Term:
        """Return the term for two words side by side, or joined into one as in `TimeLine`."""
        forms = [(*one, *other) for one in first.forms[:4] for other in second.forms[:4]]
        exact, others = [forms[0], ("".join(forms[0]),)], forms[1:]
        return self._term([(exact, 1), (others, _SAME_STEM)])._replace(weight=0.5)

    def _term(self, variants: Sequence[tuple[Sequence[_Phrase], float]]) -> Term:
        """Return the term with these forms, of which the weightiest come first."""
        term = Term({}, [])
        for forms, weight in variants:
            term.forms.extend(forms)
            self._add(term, _any_of(forms), weight)
        return term

    def _add(self, term: Term, expression: str, weight: float) -> None:
        for shelf in self._shelves if expression else ():
            for key in shelf.matches(expression):
                term.hits.setdefault(key, weight)

    def _literal(self, word: str) -> Word:
        hits = {key: 1.0 for shelf in self._shelves for key in shelf.containing(word)}
        return Word(word, [Term(hits, [(word,)])])

    def _same_stem(self, token: str) -> list[str]:
        """Return the other indexed words with the token's English stem, the shortest first."""
        if len(token) < _SHORTEST_STEM or not (token.isascii() and token.isalpha()):
            return []
        (stem,) = self._tokens(token, "stem")
        # A stem's last letter may be one that some of its words lack, as in `hope` of `hoping`.
        prefix = stem[:-1] if stem[-1] in "ei" and len(stem) > _SHORTEST_STEM else stem
        while not token.startswith(prefix):
            prefix = prefix[:-1]
        known = {term for shelf in self._shelves for term in shelf.terms_starting(prefix)} if prefix[1:] else ()
        others = sorted((term for term in known if term.isascii() and term.isalpha() and term != token), key=_by_length)
        stems = self._tokens(" ".join(others), "stem")
        return [other for other, its_stem in zip(others, stems, strict=True) if its_stem == stem]

    def _corrected(self, tokens: _Phrase) -> Iterator[_Phrase]:
        """Yield the phrase with one of its tokens replaced by an indexed word that is one typo away."""
        for at, token in enumerate(tokens[:MOST_WORDS]):
            if len(token) in _TYPO_LENGTHS and token.isalpha():
                if len(tokens) > 1 and any(any(shelf.terms_among([token])) for shelf in self._shelves):
                    continue
                typos = set(_one_edit_from(token)) - {token}
                for term in sorted({term for shelf in self._shelves for term in shelf.terms_among(typos)}):
                    yield from ((*tokens[:at], form, *tokens[at + 1 :]) for form in (term, *self._same_stem(term)))

    def _tokens(self, text: str, table: str = "plain") -> _Phrase:
        self._scratch.execute(f"INSERT INTO {table} VALUES (?)", (split_unspaced(text),))
        rows = self._scratch.execute(f"SELECT CAST(term AS BLOB) FROM {table}_tokens ORDER BY offset").fetchall()
        self._scratch.rollback()
        return tuple(token.decode(errors="ignore") for (token,) in rows)  # SQLite cuts a huge token at any byte.


def _is_filler(tokens: _Phrase) -> bool:
    return len(tokens) == 1 and (tokens[0] in _FILLERS or bool(_IS_UNSPACED.fullmatch(tokens[0])))


def _by_length(text: str) -> tuple[int, str]:
    return len(text), text


def _any_of(phrases: Sequence[_Phrase]) -> str:
    return " OR ".join(f'"{" ".join(phrase)}"' for phrase in phrases)


def _one_edit_from(word: str) -> Iterator[str]:
    """Yield the word with one letter left out, added or replaced, or with two neighbours swapped."""
    letters = set(string.ascii_lowercase)
    if not word.isascii():  # An alphabet's letters lie together.
        nearby = (chr(code) for letter in word for code in range(max(ord(letter) - 32, 0), ord(letter) + 33))
        letters = {letter for letter in nearby if letter.isalpha() and not letter.isupper()}
    for at in range(len(word) + 1):
        before, after = word[:at], word[at:]
        yield before + after[1:]
        yield before + after[1:2] + after[:1] + after[2:]
        for letter in letters:
            yield before + letter + after
            yield before + letter + after[1:]
