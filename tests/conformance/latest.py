"""Runs the conformance suite against each agent's newest release, and says which record types are new.

    python tests/run.py --latest [AGENT ...] [OPTIONS OF PYTEST]

One agent at a time is unpinned, so that a failure is that agent's. The exit code is 1 if any needs attention.
"""

import os
import subprocess
import sys
from itertools import takewhile

from dsh_resume.errors import suggestion
from tests.conformance import install, marked
from tests.conformance.agents import ALL_DRIVERS
from tests.conformance.features import Feature, modules
from tests.conformance.world import World
from tests.run import PARALLEL, ROOT

MARKED = Feature("marked", lambda agent: marked.record(agent).id, sent=())


def unknown_types(captured):
    """Return the record types that the adapter did not know, in the result of `dsh capture --json`."""
    notes = [note for note in captured["notes"] if note["kind"] == "record-unknown"]
    return {name for note in notes for name in note["data"]["which"]}


def survey(key):
    """Record a session of each feature. Return the unknown record types, and the features that gave no answer."""
    unknown, failed = set(), []
    for feature in (MARKED, *getattr(modules().get(key), "FEATURES", ())):
        try:
            with World() as world:
                agent = world.agent(key, **feature.options)
                session = feature.record(agent)
                unknown |= unknown_types(world.dsh_json("capture", "--adapter", agent.name, "--session", session))
        except Exception as error:  # noqa: BLE001 (a new release can break its driver in any way)
            print(f"{key}: the session `{feature.name}` failed: {error!r}", flush=True)
            failed.append(feature.name)
    return sorted(unknown), failed


def check(key, options):
    """Return whether all is well with an agent's newest release, and the line that says so."""
    os.environ[install.LATEST] = key
    try:
        with install.newest_releases() as releases:
            ALL_DRIVERS[key].install()
    except install.Unavailable as reason:
        return False, f"{key}: not run: {reason}"
    package, pinned, newest = releases[0]
    unknown, failed = survey(key)
    command = [sys.executable, "-m", "pytest", "-q", *PARALLEL, "tests/conformance", *options]
    code = subprocess.call(command, cwd=ROOT, env={**os.environ, "CI": "true"})  # A skip must not pass.
    findings = [
        f"pytest exited with {code}" if code else "the tests pass",
        f"new record types: {', '.join(unknown) or 'none seen'}",
        *([f"not recorded: {', '.join(failed)}"] if failed else []),
    ]
    return not (code or unknown or failed), f"{key}: {package} {newest} (pinned: {pinned}); {'; '.join(findings)}"


def main(arguments):
    keys = list(takewhile(lambda word: not word.startswith("-"), arguments))
    for key in keys:
        if key not in ALL_DRIVERS:
            return f"There is no driver `{key}`. {suggestion(key, ALL_DRIVERS)}"
    results = [check(key, arguments[len(keys) :]) for key in keys or ALL_DRIVERS]
    print("", *(line for _, line in results), sep="\n")
    return int(not all(is_well for is_well, _ in results))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
