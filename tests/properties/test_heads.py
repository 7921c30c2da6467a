"""Whatever happens on three machines, `resume` takes the newest state or lists the heads, and `latest` keeps up.

Every prompt, call and answer is a word of its own. The model knows a state by the words on its live branch, and takes
nothing from `dsh` but the ids of the snapshots and sessions that it makes. For a longer run, set
`DSH_RESUME_TEST_SEEDS=FROM:TO`.
"""

import os
import random
import re
import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple

import pytest

import dsh_resume as dsh
from dsh_resume.autosave.save import autosave
from dsh_resume.config import load_settings
from dsh_resume.errors import Ambiguous
from dsh_resume.ir import branch_of
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.guard import read_streams
from dsh_resume.ops.refs import resolve
from dsh_resume.sdk import registry
from dsh_resume.store import model
from tests.support.agents import PLAYERS
from tests.support.work import words

SEEDS = range(*map(int, os.environ.get("DSH_RESUME_TEST_SEEDS", "0:12").split(":")))
STEPS = 70
CONFIG = "storage: {{max_snapshots: 1}}\nworkspace: {{enabled: false}}\nremotes: {{drive: {{url: '{}'}}}}\n"


class State(NamedTuple):
    """`line` is the live branch, and `seen` every word that it ever had. `undoable` prompts follow the last summary."""

    line: tuple = ()
    seen: frozenset = frozenset()
    undoable: int = 0
    open_call: str | None = None
    is_compacted: bool = False
    hit_limit: bool = False

    def said(self, *new, **changes):
        return self._replace(line=self.line + new, seen=self.seen | set(new), hit_limit=False)._replace(**changes)

    @property
    def last_prompt(self):
        return next(word for word in reversed(self.line) if word[0] == "p")

    def rewound(self):
        line = self.line[: self.line.index(self.last_prompt)]
        return self._replace(line=line, undoable=self.undoable - 1, open_call=None, hit_limit=None)

    def copied(self):
        return self._replace(seen=frozenset(self.line), open_call=None, hit_limit=None)


def has_abandoned(line, other, states):
    """Whether a rewind has left the end of `other` behind."""
    return other[-1] not in line and any(other[-1] in state.seen for state in states if state.line == line)


def follows(line, other):
    return line != other and other[-1] in line


def outdated(line, by, states):
    return has_abandoned(by, line, states) or (follows(by, line) and not has_abandoned(line, by, states))


def heads_of(states):
    """The heads' lines, by the first word of their conversation."""
    lines, heads = {state.line for state in states}, {}
    kept = [line for line in lines if not any(has_abandoned(other, line, states) for other in lines)]
    for line in kept:
        if not any(follows(other, line) for other in kept):
            heads.setdefault(line[0], set()).add(line)
    return heads


class File:
    """A session in an agent, with the length and the state of each of its versions."""

    def __init__(self, player, state):
        self.player, self.versions = player, []
        self.became(state)

    def became(self, state):
        self.versions.append((self.player.path.stat().st_size, state))

    @property
    def state(self):
        return self.versions[-1][1]


class Machine:
    def __init__(self, root, remote):
        self.home, self.skew = root, timedelta()
        self.files, self.stored = {}, []
        self.latest, self.lines_at_pin = None, set()
        (root / "dsh").mkdir(parents=True)
        (root / "dsh/config.yaml").write_text(CONFIG.format(remote))


