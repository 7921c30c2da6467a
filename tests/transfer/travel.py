"""Other stores to import into, and bundles that a sender has tampered with."""

import hashlib
import io
import os

import zstandard
from msgspec import structs

from dsh_resume.transfer import bundle
from dsh_resume.transfer.record import Blob, id_of


def use_store(dsh, name):
    """From here on, commands work with another store. The `dsh` fixture puts the variable back."""
    os.environ["DSH_RESUME_HOME"] = str(dsh.data / name)


def travel(dsh, *options, ref="latest", to="there"):
    """Exports, and imports into a new store."""
    dsh.json("export", ref, "-o", dsh.home / f"{to}.dsh", *options)
    use_store(dsh, to)
    return dsh.json("import", dsh.home / f"{to}.dsh")


def body_of(data):
    return zstandard.ZstdDecompressor().decompressobj().decompress(data.partition(b"\n")[2])


def sealed(body):
    """A bundle whose last line is right, whatever it holds."""
    data = b"DSH-Resume bundle 1\n" + zstandard.compress(body)
    return data + b"\nend %s\n" % hashlib.sha256(data).hexdigest().encode()


def forged(path, change):
    """Rewrites the last snapshot as `change(record, add)`, with a fitting id. `add` gives the blob of bytes."""
    added = {}

    def add(data):
        added[Blob.of([data]).sha256] = data
        return Blob.of([data])

    with bundle.opened(io.BytesIO(path.read_bytes()), path.name) as (*others, last):
        record = change(last.record, add)
        parcel = last._replace(
            record=structs.replace(record, id=id_of(record)),
            open=lambda blob: io.BytesIO(added[blob.sha256]) if blob.sha256 in added else last.open(blob),
        )
        path.write_bytes(b"".join(bundle.pack([*others, parcel])))
    return path
