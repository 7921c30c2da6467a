"""Tests the rules, the scanner and the redactor on text alone."""

import base64
import gzip
import json
import random
import re

import pytest
import zstandard

from dsh_resume.ir import Hunk, Image, ToolCall
from dsh_resume.redact.replace import Redactor
from dsh_resume.redact.rules import CONTEXT_RULES, PREFIX_RULES
from dsh_resume.redact.scan import PLACEHOLDER, Scanner, find_secrets, with_decompressed
from tests.support.made_up import made_up

SECRETS = made_up()
TOKEN = SECRETS["GitHub classic"].text
SPELLINGS = {
    "plain": str,
    "json": json.dumps,
    "json in json": lambda text: json.dumps(json.dumps(text)),
    "escaped slashes": lambda text: json.dumps(text).replace("/", "\\/").replace("=", "\\u003d"),
    "coloured": lambda text: json.dumps(text.replace("\n", "\n\x1b[32m", 1)),
    "numbered lines": lambda text: "".join(f"{n:6}→{line}\r\n" for n, line in enumerate(text.split("\n"))),
}


def redactor(key=b"key", patterns=(), home=None, emails=False):
    return Redactor(key, [re.compile(pattern) for pattern in patterns], home=home, emails=emails)


def test_every_rule_has_the_form_that_its_table_asks_for():
    """A group in a prefix rule would shift the kinds of all later rules."""
    assert [kind for kind, pattern in PREFIX_RULES.items() if re.compile(pattern).groups] == []
    assert [rule.kind for rule in CONTEXT_RULES if not re.compile(rule.pattern).groups] == []
    kinds = [*PREFIX_RULES, *(rule.kind for rule in CONTEXT_RULES)]
    assert [kind for kind in kinds if not PLACEHOLDER.fullmatch(f"[REDACTED-{kind}-0123abcd]")] == []


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_kind_is_replaced_in_every_spelling_and_the_result_is_clean(spelling):
    for kind, secret in (item for seed in range(5) for item in made_up(seed).items()):
        redacted = redactor().redact_text(SPELLINGS[spelling](f"Früher\n{secret.text}\nlater"))
        assert secret.core not in redacted.replace("\\/", "/"), kind
        assert "later" in redacted, kind
        assert find_secrets(redacted) == [], kind


@pytest.mark.parametrize(
    "text",
    [
        'password = os.environ["DB_PASSWORD_2"]',
        "password: Optional[str] = None",
        "api_key = settings.OPENAI_API_KEY_V2",
        "token = tokenizer.encode_batch_v2(text)",
        "secret: ${{ secrets.DEPLOY_TOKEN_2 }}",
        "postgres://user:password@localhost/db and ssh://git@example.com:22/app",
        "ghp_" + "x" * 36,
        "task-management-dashboard-component risk-" + "assessment" * 3,
        "commit " + "3f9a" * 10,
    ],
)
def test_code_and_stand_ins_are_no_secrets(text):
    assert find_secrets(text) == []


def test_a_prefix_within_ciphertext_is_chance():
    noise = base64.urlsafe_b64encode(random.Random(1).randbytes(300)).decode()
    assert find_secrets(f"{noise}-{SECRETS['OpenAI legacy'].text}{noise}") == []


@pytest.mark.parametrize("offset", [-10, (1 << 15) - 10, (1 << 15) - 36])
def test_a_secret_across_the_edge_of_a_block_is_found_whole_on_its_line(offset):
    data = b"\n" * ((1 << 20) + offset) + TOKEN.encode() + b" " * 50_000
    hits = Scanner().scan(data[start : start + 70_000] for start in range(0, len(data), 70_000))
    assert {hit[:3] for hit in hits} == {((1 << 20) + offset + 1, "github-token", TOKEN)}


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress, lambda data: data.decode().encode("utf-16")])
def test_compressed_and_utf16_text_is_scanned(pack):
    assert {hit.secret for hit in Scanner().scan(with_decompressed([pack(f"{TOKEN}\n".encode() * 50)]))} == {TOKEN}


def test_a_placeholder_depends_on_the_secret_and_the_key_alone():
    other = made_up(1)["GitHub classic"].text
    first, second, again = redactor().redact_text(f"{TOKEN} {other} {TOKEN}").split()
    assert PLACEHOLDER.fullmatch(first)
    assert first == again == redactor().redact_text(TOKEN)
    assert len({first, second, redactor(b"another").redact_text(TOKEN)}) == 3


def test_arguments_are_judged_with_their_names_and_keys_across_the_lines_of_a_hunk():
    password, key = SECRETS["password in JSON"].core, SECRETS["RSA key"]
    call = redactor().redact_value(ToolCall("1", "login", {"user": "ann", "password": password}))
    assert (call.arguments["user"], bool(PLACEHOLDER.fullmatch(call.arguments["password"]))) == ("ann", True)
    hunk = redactor().redact_value(Hunk(tuple(f"+{line}" for line in key.text.split("\n"))))
    assert key.core not in str(hunk)
    assert {line[0] for line in hunk.lines} == {"+"}


def test_a_users_pattern_replaces_its_group_and_leaves_images_whole():
    custom = redactor(patterns=[r"pin (?P<secret>\d+)", "AAAA", "z*"])
    assert PLACEHOLDER.sub("#", custom.redact_text("my pin 1234.")) == "my pin #."
    assert custom.redact_value(image := Image("image/png", "QAAAAQ==")) == image


def test_home_folders_and_addresses_are_masked():
    masked = redactor(home="/srv/ann", emails=True).redact_text(
        r"/srv/ann/a /srv/anna /Users/bob/b C:\Users\Cy\c -srv-ann-app ann@example.org git@example.org:x icon@2x.png"
    )
    assert PLACEHOLDER.sub("#", masked) == (
        r"/home/user/a /srv/anna /Users/user/b C:\Users\user\c -home-user-app # git@example.org:x icon@2x.png"
    )
