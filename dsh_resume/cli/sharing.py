"""Commands that move snapshots by way of files."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import asking, command, complete_ref
from dsh_resume.cli.secrets import secret_options
from dsh_resume.errors import DshError

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.sharing.export import Format
    from dsh_resume.ops.sharing.screening import Choice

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
    choice: Choice,
) -> None:
    """Write snapshots out as files.

    A `bundle` is one file with all that `dsh import` needs on another machine. `native` puts the agent's exact files
    into the folder PATH. `ir` is one JSON document in no agent's format. `markdown` and `html` are one page to read.
    Outside a bundle, several snapshots make PATH a folder with an entry for each. No file is overwritten. A likely
    secret stops the export.
    """
    from dsh_resume.ops.sharing import export as ops
    from dsh_resume.ops.snapshots import resolve
    from dsh_resume.render.sharing import exported_lines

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
    from dsh_resume.ops.sharing import importing
    from dsh_resume.render.sharing import imported_lines

    imported = importing.import_file(runtime, path, identities, lambda: _passphrase(console, confirm=False))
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
