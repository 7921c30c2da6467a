"""A model in Codex's sandbox, where the store and the caches are read-only, can look back with `dsh show`."""

import shlex
import sys

import pytest

from tests.conformance.mocks import Reply

pytestmark = pytest.mark.conformance


@pytest.mark.parametrize("sandbox", ["workspace-write", "read-only"])
def test_a_clipped_result_comes_back_whole_inside_codexs_sandbox(world, sandbox):
    lines = [*["The tide is in."] * 700, "The key is under the lamp.", *["The tide is out."] * 700]
    (world.project / "log.txt").write_text("\n".join(lines))
    pi = world.agent("pi")
    pi.record("Read the log.", [Reply(calls=[pi.run("cat log.txt")])])
    parts = [part for message in world.dsh_json("show")["turns"][0]["messages"] for part in message["parts"]]
    (call_id,) = (part["id"] for part in parts if part["type"] == "call")
    only_the_project = "[sandbox_workspace_write]\nexclude_slash_tmp = true\nexclude_tmpdir_env_var = true"
    codex = world.agent("codex", sandbox=sandbox, settings=only_the_project)
    moved = world.dsh_json("switch", "codex", "--max-tokens", "8000")["session_id"]
    assert not codex.resume(moved).mentions("under the lamp")

    show = shlex.join([sys.executable, "-m", "dsh_resume", "show", "--call", call_id])
    command = f'touch "$DSH_RESUME_HOME/store/written"; {show} | grep -v tide'
    codex.say("Where is the key?", moved, [Reply(calls=[codex.run(command)])])

    assert world.model.requests[-1].mentions("under the lamp")
    assert not (world.root / "dsh/store/written").exists()
