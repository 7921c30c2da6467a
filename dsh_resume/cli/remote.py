"""`dsh remote`, and the lines of output that `dsh push` and `dsh pull` share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsh_resume.cli.common import command
from dsh_resume.term.table import table
from dsh_resume.term.wording import counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ir import Note
    from dsh_resume.ops.remote import RemoteInfo
    from dsh_resume.ops.runtime import Runtime

_MAX_NOTES = 10


@command("dsh remote add drive ~/Dropbox/dsh", "dsh remote add team s3://bucket/dsh --recipient team-keys.txt")
@click.argument("name")
@click.argument("url")
@click.option("--endpoint", metavar="URL", help="The address of S3-compatible storage other than Amazon's.")
@click.option("--region", metavar="REGION", help="The bucket's region.")
@click.option(
    "--recipient",
    "recipients",
    metavar="KEY",
    multiple=True,
    help="Encrypt to this age or SSH public key, or to a file of them. May be repeated.",
)
@click.option(
    "--identity",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Decrypt what is pulled with the private key in this file.",
)
@click.option("--auto-push", is_flag=True, help="Have the daemon push automatically.")
@click.option("--auto-sync", is_flag=True, help="Have the daemon pull and push automatically.")
def add(runtime: Runtime, console: Console, name: str, url: str, **options: Any) -> None:
    """Add a folder, or s3://BUCKET/PREFIX, to the config."""
    from dsh_resume.ops.remote import add_remote

    added = add_remote(name, url, **options, runtime=runtime)
    encryption = "encrypted" if added.encrypted else "not encrypted"
    lines = [f"Added {name}: {added.url}, {encryption}."]
    if not added.encrypted:
        lines += [
            "Whoever can read it, such as the provider of a synced drive, can read your conversations and code.",
            f"To encrypt, run `dsh remote remove {name}`, and add it again with an age or SSH key:",
            "  --recipient ~/.ssh/id_ed25519.pub --identity ~/.ssh/id_ed25519",
        ]
    lines.append(f"`dsh sync {name}` sends the sessions of every project there, and gets those of your other machines.")
    console.result(added, lines)


@command("dsh remote list", name="list")
def list_(runtime: Runtime, console: Console) -> None:
    """List the remotes."""
    from dsh_resume.ops import remote as ops

    remotes = ops.remotes(runtime=runtime)
    console.result(remotes, _remote_lines(remotes, console.width))


@command("dsh remote remove drive")
@click.argument("name")
def remove(runtime: Runtime, console: Console, name: str) -> None:
    """Remove a remote from the config. What was pushed to it stays there."""
    from dsh_resume.ops.remote import remove_remote

    removed = remove_remote(name, runtime=runtime)
    console.result(removed, [f"Removed {name}. What was pushed is still in {removed.url}."])


remote = click.Group(
    "remote",
    [add, list_, remove],
    help="Set up the folders and buckets that sync, push and pull use.",
    epilog="\b\nExamples:\n  dsh remote add drive ~/Dropbox/dsh\n  dsh remote list",
)


def transferred_amount(snapshot_count: int, event_count: int) -> str:
    """Return what a push or a pull transferred, in words such as "2 snapshots and 1 name or deletion"."""
    parts = []
    if snapshot_count:
        parts.append(counted(snapshot_count, "snapshot"))
    if event_count:
        parts.append("1 name or deletion" if event_count == 1 else f"{event_count:,} names or deletions")
    return " and ".join(parts)


def erased_lines(ids: Sequence[str]) -> Iterator[str]:
    if ids:
        yield f"Erased {counted(len(ids), 'snapshot')} that another machine forgot."


def healed_lines(ids: Sequence[str]) -> Iterator[str]:
    if ids:
        yield f"Healed {counted(len(ids), 'damaged snapshot')}."


def transfer_note_lines(notes: Sequence[Note]) -> Iterator[str]:
    """Yield the first notes of a push or a pull, and say how many more there are."""
    yield from (line for note in notes[:_MAX_NOTES] for line in note.message.split("\n"))
    if len(notes) > _MAX_NOTES:
        yield f"… and {len(notes) - _MAX_NOTES:,} more, which --json lists."


def _automatic(info: RemoteInfo) -> str:
    return "daemon, both ways" if info.auto_sync else "daemon" if info.auto_push else "by hand"


def _remote_lines(remotes: Sequence[RemoteInfo], width: int) -> Iterator[str]:
    if not remotes:
        yield "There is no remote. `dsh remote add NAME URL` adds a folder or a bucket."
        return
    rows = [(info.name, "yes" if info.encrypted else "no", _automatic(info), info.url) for info in remotes]
    yield from table(("NAME", "ENCRYPTED", "PUSHED", "URL"), rows, width, elastic=("URL",))
