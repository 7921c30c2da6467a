r"""Finds the secrets that follow a telling name, such as `DB_PASSWORD`, in env files, code, config and command lines.

Three things are judged apart, so that every name is known in every syntax: the *name* says how sure a secret is, a
*link* such as `=` or `", "` leads to the value, and the *value* must look the more random, the less sure the rest is.

Text may be JSON-escaped any number of times, so a quote may follow backslashes, and a line may end in `\n`. All that
is read around one name is bounded, so a scan takes linear time.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto

from dsh_resume.redact.values import is_key, is_literal, is_password, is_random, is_words


class _Tells(Enum):
    """What a name says of its value."""

    PASSWORD = auto()  # A person may have chosen it, so it can be short, and plain words.
    KEY = auto()
    PERHAPS = auto()  # Most things that are called a key are no secret.


# Names

# Every telling word holds one of these. `re` finds each many times faster than a choice of them.
_STEMS = tuple(
    re.compile(stem)
    for stem in (
        b"pass",
        b"pw",
        b"psk",
        b"secret",
        b"token(?!s\\b|iz)",
        b"key",
        b"cred",
        b"auth(?!or\\b)",
        b"salt",
        b"pepper",
    )
)
_NAME_START = re.compile(rb"[\w.-]*\Z")
_ESCAPE_TAIL = re.compile(rb"[nrt]|(?:\d*;)*\d*m")
_WORD = re.compile(rb"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LONGEST_NAME = 48
_BINARY = re.compile(rb"[\x01-\x06\x0e-\x1a]")  # Compressed bytes hold every short name by chance.

_PASSWORD_WORD = re.compile(
    rb"\w*(?:passw(?:or)?d|passwort|passphrase|passcode)s?|(?:db|require|store|key|ssh|root|admin|user|smtp|bind)?(?:pass|pwd?)|psk"
)
_KEY_QUALIFIERS = (
    rb"api|access|secret|private|priv|account|auth|signing|sign|encryption|encrypt|crypto|master|licen[cs]e|app|client"
    rb"|admin|service|subscription|shared|preshared|hmac|jwt|aes|deploy|consumer|webhook|security|write"
)
_KEY_WORD = re.compile(rb"\w*(?:secret|token|credential)|credentials|creds?|(?:%s)keys?" % _KEY_QUALIFIERS)
_KEY_QUALIFIER = re.compile(_KEY_QUALIFIERS)
_VAGUE_WORDS = frozenset(b"key keys secrets auth authorization salt pepper".split())
# A key or token with one of these words before it identifies something, and opens nothing.
_HARMLESS_BEFORE = frozenset(
    b"public pub publishable site cache foreign partition sort row object idempotency dedup dedupe lookup map"
    b" group index storage issue project metadata translation unique host gpg page next continuation sync"
    b" cancellation max".split()
)
# A name with one of these words after the telling one says something about a secret, and does not hold it.
_HARMLESS_AFTER = frozenset(
    b"file files filename path dir directory folder url uri endpoint host server port name names id ids arn ref"
    b" mode method provider source scheme format algorithm alg count length len size limit budget usage min max"
    b" timeout expiry expires expiration lifetime at time date env var header field label prompt hint message error"
    b" policy pattern regex prefix version enabled required user username email domain address helper command"
    b" fingerprint digest sha checksum rate scope scopes status state stdin input reset code vault ttl age text"
    b" cmd store type kind".split()
)

# Links

_QUOTE = r"""(?:\\{0,15}+["'`])"""
_BLANK = r"(?:[ \t]|\\{1,8}+t)"
_GAP = rf"{_BLANK}{{0,40}}+"
# The next line may be numbered, or marked as in a diff.
_NEXT_LINE = rf"(?:(?:\r|\\{{1,8}}+r)?(?:\n|\\{{1,8}}+n){_GAP}(?:\d{{1,6}}(?:[?:|-]|{_BLANK}))?[+-]?{_GAP})"
_SPACE = rf"{_GAP}{_NEXT_LINE}?"
_NAME_END = rf"{_QUOTE}?(?:\[\d{{0,4}}\]|[\])]|\*\*)?{_GAP}"
_EQUALS = r"(?:=>|<-|(?:[:?+!]|\|\||\?\?)?={1,3}+|:(?!:))"
_TYPE = r"[&*]?(?:'static )?[a-z][\w.]{1,24}+(?:[\[<][\w, |\[\]]{1,30}[\]>])?\??(?: \| \w{1,12})?"
_CALL = rf"(?:new )?[\w.:\[\]]{{1,40}}+\({_SPACE}(?:default ?= ?)?"
_READS_ELSEWHERE = r"(?![\w.:]{0,40}(?:env|get|fetch|read|input|prompt|ask|find|query|select|load|require|var|conf))"
_STRING = rf"(?=(?:[bruf@]|rb|br)?{_QUOTE})"
_VALUE_WORD = r"(?:parameter|secret-|[a-z]{1,12}:)?(?:value|default|string|body)"

# The first link that leads to a value counts. `assigned` ones are sure to give the name its value.
_LINKS = {
    "paired": (
        # A field with the name, and then one with the value, in YAML, JSON, XML, Terraform or flags.
        rf"{_QUOTE}?{_GAP}[,{{]?{_SPACE}(?:(?:type|sensitive) {{0,9}}= ?\w{{1,9}}{_SPACE}){{0,2}}"
        rf"(?:{_QUOTE}?{_VALUE_WORD}{_QUOTE}?{_GAP}[:=]|--{_VALUE_WORD}[ =]){_GAP}",
        rf"(?:</\w{{1,12}}>|{_QUOTE}>){_SPACE}<{_VALUE_WORD}>",
        rf"{_QUOTE}?(?: \w{{1,20}}={_QUOTE}[\w:.-]{{0,30}}{_QUOTE})?>(?:<!\[cdata\[)?(?=[^<\s]{{1,500}}+(?:</|\s))",
    ),
    "typed": (rf"\??(?::{_GAP}| (?:as )?(?=string)){_TYPE}{_GAP}={_SPACE}(?:{_READS_ELSEWHERE}{_CALL})?{_STRING}",),
    "argument": (
        # The value that a lookup falls back on, or that a call sets.
        rf"{_NAME_END}(?:\|\||\?\?|\?:|or |\{{|\.(?:unwrap_or|orelse)\(){_SPACE}{_STRING}",
        rf"{_QUOTE}{_GAP},{_SPACE}(?:default ?[=:] ?)?{_STRING}",
        rf"\({_SPACE}{_STRING}",
        rf"{_NAME_END}{_EQUALS}{_SPACE}{_READS_ELSEWHERE}{_CALL}{_STRING}",
        rf"{_NAME_END}{_EQUALS}{_GAP}[\w.]{{0,30}}(?:env|get|fetch)\({_QUOTE}\w{{1,48}}+{_QUOTE}, ?{_STRING}",
        rf"{_NAME_END}{_EQUALS}{_GAP}\[{_SPACE}{_STRING}",
    ),
    "assigned": (
        r":[-=](?=[^\s}]{1,200}+\})",
        rf"{_NAME_END}{_EQUALS}{_GAP}(?:[|>][+-]?{_NEXT_LINE}|{_NEXT_LINE}{_STRING}(?![^\s:]{{1,60}}+:)|\*\* )?",
    ),
    "beside": (
        rf"{_NAME_END}:{_GAP}{_NEXT_LINE}",
        r" for (?:user )?[\w@.'/:-]{1,60}?(?::| is) ",
        rf"{_NAME_END}(?:\|{_GAP}|(?:(?<=[ \t])|(?<=\\t))(?:(?:is|was|to):? )?)",
    ),
}

_LONGEST_VALUE = 500  # of what is judged. A longer secret is found whole.
_BARE_CHARACTER = r"""[^\s"'`\\\x00]"""
_VALUE = (
    rf"(?:[bruf@]{{0,2}}(?:(?P<three>{_QUOTE})(?P=three)(?=(?P=three)))?(?P<quote>{_QUOTE})"
    rf"(?P<quoted>(?:(?!(?P=quote))(?:\\{{1,16}}+[^nr]|[^\n\\\x00])){{4,{_LONGEST_VALUE}}}+)(?P=quote)"
    rf"|{_QUOTE}?(?P<bare>{_BARE_CHARACTER}{{4,{_LONGEST_VALUE}}}+))"
)
_ANY_LINK = "|".join(f"(?P<{name}>{'|'.join(patterns)})" for name, patterns in _LINKS.items())
_AFTER_STEM = re.compile(rf"(?P<name>[\w.-]{{0,{_LONGEST_NAME}}}+)(?:{_ANY_LINK}){_VALUE}".encode())
_REST_OF_VALUE = re.compile(f"{_BARE_CHARACTER}*".encode())

# A value without quotes ends before the next setting, a closing tag, or the punctuation around it.
_BARE_END = re.compile(
    rb"[;&,][A-Za-z_][\w.-]{0,30}=|;(?:Initial|User|Data|Integrated)$|</|\]\]>|/>$|[,;.:)\]}|]{1,9}$"
)
_EXPRESSION = re.compile(rb"[&*!$]?[\w.:?>-]*[(\[<{]")
_AFTER_A_STRING = re.compile(rb"[)\]]+[;,:]? |, | \+ ")  # As in `cut(line, "PWD="); ok`, where the quote opens nothing.
_OFTEN_NO_SECRET = (b"pass", b"--pass", b"pwd")  # These also report a test, or name a folder.
_WORD_AND_DIGIT = re.compile(rb"[A-Za-z_]+\d")
_CHOSEN_PASSWORD = re.compile(rb"[A-Za-z]+\d+\W?|.*[!@#%].*")
_SNAKE_CASE = re.compile(rb"[a-z]{3,}(?:_[a-z\d]+)+")
_MENTIONS_SECRET = re.compile(rb"(?i)pass|secret|token|key")


def find_named(data: bytes, lower_case: bytes) -> Iterator[tuple[int, int, str]]:
    """Yield the start, the end and the kind of each secret that follows a telling name. Some may overlap."""
    for stem in _STEMS:
        position = 0
        while found := stem.search(lower_case, position):
            position = found.end()
            match = _AFTER_STEM.match(lower_case, position)
            if match is None:
                continue
            name = _name_around(data, found.start(), match.end("name"))
            position = match.end("name")
            is_short = found.end() - found.start() < 4 and len(name) < 7
            if is_short and _BINARY.search(data, max(0, position - 100), position + 100):
                continue
            if (tells := _tells(name)) and (span := _secret_span(data, match, name, tells)):
                position = span[1]
                yield *span, "password" if tells is _Tells.PASSWORD else "named-key"


def _name_around(data: bytes, stem_start: int, end: int) -> bytes:
    """Return the name that holds a stem. In prose, as in `API key`, it includes the word before."""
    window = max(0, stem_start - _LONGEST_NAME)
    start = next(_NAME_START.finditer(data, window, stem_start)).start()
    if data[start - 1 : start] in (b"\\", b"[") and (escape := _ESCAPE_TAIL.match(data, start, stem_start)):
        return data[escape.end() : end]
    if start == stem_start and start > window and data[start - 1] == ord(" "):
        before = next(_NAME_START.finditer(data, window, start - 1))
        if _KEY_QUALIFIER.fullmatch(before[0].lower()) or before[0].lower() in _HARMLESS_BEFORE:
            start = before.start()
    return data[start:end]


def _tells(name: bytes) -> _Tells | None:
    """Return what a name says of its value, by the last telling word in it."""
    words = [word.lower() for word in _WORD.findall(name)]
    for at in reversed(range(len(words))):
        word, previous = words[at], words[at - 1] if at else b""
        if word in _HARMLESS_AFTER and (previous, word) not in ((b"secret", b"id"), (b"pass", b"code")):
            return None
        if _PASSWORD_WORD.fullmatch(word):
            return _Tells.PASSWORD
        if _KEY_WORD.fullmatch(word) or word in _VAGUE_WORDS or word.endswith(b"key"):
            if previous in _HARMLESS_BEFORE or word.removesuffix(b"key") in _HARMLESS_BEFORE:
                return None
            is_sure = _KEY_WORD.fullmatch(word) or (word.startswith(b"key") and _KEY_QUALIFIER.fullmatch(previous))
            return _Tells.KEY if is_sure else _Tells.PERHAPS
    return None


def _secret_span(data: bytes, match: re.Match[bytes], name: bytes, tells: _Tells) -> tuple[int, int] | None:
    """Return where the value is, if it is a likely secret."""
    is_quoted = match["quoted"] is not None
    start, end = match.span("quoted" if is_quoted else "bare")
    is_cut = not is_quoted and end - start == _LONGEST_VALUE
    if not is_quoted and (boundary := _BARE_END.search(data, start, end)):
        end, is_cut = boundary.start(), False
    if (is_quoted and _AFTER_A_STRING.match(data, start)) or not _is_secret(data[start:end], match, name, tells):
        return None
    return start, next(_REST_OF_VALUE.finditer(data, end)).end() if is_cut else end


def _is_secret(value: bytes, match: re.Match[bytes], name: bytes, tells: _Tells) -> bool:
    is_quoted = match["quoted"] is not None
    is_variable = name.isupper() and not name.startswith(b"-")
    if name.lower() in _OFTEN_NO_SECRET and match["assigned"] != b"=":
        is_chosen = is_password(value) and (is_quoted or _CHOSEN_PASSWORD.fullmatch(value)) and value[:1] != b"#"
        return not value.startswith(b"Test") and (is_random(value) or bool(match["assigned"] and is_chosen))
    is_flag = name.startswith(b"-") and (match["beside"] == b" " or match["assigned"] == b"=")
    is_shell = (is_variable and match["assigned"] in (b"=", b":-")) or is_flag
    is_given = match["argument"] is None and (match["beside"] is None or is_flag)
    # Here the value can only be meant as it stands, and not as a name in code.
    is_text = is_shell or match["paired"] is not None or (is_given and is_quoted)
    is_text = is_text or (is_variable and (match["assigned"] or b"").startswith(b":") and value.isalnum())

    if b" " in value:
        is_phrase = tells is _Tells.PASSWORD and (is_shell or b"phrase" in name.lower() or _has_odd_word(value))
        return is_given and is_phrase and is_literal(value) and not _MENTIONS_SECRET.search(value)
    if not (is_quoted or is_shell) and _EXPRESSION.match(value):
        return is_given and tells is not _Tells.PERHAPS and value[-1:] not in b"([{<" and is_random(value, 16)
    if tells is _Tells.PERHAPS:
        is_alone = len(_WORD.findall(name)) == 1 and not (is_variable or is_flag)
        if is_alone or not is_given:  # Under this name, a UUID or a short hash is more likely an id.
            return len(value) >= 20 and value.count(b"-") < 4 and b":" not in value and is_random(value, 20)
        return is_random(value, 16)
    if tells is _Tells.KEY:
        if is_variable and is_shell and len(value) >= 8 and not value.isdigit() and b"SECRET" in name:
            return is_literal(value)
        if is_given and len(value) >= 16 and (is_text or not _SNAKE_CASE.fullmatch(value)):
            return is_key(value) or (is_text and value.isalnum() and not is_words(value) and is_literal(value))
        return is_random(value, 8 if is_given else 16) or (is_given and _has_odd_word(value) and is_literal(value))
    if is_text and len(value) >= 6 and re.search(rb"[A-Za-z\d]", value):
        is_label = is_words(value) and (_MENTIONS_SECRET.search(value) or is_flag) and not (is_variable and is_shell)
        return is_literal(value) and not is_label
    if match["argument"] and name.islower() and name.isalpha() and b"," in match["argument"]:  # Or a list of fields.
        return is_random(value) or (is_password(value) and not _WORD_AND_DIGIT.fullmatch(value))
    if is_given or is_quoted or is_variable:
        return len(value) >= 6 and is_key(value)
    return len(value) >= 7 and (is_random(value) or (is_password(value) and bool(_CHOSEN_PASSWORD.fullmatch(value))))


def _has_odd_word(value: bytes) -> bool:
    """Return whether a value mixes letters, digits and symbols in one word, as a password that a person chose does."""
    return any(
        len(word) >= 8 and all(re.search(kind, word) for kind in (rb"[A-Za-z]", rb"\d", rb"[!@#$%^&*]"))
        for word in value.split()
    )
