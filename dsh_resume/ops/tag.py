"""Gives snapshots names, and takes them away."""

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound
from dsh_resume.ops.refs import check_name, resolve
from dsh_resume.ops.runtime import Runtime
from dsh_resume.term.wording import SHORT_ID


class Tagged(Struct, frozen=True):
    """`id` is the snapshot that was named, if any. `removed_from` are those that lost the name."""

    id: str | None
    name: str
    removed_from: tuple[str, ...]


def tag(runtime: Runtime, ref: str, name: str, *, move: bool = False) -> Tagged:
    """A name that is taken stays where it is, unless `move`: it may be all that keeps its snapshot from pruning."""
    check_name(name)
    snapshot = resolve(runtime, ref)
    for other in runtime.store.matching(name):
        if other.id != snapshot.id and other.id.startswith(name):
            raise DshError(f"`{name}` is how the id of snapshot {other.id} begins.", hint="Choose another name.")
    others = runtime.store.name(snapshot.id, name, move=move)
    if others and not move:
        raise DshError(
            f"`{name}` already names snapshot {', '.join(key[:SHORT_ID] for key in others)}.",
            hint="Choose another name, or take it from there with --move.",
        )
    return Tagged(snapshot.id, name, tuple(others))


def untag(runtime: Runtime, name: str, ref: str | None = None) -> Tagged:
    """From the snapshot REF, or else from all that have the name."""
    candidates = runtime.store.matching(name) if ref is None else [resolve(runtime, ref)]
    named = tuple(each.id for each in candidates if name in each.names)
    if not named:
        which = "No snapshot has" if ref is None else f"Snapshot {candidates[0].id[:SHORT_ID]} does not have"
        raise NotFound(f"{which} the name `{name}`.", hint="`dsh log` and `dsh list` show the names.")
    for key in named:
        runtime.store.unname(key, name)
    return Tagged(None, name, named)