class World:
    """Each method in `RULES` is one thing that happens on the machine `here`."""

    def __init__(self, root, seed):
        self.random, self.project, self.numbers = random.Random(seed), root / "project", count()
        self.project.mkdir()
        (root / "drive").mkdir()
        self.machines = [Machine(root / name, root / "drive") for name in "abc"[: 2 + seed % 2]]
        self.here, self.time, self.has_right_clocks = self.machines[0], datetime(2026, 1, 5, tzinfo=UTC), seed % 3 == 0
        self.snapshots = {}
        self.has_cut_forks = set()
        self.log, self.warnings = [], ()

    def now(self):
        self.time += timedelta(seconds=1)
        return self.time + self.here.skew

    def step(self):
        self.time += timedelta(minutes=self.random.choice((1, 30)))
        rule = self.random.choices(list(RULES), RULES.values())[0] if self.states() else self.random.choice(FIRST)
        self.log.append(f"{self.here.home.name}: {rule.__name__}")
        rule(self)

    # The model

    def states(self):
        return [*(file.state for file in self.here.files.values()), *self.stored_states()]

    def stored_states(self):
        return [self.snapshots[key] for key in self.here.stored]

    def runtime(self):
        env = {"DSH_RESUME_HOME": str(self.here.home / "dsh"), "PATH": ""}
        return dsh.Runtime(cwd=self.project, home=self.here.home, env=env)

    def run(self, function, *args, **options):
        """Call `dsh`, and note the state of each snapshot that it saves. Nothing here is a fault to warn of."""
        with self.runtime() as runtime:
            try:
                return function(*args, **options, runtime=runtime)
            finally:
                self.warnings = runtime.warnings.notes
                assert [note for note in self.warnings if note.kind not in ("clock-wrong", "newer-state")] == []
                stored = runtime.store.snapshots()[::-1]
                for snapshot in stored:
                    if snapshot.id not in self.snapshots:
                        self.snapshots[snapshot.id] = self.here.files[snapshot.session_id].state
                self.here.stored = [snapshot.id for snapshot in stored]

    def word(self, letter):
        return f"{letter}{next(self.numbers):04}"

    def files(self, test=lambda state: True):
        """One session that passes the test, mostly a recent one, in a list that is empty if there is none."""
        files = [file for file in self.here.files.values() if test(file.state)]
        chosen = [self.random.choice(files[-self.random.choice((1, 1, 3, 99)) :])] if files else []
        self.log[-1] += "".join(f" {file.player.name} {file.player.id[:8]} {file.state.line}" for file in chosen)
        return chosen

    def sent(self, restored):
        """The words that the agent would send its model. A session that is new enters the model here."""
        with self.runtime() as runtime:
            adapter, source, _ = choose_session(runtime, restored.adapter, restored.path)
            context = branch_of(dsh.ir.Session(*read_streams(adapter, adapter.collect(source), source.path))).context()
            line = tuple(re.findall(r"\b[pca]\d{4}\b", words(node for node in context if not node.ours)))
        if restored.written:
            state = self.snapshots[restored.snapshot]
            player = PLAYERS[restored.adapter](restored.path, restored.session_id, self.project, self.now)
            self.here.files[player.id] = File(player, (state if state.line == line else state.rewound()).copied())
        self.log[-1] += f" -> {restored.adapter} {restored.session_id[:8]} {line}"
        assert line == self.here.files[restored.session_id].state.line
        return line

    # What the user and the agents do

    def begin(self):
        player = PLAYERS[self.agent()].begin(self.here.home, self.project, self.now)
        self.here.files[player.id] = file = File(player, State())
        self.work_in(file)
        del file.versions[0]

    def work(self):
        for file in self.files():
            self.work_in(file)

    def work_in(self, file):
        player, ending = file.player, self.random.choice(("answer", "answer", "call", "limit"))
        state = file.state
        if not state.open_call or self.random.random() < 0.2:
            player.prompt(prompt := self.word("p"))
            state = state.said(prompt, undoable=state.undoable + 1, open_call=None)
        else:
            player.result(state.open_call)
            state = state.said(open_call=None)
        if ending == "limit":
            player.hit_limit()
            state = state._replace(hit_limit=True)
        elif ending == "call":
            player.call(call_id := f"call_{self.random.getrandbits(96):024x}", f"echo {(call := self.word('c'))}")
            state = state.said(call, open_call=call_id)
        else:
            player.answer(answer := self.word("a"))
            state = state.said(answer)
        file.became(state)
        self.log[-1] += f" = {state.line}"

    def open_and_quit(self):
        for file in self.files(lambda state: not state.open_call):
            file.player.open_and_quit()
            file.became(file.state)

    def rewind(self):
        for file in self.files(lambda state: state.undoable > 1):
            file.player.rewind(file.state.last_prompt)
            file.became(file.state.rewound())
            if self.random.random() < 0.6:
                self.work_in(file)

    def compact(self):
        for file in self.files(lambda state: not state.open_call):
            file.player.compact(f"So far: {' '.join(file.state.line)}.")
            file.became(file.state._replace(undoable=0, is_compacted=True, hit_limit=None))

    def fork(self):
        for file in self.files(lambda state: not state.open_call):
            is_cut = file.player.name == "cc"
            if is_cut and file.state.is_compacted:  # Only that summary links the fork to all that came before.
                self.save(file, "compaction")
                self.has_cut_forks.add(file.state.line[0])
            player = file.player.fork()
            self.here.files[player.id] = File(player, file.state.copied() if is_cut else file.state)
            self.log[-1] += f" -> {player.id[:8]}"

    def delete(self):
        for file in self.files():
            self.here.files.pop(file.player.id).player.path.unlink()

    def truncate(self):
        for file in self.files():
            del file.versions[self.random.randint(1, len(file.versions)) :]
            os.truncate(file.player.path, file.versions[-1][0])

    def carry_a_file(self):
        """The very same session turns up on another machine, as it does when that puts the original back."""
        for file in self.files():
            self.save(file, "exit")
            self.push()
            source = self.here
            self.change_machine()
            self.pull()
            if file.player.id not in self.here.files:
                path = self.here.home / file.player.path.relative_to(source.home)
                path.parent.mkdir(parents=True, exist_ok=True)
                player = type(file.player)(shutil.copy(file.player.path, path), file.player.id, self.project, self.now)
                self.here.files[player.id] = File(player, file.state)

    def change_machine(self):
        self.here = self.random.choice([other for other in self.machines if other is not self.here])

    def go_home(self):
        self.run(dsh.capture_all)
        self.push()
        self.change_machine()
        self.pull()

    def skew_the_clock(self):
        if not self.has_right_clocks:
            self.here.skew = timedelta(hours=self.random.choice((-9000, -3, 0, 2, 9000)))

    def delete_the_cache(self):
        shutil.rmtree(self.here.home / "dsh/cache", ignore_errors=True)

    def agent(self):
        return self.random.choice(list(PLAYERS))

    # What saves and carries snapshots

    def save(self, file, trigger):
        self.run(lambda runtime: autosave(runtime, choose_session(runtime, None, str(file.player.path)), trigger))

    def save_automatically(self):
        for file in self.files():
            self.save(file, self.random.choice(("mid-turn", "turn-end", "exit")))

    def capture(self):
        for file in self.files():
            captured = self.run(dsh.capture, session=file.player.id)
            self.check_warning(self.warnings, file.state)
            assert self.pinned() == captured.id

    def gc(self):
        before = heads_of(self.stored_states())
        self.run(dsh.gc)
        after = heads_of(self.stored_states())
        assert [lines - after[first] for first, lines in before.items()] == [set()] * len(before)

    def push(self):
        self.run(dsh.push)

    def pull(self):
        self.run(dsh.pull)

    # What must hold

    def status(self):
        rows, found = self.run(dsh.status).conversations, {}
        for row in rows:
            states = [self.state_of(head) for head in row.heads]
            found[states[0].line[0]] = sorted(state.line for state in states)
            for head, state in zip(row.heads, states, strict=True):
                assert state.hit_limit in (None, head.hit_limit)
        expected = {first: sorted(lines) for first, lines in heads_of(self.states()).items()}
        assert (found, len(rows)) == (expected, len(expected))
        return dict(zip(found, rows, strict=True))

    def state_of(self, head):
        if head.in_agent:
            return self.here.files[head.session_id].state
        return self.snapshots[self.run(lambda runtime: resolve(runtime, head.id)).id]

    def resume(self):
        """By the id of any session or snapshot, or by none."""
        named = {key: file.state for key, file in self.here.files.items()}
        named |= {key: self.snapshots[key] for key in self.here.stored}
        ref = self.random.choice([*named, *[""] * len(named)])
        self.log[-1] += f" {ref[:8]}"
        heads, agent = heads_of(self.states()), self.random.choice((None, self.agent(), self.agent()))
        try:
            results = [self.run(dsh.resume, ref, adapter=agent)]
        except Ambiguous as error:
            results = [self.run(dsh.resume, key, adapter=agent) for key, _ in error.candidates]
            assert len(results) > 1
        lines = [self.sent(resumed) for resumed in results]
        expected = heads[(named[ref].line if ref else lines[0])[0]]
        assert len(set(lines)) == len(lines)
        assert set(lines) <= expected if ref else set(lines) == expected
        assert [sum(note.kind == "newer-state" for note in each.notes) for each in results] == [
            len(expected) - 1
        ] * len(results)
        if self.random.random() < 0.7:
            self.work_in(self.here.files[results[-1].session_id])

    def switch(self):
        heads, dry_run = heads_of(self.states()), self.random.random() < 0.5
        with suppress(Ambiguous):
            restored = self.run(dsh.switch, self.agent(), dry_run=dry_run)
            line = self.snapshots[restored.snapshot].line
            assert heads[line[0]] == {line}
            if not dry_run:
                assert self.sent(restored) == line
                self.pinned()

    def dry_run(self):
        for file in self.files():
            restored = self.run(dsh.switch, self.agent(), session=file.player.id, dry_run=True)
            self.check_warning(restored.notes, file.state)

    def restore(self):
        if self.here.stored:
            state = self.snapshots[key := self.random.choice(self.here.stored)]
            turn = -2 if state.undoable > 1 and self.random.random() < 0.6 else None
            restored = self.run(dsh.restore, key, adapter=self.agent(), turn=turn)
            self.check_warning(restored.notes, state)
            assert self.sent(restored) == (state.rewound() if turn else state).line

    def check_warning(self, notes, state):
        others = heads_of(self.states())[state.line[0]] - {state.line}
        if any(note.kind == "newer-state" for note in notes):
            assert others
        else:  # A warning is not worth reading every stored session for a fork that shares nothing but a summary.
            assert not others or state.line[0] in self.has_cut_forks

    def pinned(self):
        self.here.latest = None
        self.here.lines_at_pin = {state.line for state in self.stored_states()}
        return self.latest()

    def latest(self):
        if not self.here.stored:
            return None
        key = self.run(lambda runtime: resolve(runtime, "latest")).id
        before, now, states = self.here.latest, self.snapshots[key], self.stored_states()
        self.here.latest = now
        self.log[-1] += f" (latest {key[:8]} {now.line})"
        new_heads = heads_of(states)[now.line[0]] - self.here.lines_at_pin
        assert not any(outdated(now.line, head, states) for head in new_heads)
        if before and before.line != now.line:
            assert not outdated(now.line, before.line, states)
            if self.has_right_clocks and before.line[0] != now.line[0]:
                assert last_word(now.line[0], states) > max(word[1:] for word in before.line)
        return key


