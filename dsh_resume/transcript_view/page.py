"""Provides the shell of every HTML page: one file that loads nothing and runs nothing."""

import html
from collections.abc import Iterable, Iterator
from importlib.resources import files

from dsh_resume.term.text import safe

_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"


def escape(text: str) -> str:
    """Escape text for an element's content, or for an attribute in quotes."""
    return html.escape(safe(text))


def stylesheet(name: str) -> str:
    """Return the text of one of this package's stylesheets."""
    return files("dsh_resume.transcript_view").joinpath(name).read_text(encoding="utf-8")


def page(title: str, body: Iterable[str], style: str = "") -> Iterator[str]:
    """Yield a whole page. `title` is text, `body` is HTML, and `style` is CSS that can use `page.css`'s variables."""
    yield (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_SECURITY_POLICY}">\n'
        '<meta http-equiv="x-dns-prefetch-control" content="off">\n'
        '<meta name="referrer" content="no-referrer">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>\n{stylesheet('page.css')}{style}</style>\n</head>\n<body>\n"
    )
    yield from body
    yield "</body>\n</html>\n"
