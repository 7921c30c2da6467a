"""A session that returns to its agent gets that agent's own records back."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.windows import in_json
from tests.support.work import CcSession, branch, kinds, words

THINKING = {"type": "thinking", "thinking": "The total is off by one.", "signature": "c2lnbmVk" * 8}
GREP = {"pattern": "total", "output_mode": "content", "head_limit": 7}


@pytest.fixture
def original(dsh):
    session = CcSession(dsh)
    session.user("Fix the total")
    session.call("Grep", GREP, "cart.py: total", THINKING)
    session.assistant("It is in cart.py.")
    return {"adapter": "cc", "session_id": session.id}


def move(dsh, session, target, *options):
    return dsh.json("switch", target, "--from", session["adapter"], "--session", session["session_id"], *options)


def go_on(dsh, restored, prompt):
    """Add a turn, as that agent would."""
    path = Path(restored["path"])
    if restored["adapter"] == "cc":
        return CcSession(dsh, restored).turn(prompt)
    for role, text in (("user", prompt), ("assistant", f"Did: {prompt}")):
        last = json.loads(path.read_bytes().splitlines()[-1])
        if restored["adapter"] == "pi":
            message = {"role": role, "content": [{"type": "text", "text": text}], "stopReason": "stop"}
            append_pi(path, {"type": "message", "message": message})
        else:
            content = [{"type": "input_text" if role == "user" else "output_text", "text": text}]
            payload = {"type": "message", "role": role, "content": content}
            append(path, last | {"type": "response_item", "ordinal": last["ordinal"] + 1, "payload": payload})
    return None


def append_pi(path, fields):
    last = json.loads(path.read_bytes().splitlines()[-1])
    append(path, {"id": last["id"] + "x", "parentId": last["id"], "timestamp": last["timestamp"]} | fields)


def append(path, record):
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")


def blocks(restored):
    records = map(json.loads, Path(restored["path"]).read_bytes().splitlines())
    return [block for record in records if record["type"] == "assistant" for block in record["message"]["content"]]


def has_originals(restored):
    return THINKING in blocks(restored) and any(block.get("input") == GREP for block in blocks(restored))


@pytest.mark.parametrize(
    "route", [["codex"], ["pi"], ["codex", "pi"], ["pi", "cc", "codex", "codex", "pi"]], ids="-".join
)
def test_the_shared_past_is_the_original_and_each_later_turn_follows_once(dsh, original, route):
    session = original
    for number, agent in enumerate(route):
        session = move(dsh, session, agent)
        go_on(dsh, session, f"Step {number}")
    back = move(dsh, session, "cc", "--strict")
    context = list(branch(dsh, back).context())
    assert has_originals(back)
    assert [node.text for node in context if node.role == "user"] == [
        "Fix the total",
        *(f"Step {number}" for number in range(len(route))),
    ]
    assert words(context).count("[DSH-Resume]") == 1
    assert "original-records" in kinds(back)


@pytest.mark.parametrize("options", [("--layers", "base"), ("--max-tokens", 10_000)], ids=["base", "fitted"])
def test_what_the_first_move_lost_is_back(dsh, original, options):
    session = CcSession(dsh, original | {"path": next(dsh.home.glob(".claude/projects/*/*.jsonl"))})
    for number in range(40):
        session.turn(f"Build {number}", f"a long log {number} " * 300)
    away = move(dsh, original, "pi", *options)
    go_on(dsh, away, "Step")
    back = move(dsh, away, "cc", "--strict")
    sent = words(branch(dsh, back).context())
    assert has_originals(back)
    assert all(f"a long log {number} " * 300 in sent for number in (0, 39))
    assert "Did: Step" in sent


def test_a_compaction_made_meanwhile_is_respected(dsh, original):
    away = move(dsh, original, "pi")
    go_on(dsh, away, "Step")
    append_pi(Path(away["path"]), {"type": "compaction", "summary": "All is well.", "firstKeptEntryId": "none"})
    go_on(dsh, away, "Later")
    back = move(dsh, away, "cc")
    written = branch(dsh, back)
    assert [node.text for node in written.context()][:2] == ["All is well.", "Later"]
    assert [node.text for node in written.history() if node.role == "user"] == ["Fix the total", "Step", "Later"]
    assert has_originals(back)


def test_a_changed_past_is_translated_with_a_note(dsh, original):
    away = move(dsh, original, "pi")
    path = Path(away["path"])
    path.write_text(path.read_text().replace("It is in cart.py.", "It is in basket.py."))
    back = move(dsh, away, "cc")
    assert "has changed" in kinds(back)["origin-unusable"]["message"]
    assert "It is in basket.py." in words(branch(dsh, back).context())
    assert THINKING not in blocks(back)


def test_an_origin_that_is_not_in_the_store_is_translated_with_a_note(dsh, original):
    away = move(dsh, original, "pi")
    shutil.rmtree(dsh.store)
    back = move(dsh, away, "cc")
    assert "not in the store" in kinds(back)["origin-unusable"]["message"]
    assert "It is in cart.py." in words(branch(dsh, back).context())


def test_own_calls_follow_the_project_unless_they_are_signed(dsh):
    session, moved = CcSession(dsh), dsh.home / "moved"
    moved.mkdir()
    session.user("Look")
    session.call("Read", {"file_path": f"{dsh.project}/a.py"})
    session.call("Read", {"file_path": f"{dsh.project}/b.py"}, "ok", THINKING)
    restored = dsh.json("switch", "cc", "--from", "cc", "--cwd", moved)
    paths = [block["input"]["file_path"] for block in blocks(restored) if "input" in block]
    assert paths == [str(moved / "a.py"), f"{dsh.project}/b.py"]
    assert in_json(f"was in {dsh.project} and is now in {moved}") in Path(restored["path"]).read_text()
