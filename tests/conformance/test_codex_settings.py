"""The window and the tools that a restore assumes are those that Codex then uses."""

import json

import pytest

pytestmark = pytest.mark.conformance


def test_a_trusted_project_chooses_the_model_and_the_window(world):
    codex = world.agent("codex")
    codex.record("Read this: " + "tide " * 60_000)
    world.dsh_json("capture")

    def losses(settings):
        (world.project / ".codex").mkdir(exist_ok=True)
        (world.project / ".codex/config.toml").write_text(settings)
        restored = world.dsh_json("restore", "latest")
        assert codex.resume(restored["session_id"]).problems == []
        header = json.loads(codex.path(restored["session_id"]).read_text().partition("\n")[0])["payload"]
        return header.get("multi_agent_version"), any(note["level"] == "loss" for note in restored["notes"])

    assert losses("") == (None, False)
    world.model.window = 64_000
    assert losses('model = "acme/gpt-6.1-sol"\nmodel_context_window = 64000') == ("v2", True)
