"""`dsh import`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import command
from dsh_resume.cli.export import read_passphrase
from dsh_resume.term.table import cut
from dsh_resume.term.text import one_line
from dsh_resume.term.wording import SHORT_ID, counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.import_ import Imported
    from dsh_resume.ops.runtime import Runtime

_MAX_LISTED = 20


@command("dsh import work.dsh", "dsh import work.dsh --identity ~/.ssh/id_ed25519", name="import")
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "--identity",
    "identities",
    type=click.Path(path_type=Path),
    metavar="FILE",
    multiple=True,
    help="Decrypt with the age or SSH private key in this file. May be repeated.",
)
def import_file(runtime: Runtime, console: Console, path: Path, identities: tuple[Path, ...]) -> None:
    """Add a bundle, an IR document or an ATIF trajectory to the store.

    The whole file is verified before any of it is stored, and no agent's session is touched: `dsh resume` is the next
    step. A passphrase is asked for, or taken from DSH_RESUME_PASSPHRASE.
    """
    from dsh_resume.ops import import_ as ops

    ask = partial(read_passphrase, runtime, console, confirm=False)
    imported = ops.import_file(path, identity=identities, passphrase=ask, runtime=runtime)
    console.result(imported, _imported_lines(imported, console.width))


def _imported_lines(imported: Sequence[Imported], width: int) -> Iterator[str]:
    from dsh_resume.term.notes import note_lines

    new_count = sum(1 for snapshot in imported if snapshot.new)
    yield f"Imported {counted(len(imported), 'snapshot')}: {new_count:,} new, {len(imported) - new_count:,} known."
    if len(imported) > _MAX_LISTED:
        yield f"  … {len(imported) - _MAX_LISTED:,} earlier ones, and then:"
    for snapshot in imported[-_MAX_LISTED:]:
        state = "new  " if snapshot.new else "known"
        description = one_line(f"{snapshot.adapter}: {snapshot.title}")
        yield cut(f"  {state}  {snapshot.id[:SHORT_ID]}  {description}", width)
    distinct_notes = dict.fromkeys(note for snapshot in imported for note in snapshot.notes)
    yield from note_lines(distinct_notes, width)
    last = imported[-1]
    choices = (" --in AGENT" if last.adapter in ("atif", "ir") else "") + ("" if last.cwd else " --cwd DIR")
    yield f"Continue with: dsh resume {last.id[:SHORT_ID]}{choices}"
    if last.workspace:
        yield f"Or with its files, in a new folder: dsh restore {last.id[:SHORT_ID]} --workspace DIR"
