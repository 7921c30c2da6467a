"""Drives several machines through random work and faults, over a drive that delivers its files late and in any order.

Each machine has its own copy of the drive's folder, as with Dropbox. The product is called as a user calls it.
"""

# ruff: noqa: RET503 (a step that has nothing to do returns None)

import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import dsh_resume as dsh
from dsh_resume.errors import Ambiguous, DshError
from dsh_resume.ops.conversations import Conversations
from dsh_resume.ops.pull_events import declined_deletions
from dsh_resume.ops.remote import session_key
from dsh_resume.store import model
from dsh_resume.transfer.sync_state import holdings
from tests.support.agents import PLAYERS

_CONFIG = "remotes: {{drive: '{}'}}\nstorage: {{max_snapshots: 2}}\nworkspace: {{enabled: false}}\n"
_WEIGHTS = {"work": 12, "resume": 3, "capture": 4, "tag": 6, "untag": 2, "forget": 3, "forget_session": 2, "gc": 3}
_WEIGHTS |= {"sync": 12, "push": 4, "pull": 2, "push_again": 1, "deliver": 12, "hide": 2, "duplicate": 1, "skew": 3}
_WEIGHTS |= {"clone": 2, "back_up": 2, "put_back": 2, "lose_sync_state": 1, "empty_remote": 0.5}
_PROJECT = Path("/").absolute()  # It is part of each snapshot's id, so it must be the same in every run of a seed.
_SKEWS = [timedelta(days=-400), timedelta(hours=-3), timedelta(), timedelta(minutes=10), timedelta(days=30)]


class Machine:
    def __init__(self, root, clock):
        self.root, self.home, self.drive, self.store = root, root / "home", root / "drive", root / "dsh/store"
        for folder in (self.home, self.drive, self.store):
            folder.mkdir(parents=True)
        (root / "dsh/config.yaml").write_text(_CONFIG.format(self.drive))
        self.runtime = dsh.Runtime(cwd=_PROJECT, home=self.home, env={"DSH_RESUME_HOME": str(root / "dsh")})
        self.runtime.now = clock
        self.forgot = set()  # what was forgotten here, and not yet told to the remote
        self.players, self.skew, self.pruned, self.backup = [], timedelta(), set(), None

    def __call__(self, function, *args, **options):
        return function(*args, **options, runtime=self.runtime)

    def snapshots(self):
        return sorted(self.runtime.store.snapshots(), key=lambda snapshot: snapshot.id)

    def files(self):
        return {path.relative_to(self.drive): path for path in sorted(self.drive.rglob("*")) if path.is_file()}

    def heads(self):
        conversations = Conversations(self.runtime, with_agents=False).everywhere()
        return {each.id: {each.tip(head) for head in each.heads} for each in conversations}

    def copy_store_to(self, folder):
        self.runtime.store.close()
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.store, folder)


