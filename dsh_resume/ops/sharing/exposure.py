"""All that a snapshot would give away, as uncompressed streams."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple, get_args

from dsh_resume.errors import DshError
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.runtime import Runtime
from dsh_resume.screen.unpacking import unpacked
from dsh_resume.store import Snapshot

Part = Literal["ir", "native", "workspace", "handoff"]
EVERYTHING: tuple[Part, ...] = get_args(Part)


class Source(NamedTuple):
    """`unit` is what a line of it is to the user, if anything."""

    where: str
    chunks: Iterable[bytes]
    unit: str = "line"


def sources(runtime: Runtime, snapshot: Snapshot, parts: Collection[Part]) -> Iterator[Source]:
    """The IR counts even where only native files go, since they may encode their text."""
    store = runtime.store
    if "ir" in parts:
        yield Source("title", [_encoded(snapshot.title)], "")
        yield Source("names and folder", [_encoded(snapshot.session_id, snapshot.cwd or "", *snapshot.names)], "")
        yield Source("environment", [store.observed(snapshot.id)], "")
    for layer in EVERYTHING[1:]:
        if layer in parts:
            names = [name for name, _, _ in store.files(snapshot.id, layer)]
            for name in names:
                yield Source(f"{layer} {name}", unpacked(store.chunks(snapshot.id, name, layer)))
            yield Source(f"names of {layer} files", [_encoded(*names)], "")
    if _has_ir(runtime, snapshot):
        yield Source("conversation", store.ir_nodes(snapshot.id), "entry")
        if "ir" in parts:
            yield Source("description", [store.ir_head(snapshot.id)], "")


def _encoded(*texts: str) -> bytes:
    return "\n".join(texts).encode(errors="replace")


def _has_ir(runtime: Runtime, snapshot: Snapshot) -> bool:
    """Makes it if it can. Files that no adapter reads can still be exported."""
    try:
        return Kept(runtime, snapshot).head is not None
    except DshError:
        return snapshot.reader is not None
