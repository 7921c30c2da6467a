"""A secret is found by its telling name, in every usual form, and code that only handles secrets is left alone."""

import base64
import json
import random

import pytest

from dsh_resume.redact.scan import Scanner, find_secrets
from tests.support.secret_forms import HARMLESS, KEY_FORMS, PASSWORD_FORMS, SPELLINGS, filled, made_up_values, missed
from tests.support.work import CcSession


@pytest.mark.parametrize(("forms", "passwords"), [(PASSWORD_FORMS, True), (KEY_FORMS, False)])
def test_every_value_is_found_whole_in_every_form_and_spelling(forms, passwords):
    assert missed(forms, find_secrets, passwords=passwords)[1] == []


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_code_and_examples_are_no_secrets(spelling):
    assert [text for text in HARMLESS if find_secrets(SPELLINGS[spelling](filled(text)))] == []


@pytest.mark.parametrize(
    ("form", "value"),
    [
        ("DB_PASSWORD=§", "correcthorse"),
        ("DB_PASSWORD=§", "19840412"),
        ("DB_PASSWORD=§", "$3cr;et(!,x"),
        ("JWT_SECRET=§", "keyboardcat"),
        ('passphrase = "§"', "correct horse battery staple"),
        ('{"password": "§"}', 'qu\\"ote77'),
        ("Pwd=§;Database=shop", "hunter22"),
        ("sqlplus -s scott/§@orcl", "Tig3r9x"),
        ("API_KEY=§ next", "a1B2c3" * 400),
    ],
)
def test_a_secret_ends_where_its_value_does(form, value):
    text = filled(form, value)
    assert [text[start:end] for start, end, _ in find_secrets(text)] == [value]


def test_compressed_bytes_and_their_base64_hold_no_secrets():
    noise = random.Random(1).randbytes(2_000_000)
    assert list(Scanner().scan([noise, base64.b64encode(noise[:500_000])])) == []


def test_no_form_is_left_in_a_redacted_export(dsh):
    session, values = CcSession(dsh), []
    for seed, form in enumerate([*PASSWORD_FORMS, *KEY_FORMS]):
        values.append(made_up_values(seed, passwords=False)[0])
        session.turn("Go on", output=filled(form, values[-1]))
    session.call("deploy", {"env": [{"name": "DB_PASSWORD", "value": "swordfish"}], "args": ["--password", "tiger7!"]})
    dsh.json("export", dsh.json("capture")["id"], "--redact", "--format", "ir", "-o", out := dsh.home / "out")
    assert [value for value in (*values, "swordfish", "tiger7!") if value in out.read_text()] == []
    assert len(json.loads(out.read_text())["messages"]) > len(values)
