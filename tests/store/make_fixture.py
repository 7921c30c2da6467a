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
from dsh_resume.store import Store, WrittenSession
from dsh_resume.store.db import MIGRATIONS
from tests.store.helpers import lines, read_ir, save_ir
from tests.support.sessions import write_session

FIXTURES = Path(__file__).with_name("fixtures")
PROJECT = Path("/example/project")
MESSAGES = [f"Message {n}: " + lines(3, n).decode().replace('"', "").strip() for n in range(12)]


def fill(runtime, home, expected):
    """Store appends, a fork, a rewrite, raw extents, an IR alone, a snapshot without an IR, names and a restore."""

    def save(agent, number, messages, name=None):
        session_id = f"{number:08}-0000-4000-8000-000000000000"
        session = write_session(home, agent, messages, cwd=PROJECT, session_id=session_id)
        captured = capture(session=session.path, name=name, runtime=runtime)
        expected[captured.id] = {"said": messages[-1][-40:], "names": [name] if name else []}
        return captured.id, session.path

    save("cc", 1, MESSAGES[:8], "early")
    first, _ = save("cc", 1, MESSAGES)
    save("cc", 2, MESSAGES, "fork")
    save("cc", 1, MESSAGES[:4] + MESSAGES[6:], "rewritten")
    save("codex", 3, MESSAGES[:2])
    _, path = save("pi", 4, MESSAGES[:2])
    store, details = runtime.store, {"title": "A title", "cwd": str(PROJECT), "updated": None, "observed": b"{}"}
    nodes = read_ir(store, first)
    alone, _ = save_ir(store, nodes, store.ir_head(first), session="ir-alone", adapter="gone", **details)
    with Store(store.path, compression=False, incremental=False) as raw:
        unread, _ = raw.save("pi", "raw", [(path.name, lambda: path.open("rb"))], trigger="idle", **details)
    expected |= {
        alone.id: {"said": MESSAGES[-1][-40:], "names": []},
        unread.id: {"said": MESSAGES[1][-40:], "names": []},
    }
    store.record_written(WrittenSession("pi", "written", "/example/written.jsonl", first, "0" * 32, 0))
    for id_, facts in expected.items():
        facts["files"] = store.files(id_)


def main():
    folder, expected = FIXTURES / f"format-{len(MIGRATIONS)}", {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.clear()
        os.environ.update(HOME=scratch, DSH_RESUME_HOME=scratch, PATH=scratch)
        with Runtime() as runtime:
            fill(runtime, Path(scratch), expected)
        file = runtime.store_path / "store.db"
        assert scratch.encode() not in file.read_bytes()
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / "store.db")
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
