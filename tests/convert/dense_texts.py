"""Texts that take many tokens for their length, made from a seed so that their token counts can be recorded."""

import base64
import hashlib
import json
import uuid
from random import Random

NAMES = ("cart", "left-pad", "index", "parser", "utils", "config", "yargs", "lodash", "report", "zlib", "basket")


def _lines(line):
    """Turn a function that makes one line into one that makes a text of a given length."""

    def text(length, seed=0):
        random, lines, total = Random(seed), [], 0
        while total < length:
            lines.append(line(random, len(lines)))
            total += len(lines[-1])
        return "\n".join(lines)[:length]

    return text


def _hex_dump(random, number):
    data = random.randbytes(16)
    shown = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in data)
    return f"{number * 16:08x}  {data[:8].hex(' ')}  {data[8:].hex(' ')}  |{shown}|"


def _base64(random, size):
    return base64.b64encode(random.randbytes(size)).decode()


def _version(random):
    return f"{random.randrange(9)}.{random.randrange(30)}.{random.randrange(12)}"


def _lock_entry(random, _):
    entry = {"version": _version(random), "integrity": f"sha512-{_base64(random, 64)}", "dev": True}
    return json.dumps({f"node_modules/{random.choice(NAMES)}": entry}, indent=2)


def _listing(random, _):
    mode, day = random.choice(["-rw-r--r--", "drwxr-xr-x"]), random.randrange(1, 29)
    time = f"{random.randrange(24):02}:{random.randrange(60):02}"
    return f"{mode} 1 dev dev {random.randrange(99999):6} Dec {day:2} {time} {random.choice(NAMES)}.py"


def _log_line(random, number):
    request = uuid.UUID(bytes=random.randbytes(16))
    return f"2026-03-04T05:{number % 60:02}:07.{random.randrange(999):03}Z INFO request={request} status=200"


DENSE = {
    "hex dump": _lines(_hex_dump),
    "xxd": _lines(lambda random, number: f"{number * 16:08x}: {random.randbytes(16).hex(' ', 2)}"),
    "number table": _lines(lambda random, _: " ".join(f"{random.uniform(-99, 999):9.3f}" for _ in range(8))),
    "small numbers": _lines(lambda random, _: " ".join(str(random.randrange(20)) for _ in range(30))),
    "csv": _lines(lambda random, number: f"{number},{random.randrange(500)},{random.random():.4f},{number % 2}"),
    "checksums": _lines(
        lambda random, _: f"{hashlib.sha256(random.randbytes(8)).hexdigest()}  src/{random.choice(NAMES)}.py"
    ),
    "uuid log": _lines(_log_line),
    "lock file": _lines(_lock_entry),
    "ls -l": _lines(_listing),
    "base64": _lines(lambda random, _: _base64(random, 57)),
    "base64 with an ellipsis": _lines(lambda random, number: "…" * (number == 0) + _base64(random, 3000)),
    "colored output": _lines(
        lambda random, _: f"\x1b[32m✓\x1b[0m {random.choice(NAMES)} \x1b[2m{_version(random)}\x1b[0m"
    ),
}
