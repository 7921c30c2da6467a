"""Sets up `.venv` and runs the tests. Needs only Python; arguments go to pytest.

With `--latest` first, it runs the conformance suite against the newest release of each agent.
With `--wine` first, it runs them on Windows CPython under Wine.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The slow tests lie together, so idle workers must take them over.
PARALLEL = ["-n", "auto", "--maxprocesses", "4", "--dist", "worksteal"]
SELECTION = ["-m", "not corpus and not thorough and not more_agents and not slow"]  # A later `-m` replaces it.

if __name__ == "__main__":
    python = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of the tests' many processes compiles the package again
    install = [python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-e", ".[dev]"]
    test = [python, "-m", "pytest", "-q", *PARALLEL, *SELECTION, *sys.argv[1:]]
    if sys.argv[1:2] == ["--latest"]:
        test = [python, "-m", "tests.conformance.latest", *sys.argv[2:]]
    if sys.argv[1:2] == ["--wine"]:
        test = [python, "-m", "tests.wine", *sys.argv[2:]]
    sys.exit(subprocess.call(install, cwd=ROOT) or subprocess.call(test, cwd=ROOT))
