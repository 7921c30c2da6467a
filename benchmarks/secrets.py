"""Compares our rules with detect-secrets: recall, false alarms and speed.

Ten made-up secrets of each of 38 kinds are planted, each as plain text and within a JSON record. The false alarms and
the speed are from the public corpus. detect-secrets runs without its two entropy rules, which flag ids and signatures.

Made-up values are also put into forms of env files, code, config and commands: plain, in JSON, and in JSON within JSON.
The later set of forms was written after the rules were tuned on the first, by the same model. Rules for five of its
forms were added afterwards, so the figure that is printed for it is no longer that of untried forms.
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.support.installs import pypi_program
from benchmarks.support.measure import offline
from benchmarks.support.secret_forms import LATER_KEY_FORMS, LATER_PASSWORD_FORMS
from dsh_resume.redact.scan import find_secrets
from tests.support.made_up import made_up
from tests.support.secret_forms import KEY_FORMS, PASSWORD_FORMS, missed
from tests.support.shared import SHARED

SEEDS = 10
Hits = set[tuple[str, str, str]]  # file, kind, and the secret or its hash

_SCAN = """
import json, pathlib
from dsh_resume.redact.scan import Scanner
files = sorted(pathlib.Path().iterdir())
print(json.dumps([(f.name, hit.kind, hit.secret) for f in files for hit in Scanner().scan([f.read_bytes()])]))
"""


def run(folder: Path, *command: str | Path) -> str:
    env = {"HOME": str(folder.parent), "PATH": "/usr/bin:/bin"}
    done = subprocess.run([*offline(), *command], cwd=folder, env=env, capture_output=True, text=True, check=True)
    return done.stdout


def dsh_scanner(folder: Path) -> Hits:
    return set(map(tuple, json.loads(run(folder, sys.executable, "-c", _SCAN))))


def detect_secrets(program: Path, folder: Path) -> Hits:
    """Scan without the entropy rules, which flag every id and signature, and without asking any issuer about a key."""
    off = ("--disable-plugin", "Base64HighEntropyString", "--disable-plugin", "HexHighEntropyString", "--no-verify")
    results = json.loads(run(folder, program, "scan", "--all-files", *off))["results"]
    return {(name, hit["type"], hit["hashed_secret"]) for name, hits in results.items() for hit in hits}


def plant(folder: Path) -> int:
    """Write each secret at the start of a line of tool output, in a record of its own, and return their number."""
    folder.mkdir()
    secrets = [secret for seed in range(100, 100 + SEEDS) for secret in made_up(seed).values()]
    for number, secret in enumerate(secrets):
        (folder / f"{number}.jsonl").write_text(json.dumps({"output": f"It says:\n{secret.text}\nDone."}) + "\n")
        (folder / f"{number}.txt").write_text(f"It says:\n{secret.text}\nDone.\n")
    return len(secrets)


def cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def named_forms() -> None:
    """Print how many secrets are found by their name, in the forms that the rules were tuned on and in later ones."""
    for label, sets in (("first", (PASSWORD_FORMS, KEY_FORMS)), ("later", (LATER_PASSWORD_FORMS, LATER_KEY_FORMS))):
        results = [missed(forms, find_secrets, passwords=forms is sets[0], seeds=range(100, 110)) for forms in sets]
        count, misses = sum(count for count, _ in results), [form for _, cases in results for form, _ in cases]
        total = sum(map(len, sets))
        always = total - len(set(misses))
        print(f"{label} forms: {1 - len(misses) / count:.1%} of {count} cases; {always} of {total} always")
        for form, times in Counter(misses).items():
            print(f"  missed {times} times: {form}")


def main() -> None:
    named_forms()
    peer = partial(detect_secrets, pypi_program("detect-secrets", "1.5.0", "detect-secrets"))
    scanners: dict[str, Callable[[Path], Hits]] = {"ours": dsh_scanner, "detect-secrets": peer}
    sessions = sorted(SHARED.glob("corpus/**/*.jsonl"))
    with tempfile.TemporaryDirectory() as scratch:
        planted, corpus = Path(scratch, "planted"), Path(scratch, "corpus")
        count = plant(planted)
        corpus.mkdir()
        for number, path in enumerate(sessions):
            shutil.copyfile(path, corpus / f"{number}.jsonl")
        size = sum(path.stat().st_size for path in sessions) / 1e6
        print(f"{count} made-up secrets; the corpus has {len(sessions)} files, {size:.0f} MB")
        for name, scan in scanners.items():
            detected = Counter(Path(file).suffix for file in {file for file, _, _ in scan(planted)})
            print(f"{name}: finds {detected['.txt'] / count:.1%} in text, {detected['.jsonl'] / count:.1%} in JSON")
            if sessions:
                start, alarms = cpu(), scan(corpus)
                values, files = {secret for _, _, secret in alarms}, {file for file, _, _ in alarms}
                print(f"  corpus: {len(values)} values in {len(files)} files, {size / (cpu() - start):.1f} MB/s of CPU")
                print(f"  {dict(Counter(kind for kind, _ in {alarm[1:] for alarm in alarms}))}")
