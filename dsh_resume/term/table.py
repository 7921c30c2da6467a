"""Tables that fit the terminal, measured in cells so that CJK text lines up.

They are laid out here, line by line: rich's own tables take a second for a thousand rows.
"""

from collections.abc import Iterator, Sequence

from dsh_resume.term.text import Styled, one_line, styled

_GAP = "  "

_NARROWEST = 8


def table(header: Sequence[str], rows: Sequence[Sequence[str]], width: int, *, elastic: Sequence[str]) -> Iterator[str]:
    """Empty columns are left out. The widest of the `elastic` ones are cut until the rows fit."""
    shown = [at for at in range(len(header)) if any(row[at] for row in rows)]
    cells = [[one_line(row[at]) for at in shown] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    stretch = [place for place, at in enumerate(shown) if header[at] in elastic]
    widths = [min(each, width) if place in stretch else each for place, each in enumerate(widths)]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - width):
        widest = max(stretch, key=lambda place: widths[place], default=None)
        if widest is not None and widths[widest] > _NARROWEST:
            widths[widest] -= 1
    for number, row in enumerate(cells):
        line = _GAP.join(_fitted(cell, room) for cell, room in zip(row, widths, strict=True)).rstrip()
        yield Styled(line) if number else styled(line, "dim")


def fields(pairs: Sequence[tuple[str, str | None]]) -> Iterator[str]:
    """Labels and their values, without those that have none."""
    room = max(len(label) for label, _ in pairs)
    return (Styled(f"{styled(label.ljust(room), 'dim')}{_GAP}{one_line(value)}") for label, value in pairs if value)


def cut(text: str, room: int) -> str:
    """One line of at most `room` cells."""
    return _fitted(one_line(text), max(room, _NARROWEST)).rstrip()


def _is_narrow(text: str) -> bool:
    """Whether it is plain that each character takes one cell. Many titles end in an ellipsis."""
    return text.removesuffix("…").isascii()


def _width(text: str) -> int:
    if _is_narrow(text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fitted(text: str, room: int) -> str:
    used = _width(text)
    if used <= room:
        return text + " " * (room - used)
    if text.isascii():
        return text[: room - 1] + "…"
    if _is_narrow(text):
        return (text[: room - 1].rstrip() + "…").ljust(room)
    from rich.cells import set_cell_size

    return set_cell_size(set_cell_size(text, room - 1).rstrip() + "…", room)
