"""Four stores push and pull at once, while they and the server are killed."""

import json
import os
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from dsh_resume.store import Store
from tests.support.dsh import COMMAND

ROUNDS = 3


class Machine:
    def __init__(self, home, url, server, outage_over):
        self._outage_over = outage_over
        self.home, self.saved, self.kills, self._text = home, {}, 0, b""
        self._random, self._prefix = random.Random(home.name), server.prefix if server else []
        self._environment = {"HOME": str(home), "DSH_RESUME_HOME": str(home), "PATH": os.defpath}
        self._environment |= server.environment if server else {}
        home.mkdir()
        (home / "config.yaml").write_text(f"remotes: {{team: {json.dumps(url)}}}")

    def start(self, *args):
        command = [*self._prefix, *COMMAND, *args, "--json"]
        return subprocess.Popen(command, env=self._environment, cwd=self.home, stdout=subprocess.PIPE)

    def finish(self, *args):
        """Run a command to its end, and again if a restart of the server outlasts its retries."""
        may_fail, process = not self._outage_over.is_set(), self.start(*args)
        out, _ = process.communicate(timeout=100)
        if process.returncode == 1 and may_fail and self._outage_over.wait(100):
            self.finish(*args)
        else:
            assert process.returncode == 0, out

    def work(self, round_):
        """Continue the session that all machines share, in this machine's own way."""
        with Store(self.home / "store") as store:
            for step in range(4):
                self._text += b"%d\n" % self._random.getrandbits(8000)
                (file := self.home / "log").write_bytes(self._text)
                name = f"{self.home.name}-{round_}-{step}"
                about = {"title": "t", "cwd": None, "updated": None, "observed": b"", "name": name}
                snapshot, _ = store.save("none", "one", [("log", lambda: file.open("rb"))], **about)
                self.saved[snapshot.id] = (name,), self._text

    def interrupt(self, verb):
        """Kill a command soon after its first write, as start-up would take up most of a random delay."""
        before, process, deadline = self._written(), self.start(verb), time.monotonic() + 5
        while process.poll() is None and self._written() == before and time.monotonic() < deadline:
            time.sleep(0.002)
        time.sleep(self._random.uniform(0, 0.06))
        process.kill()
        process.communicate()
        self.kills += process.returncode < 0

    def _written(self):
        sizes = []
        for name in ("remotes.db-wal", "store.db-wal"):
            try:
                sizes.append((self.home / "store" / name).stat().st_size)
            except FileNotFoundError:
                sizes.append(0)
        return sizes

    def run(self):
        for round_ in range(ROUNDS):
            self.work(round_)
            self.interrupt("push")
            if round_ == 1:
                self.finish("push")
            self.interrupt("pull")
        self.finish("push")

    def stored(self):
        with Store(self.home / "store") as store:
            return {
                snapshot.id: (snapshot.names, b"".join(store.chunks(snapshot.id, "log")))
                for snapshot in store.snapshots()
            }


@pytest.mark.parametrize("kind", [pytest.param("folder", marks=pytest.mark.thorough), "s3"])
def test_four_stores_converge(kind, request, tmp_path):
    server = request.getfixturevalue("seaweed") if kind == "s3" else None
    (tmp_path / "remote").mkdir()
    url = f"s3://snapshots/{uuid4()}" if server else str(tmp_path / "remote")
    outage_over = threading.Event()
    machines = [Machine(tmp_path / name, url, server, outage_over) for name in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        running = [pool.submit(machine.run) for machine in machines]
        if server:
            while not any(len(machine.saved) > 4 for machine in machines) and not any(r.done() for r in running):
                time.sleep(0.05)
            time.sleep(random.Random(0).uniform(0, 1))
            assert not all(future.done() for future in running)
            server.kill()
            server.start()
            server.wait()
        outage_over.set()
        for future in running:
            future.result()
        list(pool.map(lambda machine: (machine.finish("pull"), machine.finish("verify")), machines))

    saved = {key: value for machine in machines for key, value in machine.saved.items()}
    assert len(saved) == 4 * 4 * ROUNDS
    assert [machine.stored() == saved for machine in machines] == [True] * 4
    kills = sum(machine.kills for machine in machines)
    assert kills >= 4
