# Runs the quickstart and the tests that need no real agent on each system.
name: Systems

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  offline:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15, windows-2025]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python examples/quickstart.py
      - run: python tests/run.py -m "not conformance and not corpus and not thorough and not more_agents"
        env:
          PYTHONUTF8: "1" # The tests write their own files without naming an encoding.
