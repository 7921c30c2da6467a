"""Measures what the adapters of agents that are not on the machine add to `sessions` and to a hook's worker.

The machine has only Claude Code, with one session of 100 kB. Either fifteen adapters are registered (ours, and copies
of the example), or only its own. Each figure is the median of 31. A worker is timed from its start until it has saved
and maintained the session.
"""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks.support.measure import DSH, Cost, Home, judge, medians, scratch_home, show
from benchmarks.support.sessions import Session
from dsh_resume.sdk.registry import registered_adapters

ADAPTERS = 15
ROUNDS = 31
EXAMPLE = Path(__file__).resolve().parents[1] / "examples/dsh-quill/dsh_quill"
WORKER = "import sys; from dsh_resume.autosave.hook import handle_event; handle_event('cc', sys.argv[1].encode())"


def register(folder: Path, entries: dict[str, str]) -> Path:
    """Fill a folder that, first on the path, makes these the only adapters of our distribution."""
    info = folder / "dsh_resume-0.dist-info"
    info.mkdir(parents=True)
    lines = "".join(f"{name} = {entry}\n" for name, entry in entries.items())
    (info / "entry_points.txt").write_text(f"[dsh_resume.adapters]\n{lines}")
    return folder


def copy_example(folder: Path, name: str) -> str:
    """Write the example adapter under another name, and return its entry."""
    package = folder / f"dsh_{name}"
    package.mkdir(parents=True)
    for file in filter(Path.is_file, EXAMPLE.iterdir()):
        (package / file.name.replace("quill", name)).write_text(file.read_text().replace("quill", name))
    return f"dsh_{name}:Quill"


def run_with(home: Home, site: Path, *command: str | Path) -> Cost:
    home.variables["PYTHONPATH"] = str(site)
    return home.run(*command)


def work(home: Home, site: Path, session: Session) -> Cost:
    """Save and maintain a session in an empty store, as the process does that a hook leaves behind."""
    shutil.rmtree(home.data, ignore_errors=True)
    event = json.dumps({"hook_event_name": "SessionEnd", "transcript_path": str(session.path)})
    return run_with(home, site, sys.executable, "-c", WORKER, event)


def main() -> None:
    with scratch_home() as home:
        session = Session(home).grow(100_000)
        entries = {name: entry for name, (entry, *_) in registered_adapters().items()}
        for number in range(len(entries), ADAPTERS):
            entries[f"quill{number}"] = copy_example(home.path / "all", f"quill{number}")
        sites = [register(home.path / "one", {"cc": entries["cc"]}), register(home.path / "all", entries)]
        counts = [len(json.loads(run_with(home, site, DSH, "adapters", "--json").output)) for site in sites]
        if counts != [1, len(entries)]:
            sys.exit(f"{counts} adapters are installed, and not 1 and {len(entries)}.")
        cases = {
            "sessions": lambda site: run_with(home, site, DSH, "sessions"),
            "a hook's worker": lambda site: work(home, site, session),
        }
        for label, case in cases.items():
            one, many = medians(ROUNDS, {site.name: partial(case, site) for site in sites}).values()
            judge(f"{label}, {len(entries)} adapters / 1", many.cpu / one.cpu, 1.05)
            show("with one", one)
        if not json.loads(home.run(DSH, "list", "--json").output):
            sys.exit("The worker saved nothing.")
