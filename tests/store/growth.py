"""Prints the size of a store after 200 captures of a growing session, as a multiple of the compression floor.

Usage: python -m tests.store.growth ADAPTER FILE...
"""

import io
import sys
import tempfile
from importlib.metadata import entry_points
from pathlib import Path

import zstandard

from dsh_resume.ir.codec import encode_head, encode_node
from dsh_resume.sdk.reading import read_nodes
from dsh_resume.sdk.types import Setup, Stream
from dsh_resume.store import Store

CAPTURES = 200


def floor(data):
    """The size under `zstd -19 --long`."""
    parameters = zstandard.ZstdCompressionParameters.from_level(
        19, source_size=len(data), enable_ldm=True, window_log=27
    )
    return len(zstandard.ZstdCompressor(compression_params=parameters).compress(data))


def capture(adapter, stream, folder):
    nodes = io.BytesIO()
    head = read_nodes(adapter, [stream], lambda node: nodes.write(encode_node(node) + b"\n"))
    details = {"title": head.title, "cwd": head.environment.cwd, "updated": 1_800_000_000_000, "observed": b"{}"}
    with Store(folder / "native") as store:
        store.keep(adapter.name, stream.name, [stream], **details)
    with Store(folder / "both") as store:
        snapshot, _ = store.keep(adapter.name, stream.name, [stream], **details)
        store.put_ir(snapshot.id, reader=adapter.version, nodes=nodes, head=encode_head(head))


def measure(name, path):
    data = path.read_bytes()
    lines = data.splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        adapter = entry_points(group="dsh_resume.adapters")[name].load()(Setup(home=folder))
        for step in range(1, CAPTURES + 1):
            (folder / path.name).write_bytes(b"".join(lines[: len(lines) * step // CAPTURES]))
            capture(adapter, Stream.of_file(path.name, folder / path.name), folder)
        native, both = (sum(file.stat().st_size for file in (folder / kind).iterdir()) for kind in ("native", "both"))
    least = floor(data)
    return f"{path.name}: {len(data)} bytes, floor {least}, native {native / least:.2f}, with IR {both / least:.2f}\n"


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        sys.stdout.write(measure(sys.argv[1], Path(argument)))
