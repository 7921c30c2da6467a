"""Runs the `--original` forms of `dsh restore`, and shows their results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from dsh_resume.cli.common import FAILED, ask_if_ambiguous
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut, table
from dsh_resume.term.text import joined, styled
from dsh_resume.term.wording import SHORT_SESSION_ID, counted, from_home

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.errors import DshError
    from dsh_resume.ir import Note
    from dsh_resume.ops.restore import Restored
    from dsh_resume.ops.runtime import Runtime

_SHOWN_INFO = ("project-found", "base-restored", "goal-paused")


def check_flags(ref: str | None, options: Mapping[str, Any], *, original: bool, all_: bool, launch: bool) -> None:
    """Raise a usage error for arguments that contradict each other."""
    if all_ and not original:
        raise click.UsageError("--all goes only with --original.")
    if options["project"] is not None and not all_:
        raise click.UsageError("--project goes only with --original --all.")
    if all_ and (ref is not None or launch):
        raise click.UsageError("--all takes every session, so it goes with neither REF nor --launch.")
    if ref is None and not all_:
        raise click.UsageError("Missing argument 'REF'.")
    given = [name for name in ("turn", "branch", "workspace", "max_tokens") if options[name] is not None]
    given += [name for name in ("fetch", "apply") if options[name]] + ["layers"] * (options["layers"] != "all")
    if original and given:
        flag = f"--{given[0].replace('_', '-')}"
        raise click.UsageError(f"--original puts a session back as it was, so it does not go with {flag}.")


def put_back_one(runtime: Runtime, console: Console, ref: str, **options: Any) -> Restored:
    """Put one session back, asking which if `ref` is ambiguous."""
    from dsh_resume.ops.restore_original import OtherAgent, restore_original

    try:
        return ask_if_ambiguous(console, lambda selector: restore_original(selector, **options, runtime=runtime), ref)
    except OtherAgent as error:
        raise click.UsageError(f"{error.message} {error.hint}") from None


def put_back_all(runtime: Runtime, console: Console, *, project: str | None, verbose: bool, **options: Any) -> int:
    """Put back every session that its agent lacks, show them and the errors, and return the exit code."""
    from dsh_resume.ops.restore_original import restore_originals

    failures: list[DshError] = []
    sessions = restore_originals(project=project, **options, on_error=failures.append, runtime=runtime)
    console.result(sessions, _all_lines(sessions, len(failures), console.width, verbose=verbose))
    for error in failures:
        console.fail(error, as_result=False)
    return FAILED if failures else 0


def exists_already(restored: Restored) -> bool:
    """Return whether the agent had the session before."""
    return any(note.kind == "session-exists" for note in restored.notes)


def one_lines(restored: Restored, width: int, *, verbose: bool) -> Iterator[str]:
    """Yield the lines that say what became of one session."""
    title = styled(cut(restored.title, max(width - 50, 20)), "bold")
    if restored.written:
        yield joined(title, f" is back in {restored.adapter}, under its own id.")
    elif exists_already(restored):
        yield joined(title, f" is in {restored.adapter} already. Nothing was written.")
    else:
        yield joined("Nothing was written. This would put ", title, f" back in {restored.adapter}.")
    if verbose:
        yield f"  file  {from_home(restored.path)}"
    yield from note_lines(_shown(restored.notes, verbose=verbose), width)


def _all_lines(sessions: Sequence[Restored], failures: int, width: int, *, verbose: bool) -> Iterator[str]:
    if sessions:
        rows = [
            (each.adapter, each.session_id[:SHORT_SESSION_ID], from_home(each.cwd), each.title) for each in sessions
        ]
        yield from table(("AGENT", "SESSION", "FOLDER", "TITLE"), rows, width, elastic=("TITLE", "FOLDER"))
    ids_by_note: dict[Note, list[str]] = {}
    for each in sessions:
        for note in _shown(each.notes, verbose=verbose):
            ids_by_note.setdefault(note, []).append(each.session_id[:SHORT_SESSION_ID])
    for note, ids in ids_by_note.items():
        which = ids[0] if len(ids) == 1 else counted(len(ids), "session")
        yield from note_lines([type(note)(note.kind, f"{which}: {note.message}", note.level)], width)
    count = counted(len(sessions), "session")
    if not sessions:
        outcome = "No session was put back."
    else:
        outcome = f"Put {count} back." if sessions[0].written else f"Nothing was written. This would put {count} back."
    yield outcome + (f" {failures:,} failed: see below." if failures else "")


def _shown(notes: Sequence[Note], *, verbose: bool) -> list[Note]:
    return [note for note in notes if verbose or note.level != "info" or note.kind in _SHOWN_INFO]
