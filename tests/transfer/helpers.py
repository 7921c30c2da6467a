"""Provides other stores to import into, and bundles that a sender has tampered with."""

import hashlib
import io
import os

import zstandard
from msgspec import structs

from dsh_resume.transfer import bundle
from dsh_resume.transfer.record import Blob, compute_id


def use_store(dsh, name):
    """Make the following commands use another store. The `dsh` fixture puts the variable back."""
    os.environ["DSH_RESUME_HOME"] = str(dsh.data / name)


def transfer(dsh, *options, ref="latest", to="there"):
    """Export a snapshot, import it into a new store, and return the result of the import."""
    dsh.json("export", ref, "-o", dsh.home / f"{to}.dsh", *options)
    use_store(dsh, to)
    return dsh.json("import", dsh.home / f"{to}.dsh")


def body_of(data):
    """Return the decompressed body of a bundle."""
    return zstandard.ZstdDecompressor().decompressobj().decompress(data.partition(b"\n")[2])


def bundle_of(body):
    """Return a bundle with this body and a correct checksum, whatever the body holds."""
    data = b"DSH-Resume bundle 1\n" + zstandard.compress(body)
    return data + b"\nend %s\n" % hashlib.sha256(data).hexdigest().encode()


def forged(path, change):
    """Rewrite the last record as `change(record, add)`, with a matching id. `add` turns bytes into a blob."""
    added = {}

    def add(data):
        added[Blob.of([data]).sha256] = data
        return Blob.of([data])

    with bundle.open_bundle(io.BytesIO(path.read_bytes()), path.name) as (*others, last):
        record = change(last.record, add)
        package = last._replace(
            record=structs.replace(record, id=compute_id(record)),
            open=lambda blob: io.BytesIO(added[blob.sha256]) if blob.sha256 in added else last.open(blob),
        )
        path.write_bytes(b"".join(bundle.pack([*others, package])))
    return path
