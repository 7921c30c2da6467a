"""Kilo has the features of OpenCode 1."""

from tests.conformance.features import opencode

BOILERPLATE = opencode.BOILERPLATE
FEATURES = opencode.features(opencode.Session)
