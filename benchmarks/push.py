"""Measures a push and a pull of one more turn of a 50 MB session, and their requests when there is nothing new.

The remote is a folder, plain or encrypted to one key. The allowance is three times the turn's size under zstd, plus 8
kB. A request is one call to the folder: a put, a get or a listing.
"""

import io
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pyrage
import zstandard

from benchmarks.support.measure import Home, judge, scratch_home
from benchmarks.support.sessions import MB, Session
from dsh_resume.config.remotes import RemoteSettings
from dsh_resume.ops.capture import capture
from dsh_resume.ops.pull import pull
from dsh_resume.ops.push import push
from dsh_resume.ops.remote import add_remote
from dsh_resume.ops.runtime import Runtime
from dsh_resume.transfer.backend import FolderRemote


@contextmanager
def requests() -> Iterator[list[int]]:
    """Count the calls to the remote, each of which is one request on S3. The list gets the number at the end."""
    count: list[int] = []
    with ExitStack() as stack:
        verbs = [
            stack.enter_context(
                patch.object(FolderRemote, verb, autospec=True, side_effect=getattr(FolderRemote, verb))
            )
            for verb in ("put", "get", "names", "delete")
        ]
        yield count
        count.append(sum(verb.call_count for verb in verbs))


def machine(home: Path, remote: RemoteSettings) -> Runtime:
    os.environ["DSH_RESUME_HOME"] = str(home)
    with Runtime() as runtime:
        add_remote("team", **asdict(remote), runtime=runtime)
    return Runtime()


def size_of(folder: str) -> int:
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def one_more_turn(home: Home, label: str, remote: RemoteSettings) -> None:
    session = Session(home, len(label)).grow(50 * MB)
    with machine(home.path / f"{label}-a", remote) as a, machine(home.path / f"{label}-b", remote) as b:
        capture(session=session.path, runtime=a)
        push(allow_secrets=True, runtime=a)  # Python's own source has example passwords
        pull(runtime=b)
        print(f"{label}: the first push sends {size_of(remote.url) / MB:.1f} MB")
        for size in (1, 100_000):
            start, before = session.path.stat().st_size, size_of(remote.url)
            session.grow(size)
            turn = len(zstandard.compress(session.path.read_bytes()[start:]))
            capture(session=session.path, runtime=a)
            began = time.process_time()
            with requests() as count:
                push(allow_secrets=True, runtime=a)
            sent, cpu = size_of(remote.url) - before, time.process_time() - began
            print(f"  a turn of {turn:,} B compressed: {sent:,} B sent in {count[0]} requests and {cpu:.2f} s of CPU;")
            print(f"  {pull(runtime=b).bytes:,} B pulled")
            judge("  sent ÷ (3 × the turn + 8 kB)", sent / (3 * turn + 8000), 1)


def nothing_new(home: Home) -> None:
    remote, saved = RemoteSettings(str(home.path / "many")), 0
    with machine(home.path / "many-a", remote) as a, machine(home.path / "many-b", remote) as b:
        for total in (10, 1000):
            for number in range(saved, total):
                files = [("log", partial(io.BytesIO, b"%d" % number))]
                a.store.save("none", str(number), files, title="", cwd=None, updated=None, observed=b"")
            saved = total
            push(runtime=a)
            pull(runtime=b)
            with requests() as pushing:
                push(runtime=a)
            with requests() as pulling:
                pull(runtime=b)
            print(f"{total:,} snapshots, nothing new: requests of a push {pushing[0]}, of a pull {pulling[0]}")


def main() -> None:
    with scratch_home() as home:
        os.environ.clear()
        os.environ.update(HOME=str(home.path), PATH=os.defpath)
        key, key_file = pyrage.x25519.Identity.generate(), home.path / "key"
        key_file.write_text(str(key))
        one_more_turn(home, "plain", RemoteSettings(str(home.path / "plain")))
        encrypted = RemoteSettings(str(home.path / "encrypted"), recipients=(str(key.to_public()),), identity=key_file)
        one_more_turn(home, "encrypted", encrypted)
        nothing_new(home)
