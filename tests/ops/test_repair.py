"""Repair of a session that is a file. tests/conformance/test_repair.py has the real agents resume the result."""

from pathlib import Path


def test_a_healthy_session_is_saved_and_left_alone(dsh):
    dsh.session("cc", "Hello.", "Good day.")
    before = dsh.files()
    done = dsh.json("repair")
    assert (done["changed"], done["state"], dsh.files()) == (False, "healthy", before)
    assert [each["id"] for each in dsh.json("list")] == [done["snapshot"]]
    assert "Nothing to repair" in dsh("repair").out


def test_an_unfinished_session_is_written_as_a_new_one_but_not_in_a_dry_run(dsh):
    dsh.session("cc", "Hello.", "Good day.", "Are you there?")
    before = dsh.files()
    assert "Nothing was changed" in dsh("repair", "--dry-run").out
    assert dsh.files() == before
    done = dsh.json("repair")
    assert done["title"] == "Hello. (repaired)"
    assert "Are you there?" in Path(done["path"]).read_text()
    assert before.items() < dsh.files().items()


def test_a_healthy_session_is_trimmed_on_request(dsh):
    dsh.session("cc", *(f"Message {n}. " + "word " * 2000 for n in range(40)))
    done = dsh.json("repair", "--max-tokens", 40_000)
    assert done["changed"]
    assert "window-fitted" in [note["kind"] for note in done["notes"]]


def test_a_file_has_no_undo(dsh):
    dsh.session("cc", "Hello.")
    assert "never changed in place" in dsh("repair", "--undo").refusal()
    assert dsh("repair", "--undo", "--strip-thinking").code == 2
