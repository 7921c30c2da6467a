"""Writes command lines for Windows, where one cannot tell whether cmd or PowerShell will read them.

The two share double quotes, but each expands other characters inside them, and they have no way in common to join two
commands. A line that needs more than they share names the one that is to run it.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from dsh_resume.errors import DshError

_BARE = re.compile(r"[\w./\\:=+-]+")
_EXPANDED = re.compile(r'["$`%!“”„\x00-\x1f]')  # One of the shells does not leave these alone in double quotes.
_SPECIAL_IN_CMD = re.compile(r"[&|<>^()]")
_SPECIAL_IN_LITERAL = re.compile(r"([\"$`%!“”„'‘’‚‛\x00-\x1f])")
_BEFORE_QUOTE = re.compile(r'(\\*)("|\Z)')
_PROGRAM_SUFFIXES = (".com", ".exe", ".bat", ".cmd", ".vbs", ".vbe", ".js", ".jse", ".wsf", ".wsh", ".msc")


def quote(word: str) -> str:
    """Return the text as one word. `line` also copes with what the shells expand in quotes."""
    return word if _BARE.fullmatch(word) else '"' + _BEFORE_QUOTE.sub(_escaped_quote, word) + '"'


def quote_program(path: str) -> str:
    """Return a program's path as the first word. PowerShell would only print one that starts with a quote."""
    return path if _BARE.fullmatch(path) else f'{path[:3]}"{path[3:]}"'


def line(argv: Sequence[str], cwd: str | None, variables: Mapping[str, str]) -> str:
    """Return one line that runs `argv` in `cwd` with these variables, in cmd and in PowerShell."""
    if cwd is None and not variables and all(map(_is_quotable, argv)):
        return " ".join([quote_program(argv[0]), *map(quote, argv[1:])])
    if _suits_cmd(argv, cwd, variables):
        steps = [f"cd /d {_for_cmd(cwd)} && "] if cwd else []
        steps += [f"set {name}={_for_cmd(value)}&& " for name, value in variables.items()]  # A space would be kept.
        return f'cmd /c "{"".join(steps)}{" ".join(argv)}"'
    steps = [f"Set-Location -ErrorAction Stop -LiteralPath {_literal(cwd)}"] if cwd else []
    steps += [f"Set-Item Env:{name} {_literal(value)}" for name, value in variables.items()]
    words = (_literal(_for_native_program(word)) for word in argv)
    return f'powershell -NoProfile -Command "{"; ".join([*steps, "& " + " ".join(words)])}"'


def hook_line(argv: Sequence[str]) -> str:
    """Return a line for an agent's settings, which the agent may give to Git Bash, cmd or PowerShell."""
    words = [word.replace("\\", "/") for word in argv]
    if word := next((word for word in words if _EXPANDED.search(word)), None):
        message = f"A hook cannot name {word}, since a shell would expand a character in it."
        raise DshError(message, hint="Use `dsh daemon install` in place of hooks.")
    return " ".join([*map(quote_program, words[:1]), *map(quote, words[1:])])


def for_batch_file(word: str) -> str:
    """Return the text as one argument of a `.cmd` file, for a variable that cmd expands once."""
    return '"' + _BEFORE_QUOTE.sub(lambda match: match[1] * 2 + match[2] * 2, word) + '"'


def _escaped_quote(match: re.Match[str]) -> str:
    return match[1] * 2 + ('\\"' if match[2] else "")


def _is_quotable(word: str) -> bool:
    return bool(_BARE.fullmatch(word) or (word and not _EXPANDED.search(word) and not word.endswith("\\")))


def _suits_cmd(argv: Sequence[str], cwd: str | None, variables: Mapping[str, str]) -> bool:
    """cmd cannot change to a network share, and would prefer a program in the project to the user's own."""
    if cwd and (cwd.startswith(("\\\\", "//")) or any(Path(cwd, argv[0] + end).exists() for end in _PROGRAM_SUFFIXES)):
        return False
    texts = (cwd or "", *variables.values())
    return all(map(_BARE.fullmatch, argv)) and not any(map(_EXPANDED.search, texts))


def _for_cmd(text: str) -> str:
    return _SPECIAL_IN_CMD.sub(r"^\g<0>", text)


def _for_native_program(word: str) -> str:
    """Windows PowerShell puts quotes around an argument with a space, but escapes nothing in it."""
    escaped = re.sub(r'(\\*)"', r'\1\1\\"', word)
    return re.sub(r"(\\+)\Z", r"\1\1", escaped) if " " in word else escaped


def _literal(text: str) -> str:
    """Return a PowerShell expression for the text, with no character that either shell expands in double quotes."""
    pieces = _SPECIAL_IN_LITERAL.split(text)
    terms = [f"[char]{ord(piece)}" if position % 2 else f"'{piece}'" for position, piece in enumerate(pieces)]
    return terms[0] if len(terms) == 1 else f"({'+'.join(terms)})"
