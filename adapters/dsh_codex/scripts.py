"""The tool calls that stand in a code-mode script. Nothing is run: only literal arguments are understood."""

import json
import re
from typing import Any, NamedTuple

from msgspec import Raw

from dsh_resume.sdk import shaped

_STRING = r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'|`(?:[^`\\]++|\\.)*+`"""
_TOKEN = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)|[\w$]+|=>|\S", re.DOTALL)
_ESCAPE = re.compile(r"""\\(?:x([0-9a-fA-F]{2})|(.))|(")""", re.DOTALL)
_BRANCHING = frozenset({"for", "while", "if", "switch", "function", "=>", "?"})


class Written(NamedTuple):
    """A call in the script's text. `arguments` is `None` if the script computes them."""

    name: str
    arguments: dict[str, Any] | str | None


class Script(NamedTuple):
    """In a `straight` script each call runs once, in order."""

    calls: list[Written]
    straight: bool


def parse_script(source: str) -> Script:
    tokens = [token for token in _TOKEN.findall(source) if not token.startswith(("//", "/*"))]
    constants: dict[str, str] = {}
    calls = []
    for at, token in enumerate(tokens):
        if token == "const":
            match tokens[at + 1 : at + 5]:
                case [name, "=", value, ";"] if _is_string(value):
                    constants[name] = value
        elif token == "tools":
            match tokens[at + 1 : at + 4]:
                case [".", name, "("]:
                    calls.append(Written(name, _literal(tokens, at + 4, constants)))
                case _:
                    calls.append(Written("", None))
    return Script(calls, _BRANCHING.isdisjoint(tokens))


def _is_string(token: str) -> bool:
    return len(token) > 1 and token[0] in "\"'`"


def _literal(tokens: list[str], start: int, constants: dict[str, str]) -> dict[str, Any] | str | None:
    """The argument that begins at `start`, by way of JSON: whatever is no literal fails to decode."""
    pieces: list[str] = []
    for at in range(start, len(tokens) - 1):
        token, following = tokens[at], tokens[at + 1]
        if token in "()":
            break
        if following == ":" and not _is_string(token):
            pieces.append(json.dumps(token))
        elif _is_string(token := constants.get(token, token)):
            if token[0] == "`" and "${" in token:
                return None
            pieces.append(_json_string(token))
        elif token != "," or following not in "}])":
            pieces.append(token)
    value = shaped(Raw("".join(pieces).encode()), object)
    return value if isinstance(value, dict | str) else None


def _json_string(token: str) -> str:
    def convert(match: re.Match[str]) -> str:
        code, escaped, quote = match.groups()
        if code:
            return f"\\u00{code}"
        if quote:
            return '\\"'
        return escaped if escaped in "'`$" else match[0]

    return '"' + _ESCAPE.sub(convert, token[1:-1]).replace("\n", "\\n").replace("\t", "\\t") + '"'
