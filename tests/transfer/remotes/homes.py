"""Machines that share a folder remote, and what that folder holds."""

import json
import random
from functools import partial

import zstandard

from dsh_resume.store import Store


class Machine:
    """Runs `dsh` with a store and a config of its own. The agents' sessions are common to all machines."""

    def __init__(self, dsh, patch, name):
        self._dsh, self._patch, self.data = dsh, patch, dsh.data / name

    def __call__(self, *args):
        self._patch.setenv("DSH_RESUME_HOME", str(self.data))
        return self._dsh(*args)

    def json(self, *args, code=0):
        done = self(*args, "--json")
        assert done.code == code, done
        return json.loads(done.out)

    def capture(self, session, *args):
        return self.json("capture", "--session", session.path, *args)["id"]

    def names(self):
        with Store(self.data / "store") as store:
            return {snapshot.id: snapshot.names for snapshot in store.snapshots()}

    def save(self, data, trigger="manual"):
        (file := self.data / "file").write_bytes(data)
        with Store(self.data / "store") as store:
            about = {"title": "", "cwd": None, "updated": None, "observed": b"", "trigger": trigger}
            return store.save("none", "s", [("f", partial(file.open, "rb"))], **about)[0].id

    def content(self, key):
        with Store(self.data / "store") as store:
            return b"".join(store.chunks(key, "f"))


def objects(share):
    return [path for path in share.rglob("*") if path.is_file() and path.stat().st_size]


def unpacked(share):
    return b"".join(zstandard.decompress(path.read_bytes()) for path in objects(share))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)
