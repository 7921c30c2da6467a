"""Makes `fixtures/format-N/` for the current format: `python -m tests.store.make_fixture`.

Run it only until that format is released. The folder holds the store, and what each of its snapshots must give back.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

from dsh_resume.ops.capture import capture
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import Store, Written
from dsh_resume.store.db import MIGRATIONS
from tests.store.helpers import keep_ir, lines, read_ir
from tests.support.sessions import write_session

FIXTURES = Path(__file__).with_name("fixtures")
PROJECT = Path("/example/project")
SAID = [f"Message {n}: " + lines(3, n).decode().replace('"', "").strip() for n in range(12)]


def fill(runtime, home, expected):
    """Appends, a fork, a rewrite, raw extents, an IR alone, a snapshot without an IR, names and a written session."""

    def keep(agent, number, said, name=None):
        session_id = f"{number:08}-0000-4000-8000-000000000000"
        session = write_session(home, agent, said, cwd=PROJECT, session_id=session_id)
        captured = capture(session=session.path, name=name, runtime=runtime)
        expected[captured.id] = {"said": said[-1][-40:], "names": [name] if name else []}
        return captured.id, session.path

    keep("cc", 1, SAID[:8], "early")
    first, _ = keep("cc", 1, SAID)
    keep("cc", 2, SAID, "fork")
    keep("cc", 1, SAID[:4] + SAID[6:], "rewritten")
    keep("codex", 3, SAID[:2])
    _, path = keep("pi", 4, SAID[:2])
    store, details = runtime.store, {"title": "A title", "cwd": str(PROJECT), "updated": None, "observed": b"{}"}
    nodes = read_ir(store, first)
    alone, _ = keep_ir(store, nodes, store.ir_head(first), session="ir-alone", adapter="gone", **details)
    with Store(store.path, compression=False, incremental=False) as raw:
        unread, _ = raw.keep("pi", "raw", [(path.name, lambda: path.open("rb"))], trigger="idle", **details)
    expected |= {alone.id: {"said": SAID[-1][-40:], "names": []}, unread.id: {"said": SAID[1][-40:], "names": []}}
    store.record_written(Written("pi", "written", "/example/written.jsonl", first, "0" * 32, 0))
    for id_, facts in expected.items():
        facts["files"] = store.files(id_)


def main():
    folder, expected = FIXTURES / f"format-{len(MIGRATIONS)}", {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.clear()
        os.environ.update(HOME=scratch, DSH_RESUME_HOME=scratch, PATH=scratch)
        with Runtime() as runtime:
            fill(runtime, Path(scratch), expected)
        made = runtime.store_path / "store.db"
        assert scratch.encode() not in made.read_bytes()
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(made, folder / "store.db")
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
