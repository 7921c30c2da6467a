r"""Defines what a secret looks like, in two tables of rules.

To add a rule:

1. If the issuer starts the secret with a fixed prefix, such as `ghp_`, add a line to `PREFIX_RULES`. If the secret is
   known by the text before it, such as `password=`, add a line to `CONTEXT_RULES`. The comment above each table says
   what its patterns must look like.
2. Name its kind with lower-case letters and hyphens. Users see the kind in errors and in placeholders.
3. Add the shape of an example to `tests/support/made_up.py`. `tests/redact` then tries it in every spelling and format.

Text may be JSON-escaped any number of times, so a quote may follow backslashes, and a line may end in `\n`. Every
repetition that can fail must be bounded or possessive, so that a scan takes linear time whatever the text holds.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

# Each kind maps to a pattern that matches the whole secret. The pattern has no capturing group, and sees only runs of
# at least 20 letters, digits and `_.+/=-`. Where two patterns match, the earlier one names the kind.
PREFIX_RULES = {
    "anthropic-key": r"sk-ant-[a-z]{2,8}\d\d-[\w-]{20,}",
    "openrouter-key": r"sk-or-v1-[0-9a-f]{32,}",
    "openai-key": r"sk-(?:proj|svcacct|admin)-[\w-]{20,}|sk-[A-Za-z0-9]{20,}",
    "groq-key": r"gsk_[A-Za-z0-9]{40,}",
    "xai-key": r"xai-[A-Za-z0-9]{40,}",
    "perplexity-key": r"pplx-[A-Za-z0-9]{40,}",
    "replicate-token": r"r8_[A-Za-z0-9]{35,}",
    "huggingface-token": r"hf_[A-Za-z0-9]{30,}",
    "langsmith-key": r"lsv2_(?:pt|sk)_[0-9a-f_]{32,}",
    "aws-key-id": r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9+/])",
    "google-key": r"AIza[\w-]{35}(?![\w+/-])",
    "google-oauth": r"ya29\.[\w.-]{30,}|GOCSPX-[\w-]{24,}",
    "digitalocean-token": r"do[opr]_v1_[0-9a-f]{64}",
    "github-token": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}",
    "gitlab-token": r"gl(?:pat|rt|dt|ptt)-[\w-]{20,}(?:\.\w{2}\.\w{9})?",
    "npm-token": r"npm_[A-Za-z0-9]{36,}",
    "pypi-token": r"pypi-Ag[\w-]{40,}",
    "rubygems-key": r"rubygems_[0-9a-f]{48}",
    "docker-token": r"dckr_[po]at_[\w-]{24,}",
    "slack-token": r"(?:xox[abeprs]|xapp)-\d[A-Za-z0-9-]{18,}",
    "stripe-key": r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/]{24,}",
    "sendgrid-key": r"SG\.[\w-]{16,32}\.[\w-]{32,}",
    "twilio-key": r"SK[0-9a-f]{32}(?!\w)",
    "mailgun-key": r"key-[0-9a-f]{32}(?!\w)",
    "shopify-token": r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32}",
    "linear-key": r"lin_api_[A-Za-z0-9]{32,}",
    "notion-token": r"ntn_[A-Za-z0-9]{40,}",
    "atlassian-token": r"ATATT3[\w=-]{40,}",
    "databricks-token": r"dapi[0-9a-f]{32}",
    "supabase-key": r"sbp_[0-9a-f]{40}|sb_secret_[\w-]{24,}",
    "sentry-token": r"sntry[su]_[\w+/=]{40,}",
    "grafana-token": r"gl(?:sa|c)_[\w+/=]{32,}",
    "vault-token": r"hv[sb]\.[\w-]{24,}",
    "tailscale-key": r"tskey-[a-z]{3,8}-[\w-]{20,}",
    "age-key": r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
    "jwt": r"eyJ[\w-]{8,2000}+\.eyJ[\w-]{8,20000}+\.[\w-]{16,}",
}


class ContextRule(NamedTuple):
    """A rule for a secret that is known by the text before it. `accepts` tells a secret from a harmless value."""

    kind: str
    pattern: str
    accepts: Callable[[bytes], bool]


# The checks for `accepts`, and the harmless values that they know.

_STAND_IN = re.compile(rb"(?i)x{6}|\*{3}|\.{3}|redacted|placeholder|your[_-]|[_-]here$|^[$<{%\[(]")
_EXAMPLE_VALUES = {b"password", b"pass", b"passwd", b"pwd", b"secret", b"token", b"x-oauth-basic"}
_CODE = re.compile(rb"[A-Za-z_]\w{0,30}(?:\.[A-Za-z_]\w{0,30})+|[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|(?:~|\.{0,2})/[a-z._].*")
_WORDS = re.compile(rb"(?:[A-Z]?[a-z]{2,20}+[_.:/-]?|[A-Z]{2,9}+[_-]?)++")


def is_filled_in(value: bytes) -> bool:
    """Return whether a value is something other than what documentation puts in the place of a secret."""
    return not _STAND_IN.search(value) and value.lower() not in _EXAMPLE_VALUES


def _is_password(value: bytes) -> bool:
    """Return whether a value has letters and also digits or symbols, and is not a name or a path from code."""
    if not re.search(rb"[A-Za-z]", value) or not re.search(rb"[\d!@#$%^&*+]", value):
        return False
    could_be_base64 = b"/" in value and value.lower() != value
    if _CODE.fullmatch(value) and not could_be_base64:
        return False
    return is_filled_in(value)


def _is_key(value: bytes) -> bool:
    """Return whether a value looks like a password, or is a long mix of upper and lower case that spells no words."""
    if _is_password(value):
        return True
    has_both_cases = value.lower() != value and value.upper() != value
    if not has_both_cases or len(value) < 20:
        return False
    return not _WORDS.fullmatch(value) and not _CODE.fullmatch(value) and is_filled_in(value)


# The parts that the patterns of context rules are made of.

_QUOTE = r"""(?:\\{0,15}["'`])"""
_ASSIGN = rf"{_QUOTE}?\]?[ \t]{{0,20}}(?:=>|:=|[:=])[ \t]{{0,20}}"
_KEY = rf"{_ASSIGN}{_QUOTE}?([\w+/~.-][\w+/=~.:!@#$%^*-]{{15,}}+)(?![(\[])"
_PASSWORD = rf"""{_ASSIGN}(?:{_QUOTE}([^\s"'`\\]{{6,200}}+){_QUOTE}|([^\s"'`\\,;()\[\]{{}}<>]{{6,200}}+)(?![(\[]))"""

# The lines of a private key may be numbered, quoted or marked as in a diff. A key that was cut off has no last line.
_PEM_BODY = r"(?:(?!-----)[^\x00]){0,200}?[a-z0-9+/]{32}"
_PEM = (
    rf"-----begin [a-z0-9 ]{{0,20}}private key(?: block)?-----(?={_PEM_BODY})"
    rf"""((?:(?!-----|"[:,]"|"\}})[^\x00]){{32,14000}}+(?=-----end)|(?:[^\x00]{{0,24}}?[a-z0-9+/=]{{32,}}+)++)"""
)

# "key" announces a secret only after one of these words, as in `api_key`.
_KEY_WORDS = ("api", "access", "secret", "private", "account", "auth", "signing", "encryption", "master", "license")
_AFTER_KEY_WORD = "|".join(f"(?<={word}{gap}key)" for word in _KEY_WORDS for gap in ("", "[_ -]"))

# A pattern sees the text in lower case, and its capturing group is the secret. `accepts` gets that in its true case.
# Start the pattern with a literal, which `re` finds many times faster than a choice of words.
CONTEXT_RULES = (
    ContextRule("private-key", _PEM, bool),
    ContextRule("url-password", r"""://[^\s/:@"'\\]{0,200}+:([^\s/"'\\]{3,500})@(?=[\w\[])""", is_filled_in),
    ContextRule("url-token", r"://([\w-]{20,500}+)(?::x-oauth-basic|:)?@(?=\w)", _is_key),
    ContextRule("slack-webhook", r"hooks\.slack\.com/(?:services|workflows|triggers)/([a-z0-9/]{30,})", is_filled_in),
    ContextRule("discord-webhook", r"/api/webhooks/\d{15,22}/([\w-]{40,})", is_filled_in),
    ContextRule("telegram-token", r":(?<=\d{8}:)(aa[\w-]{33})(?![\w-])", lambda value: value.startswith(b"AA")),
    ContextRule("bearer-token", r"bearer ([\w+/=~.-]{16,})", _is_key),
    ContextRule(
        "authorization", rf"authorization{_ASSIGN}{_QUOTE}?(?:basic|token|bot) ([\w+/=.-]{{12,}})", is_filled_in
    ),
    ContextRule("registry-login", rf"auth(?<=[\"_]auth){_ASSIGN}{_QUOTE}?([a-z0-9+/]{{16,}}+=*)", _is_key),
    ContextRule("signed-url", r"sig(?:(?<=[?&]sig)|(?<=-sig)nature)=([\w%+/]{30,})", _is_key),
    ContextRule("password", rf"pass(?:word|wd|phrase|(?<=_pass)){_PASSWORD}", _is_password),
    ContextRule("password", r"""--password ["']?([^\s"'`\\]{6,200}+)""", _is_password),
    ContextRule("named-key", rf"key(?:{_AFTER_KEY_WORD})(?:_base)?{_KEY}", _is_key),
    ContextRule("named-key", rf"secret{_KEY}", _is_key),
    ContextRule("named-key", rf"token{_KEY}", _is_key),
    ContextRule("named-key", rf"credential{_KEY}", _is_key),
)
