"""Has release 0.1.0 write `golden/` and `fixtures/` again. README.md says how to run it, and when."""

import hashlib
import json
import os
import re
import shutil
import sys
import time
from pathlib import Path

from pyrage import x25519

import dsh_resume

# Last on the path, so that the product and `tests.support` come from the checkout of 0.1.0.
sys.path.append(str(Path(__file__).resolve().parents[2]))

from tests.released import test_api, test_commands, test_installed, test_json, test_kinds, test_restored, test_stored
from tests.released.common import AGENTS, FIXTURES, GOLDEN, OLD_PYTHON, OLD_ROOT, another_store, git, scratch
from tests.released.scenario import play
from tests.released.sessions import SMALL_WINDOW, cc_session, make_repository, pi_session

RELEASE = Path(dsh_resume.__file__).parents[1]
_SOURCE_DIGEST = "f84d0f8ce1f9a906"
_MAKERS_OF_KINDS = ("Note", "Tally", "Finding", "at", "Cause", "prefixed", "kind =", "SKIPPED =")
_KINDS_IN_TUPLES = re.compile(r"(call|result|turn|approval|provider|snapshot)-(?!end)")
_KEPT = (
    *("dsh/config.yaml", "dsh/redaction.key", "dsh/store/*.db", "home/graph.db", "home/plain/**/*"),
    *("home/encrypted/**/*", "home/.claude/**/*", "home/.codex/**/*", "home/.pi/**/*"),
    *("home/my project/.session/*", "home/my project/.synapse/*.sqlite", "home/my project/large_tool_results/**/*"),
)


