"""Prepares text for SQLite's tokenizer, which splits only at spaces and punctuation."""

import re

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
"""The scripts without spaces between words. Each character is a token, so that a word of any length is a phrase."""

_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")

_CAMEL_CASE_BOUNDARY = re.compile("[A-Z](?<=[a-z0-9].)|[A-Z](?<=[A-Z].)(?=[a-z])")


def storable(text: str) -> str:
    """Replace lone surrogates, which SQLite refuses, and NUL, at which it ends a query."""
    return text.encode(errors="replace").decode().replace("\0", " ")


def split_unspaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED_RUN.sub(lambda run: f" {' '.join(run[0])} ", text)


def split_camel_case(text: str) -> str:
    return _CAMEL_CASE_BOUNDARY.sub(r" \g<0>", text)