def last_word(first, states):
    return max(word[1:] for state in states if state.line[0] == first for word in state.seen)


FIRST = (World.begin, World.pull, World.change_machine)
RULES = {
    World.begin: 1,
    World.work: 10,
    World.open_and_quit: 2,
    World.rewind: 5,
    World.compact: 2,
    World.fork: 3,
    World.delete: 2,
    World.truncate: 2,
    World.carry_a_file: 2,
    World.change_machine: 2,
    World.go_home: 2,
    World.skew_the_clock: 3,
    World.delete_the_cache: 1,
    World.save_automatically: 10,
    World.capture: 1,
    World.gc: 3,
    World.push: 2,
    World.pull: 2,
    World.status: 3,
    World.resume: 7,
    World.switch: 2,
    World.dry_run: 2,
    World.restore: 3,
    World.latest: 10,
}


@pytest.mark.parametrize("seed", SEEDS)
def test_resume_holds_the_newest_state_or_lists_the_heads(seed, tmp_path, monkeypatch):
    world = World(tmp_path.resolve(), seed)
    # Half of the time would go into reading the same settings and entry points again.
    settings = {}
    monkeypatch.setattr(
        "dsh_resume.ops.runtime.load_settings",
        lambda file, user: settings.get(file) or settings.setdefault(file, load_settings(file, user)),
    )
    monkeypatch.setattr(registry, "entry_points", cache(lambda group, find=registry.entry_points: list(find(group))))
    monkeypatch.setattr(dsh.Runtime, "now", lambda _: world.now())
    monkeypatch.setattr(model, "time", SimpleNamespace(time_ns=lambda: int(world.now().timestamp()) * 10**9))
    try:
        for _ in range(STEPS):
            world.step()
        for machine in world.machines:
            world.here = machine
            world.log.append(f"{world.here.home.name}: at the end")
            world.latest()
            rows = world.status()
            world.delete_the_cache()
            assert world.status() == rows
    except BaseException as error:
        error.add_note("\n".join(world.log))
        raise
