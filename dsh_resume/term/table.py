"""Lays out tables that fit the terminal. Widths are measured in cells, so that CJK text lines up.

The layout is done here, line by line, because rich's own tables take a second for a thousand rows.
"""

from collections.abc import Iterator, Sequence

from dsh_resume.term.text import Styled, one_line, styled

_GAP = "  "
_MIN_WIDTH = 8


def table(header: Sequence[str], rows: Sequence[Sequence[str]], width: int, *, elastic: Sequence[str]) -> Iterator[str]:
    """Yield the lines of a table, without its empty columns.

    `elastic` names the columns that may be truncated. The widest of them shrinks until the rows fit into `width`.
    """
    used_columns = [column for column in range(len(header)) if any(row[column] for row in rows)]
    lines = [[one_line(row[column]) for column in used_columns] for row in (header, *rows)]
    widths = [max(map(_cell_count, texts)) for texts in zip(*lines, strict=True)]
    shrinkable = [index for index, column in enumerate(used_columns) if header[column] in elastic]
    for index in shrinkable:
        widths[index] = min(widths[index], width)
    excess = sum(widths) + len(_GAP) * (len(widths) - 1) - width
    for _ in range(excess):
        widest = max(shrinkable, key=lambda index: widths[index], default=None)
        if widest is not None and widths[widest] > _MIN_WIDTH:
            widths[widest] -= 1
    for number, texts in enumerate(lines):
        line = _GAP.join(map(_fit, texts, widths)).rstrip()
        yield styled(line, "dim") if number == 0 else Styled(line)


def fields(pairs: Sequence[tuple[str, str | None]]) -> Iterator[str]:
    """Return a line for each label and its value, with the values aligned. A label without a value is left out."""
    width = max(len(label) for label, _ in pairs)
    return (Styled(f"{styled(label.ljust(width), 'dim')}{_GAP}{one_line(value)}") for label, value in pairs if value)


def cut(text: str, width: int) -> str:
    """Return the text as one line of at most `width` cells."""
    return _fit(one_line(text), max(width, _MIN_WIDTH)).rstrip()


def _fit(text: str, width: int) -> str:
    """Pad or truncate the text to exactly `width` cells."""
    cells = _cell_count(text)
    if cells <= width:
        return text + " " * (width - cells)
    if text.isascii():
        return text[: width - 1] + "…"
    if _is_narrow(text):
        return (text[: width - 1].rstrip() + "…").ljust(width)
    from rich.cells import set_cell_size

    return set_cell_size(set_cell_size(text, width - 1).rstrip() + "…", width)


def _cell_count(text: str) -> int:
    if _is_narrow(text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _is_narrow(text: str) -> bool:
    """Return whether each character is known to take one cell, without asking rich. Many titles end in an ellipsis."""
    return text.removesuffix("…").isascii()
