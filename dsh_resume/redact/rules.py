r"""Defines what a secret looks like, in two tables of rules.

To add a rule:

1. If the issuer starts the secret with a fixed prefix, such as `ghp_`, add a line to `PREFIX_RULES`. If the secret is
   known by its place, such as `mysql -p`, add a line to `CONTEXT_RULES`. The comment above each table says what its
   patterns must look like. A telling name, such as `password`, belongs in `names.py` instead.
2. Name its kind with lower-case letters and hyphens. Users see the kind in errors and in placeholders.
3. Add the shape of an example to `tests/support/made_up.py`. `tests/redact` then tries it in every spelling and format.

Text may be JSON-escaped any number of times, so a quote may follow backslashes, and a line may end in `\n`. Every
repetition that can fail must be bounded or possessive, so that a scan takes linear time whatever the text holds.
"""

from collections.abc import Callable
from typing import NamedTuple

from dsh_resume.redact.values import is_filled_in, is_key, is_literal, is_password, is_random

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


# The parts that the patterns of context rules are made of.

_QUOTE = r"""(?:\\{0,15}["'`])"""
_ASSIGN = rf"{_QUOTE}?\]?[ \t]{{0,20}}(?:=>|:=|[:=])[ \t]{{0,20}}"
_BARE = r"""[^\s"'`\\]"""
_ARGUMENT = rf"{_QUOTE}?({_BARE}{{4,200}}+)"
_LITERAL = rf"{_QUOTE}({_BARE}{{4,200}}+){_QUOTE}"
_USER = rf"{_QUOTE}?[\w.@+$-]{{0,64}}+"
# The rest of a command up to one of its options. A backslash continues it on the next line.
_OPTIONS = r"(?:[^\n\\|;&]|\\{1,8}+[\"']|\\\n|\\{3,8}+n){0,200}? "

# The lines of a private key may be numbered, quoted or marked as in a diff. A key that was cut off has no last line.
_PEM_BODY = r"(?:(?!-----)[^\x00]){0,200}?[a-z0-9+/]{32}"
_PEM = (
    rf"-----begin [a-z0-9 ]{{0,20}}private key(?: block)?-----(?={_PEM_BODY})"
    rf"""((?:(?!-----|"[:,]"|"\}})[^\x00]){{32,14000}}+(?=-----end)|(?:[^\x00]{{0,24}}?[a-z0-9+/=]{{32,}}+)++)"""
)


def _is_option_value(value: bytes) -> bool:
    """Return whether what follows a short option is a password, and not another option or a port."""
    return not value.startswith(b"-") and bool(value.strip(b"0123456789:.")) and is_literal(value)


def _option(program: str, option: str, accepts: Callable[[bytes], bool] = is_key) -> ContextRule:
    """Return the rule for a program that takes a password after an option whose name does not tell."""
    return ContextRule("password", rf"{program}(?= ){_OPTIONS}{option}{_ARGUMENT}", accepts)


