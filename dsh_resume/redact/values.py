"""Tells a secret from the harmless values that stand in the same places: examples, names, paths and code."""

import re

_STAND_IN = re.compile(
    rb"(?i)x{6}|\*{3}|\.{3}|redacted|placeholder|your[_-]|[_-]here$|\$[{(]|#\{|\{\{|\{[\w.]*\}|^\$[a-z_]\w*$|^\$env:"
    rb"|^%\(?\w+[%)]|^%\w$|^<[\w -]+>?$|^\[.*\]$|^\(.*\)$"
)
_EXAMPLE_VALUES = frozenset(
    b"password pass passwd pwd secret token x-oauth-basic changeme change-me change_me example string required optional"
    b" hidden masked undefined default postgres disabled enabled include same-origin false null none".split()
)
_CODE = re.compile(
    rb"[&*!$@]?[A-Za-z_]\w{0,40}(?:(?:\??\.|::|->)[A-Za-z_]\w{0,40})+!?|[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+"
    rb"|(?:~|\.{0,2}|\$\w+)/[a-z._].*|/(?:Users|Volumes|Library)/.*|[a-z]{2,9}://.*|arn:aws.*"
)
_WORDS = re.compile(rb"_*(?:(?:[A-Z]?[a-z]{2,20}+|[A-Z]{2,9}(?![a-z]))[_.:/-]{0,2})++")
_SHORT_WORDS = rb"A[nst]|By|D[bo]|I[dfnst]|No|O[fknr]|To|Up|(?<![A-Za-z\d])[a-z]{1,2}(?![A-Za-z\d])"
_WORDS_AND_NUMBERS = re.compile(
    rb"[\W_]*+(?:(?:[A-Za-z][a-z]{2,20}+|[A-Z]{2,12}(?![a-z])|%s|V?\d{1,8}+)[\W_]*+)++" % _SHORT_WORDS
)
_RUN = re.compile(rb"[A-Za-z0-9+/]{8,}")
_CHANGE_OF_CLASS = re.compile(rb"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_JUDGED_BYTES = 200
_UUID = re.compile(rb"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def is_filled_in(value: bytes) -> bool:
    """Return whether a value is something other than what documentation puts in the place of a secret."""
    return not _STAND_IN.search(value) and value.lower() not in _EXAMPLE_VALUES


def is_literal(value: bytes) -> bool:
    """Return whether a value is filled in, and is not a name, a path or an address from code."""
    if not is_filled_in(value):
        return False
    return not _CODE.fullmatch(value) or (b"://" not in value and _has_random_run(value, 16))


def is_password(value: bytes) -> bool:
    """Return whether a value is a literal with letters and also digits or symbols."""
    return bool(re.search(rb"[A-Za-z]", value) and re.search(rb"[\d!@#$%^&*+]", value)) and is_literal(value)


def is_key(value: bytes) -> bool:
    """Return whether a value looks like a password, or is a long mix of upper and lower case that spells no words."""
    if is_password(value):
        return True
    has_both_cases = value.lower() != value and value.upper() != value
    return has_both_cases and len(value) >= 16 and not is_words(value) and is_literal(value)


def is_random(value: bytes, length: int = 8) -> bool:
    """Return whether a value holds at least `length` characters that a generator made, rather than a person."""
    return is_literal(value) and (bool(_UUID.search(value)) or _has_random_run(re.sub(rb"[_-]", b"+", value), length))


def is_words(value: bytes) -> bool:
    """Return whether a value is only words, as a name in code is."""
    return bool(_WORDS.fullmatch(value) or (not re.search(rb"\d", value) and _WORDS_AND_NUMBERS.fullmatch(value)))


def _has_random_run(value: bytes, length: int) -> bool:
    for run in _RUN.findall(value[:_JUDGED_BYTES]):
        changes = len(_CHANGE_OF_CLASS.findall(run))
        if len(run) >= length and changes >= max(2, min(len(run) // 8, 8)) and not _WORDS_AND_NUMBERS.fullmatch(run):
            return True
    return False
