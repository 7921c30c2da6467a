"""`dsh export` and `dsh import`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import asking, command, complete_ref, secret_options
from dsh_resume.errors import DshError
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut
from dsh_resume.term.text import one_line
from dsh_resume.term.wording import SHORT_ID, counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.export import Exported, Format
    from dsh_resume.ops.import_ import Imported
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.secret_scan import SecretPolicy

_PASSPHRASE = "DSH_RESUME_PASSPHRASE"


@command(
    "dsh export latest -o work.dsh",
    "dsh export latest --history --recipient ~/.ssh/id_ed25519.pub -o work.dsh",
    "dsh export latest -o session.html",
    "dsh export 7c1e --format ir -o session.json",
)
@click.argument("refs", metavar="REF...", nargs=-1, required=True, shell_complete=complete_ref)
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="A new file, or a folder.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["bundle", "native", "ir", "markdown", "html"]),
    help="What to write. By default a bundle, or a page if PATH ends in .html or .md.",
)
@click.option("--history", is_flag=True, help="Take every snapshot of their sessions.")
@click.option(
    "--recipient",
    "recipients",
    metavar="KEY",
    multiple=True,
    help="Encrypt to this age or SSH public key, or to a file of them. May be repeated.",
)
@click.option("--passphrase", is_flag=True, help=f"Encrypt with a passphrase: asked for, or in {_PASSPHRASE}.")
@secret_options
def export(
    runtime: Runtime,
    console: Console,
    refs: tuple[str, ...],
    output: Path,
    kind: Format | None,
    history: bool,
    recipients: tuple[str, ...],
    passphrase: bool,
    choice: SecretPolicy,
) -> None:
    """Write snapshots out as files.

    A `bundle` is one file with all that `dsh import` needs on another machine. `native` puts the agent's exact files
    into the folder PATH. `ir` is one JSON document in no agent's format. `markdown` and `html` are one page to read.
    Outside a bundle, several snapshots make PATH a folder with an entry for each. No file is overwritten. A likely
    secret stops the export.
    """
    from dsh_resume.ops import export as ops
    from dsh_resume.ops.refs import resolve

    if passphrase and recipients:
        raise click.UsageError("Give --recipient or --passphrase, not both.")
    ids = [asking(console, lambda which: resolve(runtime, which), ref).id for ref in refs]
    words = _passphrase(console, confirm=True) if passphrase else None
    done = ops.export(
        runtime, ids, output, kind, history=history, recipients=recipients, passphrase=words, choice=choice
    )
    console.result(done, exported_lines(done, console.width))


@command("dsh import work.dsh", "dsh import work.dsh --identity ~/.ssh/id_ed25519", name="import")
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "--identity",
    "identities",
    type=click.Path(path_type=Path),
    metavar="FILE",
    multiple=True,
    help="The age or SSH private key that opens it. May be repeated.",
)
def import_file(runtime: Runtime, console: Console, path: Path, identities: tuple[Path, ...]) -> None:
    """Take a bundle or an IR document into the store.

    All of it is checked before any is stored, and no agent's session is touched: `dsh restore` is the next step. A
    passphrase is asked for, or taken from DSH_RESUME_PASSPHRASE.
    """
    from dsh_resume.ops import import_

    imported = import_.import_file(runtime, path, identities, lambda: _passphrase(console, confirm=False))
    console.result(imported, imported_lines(imported, console.width))


def _passphrase(console: Console, *, confirm: bool) -> str:
    """Never from the command line, which other users and the shell's history can read."""
    if words := os.environ.get(_PASSPHRASE):
        return words
    if console.as_json or not sys.stdin.isatty():
        raise DshError(
            "A passphrase is needed, and cannot be asked for.", hint=f"Use a terminal, or set {_PASSPHRASE}."
        )
    console.end_progress()
    return str(click.prompt("Passphrase", hide_input=True, confirmation_prompt=confirm, err=True))


_NAMED, _LISTED = 3, 20


def exported_lines(done: Exported, width: int) -> Iterator[str]:
    ids = [each[:SHORT_ID] for each in done.snapshots]
    which = ", ".join(ids) if len(ids) <= _NAMED else counted(len(ids), "snapshot")
    about = counted(len(done.files), "file")
    if done.format == "bundle":
        about = "encrypted" if done.encrypted else "not encrypted"
    yield f"Exported {which} to {done.path} ({about})."
    yield from note_lines(done.notes, width)


def imported_lines(imported: Sequence[Imported], width: int) -> Iterator[str]:
    new, last = sum(each.new for each in imported), imported[-1]
    yield f"Imported {counted(len(imported), 'snapshot')}: {new:,} new, {len(imported) - new:,} known."
    if len(imported) > _LISTED:
        yield f"  … {len(imported) - _LISTED:,} earlier ones, and then:"
    for each in imported[-_LISTED:]:
        state = "new  " if each.new else "known"
        yield cut(f"  {state}  {each.id[:SHORT_ID]}  {one_line(f'{each.adapter}: {each.title}')}", width)
    yield from note_lines(dict.fromkeys(note for each in imported for note in each.notes), width)
    yield f"Continue with: dsh restore {last.id[:SHORT_ID]}" + (" [--workspace DIR]" if last.workspace else "")
