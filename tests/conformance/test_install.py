"""The cache of agents, and what a run does without them. Nothing here reaches a registry."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conformance.install import Unavailable, build_once, run_installer


def test_concurrent_installers_build_once_and_all_wait_for_it(tmp_path):
    builds = []

    def build(folder):
        builds.append(folder)
        folder.mkdir()
        time.sleep(0.1)
        (folder / "program").write_text("whole")

    def install(_):
        return (build_once(tmp_path / "agent", build) / "program").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(install, range(4))) == ["whole"] * 4
    assert len(builds) == 1


def test_a_failed_install_says_why_and_is_made_again(tmp_path):
    def fail(folder):
        (folder / "half").mkdir(parents=True)
        run_installer("sh", "-c", "echo $((400 + 4)) >&2; exit 1")

    with pytest.raises(Unavailable, match="failed: 404"):
        build_once(tmp_path / "agent", fail)

    assert not (build_once(tmp_path / "agent", Path.mkdir) / "half").exists()


@pytest.mark.parametrize(("ci", "outcome"), [("", "1 skipped"), ("true", "1 failed")])
def test_a_missing_agent_skips_a_test_except_in_ci(tmp_path, ci, outcome):
    (tmp_path / "file").touch()
    env = {**os.environ, "CI": ci, "DSH_RESUME_TEST_CACHE": str(tmp_path / "file/cache")}
    test = f"{Path(__file__).with_name('test_baseline.py')}::test_an_agent_sends_all_of_its_own_session[pi]"
    options = ["-p", "no:cacheprovider", "--basetemp", tmp_path / "run/worker"]
    (tmp_path / "run").mkdir()

    done = subprocess.run([sys.executable, "-m", "pytest", *options, test], env=env, capture_output=True, text=True)

    assert outcome in done.stdout
    assert "cannot install" in done.stdout
