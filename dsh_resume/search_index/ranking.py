"""Ranks groups of documents for a query, and picks the excerpt that shows why.

The score is like BM25 over four fields, in which a passage counts once however often it has a word. The fields'
weights are so far apart that one mention in a prompt outweighs any number in replies, and so on down.
"""

import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from dsh_resume.search_index.shelf import DOCUMENT_SHIFT, KIND_MASK, Document
from dsh_resume.search_index.terms import Query, Term, Word
from dsh_resume.search_index.tokens import UNSPACED

TITLE, PROMPTS, REPLIES, OUTPUT = range(4)
"""The fields, the weightiest first."""

_FIELDS = (TITLE, PROMPTS, PROMPTS, REPLIES, REPLIES, REPLIES, OUTPUT, OUTPUT)  # by kind
_COUNTS_AS = (1, 1, 0.2, 1, 1, 1, 1, 1)  # by kind

# By field: what one mention is worth at least, what many add to that, and how many give half of it.
_LEAST = (1.6, 1.2, 0.25, 0.04)
_MORE = (0.0, 1.0, 0.8, 0.11)
_HALF_AT = (1.0, 1.5, 4.0, 4.0)

_TOGETHER = (1.0, 1.0, 0.3, 0.4, 0.4, 0, 0.05, 0.02)  # by kind: what it adds that one passage has several words
_SHOWN = (0.1, 1.0, 0.7, 0.6, 0.4, 0.05, 0.35, 0.3)  # by kind: how good an excerpt it makes

_LENGTH_MATTERS = 0.7
_OUTPUT_SPREADS = 0.3  # How much less rare a word is for a document that has it only in tool output.
_PARTIAL_AT_LEAST = 0.6  # A result that lacks a word needs this share of the best complete one's score.

_BEFORE, _LENGTH = 40, 200  # characters of an excerpt


class Ranked(NamedTuple):
    """A group that matches. It has all words but the `missing`, in fields down to `field`."""

    group: int
    score: float
    missing: tuple[str, ...]
    field: int


class Ranking:
    """`groups` gives the group of each document that counts. Of a group's documents, the best stands for each term."""

    def __init__(self, query: Query, documents: Sequence[Document], groups: Mapping[int, int]) -> None:
        self._query, self._groups = query, groups
        self._total = len(set(groups.values()))
        sizes = {each.id: (1, each.prompts, each.replies, each.outputs) for each in documents}
        means = [max(sum(column) / len(sizes), 1) for column in zip(*sizes.values(), strict=True)]
        self._half_at = {
            key: [
                half * (1 - _LENGTH_MATTERS + _LENGTH_MATTERS * count / mean)
                for half, count, mean in zip(_HALF_AT, size, means, strict=True)
            ]
            for key, size in sizes.items()
        }
        self._scores: dict[int, float] = {}
        self._passages: dict[int, float] = {}  # The summed rarity of the words that each passage has.
        self._fields = [[self._score(term, is_word=True) for term in word.terms] for word in query.words]
        for term in query.extras:
            self._score(term, is_word=False)

    def results(self) -> list[Ranked]:
        """Return the groups that have all the words, and those that have most and still score well, best first."""
        words, results = self._query.words, []
        together = self._together()
        for group, score in self._scores.items():
            fields = [_field_of(word, found, group) for word, found in zip(words, self._fields, strict=True)]
            missing = tuple(word.text for word, field in zip(words, fields, strict=True) if field is None)
            if 2 * len(missing) < len(words):
                share = 1 - len(missing) / len(words)
                lowest = max(field for field in fields if field is not None)
                results.append(Ranked(group, (score + together.get(group, 0)) * share**2, missing, lowest))
        return sorted(results, key=lambda result: -result.score)

    def best_passages(self) -> dict[int, int]:
        """Return each group's passage that makes the best excerpt. Of equals, it is the first in the first document."""
        best: dict[int, tuple[float, int, int]] = {}
        for group, merit in self._merits():
            best[group] = max(best.get(group, merit), merit)
        return {group: -merit[2] for group, merit in best.items()}

    def good_passages(self, groups: Collection[int]) -> dict[int, list[int]]:
        """Return each group's passages that have at least half as much of the query as any of its, the best first."""
        passages: dict[int, list[int]] = {group: [] for group in groups}
        for group, merit in sorted((each for each in self._merits() if each[0] in passages), reverse=True):
            passages[group].append(-merit[2])
        for keys in passages.values():
            most = max(map(self._passages.__getitem__, keys), default=0)
            keys[:] = [key for key in keys if 2 * self._passages[key] >= most]
        return passages

    def _merits(self) -> Iterator[tuple[int, tuple[float, int, int]]]:
        """Yield each passage's group, and how good an excerpt it makes. The last number is its key, negated."""
        phrases = {key for term in self._query.extras for key in term.hits}
        order = {document: position for position, document in enumerate(self._groups)}
        for key, rarity in self._passages.items():
            document = key >> DOCUMENT_SHIFT
            merit = rarity**2 * _SHOWN[key & KIND_MASK] * (2 if key in phrases else 1)
            yield self._groups[document], (merit, -order[document], -key)

    def _score(self, term: Term, *, is_word: bool) -> dict[int, int]:
        """Add a term to the scores, and return the weightiest field in which each group has it."""
        counts: dict[int, list[float]] = {}  # By document: each field's count, and then each field's best weight.
        for key, weight in term.hits.items():
            if (document := key >> DOCUMENT_SHIFT) in self._groups:
                row = counts.get(document) or counts.setdefault(document, [0.0] * 8)
                field = _FIELDS[key & KIND_MASK]
                row[field] += weight * _COUNTS_AS[key & KIND_MASK]
                row[field + 4] = max(row[field + 4], weight)
        scores: dict[int, float] = {}
        fields: dict[int, int] = {}
        for document, row in counts.items():
            group, half_at = self._groups[document], self._half_at[document]
            present = [field for field in range(4) if row[field]]
            score = sum(row[f + 4] * (_LEAST[f] + _MORE[f] * row[f] / (row[f] + half_at[f])) for f in present)
            score = max(score, _LEAST[PROMPTS]) if term.is_quotation else score
            scores[group], fields[group] = max(scores.get(group, 0), score), min(fields.get(group, OUTPUT), present[0])
        spread = sum(_OUTPUT_SPREADS if field == OUTPUT else 1 for field in fields.values())
        rarity = term.weight * math.log(1 + (self._total + 1) / (spread + 0.5))
        for group, score in scores.items():
            self._scores[group] = self._scores.get(group, 0) + rarity * score
        if is_word:
            for key, weight in term.hits.items():
                if key >> DOCUMENT_SHIFT in counts:
                    self._passages[key] = self._passages.get(key, 0) + rarity * weight
        return fields

    def _together(self) -> dict[int, float]:
        """Return what each group gains from its passage that has the most of the query."""
        gains: dict[int, float] = {}
        whole = max(self._passages.values(), default=1)
        for key, rarity in self._passages.items() if len(self._query.words) > 1 else ():
            group = self._groups[key >> DOCUMENT_SHIFT]
            gains[group] = max(gains.get(group, 0), _TOGETHER[key & KIND_MASK] * rarity**2 / whole)
        return gains


