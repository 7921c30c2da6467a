"""Makes text safe to show, and styles it. Sessions hold any characters, and a terminal obeys some of them."""

import re

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Control characters become visible escapes. Line ends and tabs stay."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}


def one_line(text: str) -> str:
    return safe(" ".join(text.split()))


class Styled(str):
    """Text whose only escape sequences are our own colours. Any other string is made safe when it is printed."""

    __slots__ = ()


def styled(text: str, style: str) -> Styled:
    return Styled(f"\x1b[{_CODES[style]}m{safe(text)}\x1b[0m")


def joined(*pieces: str) -> Styled:
    return Styled("".join(piece if isinstance(piece, Styled) else safe(piece) for piece in pieces))


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"
