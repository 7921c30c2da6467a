"""Rollouts that real releases of Codex wrote."""

import pytest

from dsh_resume.ir import Plan, Read, Write, branch_of
from tests.adapters.codex import rollouts as r
from tests.support.shared import SHARED, needs_shared, shared_files

GLUED = "8c3e4d9d5603"  # Has two records on one line.
REDACTED = "ac505f4386ba"  # Its publisher replaced an image by a word.


def sample(home, ending):
    (path,) = SHARED.glob(f"agents/codex/samples/**/*{ending}.jsonl")
    return r.load(home, path)


@pytest.mark.parametrize("path", shared_files("agents/codex/samples/**/rollout-*", "corpus/codex/*/*.jsonl"))
def test_it_reads_cleanly_and_its_records_survive_a_rewrite(tmp_path, path):
    session = r.load(tmp_path, path)
    assert [note.kind for note in session.head.notes] == (["record-salvaged"] if GLUED in path.name else [])
    assert session.head.title
    assert session.head.environment.cwd
    nodes = [node for node in branch_of(session).history() if node.native]
    called = {call.id for node in nodes for call in node.calls}
    nodes = [node for node in nodes if all(result.call_id in called for result in node.results)]
    again = r.load(tmp_path, r.write(tmp_path, nodes)[0])
    assert [(node.role, node.text, node.calls) for node in again.log] == [
        (node.role, node.text, node.calls) for node in nodes
    ]


@pytest.mark.parametrize("path", shared_files("agents/codex/samples/**/rollout-*", "corpus/codex/*/*.jsonl"))
def test_nothing_normal_gives_a_warning_in_a_restore(dsh, path):
    dsh.program("claude", "")
    options = ("--cwd", dsh.project, "--max-tokens", 10**7, "--dry-run")
    notes = [note for note in dsh.json("switch", "cc", "--session", path, *options)["notes"] if note["level"] != "info"]
    # The project is not here, and thinking and messages between agents are encrypted.
    encrypted = {name for note in notes if note["kind"] == "content-dropped" for name in note["data"]["which"]}
    assert encrypted <= {"encrypted_content", "encrypted message to a subagent"}
    kinds = {note["kind"] for note in notes} - {"drift-commit", "drift-files", "reasoning-dropped", "content-dropped"}
    nodes = r.context(r.load(dsh.home, path))
    open_calls = {call.id for node in nodes for call in node.calls}
    open_calls -= {result.call_id for node in nodes for result in node.results}
    damage = {kind for ending, kind in ((GLUED, "record-salvaged"), (REDACTED, "image-invalid")) if ending in path.name}
    assert kinds == damage | ({"call-closed"} if open_calls else set())


@needs_shared
@pytest.mark.parametrize(
    ("ending", "prompts"),
    [
        ("f6bae6e64d3d", ["one", "two", "three, second try"]),
        ("4d5a86860455", ["one", "two", "only in the fork"]),
        ("79b65046e90d", ["After compaction, plums?"]),
    ],
)
def test_the_context_has_the_right_prompts(tmp_path, ending, prompts):
    assert [text for role, text in r.context_texts(sample(tmp_path, ending)) if role == "user"] == prompts


@needs_shared
def test_code_mode_unfolds(tmp_path):
    commands, mixed, failed = r.results(sample(tmp_path, "66c51986d07e"))
    assert [(step.call.action.command, step.exit_code) for step in commands.nested] == [
        ("ls", 0),
        ("cat missing.txt", 1),
    ]
    assert [type(step.call.action) for step in mixed.nested] == [Write, Plan, Read]
    assert mixed.nested[-1].content[0].media_type == "image/png"
    assert failed.is_error
