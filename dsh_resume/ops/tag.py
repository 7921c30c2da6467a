"""Implements `dsh tag`: adds names to snapshots, and removes them."""

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound
from dsh_resume.ops.refs import check_name, resolve, resolve_and_check
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.term.wording import SHORT_ID


class Tagged(Struct, frozen=True):
    """A change of names. `id` is the snapshot that got the name, if any. `removed_from` are those that lost it."""

    id: str | None
    name: str
    removed_from: tuple[str, ...]


def tag(ref: str, name: str, *, move: bool = False, runtime: Runtime | None = None) -> Tagged:
    """Name a snapshot, which protects it from being pruned.

    A name that another snapshot has is refused unless `move`, as it may be all that protects that snapshot.
    """
    with using(runtime) as runtime:
        check_name(name)
        snapshot = resolve_and_check(runtime, ref)
        for other in runtime.store.matching(name):
            if other.id != snapshot.id and other.id.startswith(name):
                raise DshError(f"`{name}` is how the id of snapshot {other.id} begins.", hint="Choose another name.")
        other_ids = runtime.store.name(snapshot.id, name, move=move)
        if other_ids and not move:
            raise DshError(
                f"`{name}` already names snapshot {', '.join(other_id[:SHORT_ID] for other_id in other_ids)}.",
                hint="Choose another name, or take it from there with --move.",
            )
        return Tagged(snapshot.id, name, removed_from=tuple(other_ids))


def untag(name: str, *, ref: str | None = None, runtime: Runtime | None = None) -> Tagged:
    """Remove a name from the snapshot `ref`, or else from every snapshot that has it."""
    with using(runtime) as runtime:
        candidates = runtime.store.matching(name) if ref is None else [resolve(runtime, ref)]
        named_ids = tuple(snapshot.id for snapshot in candidates if name in snapshot.names)
        if not named_ids:
            subject = "No snapshot has" if ref is None else f"Snapshot {candidates[0].id[:SHORT_ID]} does not have"
            raise NotFound(f"{subject} the name `{name}`.", hint="`dsh log` and `dsh list` show the names.")
        for snapshot_id in named_ids:
            runtime.store.unname(snapshot_id, name)
        return Tagged(None, name, removed_from=named_ids)
