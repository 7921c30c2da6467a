"""Writes a store and a remote in a folder, or opens those that another system wrote there.

Run it as `python -m tests.system.crossing FOLDER write|open ...`. `tests/wine.py` does so on each side in turn.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.sessions import write_session

SAID = ("Répare le panier 修复", "Line one\r\nline two")


class Machine:
    def __init__(self, home):
        self.home, self.project = home, home / "café shop"
        self.project.mkdir(parents=True)

    def dsh(self, *arguments):
        env = {name: os.environ[name] for name in ("SYSTEMROOT", "TEMP") if name in os.environ}
        env |= {"HOME": str(self.home), "USERPROFILE": str(self.home), "DSH_RESUME_HOME": str(self.home / "dsh")}
        command = [sys.executable, "-m", "dsh_resume", *map(str, arguments), "--json"]
        return json.loads(subprocess.check_output(command, cwd=self.project, env=env, stdin=subprocess.DEVNULL))


def write(folder):
    machine = Machine(folder / sys.platform)
    write_session(machine.home, "cc", SAID, cwd=machine.project)
    (machine.home / "remote").mkdir()
    machine.dsh("capture")
    machine.dsh("remote", "add", "shared", machine.home / "remote")
    machine.dsh("push")
    print(f"{sys.platform} wrote a store and a remote.")


def open_others(folder):
    other = folder / ("linux" if sys.platform == "win32" else "win32")
    by_store, by_remote = (Machine(folder / f"{sys.platform}-by-{way}") for way in ("store", "remote"))
    shutil.copytree(other / "dsh/store", by_store.home / "dsh/store")
    by_remote.dsh("remote", "add", "shared", other / "remote")
    by_remote.dsh("pull")
    for machine in (by_store, by_remote):
        machine.dsh("verify")
        (snapshot,) = machine.dsh("list")
        written = Path(machine.dsh("restore", snapshot["id"], "--adapter", "pi", "--cwd", ".")["path"]).read_bytes()
        assert json.loads(written.splitlines()[0])["cwd"] == str(machine.project)
        assert all(json.dumps(text, ensure_ascii=False).encode() in written for text in SAID)
    print(f"{sys.platform} opened the store and the remote of {other.name}.")


if __name__ == "__main__":
    for step in sys.argv[2:]:
        {"write": write, "open": open_others}[step](Path(sys.argv[1]).resolve())
