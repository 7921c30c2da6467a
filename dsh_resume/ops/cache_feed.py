"""Hands the nodes that a capture has just read to the caches that are made from nodes, so that none parses again."""

from collections.abc import Callable, Iterator

from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader

Consumer = Callable[[Runtime, SnapshotReader, DiscoveredSession | None], None]
"""Updates a cache from `reader.session()`, which costs nothing.

The last argument is the agent's session as it was listed just before it was saved, if the caller knows that.
"""


def feed_caches(runtime: Runtime, reader: SnapshotReader, source: DiscoveredSession | None = None) -> None:
    """Give the reader's session to each cache, if it is at hand. A cache that fails only causes a warning."""
    if reader.is_loaded:
        for consume in _consumers():
            with runtime.warn_on_error():
                consume(runtime, reader, source)


def _consumers() -> Iterator[Consumer]:
    """Yield each cache's function. They are imported here, since most commands feed nothing."""
    yield from ()
