"""A restored context fits the target's window."""

import base64
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_resume.convert.fit import clip_text, plan_fit
from dsh_resume.convert.tokens import ImageSize, Size, tokens_in
from tests.support.work import CcSession, branch, kinds, words

TARGETS = ("cc", "codex", "pi")


def output(number, lines):
    return "\n".join([f"start-{number}", *(f"line {at} of the build's log" for at in range(lines)), f"end-{number}"])


def long_session(dsh, turns, lines):
    session = CcSession(dsh)
    session.user("Rename the cart")
    session.call("Write", {"file_path": f"{dsh.project}/basket.py", "content": "total = 0\n"})
    session.call("TodoWrite", {"todos": [{"content": "Update the docs", "status": "pending", "activeForm": "x"}]})
    for number in range(turns):
        session.turn(f"Request {number}.", output(number, lines), f"Answer {number}.")
    return session


def image(side):
    data = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII", 13, b"IHDR", side, 10) + bytes(9)
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


def restore(dsh, target, *options, code=0):
    return dsh.json("switch", target, "--from", "cc", *options, code=code)


def test_a_context_that_fits_is_untouched(dsh):
    long_session(dsh, 5, 500)
    restored = restore(dsh, "pi", "--strict")
    assert output(0, 500) in words(branch(dsh, restored).context())


@pytest.mark.parametrize("target", TARGETS)
def test_large_old_results_are_clipped_before_any_turn_is_summarized(dsh, target):
    session = long_session(dsh, 10, 2000)
    session.turn("Small", output("small", 20))
    session.turn("Last", output("last", 300))
    restored = restore(dsh, target, "--max-tokens", 100_000)
    sent = words(branch(dsh, restored).context())
    assert tokens_in(sent) < 60_000
    assert all(f"start-{number}" in sent and f"end-{number}" in sent for number in range(10))
    assert output("small", 20) in sent
    assert output("last", 300) in sent
    assert kinds(restored)["result-clipped"]["count"] == 10
    assert "messages-folded" not in kinds(restored)


@pytest.mark.parametrize("target", TARGETS)
def test_old_turns_are_summarized_in_a_native_compaction_and_stay_in_the_history(dsh, target):
    long_session(dsh, 300, 100)
    written = branch(dsh, restore(dsh, target, "--max-tokens", 60_000))
    summary, first, *_ = context = list(written.context())
    assert (summary.role, first.role) == ("compaction", "user")
    assert tokens_in(words(context)) < 26_000
    assert all(f"Request {number}." in words(context) for number in range(300))
    assert str(dsh.project / "basket.py") in summary.text
    assert "[ ] Update the docs" in summary.text
    assert output(0, 100) in words(written.history())


def test_a_fitted_session_is_whole_again_for_a_larger_window(dsh):
    long_session(dsh, 100, 100)
    small = restore(dsh, "pi", "--max-tokens", 30_000)
    large = dsh.json("switch", "codex", "--session", small["session_id"], "--max-tokens", 1_000_000)
    sent = words(branch(dsh, large).context())
    assert output(0, 100) in sent
    assert sent.count("[DSH-Resume]") == 1


def test_one_turn_larger_than_the_window_keeps_its_request_and_its_end(dsh):
    session = CcSession(dsh)
    session.user("Port the whole library")
    for number in range(500):
        session.call("Bash", {"command": f"port {number}"}, output(number, 50))
    sent = words(branch(dsh, restore(dsh, "pi", "--max-tokens", 40_000)).context())
    assert tokens_in(sent) < 10_000
    assert "Port the whole library" in sent
    assert output(499, 50) in sent


def test_a_giant_prompt_and_a_giant_argument_are_clipped(dsh):
    session = CcSession(dsh)
    session.user(output("prompt", 50_000))
    session.call("Write", {"file_path": "/tmp/big", "content": output("file", 50_000)})
    restored = restore(dsh, "pi")
    sent = words(branch(dsh, restored).context())
    assert tokens_in(sent) < 84_000
    assert all(marker in sent for marker in ("start-prompt", "end-prompt", "start-file", "end-file"))
    assert kinds(restored)["text-clipped"]["count"] == 2
    assert "assumption" in kinds(restored)["window-fitted"]["message"]


def test_plain_text_gets_the_summary_as_a_message(dsh):
    long_session(dsh, 300, 100)
    written = branch(dsh, restore(dsh, "pi", "--layers", "base", "--max-tokens", 40_000))
    assert written.start == 0
    assert tokens_in(words(written.context())) < 10_000
    assert "Rename the cart" in words(written.context())


