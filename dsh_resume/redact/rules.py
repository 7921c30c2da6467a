"""What a secret looks like. Each pattern's group is the secret.

Text may be JSON-escaped any number of times, so a quote may follow backslashes, and a line may end in `\n`.
Every repetition that can fail is bounded or possessive: the time is linear in the text, whatever it holds.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

_TOKENS = {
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

TOKEN_KINDS = tuple(_TOKENS)

_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrtbf])|(?<=%[0-9A-F]{2})|(?<=[\[;\d]\dm)|(?<=\[m))"

TOKEN = re.compile(f"{_START}(?:{'|'.join(f'({each})' for each in _TOKENS.values())})".encode())
"""Keys that their issuer marks with a prefix. Group n is of the kind `TOKEN_KINDS[n - 1]`."""

TOKEN_BYTES = bytes(byte for byte in range(128) if re.fullmatch(r"[\w.+/=-]", chr(byte)))

SHORTEST_TOKEN = 20

_STAND_IN = re.compile(rb"(?i)x{6}|\*{3}|\.{3}|redacted|placeholder|your[_-]|[_-]here$|^[$<{%\[(]")

_CODE = re.compile(rb"[A-Za-z_]\w{0,30}(?:\.[A-Za-z_]\w{0,30})+|[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|(?:~|\.{0,2})/[a-z._].*")

_WORDS = re.compile(rb"(?:[A-Z]?[a-z]{2,20}+[_.:/-]?|[A-Z]{2,9}+[_-]?)++")

_USUAL = {b"password", b"pass", b"passwd", b"pwd", b"secret", b"token", b"x-oauth-basic"}


def is_filled_in(value: bytes) -> bool:
    """Not what documentation puts in a secret's place."""
    return not _STAND_IN.search(value) and value.lower() not in _USUAL


def _is_password(value: bytes) -> bool:
    """Neither plain words nor a name in code."""
    is_code = _CODE.fullmatch(value) and (b"/" not in value or value.lower() == value)
    has_both = re.search(rb"[A-Za-z]", value) and re.search(rb"[\d!@#$%^&*+]", value)
    return bool(has_both) and not is_code and is_filled_in(value)


def _is_key(value: bytes) -> bool:
    mixed = value.lower() != value != value.upper() and len(value) >= 20 and not _WORDS.fullmatch(value)
    return _is_password(value) or (mixed and not _CODE.fullmatch(value) and is_filled_in(value))


class Rule(NamedTuple):
    """A secret that is known by what stands before it. The pattern sees lower case, and `accepts` the true text.

    Each pattern opens with a literal, which `re` finds many times faster than a choice of words.
    """

    kind: str
    pattern: re.Pattern[bytes]
    accepts: Callable[[bytes], bool]


_QUOTE = r"""(?:\\{0,15}["'`])"""

_IS = rf"{_QUOTE}?\]?[ \t]{{0,20}}(?:=>|:=|[:=])[ \t]{{0,20}}"

_KEY = rf"{_IS}{_QUOTE}?([\w+/~.-][\w+/=~.:!@#$%^*-]{{15,}}+)(?![(\[])"

_PASSWORD = rf"""{_IS}(?:{_QUOTE}([^\s"'`\\]{{6,200}}+){_QUOTE}|([^\s"'`\\,;()\[\]{{}}<>]{{6,200}}+)(?![(\[]))"""

# Lines may be numbered, quoted or marked as in a diff. A key that was cut off has no last line.
_PEM_BODY = r"(?:(?!-----)[^\x00]){0,200}?[a-z0-9+/]{32}"

_PEM = (
    rf"-----begin [a-z0-9 ]{{0,20}}private key(?: block)?-----(?={_PEM_BODY})"
    rf"""((?:(?!-----|"[:,]"|"\}})[^\x00]){{32,14000}}+(?=-----end)|(?:[^\x00]{{0,24}}?[a-z0-9+/=]{{32,}}+)++)"""
)

_NAMES = ("secret", "token", "credential")

_KEY_OWNERS = ("api", "access", "secret", "private", "account", "auth", "signing", "encryption", "master", "license")

_AFTER_OWNER = "|".join(f"(?<={owner}{gap}key)" for owner in _KEY_OWNERS for gap in ("", "[_ -]"))

RULES = tuple(
    Rule(kind, re.compile(pattern.encode()), accepts)
    for kind, pattern, accepts in (
        ("private-key", _PEM, bool),
        ("url-password", r"""://[^\s/:@"'\\]{0,200}+:([^\s/"'\\]{3,500})@(?=[\w\[])""", is_filled_in),
        ("url-token", r"://([\w-]{20,500}+)(?::x-oauth-basic|:)?@(?=\w)", _is_key),
        ("slack-webhook", r"hooks\.slack\.com/(?:services|workflows|triggers)/([a-z0-9/]{30,})", is_filled_in),
        ("discord-webhook", r"/api/webhooks/\d{15,22}/([\w-]{40,})", is_filled_in),
        ("telegram-token", r":(?<=\d{8}:)(aa[\w-]{33})(?![\w-])", lambda value: value.startswith(b"AA")),
        ("bearer-token", r"bearer ([\w+/=~.-]{16,})", _is_key),
        ("authorization", rf"authorization{_IS}{_QUOTE}?(?:basic|token|bot) ([\w+/=.-]{{12,}})", is_filled_in),
        ("registry-login", rf"auth(?<=[\"_]auth){_IS}{_QUOTE}?([a-z0-9+/]{{16,}}+=*)", _is_key),
        ("signed-url", r"sig(?:(?<=[?&]sig)|(?<=-sig)nature)=([\w%+/]{30,})", _is_key),
        ("password", rf"pass(?:word|wd|phrase|(?<=_pass)){_PASSWORD}", _is_password),
        ("password", r"""--password ["']?([^\s"'`\\]{6,200}+)""", _is_password),
        ("named-key", rf"key(?:{_AFTER_OWNER})(?:_base)?{_KEY}", _is_key),
        *(("named-key", rf"{name}{_KEY}", _is_key) for name in _NAMES),
    )
)
