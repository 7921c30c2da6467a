"""`dsh export`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from dsh_resume.cli.common import ask_if_ambiguous, command, complete_ref, secret_options
from dsh_resume.errors import DshError, os_errors
from dsh_resume.term.text import one_line
from dsh_resume.term.wording import SHORT_ID, counted, shortened

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.export import Exported, ExportFormat
    from dsh_resume.ops.runtime import Runtime

_PASSPHRASE_VARIABLE = "DSH_RESUME_PASSPHRASE"
_MAX_IDS_SHOWN = 3


@command(
    "dsh export latest -o work.dsh",
    "dsh export latest --history --recipient ~/.ssh/id_ed25519.pub -o work.dsh",
    "dsh export latest -o session.html",
    "dsh export 7c1e --format ir -o session.json",
    "dsh export 7c1e --format atif -o -",
)
@click.argument("refs", metavar="REF...", nargs=-1, required=True, shell_complete=complete_ref)
@click.option(
    "-o", "--output", type=click.Path(), required=True, help="A new file, a folder, or - for standard output."
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["bundle", "native", "ir", "atif", "markdown", "html"]),
    help="What to write. By default a bundle, or a page if PATH ends in .html or .md.",
)
@click.option("--history", is_flag=True, help="Include every snapshot of the same sessions.")
@click.option(
    "--recipient",
    "recipients",
    metavar="KEY",
    multiple=True,
    help="Encrypt to this age or SSH public key, or to a file of them. May be repeated.",
)
@click.option(
    "--passphrase",
    "use_passphrase",
    is_flag=True,
    help=f"Encrypt with a passphrase, which is asked for or taken from {_PASSPHRASE_VARIABLE}.",
)
@secret_options
def export(
    runtime: Runtime,
    console: Console,
    refs: tuple[str, ...],
    output: str,
    output_format: ExportFormat | None,
    history: bool,
    recipients: tuple[str, ...],
    use_passphrase: bool,
    **secret_policy: Any,
) -> None:
    """Write snapshots out as files.

    A `bundle` is one file with all that `dsh import` needs on another machine. `native` puts the agent's exact files
    into the folder PATH. `ir` is one JSON document in no agent's format, and `atif` one for evaluation and training
    tools. `markdown` and `html` are one page to read. Outside a bundle, several snapshots make PATH a folder with an
    entry for each. No file is overwritten. A likely secret stops the export.
    """
    from dsh_resume.ops import export as ops
    from dsh_resume.ops.refs import resolve

    if use_passphrase and recipients:
        raise click.UsageError("Give --recipient or --passphrase, not both.")
    if output == "-" and console.as_json:
        raise click.UsageError("--json and -o - both write to standard output. Give only one of them.")
    if output == "-" and output_format in (None, "bundle") and sys.stdout.isatty():
        raise click.UsageError("A bundle is not text. Redirect the output, or choose another --format.")
    ids = [ask_if_ambiguous(console, lambda selector: resolve(runtime, selector), ref).id for ref in refs]
    write: Callable[[str | BinaryIO], Exported] = partial(
        ops.export,
        ids,
        format=output_format,
        history=history,
        recipients=recipients,
        passphrase=read_passphrase(runtime, console, confirm=True) if use_passphrase else None,
        **secret_policy,
        runtime=runtime,
    )
    if output == "-":
        _to_standard_output(console, write)
    else:
        exported = write(output)
        last = runtime.store.get(exported.snapshots[-1]) if len(refs) == 1 else None
        console.result(exported, _exported_lines(exported, last.title if last else "", console.width))


def _to_standard_output(console: Console, write: Callable[[BinaryIO], Exported]) -> None:
    """Print an export once it is whole, and its notes to standard error. A terminal gets no control characters."""
    from shutil import copyfileobj

    from dsh_resume.cli.console import output_errors
    from dsh_resume.system.spool import temporary_file
    from dsh_resume.term.notes import note_lines

    with os_errors("use a temporary file"):
        file = temporary_file()
    with file:
        exported = write(file)
        file.seek(0)
        console.end_progress()
        if sys.stdout.isatty():
            console.result(exported, (line.decode().removesuffix("\n") for line in file), verbatim=True)
        else:
            with output_errors(sys.stdout):
                copyfileobj(file, sys.stdout.buffer)
                sys.stdout.flush()
    console.aside(*note_lines(exported.notes, console.width))


def read_passphrase(runtime: Runtime, console: Console, *, confirm: bool) -> str:
    """Return the passphrase from its variable, or else ask for it.

    It never comes from the command line, which other users and the shell's history can read.
    """
    if passphrase := runtime.env.get(_PASSPHRASE_VARIABLE):
        return passphrase
    if console.as_json or not sys.stdin.isatty():
        hint = f"Use a terminal, or set {_PASSPHRASE_VARIABLE}."
        raise DshError("A passphrase is needed, and cannot be asked for.", hint=hint)
    console.end_progress()
    return str(click.prompt("Passphrase", hide_input=True, confirmation_prompt=confirm, err=True))


def _exported_lines(exported: Exported, title: str, width: int) -> Iterator[str]:
    from dsh_resume.term.notes import note_lines

    ids = [snapshot_id[:SHORT_ID] for snapshot_id in exported.snapshots]
    snapshots = ", ".join(ids) if len(ids) <= _MAX_IDS_SHOWN else counted(len(ids), "snapshot")
    if exported.format == "bundle":
        detail = "encrypted" if exported.encrypted else "not encrypted"
    else:
        detail = counted(len(exported.files), "file")
    yield f"Exported {snapshots} to {exported.path} ({detail})."
    if title:
        yield f"  title  {shortened(one_line(title), max(width - 9, 20))}"
    yield from note_lines(exported.notes, width)
