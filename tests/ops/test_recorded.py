"""Other people's sessions go into the store and come out exactly."""

import json
from pathlib import Path

import pytest

from tests.support.sessions import AGENTS
from tests.support.shared import shared_files

FILES = shared_files("corpus/**/*.jsonl*", *(f"agents/{agent}/**/*.jsonl*" for agent in AGENTS))
NOT_SESSIONS = ("history.jsonl", "session_index.jsonl", "hook-inputs.jsonl", "sent-on-resume.jsonl")
# As the corpus's list of sources describes them. All else that looks wrong in it is normal, and no warning.
REAL_DAMAGE = {
    "mpact-fffbd0": ["gap-bridged"],
    "f32fd9b8429b": ["record-salvaged"],
    "8c3e4d9d5603": ["record-salvaged"],
}


@pytest.mark.parametrize("path", FILES)
def test_a_recorded_file_is_captured_and_exported_exactly_or_holds_no_conversation(dsh, path):
    result = dsh("capture", "--session", path, "--json")
    if result.code:
        kind = json.loads(result.out)["error"]["kind"]
        assert kind == ("not-found" if path.name in NOT_SESSIONS else "no-conversation")
        return
    captured = json.loads(result.out)
    assert captured["adapter"] in path.parts
    assert "adapter-failed" not in [note["kind"] for note in captured["notes"]]
    if "corpus" in path.parts:
        odd = [
            note["kind"] for note in captured["notes"] if note["level"] != "info" or note["kind"] == "record-unknown"
        ]
        assert odd == REAL_DAMAGE.get(path.stem[-12:], [])
    files = dsh.json("export", captured["id"], "--format", "native", "--allow-secrets", "-o", "out")["files"]
    assert Path("out", path.name).read_bytes() == path.read_bytes()
    for file in (Path(name).relative_to(dsh.project / "out") for name in files):
        if (original := path.parent / file).exists():
            assert Path("out", file).read_bytes() == original.read_bytes()
