"""Provides a home that is full of Claude Code and Codex sessions: the public corpus, and reworded copies of it."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.support.installs import made_once
from benchmarks.support.measure import Home, scratch_home

SHARED = Path(__file__).resolve().parents[3] / "shared"


@contextmanager
def corpus_home(megabytes: int) -> Iterator[Home]:
    """Yield a scratch home with sessions of this size, which may be changed. Its `sessions.json` lists them."""
    script = SHARED / "finding" / "make_home.py"
    if not script.exists():
        sys.exit(f"This benchmark needs the public corpus, and {script} to make a home of it.")

    def make(folder: Path) -> None:
        subprocess.run([sys.executable, script, SHARED / "corpus", folder, str(megabytes)], check=True)

    original = made_once(f"home-{megabytes}", make)
    with scratch_home() as home:
        shutil.copytree(original, home.path, dirs_exist_ok=True)
        yield home