# A pattern sees the text in lower case, and its capturing group is the secret. `accepts` gets that in its true case.
# Start the pattern with a literal, which `re` finds many times faster than a choice of words.
CONTEXT_RULES = (
    ContextRule("private-key", _PEM, bool),
    ContextRule("url-password", r"""://[^\s/:@"'\\]{0,200}+:([^\s/"'\\]{3,500})@(?=[\w\[])""", is_filled_in),
    ContextRule("url-token", r"://([\w-]{20,500}+)(?::x-oauth-basic|:)?@(?=\w)", is_key),
    ContextRule("slack-webhook", r"hooks\.slack\.com/(?:services|workflows|triggers)/([a-z0-9/]{30,})", is_filled_in),
    ContextRule("discord-webhook", r"/api/webhooks/\d{15,22}/([\w-]{40,})", is_filled_in),
    ContextRule("telegram-token", r":(?<=\d{8}:)(aa[\w-]{33})(?![\w-])", lambda value: value.startswith(b"AA")),
    ContextRule("bearer-token", r"bearer ([\w+/=~.-]{16,})", is_key),
    ContextRule(
        "authorization", rf"authorization{_ASSIGN}{_QUOTE}?(?:basic|token|bot) ([\w+/=.-]{{12,}})", is_filled_in
    ),
    ContextRule("registry-login", rf"auth(?<=[\"_]auth){_ASSIGN}{_QUOTE}?([a-z0-9+/]{{16,}}+=*)", is_key),
    ContextRule("signed-url", r"sig(?:(?<=[?&]sig)|(?<=-sig)nature)=([\w%+/]{30,})", is_key),
    ContextRule("cookie", rf"cookie{_ASSIGN}[^\n\\]{{0,300}}?(?:session|sid)\w{{0,9}}=([\w%+/.=-]{{16,}})", is_random),
    # Addresses without a scheme, and `.pgpass`.
    ContextRule("url-password", rf":(?<=\w:)((?:(?!:){_BARE}){{3,200}})@(?:tcp|unix)\(", is_filled_in),
    ContextRule("url-password", r"sqlplus (?:-\w )?\w{1,64}/([^\s@\"'\\]{3,200}+)", is_literal),
    ContextRule("url-password", r"jdbc:oracle:\w{1,9}:\w{1,64}/([^\s@\"'\\]{3,200}+)@", is_literal),
    ContextRule("password", rf":5432:[\w*-]{{1,64}}:[\w*-]{{1,64}}:({_BARE}{{4,200}}+)", is_literal),
    # SQL, and calls that take a user and then a password.
    ContextRule("password", rf"identified (?:with \w{{1,40}} )?by {_LITERAL}", is_literal),
    ContextRule("password", rf"identified by ({_BARE}{{6,200}}?);", is_password),
    ContextRule("password", rf"auth\w{{0,12}} ?[=:]? ?[(\[]{_USER}{_QUOTE}?, ?{_LITERAL}", is_key),
    ContextRule("password", rf"login\({_USER}{_QUOTE}?, ?{_LITERAL}", is_key),
    ContextRule("password", rf"credentials?(?:\.\w{{1,9}})?\({_USER}{_QUOTE}?, ?{_LITERAL}", is_key),
    ContextRule("password", rf"getconnection\([^\s,]{{1,200}}+, ?{_USER}{_QUOTE}?, ?{_LITERAL}", is_key),
    ContextRule("named-key", rf"jwt\.(?:sign|verify|encode|decode)\([^\n;]{{1,200}}?, ?{_LITERAL}", is_key),
    # Commands.
    ContextRule("named-key", rf"vault login {_ARGUMENT}", is_random),
    ContextRule("password", rf" -(?:u ?|-user[ =]|-proxy-user[ =]|-auth[ =]){_USER}:{_ARGUMENT}", is_key),
    ContextRule("password", rf"securestring (?:-string )?{_LITERAL}", is_literal),
    ContextRule(
        "password",
        rf"echo (?:-n )?{_QUOTE}?(?:\w{{1,32}}:)?({_BARE}{{4,200}}+){_QUOTE}? ?\| ?"
        r"(?:sudo -s|(?:sudo )?(?:ch)?passwd|[^\n|]{0,120}?--(?:password-stdin|with-token))",
        is_literal,
    ),
    ContextRule("password", rf" pass:(?!<)({_BARE}{{4,200}}+)", is_literal),
    _option("curl", rf"-(?:u|-user) {_USER}:", _is_option_value),
    _option(r"mysql\w{0,8}", "-p", _is_option_value),
    _option(r"mariadb[\w-]{0,8}", "-p", _is_option_value),
    _option("sshpass", "-p ?", is_literal),
    _option("redis-cli", "-a ", is_literal),
    _option("login", "-p "),
    _option(r"mongo\w{0,8}", "-p "),
    _option("mosquitto_[ps]ub", "-p "),
    _option("sqlcmd", "-p ?"),
    _option(r"ldap\w{3,8}", "-w "),
    _option("zip", "-p "),
    _option("7za?", "-p"),
    _option("smbclient", rf"-u {_USER}%"),
    _option("htpasswd", r"-\w{0,4}b\w{0,4} (?:\S{1,200} )??\w{1,64} "),
)
