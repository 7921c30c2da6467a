"""`--apply` and `undo` are killed for real, before each of the things that they do to the disk."""

import shutil
import signal
import subprocess
import sys
from itertools import count

import pytest

from tests.support.laptops import exact, tree, work
from tests.support.work import kinds

# Runs dsh, and kills it before the Nth event after it has begun to save what it will change.
KILLED = """
import os, re, signal, sys
from dsh_resume.cli.main import run
EVENTS = "open os.rename os.remove os.mkdir os.rmdir os.symlink os.link os.chmod subprocess.Popen".split()
left, begun = int(sys.argv.pop(1)), False
def count(event, arguments):
    global left, begun
    if event in EVENTS and (event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        begun = begun or bool(re.search(r"/undo/\\w+/\\d{6}-", str(arguments[0])))
        if begun and (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
run()
"""
WORK = """
git switch -qc topic; echo 2 > src/a.txt; git mv src/b.txt b.txt; git commit -qam Two; rm -r dir; echo file > dir
rm src/c.txt; mkdir src/c.txt; echo 2 > src/c.txt/x; chmod +x src/d.txt; ln -s b.txt link; git add link
"""


@pytest.fixture
def due(laptops):
    """The office has the files of turn 1, and has pulled turn 2."""
    laptops.turn("echo 1 > src/a.txt; git add src; mkdir -m 700 dir; echo 1 > dir/x; echo secret > .env")
    laptops.travel()
    laptops.apply()
    laptops.turn(WORK)
    laptops.travel()
    return laptops


def was_killed(point, *arguments):
    done = subprocess.run([sys.executable, "-c", KILLED, str(point), *arguments], capture_output=True, text=True)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return done.returncode != 0


@pytest.mark.parametrize("step", [23, pytest.param(1, marks=pytest.mark.thorough)])
def test_the_next_run_mends_a_killed_apply(due, step):
    before, halfway = exact(due.root), 0
    for point in count(step // 2, step):
        if not was_killed(point, "resume", "--apply"):
            break
        halfway += exact(due.root) != before and work(due.root) != work(due.other)
        resumed = due.apply()
        assert work(due.root) == work(due.other), point
        due.dsh.json(*resumed["undo"])
        if exact(due.root) != before:  # The kill came after the change was complete and recorded as reported.
            assert kinds(resumed)["applied"]["count"] == 0
            due.dsh.json("undo")
        assert exact(due.root) == before, point
    print(f"{point // step} kills, {halfway} of them halfway")  # noqa: T201
    assert halfway > 0


@pytest.mark.parametrize("step", [41, pytest.param(1, marks=pytest.mark.thorough)])
def test_the_next_run_mends_a_killed_undo(due, step):
    before = exact(due.root)
    for point in count(step // 2, step):
        undo = due.apply()["undo"]
        killed = was_killed(point, *undo)
        due.dsh.json(*undo)
        assert exact(due.root) == before, point
        if not killed:
            break
    print(f"{point // step} kills")  # noqa: T201
    assert point > step


def killed_halfway(due):
    """Kill an apply when it has written one of its files, and not the last."""
    script = (
        "import os, sys; from dsh_resume.cli.main import run\n"
        "sys.addaudithook(lambda e, a: e == 'os.rename' and str(a[1]).endswith('/src/d.txt') "
        "and '/undo/' not in str(a[1]) and os.kill(os.getpid(), 9)); run()"
    )
    assert subprocess.run([sys.executable, "-c", script, "resume", "--apply"]).returncode == -signal.SIGKILL


@pytest.mark.parametrize("command", [("undo",), ("resume",)])
def test_a_half_made_change_is_not_saved_and_any_next_run_undoes_it(due, command):
    before = exact(due.root)
    killed_halfway(due)
    assert tree(due.root) != before[0]
    assert "only some of the files" in due.dsh("capture", "--with-workspace").err
    assert "interrupted" in due.dsh(*command).err
    assert exact(due.root) == before


def test_an_edit_after_the_kill_stays(due):
    killed_halfway(due)
    due.sh("echo mine > src/a.txt")
    assert "changed again: src/a.txt" in due.dsh("undo").err
    assert due.sh("cat src/a.txt dir/x").split() == ["mine", "1"]


@pytest.mark.thorough
@pytest.mark.parametrize("command", ["update-index", "update-ref -m", "symbolic-ref -m"])
def test_the_lock_of_our_own_killed_git_is_removed(due, command):
    strace, git = shutil.which("strace", path="/usr/bin"), due.dsh.bin / "git"
    if strace is None or subprocess.run([strace, "/bin/true"], capture_output=True).returncode:
        pytest.skip("strace is needed to kill git while it holds a lock")
    before, real = exact(due.root), git.resolve()
    git.unlink()
    inject = f"{strace} -o /dev/null -e inject=/^rename:signal=KILL"
    due.dsh.program("git", f'case "$*" in *"{command}"*) {inject} {real} "$@"; kill -9 $PPID; exit;; esac; {real} "$@"')
    assert due.dsh.process("resume", "--apply").code == -signal.SIGKILL
    git.unlink()
    git.symlink_to(real)
    assert list((due.root / ".git").rglob("*.lock"))
    resumed = due.apply()
    assert (work(due.root), list((due.root / ".git").rglob("*.lock"))) == (work(due.other), [])
    due.dsh.json(*resumed["undo"])
    assert exact(due.root) == before
