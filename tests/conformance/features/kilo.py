"""Kilo has the features of OpenCode 1."""

from tests.conformance.features import opencode

# In plan mode, Kilo adds reminders to each request, and stores none of them.
BOILERPLATE = [*opencode.BOILERPLATE, r"\A\s+<system-reminder>.*</system-reminder>"]

# Killed while it snapshots the project, Kilo may stall at its next snapshot, and then waits for an answer.
_NO_SNAPSHOTS = {"settings": {**opencode.KEEPS_A_TURN["settings"], "snapshot": False}}
FEATURES = [
    feature._replace(options=_NO_SNAPSHOTS) if feature.name == "compacted-and-killed" else feature
    for feature in opencode.features(opencode.Session)
]
