"""`dsh remote`, `dsh push` and `dsh pull`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsh_resume.cli.common import PROBLEMS, asking, command, secret_options
from dsh_resume.term.table import table
from dsh_resume.term.wording import counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ir import Note
    from dsh_resume.ops.pull import Pulled
    from dsh_resume.ops.push import Pushed
    from dsh_resume.ops.remote import RemoteInfo
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.secret_scan import SecretPolicy

_KEY_FILE = click.Path(path_type=Path)


@command("dsh remote add drive ~/Dropbox/dsh", "dsh remote add team s3://bucket/dsh --recipient team-keys.txt")
@click.argument("name")
@click.argument("url")
@click.option("--endpoint", metavar="URL", help="The address of S3-compatible storage other than Amazon's.")
@click.option("--region", metavar="REGION", help="The bucket's region.")
@click.option("--recipient", "recipients", metavar="KEY", multiple=True, help="Encrypt to this public key, or file.")
@click.option("--identity", type=_KEY_FILE, metavar="FILE", help="The private key that decrypts what is pulled.")
@click.option("--auto-push", is_flag=True, help="Have the daemon push by itself.")
def add(runtime: Runtime, console: Console, name: str, **settings: Any) -> None:
    """Add a folder, or s3://BUCKET/PREFIX, to the config."""
    from dsh_resume.config.remotes import RemoteSettings
    from dsh_resume.ops.remote import add_remote

    added = add_remote(runtime, name, RemoteSettings(**settings))
    how = "encrypted" if added.encrypted else "not encrypted"
    console.result(added, [f"Added {name}: {added.url}, {how}.", f"`dsh push {name}` sends all snapshots there."])


@command("dsh remote list", name="list")
def list_(runtime: Runtime, console: Console) -> None:
    """List the remotes."""
    from dsh_resume.ops.remote import list_remotes

    remotes = list_remotes(runtime)
    console.result(remotes, remote_lines(remotes, console.width))


@command("dsh remote remove drive")
@click.argument("name")
def remove(runtime: Runtime, console: Console, name: str) -> None:
    """Take a remote out of the config. What it holds stays."""
    from dsh_resume.ops.remote import remove_remote

    removed = remove_remote(runtime, name)
    console.result(removed, [f"Removed {name}. What was pushed is still in {removed.url}."])


remote = click.Group(
    "remote",
    [add, list_, remove],
    help="Set up the folders and buckets that push and pull use.",
    epilog="\b\nExamples:\n  dsh remote add drive ~/Dropbox/dsh\n  dsh remote list",
)


@command("dsh push", "dsh push team --redact")
@click.argument("name", required=False)
@secret_options
@click.option("--again", is_flag=True, help="Send everything, as if the remote had nothing.")
def push(runtime: Runtime, console: Console, name: str | None, choice: SecretPolicy, again: bool) -> int:
    """Send a remote the snapshots, names and deletions that it lacks.

    That is every project's. Unless the remote has recipients, a session with a likely secret is held back.
    """
    from dsh_resume.ops import push as pushing

    pushed = asking(console, lambda which: pushing.push(runtime, which, choice, again=again), name)
    console.result(pushed, pushed_lines(pushed))
    return PROBLEMS if any(note.kind == "damaged" for note in pushed.notes) else 0


@command("dsh pull", "dsh pull team --project .")
@click.argument("name", required=False)
@click.option("--project", metavar="DIR", help="Only this project's sessions.")
@click.option("--session", metavar="ID", help="Only the sessions whose id starts with this.")
@click.option("--identity", "identities", type=_KEY_FILE, metavar="FILE", multiple=True, help="A private key's file.")
@click.option("--again", is_flag=True, help="Also bring back what was pruned here.")
def pull(runtime: Runtime, console: Console, name: str | None, **options: Any) -> int:
    """Take in what other machines have pushed.

    It changes only the store. `dsh restore` then continues a session here.
    """
    from dsh_resume.ops import pull as pulling

    pulled = asking(console, lambda which: pulling.pull(runtime, which, **options), name)
    console.result(pulled, pulled_lines(pulled))
    return PROBLEMS if any(note.kind == pulling.SKIPPED for note in pulled.notes) else 0


_NOTES = 10


def remote_lines(remotes: Sequence[RemoteInfo], width: int) -> Iterator[str]:
    if not remotes:
        yield "There is no remote. `dsh remote add NAME URL` adds a folder or a bucket."
        return
    rows = [(r.name, "yes" if r.encrypted else "no", "daemon" if r.auto_push else "by hand", r.url) for r in remotes]
    yield from table(("NAME", "ENCRYPTED", "PUSHED", "URL"), rows, width, elastic=("URL",))


def pushed_lines(pushed: Pushed) -> Iterator[str]:
    yield from _notes(pushed.notes)
    if pushed.snapshots or pushed.events:
        yield f"Pushed {_amount(pushed)} to {pushed.remote}, in {pushed.bytes / 1000:,.1f} kB."
    else:
        yield f"Nothing new for {pushed.remote}."


def pulled_lines(pulled: Pulled) -> Iterator[str]:
    yield from _notes(pulled.notes)
    if pulled.erased:
        yield f"Erased {counted(len(pulled.erased), 'snapshot')} that another machine forgot."
    if pulled.snapshots or pulled.events:
        yield f"Pulled {_amount(pulled)} from {pulled.remote}, in {pulled.bytes / 1000:,.1f} kB."
    else:
        yield f"Nothing new from {pulled.remote}."
    if pulled.snapshots:
        yield "`dsh list` shows the snapshots, and `dsh restore` continues one."


def _amount(done: Pushed | Pulled) -> str:
    parts = [counted(len(done.snapshots), "snapshot")] if done.snapshots else []
    if done.events:
        parts.append("1 name or deletion" if done.events == 1 else f"{done.events:,} names or deletions")
    return " and ".join(parts)


def _notes(notes: Sequence[Note]) -> Iterator[str]:
    yield from (note.message for note in notes[:_NOTES])
    if len(notes) > _NOTES:
        yield f"… and {len(notes) - _NOTES:,} more, which --json lists."
