"""Made-up secrets, assembled when asked for, so that no file holds a key-shaped string."""

import random
import string
from typing import NamedTuple

_ALNUM, _HEX, _UPPER = string.ascii_letters + string.digits, "0123456789abcdef", string.ascii_uppercase + "234567"


class Secret(NamedTuple):
    """`text` is how it turns up. `core` is a random part of that, which must never be seen again."""

    text: str
    core: str


# In a shape, `{a40}` is 40 letters and digits; `h` is hex, `u` upper case, `b` base64, `w` URL-safe base64, `d` digits.
_ALPHABETS = {"a": _ALNUM, "h": _HEX, "u": _UPPER, "b": _ALNUM + "+/", "w": _ALNUM + "-_", "d": string.digits}
_PEM = "-----{{}} {0} PRIVATE KEY-----".format
_SHAPES = {
    "Anthropic": "sk-ant-api03-{w93}AA",
    "OpenAI project": "sk-proj-{w74}T3BlbkFJ{w74}",
    "OpenAI legacy": "sk-{a20}T3BlbkFJ{a20}",
    "OpenRouter": "sk-or-v1-{h64}",
    "Groq": "gsk_{a52}",
    "xAI": "xai-{a80}",
    "Hugging Face": "hf_{a34}",
    "AWS key id": "AKIA{u16}",
    "AWS secret": "aws_secret_access_key = {b40}",
    "Google API": "AIza{w35}",
    "Google OAuth": "ya29.{w90}",
    "Azure storage": "AccountName=demo;AccountKey={b86}==;",
    "DigitalOcean": "dop_v1_{h64}",
    "GitHub classic": "ghp_{a36}",
    "GitHub fine-grained": "github_pat_{a22}_{a59}",
    "GitLab": "glpat-{w20}",
    "npm": "npm_{a36}",
    "PyPI": "pypi-AgEIcHlwaS5vcmc{w90}",
    "Docker Hub": "dckr_pat_{w27}",
    "Slack bot": "xoxb-{d12}-{d12}-{a24}",
    "Slack webhook": "https://hooks.slack.com/services/T{u8}/B{u10}/{a24}",
    "Telegram": "{d10}:AA{w33}",
    "Stripe": "sk_live_{a24}",
    "SendGrid": "SG.{w22}.{w43}",
    "Twilio": "SK{h32}",
    "Shopify": "shpat_{h32}",
    "Vault": "hvs.{w95}",
    "age": "AGE-SECRET-KEY-1{u58}",
    "JWT": "eyJhbGciOiJIUzI1NiJ9.eyJzdWIi{a31}.{w43}",
    "RSA key": "\n".join([_PEM("RSA").format("BEGIN"), *["{b64}"] * 4, "{b18}==", _PEM("RSA").format("END")]),
    "SSH key, cut off": "\n".join([_PEM("OPENSSH").format("BEGIN"), *["{b70}"] * 3]),
    "database URL": "postgres://app:{a14}@db.example.com/shop",
    "git URL": "https://{h40}@git.example.com/team/shop.git",
    "bearer": "Authorization: Bearer {a39}7",
    "basic": "Authorization: Basic {b28}",
    "password in JSON": '{{"password": "{a12}7"}}',
    "password in .env": "DB_PASSWORD={a12}7",
    "named key": "export SERVICE_API_KEY='{h32}'",
}


def made_up(seed=0):
    """One secret of each kind, by kind."""
    rng, secrets = random.Random(seed), {}
    for kind, shape in _SHAPES.items():
        text, parts = "", []
        for literal, field, _, _ in string.Formatter().parse(shape):
            parts.append("".join(rng.choices(_ALPHABETS[field[0]], k=int(field[1:]))) if field else "")
            text += literal + parts[-1]
        secrets[kind] = Secret(text, max(reversed(parts), key=len))
    return secrets
