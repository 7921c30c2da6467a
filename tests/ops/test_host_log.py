"""`doctor --log` and `repair --log`, on made-up logs in the hosts' line format."""

import pytest

from tests.support.shared import SHARED, needs_shared

PARKED = "received prompt session={} route=parkInQueue runState=idle queueLen={} hasWaiter=false"
TAKEN = "received prompt session=A route=resolveWaiter runState=idle queueLen=0 hasWaiter=true"
STOP, CALLS, CLOSED = 'finish_reason="stop"', "finish_reason=tool_calls", "sendToClient: main SSE is closed"
NO_STREAM = "sendToClient: No stream ID found for request 5, falling back to standalone SSE"
FAILED = "diagnostic log write failed: EPERM, rename '{}' droppedLines={}"


def lines(*texts, at="22:53"):
    return "".join(f"[2026/9/29 {at}:00.208] [Info] [pid=1] [AcpView] {text}\n" for text in texts)


def causes(dsh, text, encoding="utf-8"):
    (dsh.project / "host.log").write_bytes(text.encode(encoding))
    return dsh.json("doctor", "--log", "host.log", code=dsh("doctor", "--log", "host.log").code)["findings"]


def capped(dsh, end=""):
    for name in ("host.log", "host.log.1"):
        with (dsh.project / name).open("wb") as file:
            file.seek(10 << 20)
            file.write(f"\n{lines(name)}{end}".encode())


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([], []),
        ([TAKEN, CALLS, STOP, CLOSED], []),
        ([PARKED.format("A", 1), TAKEN], []),
        ([PARKED.format("A", 1).replace("false", "true")], []),
        ([PARKED.format("B", 1), TAKEN], [("parked", "B")]),
        ([TAKEN, CLOSED, STOP, CLOSED, CLOSED], [("undelivered", "A")]),
        ([STOP, CLOSED, f"\x1b[31m{CLOSED}", CLOSED.replace(" ", "\xa0")], [("undelivered", None)]),
        ([STOP, CALLS, *[CLOSED] * 3], []),
        ([TAKEN, CLOSED, STOP, NO_STREAM], [("undelivered", "A")]),
        ([CLOSED, TAKEN, STOP, NO_STREAM], [("undelivered", "A")]),
        ([TAKEN, STOP, *[CLOSED] * 3, NO_STREAM], [("undelivered", "A")]),
        ([TAKEN, STOP, NO_STREAM], []),
        ([TAKEN, f"{STOP} received: agent=unknown,", *[CLOSED] * 3], []),
        ([*[CALLS] * 20, f"{STOP} received: agent=unknown,"], [("looping", None)]),
        ([PARKED.format("A", 1), TAKEN.replace("route=", "route=deferUntilIdle:")], []),
        ([PARKED.format("A", 1).replace("route=", "route=deferUntilIdle:")], []),
        ([CALLS] * 20, [("looping", None)]),
        ([*[CALLS] * 20, STOP], []),
        ([*[f"session=A {CALLS}"] * 20, f"session=B {STOP}"], [("looping", "A")]),
        ([f"session={name} {CALLS}" for name in "AB" * 10], []),
        ([STOP, *[CLOSED] * 3, PARKED.format("A", 1)], [("parked", "A"), ("undelivered", "A")]),
        ([f"ProcessOutput id=1 content={PARKED.format('A', 1)}"], []),
    ],
)
def test_each_cause_is_a_finding_of_its_own(dsh, texts, expected):
    assert [(each["kind"], each["session_id"]) for each in causes(dsh, lines(*texts))] == expected
    assert dsh("doctor", "--log", "host.log").code == (3 if expected else 0)


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_evidence_has_line_time_and_text(dsh, encoding, end):
    text = lines(PARKED.format("A", 1), PARKED.format("A", 2), *["No state found for connectionId \x1b[2J"] * 3)
    (found,) = causes(dsh, text.replace("\n", end), encoding)
    assert [each["line"] for each in found["evidence"]] == [1, 2, 3, 5]
    assert found["evidence"][0]["time"] == "2026-09-29T22:53:00.208"
    assert found["evidence"][0]["text"] == text.splitlines()[0]
    assert "from 1 to 2" in found["message"]
    assert "\x1b" not in dsh("doctor", "--log", "host.log").out


def test_a_log_that_a_tool_printed_is_no_evidence(dsh):
    assert not causes(dsh, lines("ProcessOutput content=") + lines(PARKED.format("A", 1), at="21:00") + lines("on"))


def test_only_the_tail_is_read(dsh):
    (found,) = causes(dsh, lines(PARKED.format("A", 1), "x" * (3 << 20), PARKED.format("B", 1), "last"))
    assert (found["session_id"], found["evidence"][0]["line"]) == ("B", -2)