def worth_showing(results: Sequence[Ranked]) -> list[Ranked]:
    """Leave out the results that lack a word and score far below one that has all."""
    best = max((result.score for result in results if not result.missing), default=0)
    return [result for result in results if not result.missing or result.score >= _PARTIAL_AT_LEAST * best]


def _field_of(word: Word, found: Sequence[Mapping[int, int]], group: int) -> int | None:
    """Return the field in which a group has the word. Of a run of characters, it must have more than two thirds."""
    fields = {at: fields[group] for at, fields in enumerate(found) if group in fields}
    covered = {*fields, *(at + 1 for at in fields)}
    return max(fields.values()) if 3 * len(covered) > 2 * (len(word.terms) + 1) else None


class Excerpts:
    """Cuts out the part of a text that has the most of a query's words."""

    def __init__(self, query: Query) -> None:
        terms = [term for word in query.words for term in word.terms]
        self._patterns = [re.compile("|".join(map(_pattern, term.forms)), re.IGNORECASE) for term in terms]

    def of(self, text: str) -> tuple[str, tuple[str, ...]]:
        """Return one line of the text, and the matching words as it spells them."""
        text = " ".join(text.split())
        found = sorted(self._matches(text))
        best, start = 0, 0
        for at, (position, _, _) in enumerate(found):
            count = len({term for other, _, term in found[at : at + 50] if other < position + _LENGTH - 2 * _BEFORE})
            if count > best:
                best, start = count, position
        start = text.find(" ", start - _BEFORE, start) + 1 or start - _BEFORE if start > _BEFORE else 0
        end = start + _LENGTH
        words = dict.fromkeys(text[first:last] for first, last, _ in found if start <= first < end)
        return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else ""), tuple(words)

    def _matches(self, text: str) -> Iterator[tuple[int, int, int]]:
        plain = text if text.isascii() else text.translate({ord(each): _unaccented(each) for each in set(text)})
        for term, pattern in enumerate(self._patterns):
            for match, _ in zip(pattern.finditer(plain), range(200), strict=False):
                start = match.start()
                is_inside = (
                    start and plain[start - 1].isascii() and plain[start - 1].isalnum() and match[0][0].islower()
                )
                if not is_inside:
                    yield start, match.end(), term


def _pattern(phrase: Sequence[str]) -> str:
    pattern = r"[\W_]{0,3}".join(map(re.escape, phrase))
    return pattern if re.match(f"[{UNSPACED}]", phrase[-1]) else f"{pattern}(?-i:[a-z]*)"


def _unaccented(character: str) -> str:
    """Return a Latin letter without its accents, as the index has it."""
    base = unicodedata.normalize("NFD", character)[0]
    return base if base.isascii() else character
