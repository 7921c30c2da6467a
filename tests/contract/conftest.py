"""Plugins that are installed for one test, in a folder of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "dsh-plaintext"


class Site:
    def __init__(self, folder):
        self.folder = folder

    def register(self, **entries):
        """Register entry points, by adapter name."""
        info = self.folder / "plugins-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugins\nVersion: 1\n")
        lines = "".join(f"{name} = {value}\n" for name, value in entries.items())
        (info / "entry_points.txt").write_text(f"[dsh_resume.adapters]\n{lines}")

    def contract(self, *arguments, path=(EXAMPLE, ROOT)):
        """Run the suite as a plugin's author does, away from this project's pytest settings."""
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [self.folder, *path]))}
        command = [sys.executable, "-m", "pytest", "-c", os.devnull, "-p", "no:cacheprovider", "-v", "--tb=line"]
        command += ["--rootdir", self.folder, "--pyargs", "dsh_resume.contract", *arguments]
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, errors="replace", timeout=300)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Put a folder on `sys.path`, together with the example's source, which the plugins here build on."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.syspath_prepend(folder)
    return Site(folder)


@pytest.fixture
def plugin(site, monkeypatch):
    """Install the adapter `acme`: the example, or `base`, with some attributes replaced."""
    from dsh_plaintext import Plaintext

    def install(base=Plaintext, **attributes):
        kind = type("Acme", (base,), {"name": "acme", "title": "Acme", "aliases": (), **attributes})
        monkeypatch.setattr("dsh_plaintext.Acme", kind, raising=False)
        site.register(acme="dsh_plaintext:Acme")
        return kind

    return install