@pytest.mark.parametrize("command", ["doctor", "repair"])
@pytest.mark.parametrize("name", ["missing", "folder", "prose"])
def test_what_is_no_log_is_refused(dsh, command, name):
    (dsh.project / "folder").mkdir()
    (dsh.project / "prose").write_text("Dear diary\n")
    assert name in dsh(command, "--log", name).refusal()
    assert "--log" in dsh(command, "--log", name, "--session", "x").refusal(2)


@pytest.mark.parametrize("reported_in", ["host.log", "other.log"])
def test_a_capped_log_is_renamed_aside_and_nothing_is_lost(dsh, reported_in):
    capped(dsh)
    with (dsh.project / reported_in).open("a") as file:
        file.write(lines(FAILED.format("host.log", 1), FAILED.format("host.log", 9), at="23:30"))
    (dsh.project / "host.log.capped-1").write_text("earlier")
    before = dsh.files()
    (found,) = dsh.json("doctor", "--log", "host.log", code=3)["findings"]
    assert found["kind"] == "log-capped"
    assert "from 1 to 9" in found["message"]
    assert "Would rename" in dsh("repair", "--log", "host.log", "--dry-run").out
    assert dsh.files() == before

    assert dsh.json("repair", "--log", "host.log")["changed"]
    for name in ("host.log", "host.log.1"):
        before[dsh.project / f"{name}.capped-2"] = before.pop(dsh.project / name)
    assert dsh.files() == before


@pytest.mark.parametrize("why", ["no failure", "got over it", "another log", "no older part"])
def test_a_log_that_is_not_capped_is_left_alone(dsh, why):
    failure = lines(FAILED.format("host.log", 1))
    capped(dsh, {"got over it": failure + lines("on", at="23:30"), "no older part": failure}.get(why, ""))
    if why == "another log":
        (dsh.project / "other.log").write_text(lines(FAILED.format("my-host.log", 1)))
    if why == "no older part":
        (dsh.project / "host.log.1").unlink()
    before = sorted(dsh.project.iterdir())
    assert dsh.json("repair", "--log", "host.log") == {"log": "host.log", "changed": False, "renamed": []}
    assert sorted(dsh.project.iterdir()) == before


# As JavaScript's `Intl.DateTimeFormat` writes one time.
TIMES = {
    "en-US": "3/4/2026, 5:41:03 PM",
    "en-GB": "04/03/2026, 17:41:03",
    "en-AU": "04/03/2026, 5:41:03 pm",
    "en-CA": "2026-03-04, 5:41:03 p.m.",
    "de-DE": "4.3.2026, 17:41:03",
    "fr-FR": "04/03/2026 17:41:03",
    "fr-CA": "2026-03-04 17 h 41 min 03 s",
    "fi-FI": "4.3.2026 klo 17.41.03",
    "sv-SE": "2026-03-04 17:41:03",
    "es-MX": "4/3/2026, 5:41:03 p.m.",
    "es-CO": "4/3/2026, 5:41:03 p. m.",
    "el-GR": "4/3/2026, 5:41:03 μ.μ.",
    "hu-HU": "2026. 03. 04. 17:41:03",
    "zh-CN": "2026/3/4 17:41:03",
    "zh-TW": "2026/3/4\u2009下午5:41:03",
    "ja-JP": "2026/3/4 17:41:03",
    "ko-KR": "2026. 3. 4. 오후 5:41:03",
    "vi-VN": "17:41:03 4/3/2026",
    "th-TH": "4/3/2569 17:41:03",
    "ar-EG": "\u0664\u200f/\u0663\u200f/\u0662\u0660\u0662\u0666\u060c \u0665:\u0664\u0661:\u0660\u0663 \u0645",
    "bg-BG": "4.03.2026 г., 17:41:03 ч.",
}


@pytest.mark.parametrize("locale", TIMES)
def test_the_time_is_read_in_any_locale(dsh, locale):
    (found,) = causes(dsh, f"[{TIMES[locale]}.040] [Info] {PARKED.format('A', 1)}\n")
    assert found["evidence"][0]["time"] == "2026-03-04T17:41:03.040"


@needs_shared
def test_a_real_log_shows_the_client_that_left_and_not_the_turns_before(dsh):
    text = (SHARED / "agents/codebuddy/samples/client-dropped.log").read_text("utf-8")
    (found,) = causes(dsh, text)
    assert (found["kind"], found["session_id"]) == ("undelivered", "01a2ae4a-5f32-7c70-a555-7f5831a36a45")
    assert causes(dsh, text[: text.index("[12/25/2026, 5:41:07")]) == []