@pytest.mark.parametrize(
    ("target", "settings", "kept"),
    [("codex", "", 31), ("codex", 'openai_base_url = "https://gateway.invalid/v1"', 18), ("pi", "", 18)],
)
def test_the_limits_on_images_are_those_of_the_targets_provider(dsh, target, settings, kept):
    (dsh.home / ".codex").mkdir()
    (dsh.home / ".codex/config.toml").write_text(settings)
    CcSession(dsh).user([{"type": "text", "text": "Look"}, *map(image, [10] * 30 + [2500])])
    assert words(branch(dsh, restore(dsh, target, "--max-tokens", 10**6)).context()).count("<image>") == kept


def test_the_number_of_items_is_limited_whatever_the_window(dsh):
    session = CcSession(dsh)
    for number in range(2500):
        session.turn(f"R{number}")
    assert len(list(branch(dsh, restore(dsh, "codex", "--max-tokens", 10**8)).context())) <= 8000


@pytest.mark.parametrize(("sides", "kept"), [([10] * 120, 90), ([10] * 30 + [2500], 18), ([9000, 10], 1)])
def test_the_newest_images_within_the_limits_are_kept(dsh, sides, kept):
    session = CcSession(dsh)
    for number, side in enumerate(sides):
        session.user([{"type": "text", "text": f"Picture {number}"}, image(side)])
        session.assistant("Seen.")
    restored = restore(dsh, "cc", "--max-tokens", 10**6)
    sent = words(branch(dsh, restored).context())
    assert sent.count("<image>") == kept
    assert f"Picture {len(sides) - 1}\n<image>" in sent
    assert kinds(restored)["image-over-limit"]["count"] == len(sides) - kept


@pytest.mark.parametrize(("counted", "whole"), [(150_000, True), (195_000, False), (12, False)])
def test_a_credible_count_by_the_provider_overrules_the_estimate(dsh, counted, whole):
    session = long_session(dsh, 10, 1800)
    session.user("And now?")
    session.assistant("That is all.", usage={"input_tokens": counted, "output_tokens": 4})
    assert ("result-clipped" not in kinds(restore(dsh, "cc", "--max-tokens", 200_000))) == whole


def test_shortening_is_a_loss_that_a_dry_run_reports_and_strict_refuses(dsh):
    long_session(dsh, 300, 100)
    before = dsh.files()
    dry = restore(dsh, "pi", "--dry-run")
    assert not restore(dsh, "pi", "--strict", code=3)["written"]
    assert dsh.files() == before
    assert restore(dsh, "pi")["notes"] == dry["notes"]


def test_a_window_too_small_for_anything_is_refused(dsh):
    dsh.session()
    assert "1,000 or more" in dsh("switch", "pi", "--max-tokens", 0).refusal()


_tokens = st.lists(st.integers(1, 20) | st.integers(1, 300_000), max_size=4).map(tuple)
_picture = st.builds(ImageSize, st.integers(1, 9 << 20), st.integers(0, 9000), st.integers(1600, 4784))
_pictures = st.lists(_picture, max_size=3).map(tuple)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(
        st.builds(Size, st.integers(0, 9000), _tokens, _tokens, _pictures, st.just(3), st.booleans()), max_size=40
    ),
    st.integers(500, 200_000),
)
def test_any_sizes_are_made_to_fit(sizes, room):
    plan = plan_fit(sizes, room)
    remaining = zip(plan.limits, sizes[plan.summarized :], strict=True)
    assert plan.summary_tokens + sum(limits.tokens(size) for limits, size in remaining) <= room


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text(max_size=4), st.integers(1, 900)), max_size=4), st.integers(30, 500))
def test_a_clipped_text_is_within_its_limit(runs, tokens):
    assert tokens_in(clip_text("".join(text * times for text, times in runs), tokens)) <= tokens


@pytest.mark.parametrize("room", [0, 50_000])
def test_history_past_the_target_s_limit_stays_in_the_snapshot_and_comes_back(dsh, monkeypatch, room):
    monkeypatch.setattr("dsh_synapse.write.ARCHIVE_BYTES", room)
    long_session(dsh, 100, 100)
    restored = restore(dsh, "synapse", "--max-tokens", 30_000)
    assert kinds(restored)["archive-cut"]["count"] > 200
    key = dsh.json("capture", "--adapter", "synapse", "--session", restored["session_id"])["id"]
    held = words(branch(dsh, restored).history())
    assert "start-99" in held
    assert ("start-90" in held, "start-10" in held) == (room > 0, False)
    back, onward = (dsh.json("restore", key, "--adapter", to, "--max-tokens", 1_000_000) for to in ("cc", "pi"))
    assert output(10, 100) in words(branch(dsh, back).context())
    assert "Request 10." in words(branch(dsh, onward).context())