def save(name, value):
    """Writes a golden file with a line for each key, or for each line of a text."""
    indent = 1 if name in ("installed", "services", "machine", "restored", "snapshots") else None
    rows = (f"{json.dumps(key)}: {json.dumps(each, indent=indent)}" for key, each in value.items())
    (GOLDEN / f"{name}.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


def record_surface(dsh):
    save("commands", test_commands.describe(dsh))
    save("capabilities", {each["name"]: each["capabilities"] for each in dsh.json("adapters")})
    for module in test_api.MODULES:
        save(module, test_api.describe(module))
    results = play(dsh)
    save("json", test_json.shapes(results))
    save("levels", test_json.levels(results))
    kinds = {}
    for kind, level, use in sorted(test_kinds.sites(), key=lambda site: site.kind):
        if (use in _MAKERS_OF_KINDS and kind != level) or (use == "tuple" and _KINDS_IN_TUPLES.match(kind)):
            kinds[kind] = sorted({*kinds.get(kind, ()), level} - {None})
    save("kinds", kinds)


def record_installed(dsh):
    save("installed", {name: text.split("\n") for name, text in test_installed.install(dsh).items()})
    for platform in test_installed.SERVICES:
        test_installed.service(dsh, platform, "install")
    save("services", {name: (dsh.home / name).read_text().split("\n") for name in test_installed.SERVICES.values()})
    shutil.copyfile(dsh.json("init")["config"], FIXTURES / "config-of-init.yaml")


def record_machine(dsh):
    """Uses a machine as a person would, and copies what is then on its disk."""
    dsh.configure("adapters:\n  langgraph: {database: ~/graph.db}\n")
    make_repository(dsh.project)
    facts = {"commit": git(dsh.project, "rev-parse", "HEAD"), "automatic": test_installed.save_by_hooks(dsh)}
    cc, pi = cc_session(dsh), pi_session(dsh)
    origins = [dsh.json("capture", "--session", each.id)["id"] for each in (cc, pi)]
    facts["handoff"] = _hand_off(dsh, cc)
    dsh.json("capture", "--session", cc.id, "--with-workspace", "--name", "work")

    key = x25519.Identity.generate()
    facts["key"] = str(key).removeprefix("AGE-SECRET-KEY-").lower()  # So that no file holds a key-shaped string.
    (dsh.home / "key.txt").write_text(f"{key}\n")
    dsh.json("remote", "add", "plain", dsh.home / "plain")
    dsh.json("remote", "add", "encrypted", "~/encrypted", "--recipient", key.to_public(), "--identity", "~/key.txt")
    for remote in ("plain", "encrypted"):
        dsh.json("push", remote)
    dsh.json("export", "work", "--recipient", key.to_public(), "-o", FIXTURES / "encrypted.dsh")
    dsh.json("export", origins[0], "--format", "ir", "-o", FIXTURES / "session.json")
    save("restored", dict(_restore_everywhere(dsh, *origins)))
    (dsh.data / "redaction.key").write_text("A made-up key, for tests alone.\n")
    root = dsh.home.parent
    for file in (file for pattern in _KEPT for file in root.glob(pattern) if file.is_file()):
        (FIXTURES / "machine" / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, FIXTURES / "machine" / file.relative_to(root))

    # These add to the store, so they come after the copy.
    save("snapshots", test_stored.stored(dsh))
    facts["redacted"] = test_stored.redacted(dsh, dsh.home)
    facts["ir_id"] = dsh.json("import", FIXTURES / "session.json")[0]["id"]
    save("machine", facts)


def _hand_off(dsh, session):
    options = ["--goal-resume-policy", "ensure-active", "--resume-window-hours", 48, "--relevant-files", "cart.py"]
    for name in test_commands.FREE_TEXT.lower().split():
        options += [f"--{name.replace('_', '-')}", f"The {name.replace('_', ' ')}.\n## With `markup`"]
    dsh.json("handoff", "save", "--session", session.id, "--include-git-status", *options)
    changing = ("path", "fresh", "goal_active", "drift", "notes")
    return {key: value for key, value in dsh.json("handoff", "show").items() if key not in changing}


def _restore_everywhere(dsh, of_cc, of_pi):
    for agent in AGENTS:
        for size, options in (("whole", ()), ("fitted", ("--max-tokens", SMALL_WINDOW))):
            done = dsh.json("restore", of_pi if agent == "cc" else of_cc, "--adapter", agent, *options)
            assert ("messages-folded" in {note["kind"] for note in done["notes"]}) == (size == "fitted")
            facts = {key: done[key] for key in ("adapter", "session_id", "title")}
            facts["path"] = str(Path(done["path"]).relative_to(dsh.home))
            with another_store(dsh.home / "other"):
                (dsh.home / "other").mkdir(exist_ok=True)
                (dsh.home / "other/config.yaml").write_text("workspace: {enabled: false}")
                found = dsh.json("inspect", test_restored.capture(dsh, facts), "--transcript")
            facts |= {"snapshot_id": found["id"], "origin": found["origin"]}
            facts["files"] = [file["name"] for file in found["files"]]
            facts["prompts"] = [turn["prompt"] for turn in found["outline"]["turns"]]
            facts["summaries"] = sum(node["role"] == "compaction" for node in found["transcript"])
            yield f"{agent} {size}", facts


def main():
    sources = sorted(file for folder in ("dsh_resume", "adapters") for file in (RELEASE / folder).rglob("*.py"))
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()[:16]
    if digest != _SOURCE_DIGEST:
        sys.exit(f"The source in {RELEASE} is not that of 0.1.0 ({digest}). Use the Python of a checkout of ea3bb23.")
    if sys.executable != OLD_PYTHON:
        # Start again in a private mount namespace, where a neutral path leads to the interpreter and the home.
        enter = (
            f'mount -t tmpfs none /srv && mkdir {OLD_ROOT} && ln -s "$0" {OLD_ROOT}/venv && exec {OLD_PYTHON} -B "$1"'
        )
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", "sh", "-c", enter, sys.prefix, __file__])

    os.environ["TZ"] = "UTC"
    time.tzset()
    for made in (GOLDEN, FIXTURES / "machine", FIXTURES / "plugin"):
        shutil.rmtree(made, ignore_errors=True)
        made.mkdir()
    for name in ("encrypted.dsh", "session.json"):
        (FIXTURES / name).unlink(missing_ok=True)
    example = RELEASE / "examples/dsh-plaintext/dsh_plaintext"
    shutil.copytree(example, FIXTURES / "plugin" / example.name, ignore=shutil.ignore_patterns("__pycache__"))
    for record in (record_installed, record_machine, record_surface):
        with scratch(Path(OLD_ROOT)) as dsh:
            record(dsh)
        for folder in (dsh.home, dsh.data, dsh.bin):
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
