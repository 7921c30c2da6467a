"""Code as HTML, coloured by Pygments. The classes are those of `session.css`."""

import html
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Generic, Keyword, Literal, Name, Operator, String, _TokenType, is_token_subtype
from pygments.util import ClassNotFound

from dsh_resume.display.escapes import safe

# Lexers are slow, and some take quadratic time on a long line.
_LARGEST, _LONGEST_LINE = 50_000, 1_000
_CLASSES = {
    "c": (Comment, String.Doc, Generic.Subheading),
    "s": (String, Generic.Inserted),
    "n": (Literal, Keyword.Constant, Name.Constant),
    "k": (Keyword, Operator.Word),
    "f": (Name.Function, Name.Class, Name.Tag, Generic.Heading),
    "b": (Name.Builtin, Name.Decorator, Name.Attribute, Name.Variable),
    "d": (Generic.Deleted,),
}


@lru_cache(256)
def lexer_named(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None


@lru_cache(256)
def lexer_for(path: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(path)
    except ClassNotFound:
        return None


def highlighted(code: str, lexer: Lexer | None) -> str:
    """No element spans a line end, so the result can be split into the lines of `code`."""
    code = safe(code)
    if lexer is None or len(code) > _LARGEST or max(map(len, code.split("\n"))) > _LONGEST_LINE:
        return html.escape(code, quote=False)
    tokens = [(_class_of(kind), text) for _, kind, text in lexer.get_tokens_unprocessed(code + "\n")]
    if "".join(text for _, text in tokens) != code + "\n":  # Some lexers drop what they do not understand.
        return html.escape(code, quote=False)
    return "".join(_spans(tokens)).removesuffix("\n")


def _spans(tokens: list[tuple[str, str]]) -> Iterator[str]:
    for name, run in groupby(tokens, lambda token: token[0]):
        lines = html.escape("".join(text for _, text in run), quote=False).split("\n")
        yield "\n".join(f'<span class="{name}">{line}</span>' if name and line else line for line in lines)


@lru_cache(256)
def _class_of(kind: _TokenType) -> str:
    return next((name for name, kinds in _CLASSES.items() if any(is_token_subtype(kind, k) for k in kinds)), "")