class Simulation:
    def __init__(self, root, seed, patch):
        self.random, self.story, self.done = random.Random(seed), [], Counter()
        self._root, self._time = root, datetime(2026, 1, 1, tzinfo=UTC)
        self.machines = [Machine(root / name, self._now) for name in "abc"]
        self._at = self.machines[0]
        self._cloud = {}  # the drive's files, as far as they have left the machine that wrote them
        self._pushed = {}  # the id of each pushed snapshot, with that of its session
        self._forgotten = set()  # the ids of the snapshots and sessions that anyone ever forgot
        self._captured = set()  # the snapshots that anyone captured by hand, which may have undone a deletion
        self._must_go = set()
        numbers = random.Random(seed)
        patch.setattr(model, "time", SimpleNamespace(time_ns=lambda: int(self._now().timestamp() * 1e9)))
        patch.setattr("secrets.token_hex", lambda size: numbers.randbytes(size).hex())
        patch.setattr("os.urandom", numbers.randbytes)

    def run(self, steps):
        steps_of_kinds = [getattr(self, name) for name in _WEIGHTS]
        for step in self.random.choices(steps_of_kinds, list(_WEIGHTS.values()), k=steps):
            self._at = self.random.choice(self.machines)
            self.story.append(f"{self._at.root.name} {step.__name__}")
            if (detail := step(self._at)) is not None:
                self.story[-1] += f" {detail}"
                self.done[step.__name__] += 1

    def settle(self):
        """End the faults, add a new machine, and sync until nothing moves. Each user does what `status` advises."""
        self.machines.append(Machine(self._root / "new", self._now))
        for _ in range(8):
            moved = False
            for machine in self.machines:
                self._at = machine
                for each in self.machines:
                    self._upload(each, 1)
                self._download(machine, 1)
                if not any(machine.drive.iterdir()):
                    machine(dsh.push)
                synced = machine(dsh.sync)
                assert not [note for note in synced.notes if note.kind in ("not-pulled", "not-saved")], synced.notes
                advice = [command.split()[2:] for _, command in declined_deletions(machine.runtime)]
                for words in advice:
                    machine(dsh.forget, **({"session": words[1]} if words[1:] else {"refs": words}))
                moved |= bool(advice or synced.pushed.bytes or synced.pulled.bytes)
            if not moved:
                return
        raise AssertionError("The machines never stop sending.")

    def check(self):
        """All must agree with the new machine, except that each may lack what it pruned and nobody named."""
        *others, new = self.machines
        everything = {snapshot.id: snapshot.names for snapshot in new.snapshots()}
        for machine in others:
            names = {snapshot.id: snapshot.names for snapshot in machine.snapshots()}
            spared = {key: () for key in machine.pruned if key in everything}
            differing = (spared | names).items() ^ everything.items()
            assert not differing, f"{machine.root.name} alone has {differing - everything.items()}, of {differing}"
            assert machine.heads() == new.heads(), f"heads of {machine.root.name}"
            deleted = machine.runtime.store.sharing().deleted().keys()
            assert deleted.isdisjoint([*everything, *map(session_key, new.snapshots())]), "deletions"
            assert deleted >= new.runtime.store.sharing().deleted().keys(), f"deletions of {machine.root.name}"
        lost = {key for key, session in self._pushed.items() if key not in everything}
        lost = {key for key in lost if not {key, self._pushed[key]} & self._forgotten}
        assert not lost, f"lost: {lost}"
        must_go = self._must_go.union(*(machine.forgot for machine in others)) - self._captured
        assert not must_go & everything.keys(), f"forgotten, and back: {must_go & everything.keys()}"

    def close(self):
        for machine in self.machines:
            machine.runtime.store.close()

    # What users do. Each step returns a detail for the story, or None if there was nothing to do.

    def work(self, machine):
        if not machine.players or self.random.random() < 0.2:
            agent = PLAYERS[self.random.choice(["cc", "pi"])]
            machine.players.append(player := agent.begin(machine.home, _PROJECT, self._now))
        else:
            player = self.random.choice(machine.players)
        return player.turn(f"Turn {len(self.story)} " + "and so on " * 30).id

    def resume(self, machine):
        with suppress(Ambiguous):
            if snapshot := self._pick(machine):
                done = machine(dsh.resume, snapshot.id, adapter=self.random.choice(["cc", "pi"]))
                player = PLAYERS[done.adapter](done.path, done.session_id, done.cwd, self._now)
                machine.players.append(player.turn(f"Turn {len(self.story)}"))
                self._captured.add(done.snapshot)
                return f"{done.action} {done.session_id}"

    def capture(self, machine):
        if machine.players:
            player = self.random.choice(machine.players)
            if any(command.endswith(player.id) for _, command in declined_deletions(machine.runtime)):
                self._captured.update(each.id for each in machine.snapshots() if each.session_id == player.id)
            key = machine(dsh.capture, session=player.path).id
            self._captured.add(key)
            return key

    def sync(self, machine):
        return self._transfer(machine, dsh.sync)

    def push(self, machine):
        return self._transfer(machine, dsh.push)

    def push_again(self, machine):
        return self._transfer(machine, dsh.push, again=True)

    def pull(self, machine):
        return self._transfer(machine, dsh.pull)

    def tag(self, machine):
        if snapshot := self._pick(machine):
            return machine(dsh.tag, snapshot.id, self.random.choice(["good", "wip", "old"]), move=True)

    def untag(self, machine):
        if names := [name for snapshot in machine.snapshots() for name in snapshot.names]:
            return machine(dsh.untag, self.random.choice(names))

    def forget(self, machine):
        if snapshot := self._pick(machine):
            return self._forget(machine, refs=snapshot.id)

    def forget_session(self, machine):
        if snapshot := self._pick(machine):
            return snapshot.session_id, self._forget(machine, session=snapshot.session_id)

    def gc(self, machine):
        before = {snapshot.id for snapshot in machine.snapshots()}
        machine(dsh.gc)
        machine.pruned |= (pruned := before - {snapshot.id for snapshot in machine.snapshots()})
        return pruned or None

    # What goes wrong

    def deliver(self, machine):
        share = self.random.choice([0.5, 1, 1])
        for other in self.machines:
            self._upload(other, self.random.choice([0, share, 1]))
        self._download(machine, share)
        return share

    def hide(self, machine):
        """Evict files from this machine's copy, as a drive does to save space. They come back with a delivery."""
        self._upload(machine, 1)
        hidden = [path for path in machine.files().values() if self.random.random() < 0.3]
        for path in hidden:
            path.unlink()
        return len(hidden)

    def duplicate(self, machine):
        for path in machine.files().values():
            if self.random.random() < 0.2:
                shutil.copy(path, path.with_name(f"{path.name[:100]} (conflicted copy)"))
        return ""

    def skew(self, machine):
        machine.skew = self.random.choice(_SKEWS)
        return machine.skew

    def clone(self, machine):
        if len(self.machines) < 5:
            twin = Machine(self._root / f"{machine.root.name}{len(self.machines)}", self._now)
            machine.copy_store_to(twin.store)
            shutil.copytree(machine.drive, twin.drive, dirs_exist_ok=True)
            if (file := twin.store / "remotes.db").exists():  # A disk image has the drive at the same path.
                with closing(sqlite3.connect(file)) as db, db:
                    db.execute("UPDATE remote SET url = ?", (bytes(twin.drive),))
            twin.pruned = set(machine.pruned)
            self.machines.append(twin)
            return twin.root.name

    def back_up(self, machine):
        machine.backup = machine.root / "backup"
        machine.copy_store_to(machine.backup)
        return ""

    def put_back(self, machine):
        """Put back the whole folder, or only the store's own file. What was never pushed goes with it."""
        if machine.backup is None:
            return None
        machine.runtime.store.close()
        pattern = self.random.choice(["*", "store.db*"])
        for path in list(machine.store.glob(pattern)):
            path.unlink()
        for path in machine.backup.glob(pattern):
            shutil.copy(path, machine.store)
        shutil.rmtree(machine.runtime.folders.cache, ignore_errors=True)
        machine.forgot = set()
        return pattern

    def lose_sync_state(self, machine):
        for path in list(machine.store.glob("remotes.db*")):
            path.unlink()
        return ""

    def empty_remote(self, machine):
        for each in self.machines:
            shutil.rmtree(each.drive)
            each.drive.mkdir()
        self._cloud.clear()
        self._pushed.clear()  # Pruning and backups may have left the remote with the only copy, of a deletion too.
        self._must_go.clear()
        return ""

    def _transfer(self, machine, function, **options):
        try:
            done = machine(function, **options)
        except DshError as error:
            if "is empty now" not in error.message:
                raise
            return None
        if function is not dsh.pull:
            pushed = getattr(done, "pushed", done).snapshots
            self._pushed |= {key: machine.runtime.store.get(key).session_id for key in pushed}
            holds = {key for _, key in holdings(machine.store, machine.forgot)}
            self._must_go |= machine.forgot & holds
            machine.forgot -= holds
        return ""

    def _forget(self, machine, **what):
        keys = machine(dsh.forget, **what).snapshots
        self._forgotten.update(keys, [what.get("session")])
        machine.forgot.update(keys)
        return keys

    def _pick(self, machine):
        snapshots = machine.snapshots()
        return self.random.choice(snapshots) if snapshots else None

    def _upload(self, machine, share):
        for name, path in machine.files().items():
            if name not in self._cloud and self.random.random() < share:
                self._cloud[name] = path.read_bytes()

    def _download(self, machine, share):
        """Deliver some of the files. While the faults last, a few arrive cut short."""
        for name, data in self._cloud.items():
            path = machine.drive / name
            if not path.exists() and self.random.random() < share:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data[: len(data) // 2] if self.random.random() > share + 0.4 else data)
            elif path.exists() and path.stat().st_size < len(data):
                path.write_bytes(data)

    def _now(self):
        self._time += timedelta(seconds=1)
        return self._time + self._at.skew
