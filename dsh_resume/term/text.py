"""Makes text safe to show, and styles it. A session can hold any characters, and a terminal obeys some of them."""

import re

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_COLOUR = re.compile("\x1b\\[\\d+m")
_STYLE_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}


class Styled(str):
    """Text whose only escape sequences are our own colours. Any other string is made safe when it is printed."""

    __slots__ = ()


def safe(text: str) -> str:
    """Replace control characters with visible escapes. Line ends and tabs stay."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """Return the text made safe, with each run of white space as one space."""
    return safe(" ".join(text.split()))


def styled(text: str, style: str) -> Styled:
    """Return the text made safe, in a colour or as `bold` or `dim`."""
    return Styled(f"\x1b[{_STYLE_CODES[style]}m{safe(text)}\x1b[0m")


def joined(*pieces: str) -> Styled:
    """Concatenate the pieces. Those that are styled keep their style, and the others are made safe."""
    return Styled("".join(piece if isinstance(piece, Styled) else safe(piece) for piece in pieces))


def uncoloured(line: str) -> str:
    """Return the line made safe, without our colours."""
    return _COLOUR.sub("", line) if isinstance(line, Styled) else safe(line)


def size(count: float) -> str:
    """Format a number of bytes in decimal units, such as `1.5 MB`."""
    for unit, decimals in (("B", 0), ("kB", 1), ("MB", 1)):
        if count < 1000:
            return f"{count:.{decimals}f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"
