"""A finding says where a secret is without showing it, and can be allowed by itself."""

import pytest

from tests.redact.test_export import written
from tests.support.made_up import made_up
from tests.support.work import CcSession

PASSWORD, TOKEN = made_up()["password in .env"], made_up()["GitHub classic"]


@pytest.fixture
def findings(dsh):
    session = CcSession(dsh)
    session.turn("Fix the parser")
    session.turn("Show the settings", output=f"DEBUG=1\n{PASSWORD.text}")
    session.turn(f"The other is q8Zr2LmX0vT4 and then {TOKEN.text}")
    dsh.json("capture")
    return dsh.json("export", "latest", "-o", "no", code=1)["error"]["findings"]


@pytest.mark.parametrize("command", ["export", "push", "sync"])
def test_a_finding_has_the_title_the_turn_and_a_masked_excerpt(dsh, findings, command):
    (share := dsh.home / "share").mkdir()
    dsh.json("remote", "add", "drive", share)
    done = dsh(command, *(("latest", "-o", "no") if command == "export" else ()))
    shown = " ".join((done.out + done.err).split())
    password, token = findings
    assert (password["title"], password["turn"], token["turn"]) == ("Fix the parser", 2, 3)
    assert password["excerpt"] == f"DB_PASSWORD={PASSWORD.text[12]}**** (13 characters)"
    assert token["excerpt"] == "The other is **** and then ghp_**** (40 characters)"
    assert [text for text in (password["id"], '"Fix the parser", turn 2', token["excerpt"]) if text not in shown] == []
    assert [core for core in (PASSWORD.core[:4], TOKEN.core[:4]) if core in shown] == []


def test_a_title_does_not_give_its_secret_away(dsh):
    dsh.session("cc", f"{'Please do. ' * 4}Use {TOKEN.text} now", "I will.")
    shown = dsh("export", dsh.json("capture")["id"], "-o", "no").refusal()
    assert ("Please do." in shown, TOKEN.core[:4] in shown) == (True, False)


def test_one_finding_is_allowed_and_the_others_still_count(dsh, findings):
    password, token = (finding["id"] for finding in findings)
    export = ("export", "latest", "--allow-finding", password, "-o")
    assert [finding["id"] for finding in dsh.json(*export, "no", code=1)["error"]["findings"]] == [token]
    dsh.json(*export, safe := dsh.home / "safe", "--redact")
    assert [text in written(safe) for text in (PASSWORD.core, TOKEN.core, f"-{token}]")] == [True, False, True]

    dsh.configure(f"redaction: {{allow: ['{token}']}}")
    dsh.json(*export, dsh.home / "all")
    (share := dsh.home / "share").mkdir()
    dsh.json("remote", "add", "drive", share)
    assert dsh("push").code == 1
    assert dsh.json("push", "--allow-finding", password)["snapshots"]


def test_what_is_no_id_is_refused_and_not_repeated(dsh, findings):
    refusal = dsh("export", "latest", "-o", "no", "--allow-finding", PASSWORD.core).refusal()
    assert ("not the id of a finding" in refusal, PASSWORD.core in refusal) == (True, False)
